"""A stream's changes of answer, kept so that a client that reconnects misses none."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from secrets import token_hex
from time import time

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
        self._series = token_hex(4)  # tells these ids from those of an earlier stream of this name
        self._changes = deque[Change](maxlen=EVENTS_HELD)
        self._count = 0
        self._news = asyncio.Event()

    def add(
        self, watch: str, question: str, answer: bool, previous: bool | None, at: float
    ) -> None:
        self._count += 1
        id = f"{self._series}-{self._count}"
        self._changes.append(Change(id, watch, question, answer, previous, at, time()))
        self._news.set()
        self._news = asyncio.Event()

    async def after(self, id: str | None, wait_seconds: float) -> tuple[list[Change], int]:
        """The changes that follow `id`, or all; and how many before those are no longer held."""
        series, _, number = (id or "").partition("-")
        ours = series == self._series and number.isdecimal() and len(number) < 20
        seen = min(int(number), self._count) if ours else 0
        if seen == self._count:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), wait_seconds)
        skip = seen - (self._count - len(self._changes))
        return list(islice(self._changes, max(0, skip), None)), max(0, -skip)
