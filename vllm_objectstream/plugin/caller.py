"""Who is asking. vLLM checks API keys under `/v1`, but `/tokenize` takes video too."""

from contextvars import ContextVar
from hashlib import sha256

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware

from vllm_objectstream.errors import UnauthorizedError

_caller: ContextVar[str | None] = ContextVar("objectstream_caller", default=None)


def current_caller() -> str:
    caller = _caller.get()
    if caller is None:
        raise UnauthorizedError("Video needs this server's API key, on every route.")
    return caller


class CallerMiddleware:
    def __init__(self, app: ASGIApp, keys: list[str]) -> None:
        self._app = app
        self._guard = AuthenticationMiddleware(app, keys) if keys else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = _caller.set(self._identify(scope) if scope["type"] == "http" else None)
        try:
            await self._app(scope, receive, send)
        finally:
            _caller.reset(token)

    def _identify(self, scope: Scope) -> str | None:
        if self._guard is None:
            return "anyone"
        headers = Headers(scope=scope)
        if not self._guard.verify_token(headers):
            return None
        return sha256(headers["authorization"].partition(" ")[2].encode()).hexdigest()
