"""Standing yes/no questions, put to the model only when the tokens show a change."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from uuid import uuid4

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import NotFoundError, TooManyError
from vllm_objectstream.memory import Unit
from vllm_objectstream.memory.novelty import contrast
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.events import EventLog
from vllm_objectstream.streams.recording import Recording

logger = logging.getLogger("vllm.objectstream")

MOST_WATCHES = 32  # on one stream
MOST_UNITS = 512  # of one append, counted from its end
APPENDS_QUEUED = 8  # a watch that is further behind than this skips the oldest

Judge = Callable[[Snapshot], Awaitable[bool]]
"""Puts one question about a snapshot to the model."""


@dataclass(eq=False)
class Watch:
    question: str
    judge: Judge
    events: EventLog
    debounce_seconds: float
    min_change: float
    units: int  # that the model is shown
    id: str = field(default_factory=lambda: f"watch-{uuid4().hex[:12]}")
    answer: bool | None = None
    since: float | None = None  # seconds
    checks: int = 0
    skipped: int = 0  # units
    error: str | None = None
    seconds: float | None = None  # how far into the stream it has got
    _shown: tuple[Unit, ...] = ()
    _checked: tuple[Unit, ...] = ()  # what the model was last shown
    _reply: bool = False
    _unsettled: bool = False
    _doubted_from: float | None = None  # when the reply began to differ from `answer`

    async def see(self, unit: Unit, recording: Recording) -> None:
        if self._shown:
            self.skipped += unit.moment.index - self._shown[-1].moment.index - 1
        self._shown = (*self._shown, unit)[-self.units :]
        change = await asyncio.to_thread(self._change)
        # A frame in which something is just leaving is hard to judge, so the next is checked too.
        if change is not None and (change >= self.min_change or self._unsettled):
            snapshot = await asyncio.to_thread(recording.progress.lay_out_only, self._shown)
            self._reply = await self.judge(snapshot)
            self._checked, self._unsettled = self._shown, self.min_change <= change < inf
            self.checks += 1
            metrics.WATCH_CHECKS.inc()
        reply, moment = self._reply, unit.moment
        self.seconds, self.error = moment.end, None
        if reply == self.answer:
            self._doubted_from = None
            return
        if self._doubted_from is None:
            self._doubted_from = moment.start
        since = self._doubted_from
        # A camera at 1 fps jitters, and should not then need a third frame for one second.
        if self.answer is None or moment.start - since >= 0.9 * self.debounce_seconds:
            self.events.add(self.id, self.question, reply, self.answer, since)
            self.answer, self.since, self._doubted_from = reply, since, None

    def _change(self) -> float | None:
        """Since the last check, so that a slow one adds up. None if the pictures are the same."""
        if not self._checked:
            return inf
        pairs = zip(self._checked[::-1], self._shown[::-1], strict=False)
        return max((contrast(a, b) for a, b in pairs if a.features is not b.features), default=None)


class Watches:
    """Those of one stream. They run behind ingest, and never hold it up."""

    def __init__(self, recording: Recording) -> None:
        self.events = EventLog()
        self.all: dict[str, Watch] = {}
        self._recording = recording
        self._queue = deque[tuple[Sequence[Unit], list[Watch]]]()
        self._worker: asyncio.Task[None] | None = None

    def add(self, watch: Watch) -> None:
        if len(self.all) >= MOST_WATCHES:
            raise TooManyError(f"A stream takes {MOST_WATCHES} watches. Delete one.")
        self.all[watch.id] = watch
        if newest := self._recording.progress.unit:
            self._enqueue([newest], [watch])

    def remove(self, id: str) -> None:
        if self.all.pop(id, None) is None:
            raise NotFoundError(f"There is no watch {id[:128]!r}.")

    def show(self, units: Sequence[Unit]) -> None:
        if units and self.all:
            while len(self._queue) >= APPENDS_QUEUED + len(self.all):
                self._queue.popleft()
            self._enqueue(units, list(self.all.values()))

    def close(self) -> None:
        self.all.clear()
        self._queue.clear()

    def _enqueue(self, units: Sequence[Unit], watches: list[Watch]) -> None:
        self._queue.append((units, watches))
        self._worker = self._worker or asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            while self._queue:
                units, watches = self._queue.popleft()
                for unit in units:
                    await asyncio.gather(*(self._see(w, unit) for w in watches if w.id in self.all))
        finally:
            self._worker = None

    async def _see(self, watch: Watch, unit: Unit) -> None:
        try:
            await watch.see(unit, self._recording)
        except Exception as error:  # the next unit tries again
            if watch.error is None:
                logger.exception("A watch could not be checked")
            watch.error = f"The last check failed: {type(error).__name__}."
