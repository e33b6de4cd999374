"""The watches of one stream. They run behind ingest, and never hold it up."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from time import time

from pydantic import TypeAdapter

from vllm_objectstream.errors import NotFoundError, ObjectStreamError, TooManyError
from vllm_objectstream.memory import Unit
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.events import Change, EventLog
from vllm_objectstream.streams.model import Judge, Model
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.stored import pages
from vllm_objectstream.streams.stored.folder import Folder
from vllm_objectstream.streams.threads import to_the_end
from vllm_objectstream.streams.watch import Watch

logger = logging.getLogger("vllm.objectstream")

MOST_WATCHES = 32  # on one stream
MOST_UNITS = 512  # of one append, counted from its end
APPENDS_QUEUED = 8  # a watch that is further behind than this skips the oldest

_WATCHES = TypeAdapter(list[Watch])


class Watches:
    """A change is on disk, if the stream is, before anyone is told of it."""

    def __init__(self, model: Model, folder: Folder | None) -> None:
        self.events = EventLog()
        self.all: dict[str, Watch] = {}
        self._model, self._folder = model, folder
        self._judges: dict[str, Judge] = {}
        self._queue = deque[tuple[Recording, Sequence[Unit], list[Watch]]]()
        self._worker: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    @property
    def idle(self) -> bool:
        return self._worker is None

    async def load(self) -> None:
        """Read what is stored, unless that has been done."""
        if not self._folder or self.events.count or self.all:
            return
        if page := await self._folder.run(pages.read_pages, self._folder):
            with self._folder.reading(self._folder.numbers(pages.SUFFIX)[-1], pages.SUFFIX):
                self.all = {watch.id: watch for watch in _WATCHES.validate_python(page.watches)}
                self.events.resume(page.series, page.events)

    async def add(self, watch: Watch, recording: Recording) -> None:
        async def add() -> None:
            async with self._changing:
                if len(self.all) >= MOST_WATCHES:
                    raise TooManyError(f"A stream takes {MOST_WATCHES} watches. Delete one.")
                await self._store([*self.all.values(), watch])
                self.all[watch.id], self._judges[watch.id] = watch, judge
                self.catch_up(recording, [watch])

        judge = await self._model.judge(watch.question)
        await to_the_end(add())

    async def remove(self, id: str) -> None:
        async def remove() -> None:
            async with self._changing:
                if id not in self.all:
                    raise NotFoundError(f"There is no watch {id[:128]!r}.")
                await self._store(watch for watch in self.all.values() if watch.id != id)
                self.all.pop(id, None)
                self._judges.pop(id, None)

        await to_the_end(remove())

    def catch_up(self, recording: Recording, watches: Iterable[Watch]) -> None:
        """Show the newest unit to those that have not seen it."""
        newest = recording.progress.unit
        if newest and (behind := [w for w in watches if w.seconds != newest.moment.end]):
            self._enqueue(recording, [newest], behind)

    def show(self, recording: Recording, units: Sequence[Unit]) -> None:
        if units and self.all:
            while len(self._queue) >= APPENDS_QUEUED + len(self.all):
                self._queue.popleft()
            self._enqueue(recording, units, list(self.all.values()))

    def rest(self) -> None:
        for watch in self.all.values():
            watch.rest()

    def close(self) -> None:
        if self._worker:
            self._worker.cancel()

    def _enqueue(self, recording: Recording, units: Sequence[Unit], watches: list[Watch]) -> None:
        self._queue.append((recording, units, watches))
        self._worker = self._worker or asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            while self._queue:
                recording, units, watches = self._queue.popleft()
                for unit in units:
                    watches = [watch for watch in watches if watch.id in self.all]
                    await asyncio.gather(*(self._see(watch, unit, recording) for watch in watches))
        finally:
            self._worker = None

    async def _see(self, watch: Watch, unit: Unit, recording: Recording) -> None:
        async def ask(units: Sequence[Unit]) -> bool:
            judge = self._judges.get(watch.id)
            if judge is None:  # the first check since the server started
                judge = self._judges[watch.id] = await self._model.judge(watch.question)
            reply = await judge(await asyncio.to_thread(recording.progress.lay_out_only, units))
            metrics.WATCH_CHECKS.inc()
            return reply

        try:
            if news := await watch.see(unit, ask):
                await to_the_end(self._announce(watch, *news, unit.moment.end))
            watch.seconds, watch.error = unit.moment.end, None
        except ObjectStreamError as error:  # the next unit tries again
            watch.error = str(error)
        except Exception as error:
            if watch.error is None:
                logger.exception("A watch could not be checked")
            watch.error = f"The last check failed: {type(error).__name__}."

    async def _announce(self, watch: Watch, answer: bool, since: float, seconds: float) -> None:
        async with self._changing:
            id = self.events.next_id
            change = Change(id, watch.id, watch.question, answer, watch.answer, since, time())
            after = replace(watch, answer=answer, since=since, seconds=seconds)
            await self._store((after if w is watch else w for w in self.all.values()), change)
            watch.settle(answer, since)
            self.events.add(change)

    async def _store(self, watches: Iterable[Watch], *new: Change) -> None:
        if self._folder:
            log, events = self.events, [*self.events.newest(pages.PAGE_EVENTS), *new]
            page = pages.Page(series=log.series, watches=list(map(asdict, watches)), events=events)
            await self._folder.run(pages.write_page, self._folder, page, log.count + len(new))
