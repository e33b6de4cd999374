"""All that is known of a stream without its memory, which may be on disk."""

from dataclasses import dataclass
from typing import Self

from vllm_objectstream.memory_settings import MemorySettings
from vllm_objectstream.streams.progress import Progress


@dataclass(frozen=True)
class Gap:
    start: float  # seconds, of the last frame before it
    end: float | None = None  # of the first after it


@dataclass(frozen=True)
class Counts:
    frames_seen: int = 0
    frames_encoded: int = 0
    tokens_seen: int = 0
    tokens_retained: int = 0
    seconds: float = 0.0

    @classmethod
    def of(cls, progress: Progress) -> Self:
        cutter, waiting = progress.cutter, progress.cutter.open
        coming = waiting.moment.size if waiting else 0
        return cls(
            frames_seen=cutter.frames,
            frames_encoded=progress.frames_encoded + (waiting.frames_to_encode if waiting else 0),
            tokens_seen=cutter.tokens + coming,
            tokens_retained=progress.shown.retained.tokens + coming,
            seconds=cutter.newest or 0.0,
        )


@dataclass(frozen=True)
class Ledger:
    config: MemorySettings
    created: float  # Unix time
    source: str | None = None  # a URL, password and all
    ended: bool = False  # the source has no more to give
    gaps: tuple[Gap, ...] = ()
    clock: tuple[float, float] | None = None  # the last time offered, and when in Unix time
    frames_dropped: int = 0
    counts: Counts = Counts()
