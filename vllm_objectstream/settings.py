"""Every setting. `docs/settings.md` explains them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from vllm_objectstream.errors import ObjectStreamError

MAX_FPS = 60


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, fields: Any, name: str) -> Self:
        """Validate `fields`, which the user knows as `name`."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            faults = "; ".join(
                ": ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors()
            )
            raise ObjectStreamError(
                f"Bad {name}: {faults}. Its fields are {', '.join(cls.model_fields)}."
            ) from None


class MemorySettings(_Strict):
    """What a stream's `config` may set. Sizes default to the paper's online budget."""

    policy: Literal["objectstream", "paper", "window", "uniform", "topk"] = "objectstream"
    fps: float = Field(1, gt=0, le=MAX_FPS)
    max_pixels: int = Field(401_408, ge=56 * 56, le=3840 * 2160)
    change_gate: bool = True

    object_memory: bool = True
    temporal_residuals: bool = True
    recent_window: bool = True

    saliency_quantile: float = Field(0.6, ge=0, le=1)
    min_object_tokens: int = Field(2, ge=1)
    match_threshold: float = Field(0.72, ge=-1, le=1)
    ema: float = Field(0.9, ge=0, le=1)

    max_objects: int = Field(64, ge=1, le=4096)
    object_tokens: int = Field(8, ge=1, le=4096)
    max_events: int = Field(32, ge=1, le=4096)
    event_tokens: int = Field(2, ge=1, le=4096)
    event_radius: int = Field(1, ge=0, le=16)
    view_tokens: int = Field(25, ge=1, le=4096)
    recent_frames: int = Field(8, ge=1, le=1024)
    slack_frames: int = Field(6, ge=0, le=1024)

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if not (self.object_memory or self.temporal_residuals or self.recent_window):
            raise ValueError("turn on object_memory, temporal_residuals or recent_window")
        return self

    @property
    def gated(self) -> bool:
        """The gate reuses tokens for look-alike frames, which the paper does not."""
        return self.change_gate and self.policy != "paper"


class Settings(MemorySettings):
    """`--objectstream-config`: the memory's defaults, and the server's own settings."""

    prefill_ahead: bool = True
    reserve_tokens: int = Field(2048, ge=0)
    file_cache_bytes: int = Field(2 << 30, ge=0)
    max_streams: int = Field(256, ge=1)
    max_file_bytes: int = Field(32 << 30, ge=1)
    max_file_frames: int = Field(200_000, ge=1)
    max_source_pixels: int = Field(8192 * 4320, ge=1)

    def for_memory(self, overrides: dict[str, Any] | None = None) -> MemorySettings:
        defaults = self.model_dump(include=set(MemorySettings.model_fields))
        settings = MemorySettings.parse(defaults | (overrides or {}), "config")
        if settings.max_pixels > self.max_pixels:
            raise ObjectStreamError(
                f"Bad config: max_pixels is above this server's {self.max_pixels}."
            )
        return settings


class Sampling(_Strict):
    """A request's `media_io_kwargs["video"]`. As in vLLM, -1 means "not set"."""

    fps: float = Field(-1, ge=-1, le=MAX_FPS)
    num_frames: int = Field(-1, ge=-1)

    @model_validator(mode="after")
    def _positive(self) -> Self:
        if any(value <= 0 and value != -1 for value in (self.fps, self.num_frames)):
            raise ValueError("fps and num_frames must be above 0, or -1")
        return self
