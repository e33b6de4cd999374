"""The routes of watches and their events."""

import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse

from vllm_objectstream.api.replies import Deleted, Listing, WatchOut
from vllm_objectstream.api.requests import CreateWatch
from vllm_objectstream.api.routing import CarefulRoute, Opened, Served
from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.streams.watch import Watch

router = APIRouter(prefix="/v1/streams/{id}", tags=["watches"], route_class=CarefulRoute)

HEARTBEAT_SECONDS = 2  # also how long an open connection holds up the server's exit


@router.post("/watches")
async def create_watch(service: Served, stream: Opened, body: CreateWatch) -> WatchOut:
    shape = service.commons.backbone.shape(stream.config.max_pixels)
    units = -(-body.frames // shape.frames)
    if units * (shape.tokens + shape.caption) > service.commons.room:
        raise ObjectStreamError(f"{body.frames} frames do not fit the model's context.")
    watch = Watch(body.question, body.debounce_seconds, body.min_change, units)
    await stream.watches.add(watch, await stream.open())
    return WatchOut.model_validate(watch)


@router.get("/watches")
async def list_watches(stream: Opened) -> Listing[WatchOut]:
    watches = stream.watches.all.values()
    return Listing(data=[WatchOut.model_validate(watch) for watch in watches])


@router.delete("/watches/{watch}")
async def delete_watch(stream: Opened, watch: str) -> Deleted:
    await stream.watches.remove(watch)
    return Deleted(object="watch.deleted", id=watch)


@router.get("/events", response_class=StreamingResponse)
async def read_events(
    stream: Opened,
    request: Request,
    last_event_id: Annotated[str | None, Header()] = None,
) -> StreamingResponse:
    async def events(last: str | None) -> AsyncIterator[str]:
        wait = 0
        while not (stream.deleted or getattr(request.app.state, "draining", False)):
            changes, lost = await stream.watches.events.after(last, wait)
            wait = HEARTBEAT_SECONDS
            if lost:
                yield f"event: lost\ndata: {json.dumps({'events': lost})}\n\n"
            for change in changes:
                yield f"id: {(last := change.id)}\ndata: {json.dumps(asdict(change))}\n\n"
            if not changes:
                yield ":\n\n"

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(last_event_id), headers=headers, media_type="text/event-stream")
