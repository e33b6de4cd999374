"""One live stream: the order of what is done to it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from time import monotonic

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import (
    ConflictError,
    NotFoundError,
    ObjectStreamError,
    StorageError,
    TooManyError,
)
from vllm_objectstream.media.frames import Clip, Frame
from vllm_objectstream.media.images import decode_image, open_image
from vllm_objectstream.memory_settings import MemorySettings
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.clock import Clock, PushedFrame
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.encoder import LIVE_FRAMES, Priority
from vllm_objectstream.streams.ledger import Counts, Ledger
from vllm_objectstream.streams.limits import Limit
from vllm_objectstream.streams.model import Model
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.source import Source
from vllm_objectstream.streams.stored.keeper import DiskKeeper, Keeper
from vllm_objectstream.streams.threads import in_thread, on_disk, to_the_end
from vllm_objectstream.streams.watches import MOST_UNITS, Watches


class Stream:
    """An append is all or nothing, and appends happen in the order in which they came."""

    def __init__(self, id: str, keeper: Keeper, commons: Commons, model: Model) -> None:
        self.id = id
        self.watches = Watches(model, keeper.folder)
        self.source: Source | None = None
        self.clock = Clock.resumed(keeper.ledger)
        self.frames_dropped = keeper.ledger.frames_dropped
        self.lag_seconds: float | None = None  # of the newest live frame
        self.error: str | None = None  # why it cannot be opened
        self.deleted = False
        self._keeper, self._commons = keeper, commons
        self._lock, self._waking = asyncio.Lock(), asyncio.Lock()
        self._used = monotonic()
        self._coming = self._asking = 0  # frames on their way in, and questions that await them
        most = commons.settings.max_queued_pushes
        refusal = f"Stream {id!r} has max_queued_pushes ({most}) waiting. Send fewer frames."
        self._pushes = Limit(most, refusal)

    @property
    def ledger(self) -> Ledger:
        return self._keeper.ledger

    @property
    def config(self) -> MemorySettings:
        return self.ledger.config

    @property
    def durable(self) -> bool:
        return self._keeper.folder is not None

    @property
    def in_ram(self) -> bool:
        return self._keeper.recording is not None

    @property
    def unused(self) -> bool:
        return not (self.ledger.counts.frames_seen or self._pushes.held or self.error)

    async def open(self) -> Recording:
        """Bring it into RAM, if it is not there."""
        async with self._waking:
            self._check_exists()
            if not self.in_ram:
                await to_the_end(self._wake())
        self._used = monotonic()
        assert self._keeper.recording
        return self._keeper.recording

    async def sleep_if_idle(self, seconds: float) -> bool:
        """Leave RAM if it has not been used for that long. Whether it did."""
        keeper, busy = self._keeper, self._lock.locked() or self._waking.locked()
        idle = self.watches.idle and not busy and monotonic() - self._used >= seconds
        if not (isinstance(keeper, DiskKeeper) and self.in_ram and idle):
            return False
        async with self._lock, self._waking:
            await keeper.sleep()
            self.watches.rest()
            self._commons.ahead.forget(self)
        return True

    def pull(self) -> None:
        """Follow its source, if it has one, from where the stream has got to."""
        if self.ledger.source and not (self.source or self.deleted):
            now, settings = self.clock.time_at(monotonic()), self._commons.settings
            self.source = Source(self.ledger, now, settings, self._take, self.drop)

    def drop(self, frames: int) -> None:
        """Count live frames that never got here."""
        self.frames_dropped += frames
        metrics.FRAMES_DROPPED.inc(frames)

    def close(self) -> None:
        self.deleted = True
        self.watches.close()
        self._commons.ahead.forget(self)
        if self.source:
            self.source.close()

    async def erase(self) -> None:
        if folder := self._keeper.folder:
            await folder.run(folder.erase)
        self._check_exists()
        self.close()

    @contextmanager
    def queueing(self, frames: int = 0) -> Iterator[None]:
        """A push's place in the queue, from before its URLs are fetched."""
        if self.ledger.source:
            raise ConflictError(f"Stream {self.id!r} gets its frames from its source.")
        try:
            with self._pushes.holding():
                yield
        except TooManyError:
            self.drop(frames)
            raise

    async def has_appended(self, request: str | None) -> bool:
        await self.open()
        return request in self._keeper.requests

    async def push(self, pushed: Sequence[PushedFrame], arrival: float | None = None) -> None:
        arrival, settings = arrival or monotonic(), self._commons.settings
        async with self._turn(len(pushed)) as recording:
            times = self.clock.times(pushed, arrival)
            sampled = self.clock.sampled(times, recording.progress.cutter.newest)

            def frames() -> Iterator[Frame]:
                for frame, time, wanted in zip(pushed, times, sampled, strict=True):
                    if wanted:
                        yield decode_image(frame.file, time, settings, self.config.max_pixels)
                    else:
                        with open_image(frame.file, settings):
                            pass  # not sampled, but the sender should still learn of a bad one

            await self._append(recording, frames(), len(pushed), arrival, offered=times[-1])

    async def append(self, clips: Sequence[Clip], request: str | None = None) -> None:
        """Append clips, unless the `request` that carries them has done so before."""
        count = await on_disk(lambda: sum(clip.extent.frames for clip in clips))
        async with self._turn(count) as recording:
            if request not in self._keeper.requests:
                newest = recording.progress.cutter.newest
                frames = self.clock.following(clips, newest, self.config.max_pixels)
                await self._append(recording, frames, count, None, request=request)

    async def snapshot(self) -> Snapshot:
        """The stream as of now, after the live frames that are already on their way in."""
        if 0 < self._coming <= LIVE_FRAMES:
            self._asking += 1
            try:
                async with self._lock:
                    pass
            finally:
                self._asking -= 1
        recording = await self.open()
        if not recording.progress.cutter.frames:
            raise ObjectStreamError(f"Stream {self.id!r} is empty. Send it frames first.")
        return await recording.snapshot()

    async def _wake(self) -> None:
        keeper = self._keeper
        assert isinstance(keeper, DiskKeeper)
        try:
            await self.watches.load()
            await keeper.wake()
        except StorageError as error:
            self.error = str(error)
            raise
        if self.error:  # its files have been restored, and the ledger may be new to us
            self.error, self.clock = None, Clock.resumed(self.ledger)
            self.pull()
        assert keeper.recording
        self.watches.catch_up(keeper.recording, self.watches.all.values())

    async def _take(self, frames: Sequence[Frame], arrival: float) -> None:
        if self.error:  # or its files would be read again for every frame
            raise StorageError(self.error)
        async with self._turn(len(frames)) as recording:
            await self._append(recording, frames, len(frames), arrival)

    @asynccontextmanager
    async def _turn(self, frames: int) -> AsyncIterator[Recording]:
        self._coming += frames
        try:
            async with self._lock:
                yield await self.open()
        finally:
            self._coming -= frames
            self._used = monotonic()

    async def _append(
        self,
        recording: Recording,
        frames: Iterable[Frame],
        count: int,
        arrival: float | None,
        offered: float | None = None,
        request: str | None = None,
    ) -> None:
        def until_deleted() -> Iterator[Frame]:
            for frame in frames:
                self._check_exists()
                yield frame

        def urgency() -> Priority:
            return Priority.QUESTION if self._asking else Priority.of(count)

        async def commit() -> None:
            self._check_exists()
            before = self.ledger.counts
            await self._keeper.commit(ledger, progress, steps if whole else None, request)
            self.clock = clock
            metrics.count(before, counts)
            if arrival and 0 < count <= LIVE_FRAMES:
                self.lag_seconds = monotonic() - arrival
                metrics.INGEST_LAG.observe(self.lag_seconds)
            if not self.deleted:
                self.watches.show(recording, [step.unit for step in steps])
                self._commons.ahead.changed(self)

        if folder := self._keeper.folder:
            folder.check_room()
        wanted = MOST_UNITS if self.watches.all else LIVE_FRAMES
        progress, steps, whole = await recording.grow(until_deleted(), urgency, wanted=wanted)
        counts = await in_thread(urgency, Counts.of, progress)
        time = counts.seconds if offered is None else offered
        clock = Clock(self.config.fps, time, arrival or monotonic())
        ledger = replace(
            self.source.noted_in(self.ledger) if self.source else self.ledger,
            clock=clock.stored,
            frames_dropped=self.frames_dropped,
            counts=counts,
        )
        await to_the_end(commit())

    def _check_exists(self) -> None:
        if self.deleted:
            raise NotFoundError(f"Stream {self.id!r} was deleted.")
