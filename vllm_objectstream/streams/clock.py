"""Gives pushed frames and clips their times in a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic, time
from typing import BinaryIO, Self

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.media.frames import Clip, Frame, is_sampled
from vllm_objectstream.streams.ledger import Ledger


@dataclass(frozen=True)
class PushedFrame:
    file: BinaryIO
    time: float | None  # seconds


@dataclass(frozen=True)
class Clock:
    fps: float
    offered: float = 0.0  # the time of the last frame, sampled or not
    arrival: float | None = None  # of that frame, by `monotonic`

    @classmethod
    def resumed(cls, ledger: Ledger) -> Self:
        """It has kept running while the server was down."""
        if ledger.clock is None:
            return cls(ledger.config.fps)
        offered, then = ledger.clock
        return cls(ledger.config.fps, offered, monotonic() - max(0.0, time() - then))

    @property
    def stored(self) -> tuple[float, float] | None:
        return None if self.arrival is None else (self.offered, time() - monotonic() + self.arrival)

    @property
    def next_time(self) -> float:
        """The earliest at which a pushed frame is sure to be sampled, in seconds."""
        return 0.0 if self.arrival is None else self.offered + 1 / self.fps

    def time_at(self, arrival: float) -> float:
        """The stream's time at that moment of `monotonic`."""
        return 0.0 if self.arrival is None else self.offered + max(0.0, arrival - self.arrival)

    def times(self, pushed: Sequence[PushedFrame], arrival: float) -> list[float]:
        previous, default, times = self.offered, self.time_at(arrival), []
        for frame in pushed:
            at = default if frame.time is None else frame.time
            if at < previous:
                raise ObjectStreamError(
                    f"Time goes backwards: a frame at {at} s follows one at {previous} s."
                )
            times.append(at)
            previous, default = at, at + 1 / self.fps
        return times

    def sampled(self, times: Sequence[float], newest: float | None) -> Iterator[bool]:
        """`newest` is the time of the last frame that was."""
        for offered, at in zip([self.offered, *times], times, strict=False):
            yield (taken := is_sampled(at, offered, newest, self.fps))
            newest = at if taken else newest

    def following(
        self, clips: Sequence[Clip], newest: float | None, max_pixels: int
    ) -> Iterator[Frame]:
        for clip in clips:
            start = max(self.offered, 0.0 if newest is None else newest + 1 / clip.fps)
            for frame in clip.frames(max_pixels):
                newest = start + frame.time
                yield replace(frame, time=newest)
