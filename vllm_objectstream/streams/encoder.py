"""Shares the engine's vision encoder among all streams and files."""

import asyncio
from dataclasses import dataclass, field
from enum import IntEnum
from heapq import heappop, heappush
from itertools import count
from time import monotonic
from typing import Protocol

from torch import Tensor

SLICE_SECONDS = 0.2  # no token is generated during a call, so calls are kept about this short
POLL_SECONDS = 0.005


class Engine(Protocol):
    slice_tokens: int
    """The most tokens that one call may produce."""

    @property
    def busy(self) -> bool:
        """Is any request being answered?"""

    async def encode(self, units: list[dict[str, Tensor]]) -> tuple[list[Tensor], float]:
        """Each unit's `[tokens, width]`, and the seconds that the encoder ran."""


class Priority(IntEnum):
    QUESTION = 0
    LIVE = 1
    FILE = 2


@dataclass(order=True)
class _Job:
    priority: Priority
    arrival: int
    inputs: dict[str, Tensor] = field(compare=False)
    tokens: int = field(compare=False)
    result: asyncio.Future[Tensor] = field(compare=False)


class Encoder:
    """The engine serves every queued call before it takes a step. So this keeps one short
    call in flight, and takes at most half of the engine's time while answers are due."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._jobs: list[_Job] = []
        self._arrivals = count()
        self._worker: asyncio.Task[None] | None = None
        self._tokens_per_second = 0.0
        self._rest_until = 0.0

    @property
    def idle(self) -> bool:
        return self._worker is None and not self._engine.busy

    async def encode(self, inputs: dict[str, Tensor], tokens: int, priority: Priority) -> Tensor:
        result = asyncio.get_running_loop().create_future()
        heappush(self._jobs, _Job(priority, next(self._arrivals), inputs, tokens, result))
        self._worker = self._worker or asyncio.create_task(self._work())
        return await result

    async def _work(self) -> None:
        try:
            while self._jobs:
                asked = self._jobs[0].priority == Priority.QUESTION
                if not asked and self._engine.busy and monotonic() < self._rest_until:
                    await asyncio.sleep(POLL_SECONDS)
                elif jobs := self._take_slice():
                    await self._call(jobs)
        finally:
            self._worker = None

    def _take_slice(self) -> list[_Job]:
        room = min(self._engine.slice_tokens, SLICE_SECONDS * self._tokens_per_second)
        jobs: list[_Job] = []
        while self._jobs and (not jobs or self._jobs[0].tokens <= room):
            job = heappop(self._jobs)
            if not job.result.cancelled():
                jobs.append(job)
                room -= job.tokens
        return jobs

    async def _call(self, jobs: list[_Job]) -> None:
        try:
            outputs, seconds = await self._engine.encode([job.inputs for job in jobs])
        except Exception as error:
            for job in jobs:
                if not job.result.cancelled():
                    job.result.set_exception(error)
            return
        self._tokens_per_second = sum(job.tokens for job in jobs) / seconds
        self._rest_until = monotonic() + seconds
        for job, output in zip(jobs, outputs, strict=True):
            if not job.result.cancelled():
                job.result.set_result(output)
