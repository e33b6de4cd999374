"""HTTP calls to an OpenAI-compatible server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import httpx

from vllm_objectstream.errors import ObjectStreamError

SESSION = "X-Session-ID"  # vllm-router picks a replica by this header
PROBES_PER_REPLICA = 40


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
        self.session: str | None = None
        """Set it to a stream's id before any call about that stream."""

    def replicas(self) -> list[Self]:
        """A client for each replica, if the server is a router, and else this one.

        All go through the router, whose workers may have no other way in.
        """
        try:
            count = len(self.call("GET", "/../workers")["workers"])
        except ServerError:
            return [self]
        found: dict[str, Self] = {}
        fault = "The router sends nothing to the others."
        for number in range(PROBES_PER_REPLICA * count):
            probe = copy(self)
            probe.session = str(number)
            try:
                found.setdefault(probe.call("GET", "/replica")["id"], probe)
            except ServerError as error:
                fault = str(error)
            if len(found) == count:
                return list(found.values())
        raise ServerError(f"Only {len(found)} of the router's {count} replicas answer. {fault}")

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
        how["headers"] = {SESSION: quote(self.session, safe="@:")} if self.session else None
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
