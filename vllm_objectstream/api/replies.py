"""Reply bodies. Times are seconds; a box is left, top, right, bottom, from 0 to 1."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import BaseModel

from vllm_objectstream.memory import Moment, View
from vllm_objectstream.memory.tokens import Box, as_views
from vllm_objectstream.memory_settings import MemorySettings
from vllm_objectstream.streams.recording import Progress
from vllm_objectstream.streams.stream import SCHEME, Stream


class StreamOut(BaseModel):
    object: Literal["stream"] = "stream"
    id: str
    url: str
    frames_seen: int
    frames_encoded: int
    seconds: float
    tokens_seen: int
    tokens_retained: int
    config: MemorySettings

    @classmethod
    def of(cls, stream: Stream) -> Self:
        progress = stream.recording.progress
        cutter = progress.cutter
        waiting = cutter.open.moment.size if cutter.open else 0
        return cls(
            id=stream.id,
            url=SCHEME + stream.id,
            frames_seen=cutter.frames,
            frames_encoded=stream.recording.frames_encoded,
            seconds=cutter.newest or 0.0,
            tokens_seen=cutter.tokens + waiting,
            tokens_retained=progress.shown.retained.tokens + waiting,
            config=stream.config,
        )


class StreamList(BaseModel):
    object: Literal["list"] = "list"
    data: list[StreamOut]


class Deleted(BaseModel):
    object: Literal["stream.deleted"] = "stream.deleted"
    id: str
    deleted: Literal[True] = True


class ViewOut(BaseModel):
    start: float
    end: float
    box: Box
    grid: tuple[int, int]
    tokens: int
    cells: list[int]

    @classmethod
    def of(cls, moment: Moment, cells: Sequence[int]) -> Self:
        return cls(
            start=moment.start,
            end=moment.end,
            box=moment.box(cells),
            grid=(moment.rows, moment.columns),
            tokens=len(cells),
            cells=list(cells),
        )


def _views(views: Iterable[View]) -> list[ViewOut]:
    return [ViewOut.of(view.moment, view.cells) for view in views]


class ObjectOut(BaseModel):
    id: int
    start: float
    end: float
    box: Box
    saliency: float
    views: list[ViewOut]


class EventOut(BaseModel):
    object: int
    time: float
    change: float
    views: list[ViewOut]


class VisitOut(BaseModel):
    start: float
    end: float


class ThingOut(BaseModel):
    track: int
    novelty: float
    view: ViewOut
    box: Box
    visits: list[VisitOut]


class MemoryOut(BaseModel):
    objects: list[ObjectOut]
    events: list[EventOut]
    gallery: list[ThingOut]
    history: list[ViewOut]
    recent: list[ViewOut]
    concepts: tuple[()] = ()

    @classmethod
    def of(cls, progress: Progress) -> Self:
        memory, waiting = progress.shown, progress.cutter.open
        newest = [ViewOut.of(waiting.moment, range(waiting.moment.size))] if waiting else []
        return cls(
            objects=[
                ObjectOut(
                    id=track.id,
                    start=track.first.start,
                    end=track.last.end,
                    box=track.box,
                    saliency=track.saliency,
                    views=_views(as_views(pool)),
                )
                for track, pool in sorted(memory.objects.items(), key=lambda item: item[0].id)
            ],
            events=[
                EventOut(
                    object=event.track,
                    time=event.moment.start,
                    change=event.change,
                    views=_views(as_views(event.tokens)),
                )
                for event in sorted(memory.events, key=lambda event: event.moment.index)
            ],
            gallery=[
                ThingOut(
                    track=thing.track,
                    novelty=thing.novelty,
                    view=ViewOut.of(thing.view.moment, thing.view.cells),
                    box=thing.box,
                    visits=[VisitOut(start=v.first.start, end=v.last.end) for v in thing.visits],
                )
                for thing in sorted(memory.things, key=lambda thing: thing.view.moment.index)
            ],
            history=_views(memory.history),
            recent=_views(memory.recent) + newest,
        )
