"""One live stream: its clock, and the order of what is done to it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import BinaryIO

from prometheus_client import Counter, Gauge

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import ConflictError, NotFoundError, ObjectStreamError
from vllm_objectstream.media.frames import Clip, Frame, is_sampled
from vllm_objectstream.media.images import decode_image, open_image
from vllm_objectstream.media.live.camera import Camera
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.encoder import Priority
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.source import Source
from vllm_objectstream.streams.watches import MOST_UNITS, Watches

LIVE_FRAMES = 32  # more than this at once is a backlog, and waits like a file
RETRIES_REMEMBERED = 1024
_METRICS: tuple[Counter | Gauge, ...] = (
    metrics.FRAMES_SEEN,
    metrics.FRAMES_ENCODED,
    metrics.TOKENS_SEEN,
    metrics.TOKENS_RETAINED,
)


@dataclass(frozen=True)
class PushedFrame:
    file: BinaryIO
    time: float | None  # seconds


class Stream:
    """An append is all or nothing, and appends happen in the order in which they came."""

    def __init__(
        self,
        id: str,
        recording: Recording,
        settings: Settings,
        on_change: Callable[["Stream"], None],
    ) -> None:
        self.id = id
        self.recording = recording
        self.config = recording.progress.memory.settings
        self.watches = Watches(recording)
        self.source: Source | None = None
        self.frames_dropped = 0
        self.lag_seconds: float | None = None  # of the newest live frame
        self.deleted = False
        self._settings = settings
        self._on_change = on_change
        self._lock = asyncio.Lock()
        self._backlog = False  # a long append holds the lock
        self._clock: tuple[float, float] | None = None  # the last time offered, and when
        self._requests = deque[bytes](maxlen=RETRIES_REMEMBERED)
        self._reported = (0, 0, 0, 0)
        metrics.STREAMS.inc()

    @property
    def unused(self) -> bool:
        return not (self.recording.progress.cutter.frames or self._lock.locked())

    @property
    def next_time(self) -> float:
        """The earliest at which a pushed frame is sure to be sampled, in seconds."""
        return self._clock[0] + 1 / self.config.fps if self._clock else 0.0

    def time_at(self, arrival: float) -> float:
        """The stream's time at that moment of `monotonic`."""
        previous, then = self._clock or (0.0, arrival)
        return previous + max(0.0, arrival - then)

    def has_appended(self, request: bytes | None) -> bool:
        return request in self._requests

    def pull(self, camera: Camera) -> None:
        async def take(frames: Sequence[Frame], arrival: float) -> None:
            async with self._lock:
                await self._append(frames, len(frames), arrival)

        self.source = Source(camera, self.config.fps, take, self.drop)

    def drop(self, frames: int) -> None:
        """Count live frames that never got here."""
        self.frames_dropped += frames
        metrics.FRAMES_DROPPED.inc(frames)

    def close(self) -> None:
        self.deleted = True
        self.watches.close()
        if self.source:
            self.source.close()
        metrics.STREAMS.dec()
        metrics.TOKENS_RETAINED.dec(self._reported[-1])

    async def push(self, pushed: Sequence[PushedFrame], arrival: float | None = None) -> None:
        self._check_pushable()
        arrival = arrival or monotonic()
        async with self._lock:
            times = self._times(pushed, arrival)
            await self._append(self._sample(pushed, times), len(pushed), arrival)
            self._clock = (times[-1], arrival)

    async def append(self, clips: Sequence[Clip], request: bytes | None = None) -> None:
        """Append clips, unless the `request` that carries them has done so before."""
        self._check_pushable()
        count = await asyncio.to_thread(lambda: sum(clip.extent.frames for clip in clips))
        async with self._lock:
            if self.has_appended(request):
                return
            await self._append(self._follow(clips), count, None)
            self._clock = (self.recording.progress.cutter.newest or 0.0, monotonic())
            if request is not None:
                self._requests.append(request)

    async def snapshot(self) -> Snapshot:
        """The stream as of now, after the live frames that are already on their way in."""
        if not self._backlog:
            async with self._lock:
                pass
        if not self.recording.progress.cutter.frames:
            raise ObjectStreamError(f"Stream {self.id!r} is empty. Send it frames first.")
        return await self.recording.snapshot()

    async def _append(self, frames: Iterable[Frame], count: int, arrival: float | None) -> None:
        def until_deleted() -> Iterator[Frame]:
            for frame in frames:
                self._check_exists()
                yield frame

        self._backlog = count > LIVE_FRAMES
        priority = Priority.FILE if self._backlog else Priority.LIVE
        try:
            wanted = MOST_UNITS if self.watches.all else 1
            units = await self.recording.extend(
                until_deleted(), priority, last=False, wanted=wanted
            )
        finally:
            self._backlog = False
        self._check_exists()
        if arrival and count <= LIVE_FRAMES:
            self.lag_seconds = monotonic() - arrival
            metrics.INGEST_LAG.observe(self.lag_seconds)
        self._report()
        self.watches.show(units)
        self._on_change(self)

    def _report(self) -> None:
        now = self.recording.progress
        totals = (now.cutter.frames, now.frames_encoded, now.tokens_seen, now.tokens_retained)
        for metric, total, before in zip(_METRICS, totals, self._reported, strict=True):
            metric.inc(total - before)
        self._reported = totals

    def _check_pushable(self) -> None:
        if self.source:
            raise ConflictError(f"Stream {self.id!r} gets its frames from its source.")

    def _check_exists(self) -> None:
        if self.deleted:
            raise NotFoundError(f"Stream {self.id!r} was deleted.")

    def _times(self, pushed: Sequence[PushedFrame], arrival: float) -> list[float]:
        previous, default, times = self._clock[0] if self._clock else 0.0, self.time_at(arrival), []
        for frame in pushed:
            time = default if frame.time is None else frame.time
            if time < previous:
                raise ObjectStreamError(
                    f"Time goes backwards: a frame at {time} s follows one at {previous} s."
                )
            times.append(time)
            previous, default = time, time + 1 / self.config.fps
        return times

    def _sample(self, pushed: Sequence[PushedFrame], times: Sequence[float]) -> Iterator[Frame]:
        fps, newest = self.config.fps, self.recording.progress.cutter.newest
        offered = self._clock[0] if self._clock else 0.0
        for frame, time in zip(pushed, times, strict=True):
            if is_sampled(time, offered, newest, fps):
                newest = time
                yield decode_image(frame.file, time, self._settings)
            else:
                with open_image(frame.file, self._settings):
                    pass  # not sampled, but the sender should still learn of a bad one
            offered = time

    def _follow(self, clips: Sequence[Clip]) -> Iterator[Frame]:
        newest = self.recording.progress.cutter.newest
        for clip in clips:
            start = 0.0 if newest is None else newest + 1 / clip.fps
            start = max(start, self._clock[0] if self._clock else 0.0)
            for frame in clip.frames():
                newest = start + frame.time
                yield replace(frame, time=newest)
