"""Prefill ahead: keeps the prefix cache current for streams that are being asked about."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Protocol

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.streams.encoder import POLL_SECONDS, Encoder

logger = logging.getLogger("vllm.objectstream")

INTEREST_SECONDS = 300  # how long after a question another is expected
CHUNK_TOKENS = 256  # a request that arrives meanwhile waits for one chunk at most

Prefill = Callable[[Snapshot], Awaitable[None]]
"""Runs the last question's prompt up to the video, and then this much of it."""


class Stream(Protocol):
    id: str
    deleted: bool

    async def snapshot(self) -> Snapshot: ...


@dataclass
class _Interest:
    stream: Stream
    prefill: Prefill
    cached: Sequence[str]  # the keys of segments
    until: float


class PrefillAhead:
    """Uses only time in which the engine has nothing else to do."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._interests: dict[Stream, _Interest] = {}
        self._stale: set[Stream] = set()
        self._worker: asyncio.Task[None] | None = None

    def asked(self, stream: Stream, snapshot: Snapshot, prefill: Prefill) -> None:
        if not stream.deleted:
            keys, until = [s.key for s in snapshot.segments], monotonic() + INTEREST_SECONDS
            self._interests[stream] = _Interest(stream, prefill, keys, until)

    def changed(self, stream: Stream) -> None:
        if stream in self._interests and self._interests[stream].until > monotonic():
            self._stale.add(stream)
            self._worker = self._worker or asyncio.create_task(self._work())
        else:
            self.forget(stream)

    def forget(self, stream: Stream) -> None:
        self._interests.pop(stream, None)
        self._stale.discard(stream)

    async def _work(self) -> None:
        try:
            while self._stale:
                if not self._encoder.idle:
                    await asyncio.sleep(POLL_SECONDS)
                    continue
                stream = max(self._stale, key=lambda stream: self._interests[stream].until)
                self._stale.remove(stream)
                try:
                    await self._advance(self._interests[stream])
                except Exception:  # the next question will meet the same fault, and report it
                    logger.exception("Prefill ahead failed for stream %r", stream.id)
                    self.forget(stream)
        finally:
            self._worker = None

    async def _advance(self, interest: _Interest) -> None:
        snapshot = await interest.stream.snapshot()
        segments, done = snapshot.segments, 0
        while done < min(len(segments), len(interest.cached)):
            if segments[done].key != interest.cached[done]:
                break
            done += 1
        if done < len(segments) and self._encoder.idle:
            tokens = 0
            while done < len(segments) and tokens < CHUNK_TOKENS:
                tokens += len(segments[done].token_ids)
                done += 1
            await interest.prefill(replace(snapshot, segments=segments[:done], note_ids=()))
            interest.cached = [segment.key for segment in segments[:done]]
        if done < len(segments):
            self.changed(interest.stream)
