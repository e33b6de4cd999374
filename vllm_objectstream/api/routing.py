"""What all the routes share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from vllm_objectstream.streams.service import Service
from vllm_objectstream.streams.stream import Stream

CLIENT_LEFT = 499  # only a log sees it


async def _service(connection: HTTPConnection) -> Service:
    return connection.app.state.objectstream.service()


Served = Annotated[Service, Depends(_service)]


async def _stream(service: Served, id: str) -> Stream:
    await (stream := service.streams[id]).open()
    return stream


Opened = Annotated[Stream, Depends(_stream)]


class CarefulRoute(APIRoute):
    """It stops the work of a client that has left, and never quotes a body.

    vLLM quotes what was wrong with one, and ours may hold a camera's password.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def carefully(request: Request) -> Response:
            try:
                if request.method != "POST":
                    return await handle(request)
                await request.body()  # from here on, all that can come is the client's leaving
                return await _unless(request.receive(), handle(request))
            except ClientDisconnect:
                return Response(status_code=CLIENT_LEFT)
            except RequestValidationError as error:
                faults = [{"loc": fault["loc"], "msg": fault["msg"]} for fault in error.errors()]
                raise RequestValidationError(faults) from None

        return carefully


async def _unless(leaving: Awaitable[Any], work: Awaitable[Response]) -> Response:
    left, done = asyncio.ensure_future(leaving), asyncio.ensure_future(work)
    try:
        await asyncio.wait([left, done], return_when=asyncio.FIRST_COMPLETED)
        if not done.done():
            raise ClientDisconnect
        return done.result()
    finally:
        left.cancel()
        done.cancel()
