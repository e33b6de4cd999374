"""One live stream: its clock, and the order of what is done to it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import BinaryIO

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import NotFoundError, ObjectStreamError
from vllm_objectstream.media.frames import Clip, Frame, tick
from vllm_objectstream.media.images import decode_image, open_image
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams.encoder import Priority
from vllm_objectstream.streams.recording import Recording

SCHEME = "objectstream://"
LIVE_FRAMES = 32  # more than this at once is a backlog, and waits like a file
RETRIES_REMEMBERED = 1024
# A camera set to our own rate jitters, and now and then puts two frames in one step.
NEARLY_A_STEP = 0.9


@dataclass(frozen=True)
class PushedFrame:
    file: BinaryIO
    time: float | None  # seconds


class Stream:
    """An append is all or nothing, and appends happen in the order in which they came."""

    def __init__(
        self, id: str, recording: Recording, settings: Settings, on_change: Callable[[str], None]
    ) -> None:
        self.id = id
        self.recording = recording
        self.config = recording.progress.memory.settings
        self.deleted = False
        self._settings = settings
        self._on_change = on_change
        self._lock = asyncio.Lock()
        self._backlog = False  # a long append holds the lock
        self._clock: tuple[float, float] | None = None  # the last time offered, and when
        self._requests = deque[bytes](maxlen=RETRIES_REMEMBERED)

    @property
    def unused(self) -> bool:
        return not (self.recording.progress.cutter.frames or self._lock.locked())

    def has_appended(self, request: bytes | None) -> bool:
        return request in self._requests

    async def push(self, pushed: Sequence[PushedFrame]) -> None:
        arrival = monotonic()
        async with self._lock:
            times = self._times(pushed, arrival)
            await self._append(self._sample(pushed, times), len(pushed))
            self._clock = (times[-1], arrival)

    async def append(self, clips: Sequence[Clip], request: bytes | None = None) -> None:
        """Append clips, unless the `request` that carries them has done so before."""
        count = await asyncio.to_thread(lambda: sum(clip.extent.frames for clip in clips))
        async with self._lock:
            if self.has_appended(request):
                return
            await self._append(self._follow(clips), count)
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

    async def _append(self, frames: Iterable[Frame], count: int) -> None:
        def until_deleted() -> Iterator[Frame]:
            for frame in frames:
                self._check_exists()
                yield frame

        self._backlog = count > LIVE_FRAMES
        priority = Priority.FILE if self._backlog else Priority.LIVE
        try:
            await self.recording.extend(until_deleted(), priority, last=False)
        finally:
            self._backlog = False
        self._check_exists()
        self._on_change(self.id)

    def _check_exists(self) -> None:
        if self.deleted:
            raise NotFoundError(f"Stream {self.id!r} was deleted.")

    def _times(self, pushed: Sequence[PushedFrame], arrival: float) -> list[float]:
        previous, then = self._clock or (0.0, arrival)
        default, times = previous + max(0.0, arrival - then), []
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
            slow = (time - offered) * fps >= NEARLY_A_STEP
            if newest is None or slow or tick(time, fps) > tick(newest, fps):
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
