"""The one path from frames to a snapshot, for streams and files alike."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.memory import Memory, Unit
from vllm_objectstream.streams.cutter import Cut, Cutter
from vllm_objectstream.streams.encoder import Encoder, Priority

LOOKAHEAD_UNITS = 16  # decoded ahead of the encoder, so that it has full batches and no waits


@dataclass(frozen=True)
class Progress:
    """All that has been made of a video so far."""

    cutter: Cutter
    memory: Memory
    frames_encoded: int = 0
    features: Tensor | None = None  # of `cutter.last`

    @cached_property
    def shown(self) -> Memory:
        """The memory as a question sees it: with room made for the open unit."""
        waiting = self.cutter.open
        return self.memory.make_room(waiting.moment) if waiting else self.memory


class Recording:
    """Callers keep to one `extend` at a time. Snapshots may be taken at any moment."""

    def __init__(self, backbone: Backbone, encoder: Encoder, memory: Memory) -> None:
        self.progress = Progress(Cutter(backbone, memory.settings), memory)
        self._backbone = backbone
        self._encoder = encoder
        self._early: tuple[Cut, asyncio.Task[Tensor]] | None = None  # an open unit's encoding
        self._snapshot: tuple[Progress | None, Snapshot] = (None, Snapshot(()))

    @property
    def frames_encoded(self) -> int:
        waiting = self.progress.cutter.open
        early = waiting.frames if waiting and self._early_encoding(waiting) else 0
        return self.progress.frames_encoded + early

    async def extend(self, frames: Iterable[Frame], priority: Priority, *, last: bool) -> None:
        """Take in all of `frames` or, if that fails, none. `last` says that no more will come."""
        progress = self.progress
        steps = _cut(progress.cutter, frames, last)
        cutter = progress.cutter
        ahead: deque[tuple[Cut, asyncio.Future[Tensor] | None]] = deque()
        try:
            while step := await asyncio.to_thread(next, steps, None):
                cutter, cuts = step
                ahead.extend((cut, self._begin(cut, priority)) for cut in cuts)
                while len(ahead) > LOOKAHEAD_UNITS:
                    progress = await _remember(progress, *ahead.popleft())
            while ahead:
                progress = await _remember(progress, *ahead.popleft())
        finally:
            for _, encoding in ahead:
                if encoding and not encoding.cancel():
                    encoding.exception()  # the first failure has been raised already
        if cutter is not progress.cutter:
            self.progress = replace(progress, cutter=cutter)

    async def snapshot(self) -> Snapshot:
        """The memory and the open unit, laid out for the prompt."""
        progress = self.progress
        if self._snapshot[0] is progress:
            return self._snapshot[1]
        newest: tuple[Unit, ...] = ()
        if waiting := progress.cutter.open:
            features = await self._encode_early(waiting) if waiting.changed else progress.features
            assert features is not None
            newest = (Unit(waiting.moment, features),)

        def lay_out() -> Snapshot:
            retained = progress.shown.retained
            retained = replace(retained, recent=retained.recent + newest)
            snapshot = self._backbone.layout(retained, progress.cutter.origin)
            return snapshot.reusing(self._snapshot[1])

        snapshot = await asyncio.to_thread(lay_out)
        self._snapshot = (progress, snapshot)
        return snapshot

    def _begin(self, cut: Cut, priority: Priority) -> asyncio.Future[Tensor] | None:
        if not cut.changed:
            return None
        early = self._early_encoding(cut)
        return asyncio.shield(early) if early else asyncio.create_task(self._encode(cut, priority))

    async def _encode_early(self, cut: Cut) -> Tensor:
        """Questions share this work, and one that is dropped does not cancel it."""
        task = self._early_encoding(cut)
        if task is None:
            task = asyncio.create_task(self._encode(cut, Priority.QUESTION))
            self._early = (cut, task)
        return await asyncio.shield(task)

    def _early_encoding(self, cut: Cut) -> asyncio.Task[Tensor] | None:
        if self._early is None:
            return None
        encoded, task = self._early
        failed = task.done() and (task.cancelled() or task.exception())
        return task if encoded.pictures == cut.pictures and not failed else None

    async def _encode(self, cut: Cut, priority: Priority) -> Tensor:
        frames = [picture.pixels for picture in cut.pictures]
        inputs = await asyncio.to_thread(self._backbone.encoder_inputs, frames)
        return await self._encoder.encode(inputs, cut.moment.size, priority)


def _cut(cutter: Cutter, frames: Iterable[Frame], last: bool) -> Iterator[tuple[Cutter, list[Cut]]]:
    for frame in frames:
        cutter, cuts = cutter.feed(frame)
        yield cutter, cuts
    if last:
        yield cutter.close()


async def _remember(
    progress: Progress, cut: Cut, encoding: asyncio.Future[Tensor] | None
) -> Progress:
    features = await encoding if encoding else progress.features
    assert features is not None
    return replace(
        progress,
        memory=await asyncio.to_thread(progress.memory.add, Unit(cut.moment, features)),
        frames_encoded=progress.frames_encoded + cut.frames * cut.changed,
        features=features,
    )
