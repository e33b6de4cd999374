"""Pulls a camera into a stream."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from threading import Semaphore, Thread
from time import monotonic
from typing import Literal

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.live.camera import Camera
from vllm_objectstream.streams import metrics

logger = logging.getLogger("vllm.objectstream")

QUEUED_SECONDS, MOST_QUEUED = 2, 16  # of frames that wait for the encoder
GAPS_HELD = 64

State = Literal["connecting", "live", "reconnecting", "ended"]


@dataclass
class Gap:
    start: float  # seconds, of the last frame before it
    end: float | None = None  # of the first after it


class Source:
    """A thread reads the camera, and a task takes in its frames. The oldest give way."""

    def __init__(
        self,
        camera: Camera,
        fps: float,
        take: Callable[[Sequence[Frame], float], Awaitable[None]],
        drop: Callable[[int], None],
    ) -> None:
        """`take` is given frames, and when the newest arrived."""
        self.camera = camera
        self.state: State = "connecting"
        self.error: str | None = None
        self.gaps = deque[Gap](maxlen=GAPS_HELD)
        self._take, self._drop = take, drop
        self._most = max(2, min(ceil(QUEUED_SECONDS * fps), MOST_QUEUED))
        self._queue = deque[tuple[Frame, float]]()
        self._room = Semaphore(self._most)  # for a source that can wait
        self._newest: float | None = None
        self._skipped = 0
        self._worker: asyncio.Task[None] | None = None
        metrics.SOURCES.labels(self.state).inc()
        Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    def close(self) -> None:
        self.camera.stop.set()
        self._room.release()
        self._queue.clear()
        metrics.SOURCES.labels(self.state).dec()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        last: Exception | None = None
        try:
            for news in self.camera.follow():
                if isinstance(news, Frame) and self.camera.waits:
                    self._room.acquire()
                if self.camera.stop.is_set():
                    return
                loop.call_soon_threadsafe(self._hear, news)
        except Exception as error:  # its text might quote the password
            last = ObjectStreamError(f"Reading the camera failed: {type(error).__name__}.")
        with suppress(RuntimeError):  # the server has stopped
            if last:
                loop.call_soon_threadsafe(self._hear, last)
            loop.call_soon_threadsafe(self._hear, None)

    def _hear(self, news: Frame | Exception | None) -> None:
        if self.camera.stop.is_set():
            return
        if news is None:
            self._enter("ended")
        elif isinstance(news, Exception):
            if self.state == "live" and self._newest is not None:
                self.gaps.append(Gap(self._newest))
            if self.error != str(news):
                logger.warning("Source %s: %s", self.camera.origin, news)
            self.error = str(news)
            self._enter("connecting" if self._newest is None else "reconnecting")
        else:
            if self.state != "live":
                self.error = None
                self._enter("live")
                if self.gaps:
                    self.gaps[-1].end = news.time
            self._offer(news)

    def _offer(self, frame: Frame) -> None:
        self._newest, skipped = frame.time, self.camera.sampler.skipped
        self._drop(skipped - self._skipped)
        self._skipped = skipped
        self._queue.append((frame, monotonic()))
        if len(self._queue) > self._most:
            self._queue.popleft()
            self._drop(1)
        self._worker = self._worker or asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            while self._queue:
                frames, arrivals = zip(*self._queue, strict=True)
                self._queue.clear()
                if self.camera.waits:
                    self._room.release(len(frames))
                try:
                    await self._take(frames, arrivals[-1])
                    self.error = None if self.state == "live" else self.error
                except Exception as error:
                    known = isinstance(error, ObjectStreamError)
                    self.error = str(error) if known else f"Ingest failed: {type(error).__name__}."
                    self._drop(len(frames))
        finally:
            self._worker = None

    def _enter(self, state: State) -> None:
        metrics.SOURCES.labels(self.state).dec()
        metrics.SOURCES.labels(state).inc()
        self.state = state
