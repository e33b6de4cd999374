"""Pulls a camera into a stream."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil
from threading import Event, Semaphore, Thread
from time import monotonic
from typing import Literal

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.live.camera import Camera
from vllm_objectstream.media.live.hosts import origin, parse
from vllm_objectstream.media.live.sampler import Sampler
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.ledger import Gap, Ledger
from vllm_objectstream.streams.threads import CAMERA_TURN

logger = logging.getLogger("vllm.objectstream")

QUEUED_SECONDS, MOST_QUEUED = 2, 16  # of frames that wait for the encoder
GAPS_HELD = 64

State = Literal["connecting", "live", "reconnecting", "ended"]


class Source:
    """A thread reads the camera, and a task takes in its frames. The oldest give way."""

    def __init__(
        self,
        ledger: Ledger,
        now: float,
        settings: Settings,
        take: Callable[[Sequence[Frame], float], Awaitable[None]],
        drop: Callable[[int], None],
    ) -> None:
        """`now` is the stream's time. `take` is given frames, and when the newest arrived."""
        assert ledger.source
        fps, self.origin = ledger.config.fps, origin(parse(ledger.source))
        self.state: State = "connecting"
        self.error: str | None = None
        self.gaps = deque(ledger.gaps, GAPS_HELD)
        self._take, self._drop = take, drop
        self._most = max(2, min(ceil(QUEUED_SECONDS * fps), MOST_QUEUED))
        self._queue = deque[tuple[Frame, float]]()
        self._room = Semaphore(self._most)  # for a source that can wait
        self._newest = ledger.counts.seconds if ledger.counts.frames_seen else None
        self._skipped = 0
        self._worker: asyncio.Task[None] | None = None
        metrics.SOURCES.labels(self.state).inc()
        self._ended, self._stop = ledger.ended, Event()
        sampler = Sampler(fps, settings, self._stop, ledger.config.max_pixels, CAMERA_TURN)
        try:
            resume = None if self._newest is None else (self._newest, now)
            self.camera = Camera(ledger.source, sampler, resume)
        except ObjectStreamError as error:  # it was allowed when the stream was created
            self.error = str(error)
        if self._ended or self.error:
            self._enter("ended")
            return
        if self._newest is not None:
            self._lose()
        Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    def noted_in(self, ledger: Ledger) -> Ledger:
        return replace(ledger, gaps=tuple(self.gaps), ended=self._ended)

    def close(self) -> None:
        self._stop.set()
        self._room.release()
        self._queue.clear()
        metrics.SOURCES.labels(self.state).dec()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        last: Exception | None = None
        try:
            for news in self.camera.follow():
                if isinstance(news, Frame) and self.camera.waits:
                    self._room.acquire()
                if self._stop.is_set():
                    return
                loop.call_soon_threadsafe(self._hear, news)
        except Exception as error:  # its text might quote the password
            last = ObjectStreamError(f"Reading the camera failed: {type(error).__name__}.")
        with suppress(RuntimeError):  # the server has stopped
            if last:
                loop.call_soon_threadsafe(self._hear, last)
            loop.call_soon_threadsafe(self._hear, None)

    def _hear(self, news: Frame | Exception | None) -> None:
        if self._stop.is_set():
            return
        if news is None:
            self._enter("ended")
            self._worker = self._worker or asyncio.create_task(self._work())
        elif isinstance(news, Exception):
            if self.error != str(news):
                logger.warning("Source %s: %s", self.origin, news)
            self.error = str(news)
            if self._newest is not None:
                self._lose()
        else:
            if self.state != "live":
                self.error = None
                self._enter("live")
                if self.gaps and self.gaps[-1].end is None:
                    self.gaps[-1] = replace(self.gaps[-1], end=news.time)
            self._offer(news)

    def _lose(self) -> None:
        assert self._newest is not None
        if not self.gaps or self.gaps[-1].end is not None:
            self.gaps.append(Gap(self._newest))
        self._enter("reconnecting")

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
            if self.state == "ended" and self.camera.finished:
                self._ended = True
                with suppress(ObjectStreamError):  # a restart then finds the end again
                    await self._take((), monotonic())
        finally:
            self._worker = None

    def _enter(self, state: State) -> None:
        metrics.SOURCES.labels(self.state).dec()
        metrics.SOURCES.labels(state).inc()
        self.state = state
