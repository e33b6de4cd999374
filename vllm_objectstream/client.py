"""HTTP calls to an OpenAI-compatible server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

from vllm_objectstream.errors import ObjectStreamError


class ServerError(ObjectStreamError):
    """The server is out of reach, or refused a request."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Model:
    id: str
    root: str | None  # vLLM names the checkpoint here, whatever it is served as
    max_model_len: int | None


class Client:
    def __init__(self, url: str, key: str | None, model: str | None = None) -> None:
        self._url = url.rstrip("/").removesuffix("/v1") + "/v1"
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(None, connect=10),  # a long prompt may take many minutes
            limits=httpx.Limits(max_keepalive_connections=0),  # decoding outlasts keep-alive
        )
        self._model_name = model

    @cached_property
    def model(self) -> Model:
        listed = self.call("GET", "/models")["data"]
        models = [Model(m["id"], m.get("root"), m.get("max_model_len")) for m in listed]
        fitting = [model for model in models if self._model_name in (None, model.id)]
        if len(fitting) != 1:
            raise ServerError(f"Pass --model with one of: {', '.join(m.id for m in models)}.")
        return fitting[0]

    def call(self, method: str, route: str, body: Any = None, **options: Any) -> Any:
        with self._request(method, route, body, **options) as response:
            try:
                return json.loads(response.read())
            except ValueError:
                raise ServerError(f"{method} {route} did not give JSON. Check --url.") from None

    def answer(self, messages: list[dict[str, Any]], **options: Any) -> Iterator[str]:
        """A chat completion, piece by piece."""
        body = {"model": self.model.id, "messages": messages, "stream": True, **options}
        with self._request("POST", "/chat/completions", body) as response:
            # `iter_lines` would also cut at the Unicode line breaks that an answer may hold.
            rest = b""
            for chunk in response.iter_bytes():
                *events, rest = (rest + chunk).split(b"\n\n")
                yield from filter(None, (text_of(event.decode()) for event in events))

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _request(self, method: str, route: str, body: Any, **how: Any) -> Iterator[httpx.Response]:
        request = f"{method} {self._url}{route}"
        try:
            with self._http.stream(method, self._url + route, json=body, **how) as response:
                if not response.is_success:
                    code, reason = response.status_code, _reason(response)
                    hint = " Pass --api-key." if code == httpx.codes.UNAUTHORIZED else ""
                    raise ServerError(f"{request} gave HTTP {code}: {reason[:800]}{hint}", code)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServerError(f"{request} failed: {error} Check --url and the server.") from None


def text_of(event: str) -> str:
    """The text in one server-sent event of a chat completion."""
    if not event.startswith("data: {"):
        return ""
    chunk = json.loads(event.removeprefix("data: "))
    if "error" in chunk:
        raise ServerError(chunk["error"]["message"])
    return "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])


def _reason(response: httpx.Response) -> str:
    try:
        return str(json.loads(response.read())["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return response.text
