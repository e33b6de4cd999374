"""The stream routes."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from vllm_objectstream.api.memory import MemoryOut
from vllm_objectstream.api.replies import Deleted, Listing, StreamOut
from vllm_objectstream.api.requests import CreateStream, PushFrames
from vllm_objectstream.api.routing import CarefulRoute, Opened, Served
from vllm_objectstream.errors import NotFoundError
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams.thumbnails import THUMBNAIL_PIXELS, jpeg

router = APIRouter(prefix="/v1/streams", tags=["streams"], route_class=CarefulRoute)


class Jpeg(Response):
    media_type = "image/jpeg"

    def __init__(self, content: bytes, status_code: int = 200, **_: Any) -> None:
        super().__init__(content, status_code, {"Cache-Control": "no-store"})


@router.post("")
async def create_stream(service: Served, body: CreateStream | None = None) -> StreamOut:
    body = body or CreateStream()
    return StreamOut.of(
        await service.streams.create(body.id, body.config, body.source, body.durable)
    )


@router.get("")
async def list_streams(service: Served) -> Listing[StreamOut]:
    return Listing(data=[StreamOut.of(stream) for stream in service.streams])


@router.get("/{id}")
async def read_stream(stream: Opened) -> StreamOut:
    return StreamOut.of(stream)


@router.delete("/{id}")
async def delete_stream(service: Served, id: str) -> Deleted:
    await service.streams.delete(service.streams[id])
    return Deleted(object="stream.deleted", id=id)


@router.post("/{id}/frames")
async def push_frames(service: Served, id: str, body: PushFrames) -> StreamOut:
    stream = service.streams[id]
    if body.video_url is not None:
        await service.append(stream, [body.video_url], Sampling())
    else:
        await service.push(stream, [(frame.url, frame.time) for frame in body.frames or ()])
    return StreamOut.of(stream)


@router.get("/{id}/memory")
async def read_memory(stream: Opened) -> MemoryOut:
    recording = await stream.open()
    return await asyncio.to_thread(MemoryOut.of, await recording.named())


@router.get("/{id}/picture", response_class=Jpeg)
async def read_newest_picture(stream: Opened) -> Jpeg:
    cutter = (await stream.open()).progress.cutter
    if not (cut := cutter.open or cutter.last):
        raise NotFoundError(f"Stream {stream.id!r} has no frame yet.")
    return Jpeg(await asyncio.to_thread(jpeg, cut.pictures[-1], stream.config.max_pixels))


@router.get("/{id}/thumbnails/{unit}", response_class=Jpeg)
async def read_thumbnail(stream: Opened, unit: int) -> Jpeg:
    progress = (await stream.open()).progress
    if (cut := progress.cutter.open) and cut.moment.index == unit:
        return Jpeg(await asyncio.to_thread(jpeg, cut.pictures[-1], THUMBNAIL_PIXELS))
    if not progress.thumbnails or unit not in progress.thumbnails:
        raise NotFoundError(f"Stream {stream.id!r} keeps nothing of that unit.")
    return Jpeg(progress.thumbnails[unit])
