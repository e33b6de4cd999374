"""A stream's changes of answer, kept so that a client that reconnects misses none."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from secrets import token_hex

EVENTS_HELD = 10_000


@dataclass(frozen=True)
class Change:
    id: str
    watch: str
    question: str
    answer: bool
    previous: bool | None  # None for a watch's first answer
    time: float  # seconds in the stream, of the first frame with this answer
    created: float  # Unix time


class EventLog:
    def __init__(self) -> None:
        self.series = token_hex(4)  # tells these ids from those of an earlier stream of this name
        self.count = 0
        self._changes = deque[Change](maxlen=EVENTS_HELD)
        self._news = asyncio.Event()

    @property
    def next_id(self) -> str:
        return f"{self.series}-{self.count + 1}"

    def resume(self, series: str, changes: Sequence[Change]) -> None:
        self.series, self.count = series, int(changes[-1].id.partition("-")[2]) if changes else 0
        self._changes.extend(changes)

    def newest(self, most: int) -> list[Change]:
        return list(islice(reversed(self._changes), most))[::-1]

    def add(self, change: Change) -> None:
        self.count += 1
        self._changes.append(change)
        self._news.set()
        self._news = asyncio.Event()

    async def after(self, id: str | None, wait_seconds: float) -> tuple[list[Change], int]:
        """The changes that follow `id`, or all; and how many before those are no longer held."""
        series, _, number = (id or "").partition("-")
        ours = series == self.series and number.isdecimal() and len(number) < 20
        seen = min(int(number), self.count) if ours else 0
        if seen == self.count:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), wait_seconds)
        skip = seen - (self.count - len(self._changes))
        return list(islice(self._changes, max(0, skip), None)), max(0, -skip)
