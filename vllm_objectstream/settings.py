"""Every setting, and their validation. `docs/settings.md` explains them."""

import re
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.memory_settings import MAX_FPS, MIN_FPS, MemorySettings, bounded

T = TypeVar("T", bound="MemorySettings | Sampling")

_HOST = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?")


@dataclass(frozen=True)
class Settings(MemorySettings):
    """`--objectstream-config`: the memory's defaults, and the server's own settings."""

    prefill_ahead: bool = True
    reserve_tokens: int = bounded(2048, ge=0)
    file_cache_bytes: int = bounded(2 << 30, ge=0)
    durable: bool = True
    idle_seconds: float = bounded(600, gt=0)
    create_on_use: bool = True
    max_streams: int = bounded(256, ge=1)
    max_queued_pushes: int = bounded(256, ge=1)
    max_queued_videos: int = bounded(256, ge=1)
    max_state_bytes: int = bounded(1 << 40, ge=1)
    max_request_bytes: int = bounded(1 << 30, ge=1)
    max_request_frames: int = bounded(4096, ge=1)
    max_frame_bytes: int = bounded(128 << 20, ge=1)
    max_file_bytes: int = bounded(32 << 30, ge=1)
    max_file_frames: int = bounded(200_000, ge=1)
    max_source_pixels: int = bounded(8192 * 4320, ge=1)
    max_concepts: int = bounded(50_000, ge=0)
    allowed_sources: tuple[str, ...] = ()
    state_dir: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(map(_HOST.fullmatch, self.allowed_sources)):
            raise ValueError("each of allowed_sources is a host or host:port, and not a URL")

    def for_memory(self, overrides: dict[str, Any] | None = None) -> MemorySettings:
        defaults = {field.name: getattr(self, field.name) for field in fields(MemorySettings)}
        settings = parse(MemorySettings, defaults | (overrides or {}), "config")
        if settings.max_pixels > self.max_pixels:
            raise ObjectStreamError(
                f"Bad config: max_pixels is above this server's {self.max_pixels}."
            )
        return settings


@dataclass(frozen=True)
class Sampling:
    """A request's `media_io_kwargs["video"]`. As in vLLM, -1 means "not set"."""

    fps: float = bounded(-1, le=MAX_FPS)
    num_frames: int = bounded(-1, le=10**9)

    def __post_init__(self) -> None:
        if any(value < MIN_FPS and value != -1 for value in (self.fps, self.num_frames)):
            raise ValueError(f"fps and num_frames must be {MIN_FPS} or more, or -1")


def parse(kind: type[T], given: Any, name: str) -> T:
    """Validate what the user gave as `name`."""
    try:
        return _adapter(list[kind]).validate_python([given])[0]  # type: ignore[valid-type]
    except ValidationError as error:
        faults = "; ".join(": ".join([*map(str, e["loc"][1:]), e["msg"]]) for e in error.errors())
        names = ", ".join(field.name for field in fields(kind))
        raise ObjectStreamError(f"Bad {name}: {faults}. Its fields are {names}.") from None


@cache
def _adapter(kinds: Any) -> TypeAdapter[Any]:
    # pydantic takes a config for a container of dataclasses, but not for one alone.
    return TypeAdapter(kinds, config=ConfigDict(extra="forbid", allow_inf_nan=False))
