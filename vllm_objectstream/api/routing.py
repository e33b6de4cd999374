"""What all the routes share."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute

from vllm_objectstream.streams.commons import Model
from vllm_objectstream.streams.service import Service


async def _service(connection: HTTPConnection) -> Service:
    return connection.app.state.objectstream.service()


async def _model(connection: HTTPConnection) -> Model:
    return connection.app.state.objectstream_model


Served = Annotated[Service, Depends(_service)]
Asked = Annotated[Model, Depends(_model)]


class DiscreetRoute(APIRoute):
    """vLLM quotes what was wrong with a body, and ours may hold a camera's password."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def discreetly(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                faults = [{"loc": fault["loc"], "msg": fault["msg"]} for fault in error.errors()]
                raise RequestValidationError(faults) from None

        return discreetly
