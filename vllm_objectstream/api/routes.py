"""The stream routes."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from vllm_objectstream.api.replies import Deleted, MemoryOut, StreamList, StreamOut
from vllm_objectstream.api.requests import CreateStream, PushFrames
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams.service import Service

router = APIRouter(prefix="/v1/streams", tags=["streams"])


async def _service(request: Request) -> Service:
    return request.app.state.objectstream


Served = Annotated[Service, Depends(_service)]


@router.post("")
async def create_stream(service: Served, body: CreateStream | None = None) -> StreamOut:
    body = body or CreateStream()
    return StreamOut.of(service.streams.create(body.id, body.config))


@router.get("")
async def list_streams(service: Served) -> StreamList:
    return StreamList(data=[StreamOut.of(stream) for stream in service.streams])


@router.get("/{id}")
async def read_stream(service: Served, id: str) -> StreamOut:
    return StreamOut.of(service.streams[id])


@router.delete("/{id}")
async def delete_stream(service: Served, id: str) -> Deleted:
    service.streams.delete(id)
    return Deleted(id=id)


@router.post("/{id}/frames")
async def push_frames(service: Served, id: str, body: PushFrames) -> StreamOut:
    stream = service.streams[id]
    if body.video_url is not None:
        await service.append(stream, [body.video_url], Sampling())
    else:
        await service.push(stream, [(frame.url, frame.time) for frame in body.frames or ()])
    return StreamOut.of(stream)


@router.get("/{id}/memory")
async def read_memory(service: Served, id: str) -> MemoryOut:
    return await asyncio.to_thread(MemoryOut.of, service.streams[id].recording.progress)
