"""Work that must not hold up the event loop, or be cut off half-way."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Semaphore
from typing import Any, TypeVar

from vllm_objectstream.streams.encoder import Priority, Urgency

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0))

CAMERA_TURN = Semaphore(max(1, _CORES // 2))
"""Each camera has a thread. If all decoded at once, they would starve ingest and questions."""

# Questions have the loop's own pool to themselves, so they never queue behind frames.
_INGEST = ThreadPoolExecutor(max(2, _CORES), "objectstream-ingest")
_DISK = ThreadPoolExecutor(16, "objectstream-disk")


async def in_thread(urgency: Urgency, work: Callable[..., T], *args: Any) -> T:
    pool = None if urgency() == Priority.QUESTION else _INGEST
    return await asyncio.get_running_loop().run_in_executor(pool, work, *args)


async def on_disk(work: Callable[..., T], *args: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_DISK, work, *args)


async def to_the_end(work: Awaitable[T]) -> T:
    """A caller that is cancelled meanwhile keeps its locks until `work` is over."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
