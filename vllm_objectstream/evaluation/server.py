"""HTTP calls to an OpenAI-compatible server."""

from dataclasses import dataclass
from typing import Any

import httpx
from pydantic import BaseModel

from vllm_objectstream.errors import ObjectStreamError

REPLY_TOKENS = 16


class ServerError(ObjectStreamError):
    """The server is out of reach, or refused a request."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Model(BaseModel):
    id: str
    root: str | None = None  # vLLM names the checkpoint here, whatever it is served as
    max_model_len: int | None = None


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int | None


class Server:
    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        self._url = url.rstrip("/").removesuffix("/v1") + "/v1"
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=httpx.Timeout(None, connect=10),  # a long prompt may take many minutes
            limits=httpx.Limits(max_keepalive_connections=0),  # decoding outlasts keep-alive
        )
        self.model = self._choose(model)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": self.model.id,
            "checkpoint": self.model.root,
            "max_model_len": self.model.max_model_len,
            "max_tokens": REPLY_TOKENS,
        }

    def call(self, method: str, route: str, body: Any = None, **options: Any) -> Any:
        request = f"{method} {self._url}{route}"
        try:
            response = self._http.request(method, self._url + route, json=body, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServerError(f"{request} failed: {error} Check --url and the server.") from None
        if not response.is_success:
            code = response.status_code
            hint = " Pass --api-key." if code == httpx.codes.UNAUTHORIZED else ""
            raise ServerError(f"{request} gave HTTP {code}: {response.text[:800]}{hint}", code)
        try:
            return response.json()
        except ValueError:
            raise ServerError(f"{request} did not give JSON. Check --url.") from None

    def ask(self, video_url: str, prompt: str, tokens: int = REPLY_TOKENS) -> Completion:
        content = [
            {"type": "video_url", "video_url": {"url": video_url}},
            {"type": "text", "text": prompt},
        ]
        body = {
            "model": self.model.id,
            "messages": [{"role": "user", "content": content}],
            "max_tokens": tokens,
            "temperature": 0,
        }
        reply = self.call("POST", "/chat/completions", body)
        text = reply["choices"][0]["message"]["content"] or ""
        return Completion(text, (reply.get("usage") or {}).get("prompt_tokens"))

    def close(self) -> None:
        self._http.close()

    def _choose(self, name: str | None) -> Model:
        models = [Model.model_validate(model) for model in self.call("GET", "/models")["data"]]
        fitting = [model for model in models if name in (None, model.id)]
        if len(fitting) != 1:
            raise ServerError(f"Pass --model with one of: {', '.join(m.id for m in models)}.")
        return fitting[0]
