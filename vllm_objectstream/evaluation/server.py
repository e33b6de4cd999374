"""Puts a benchmark's questions to an OpenAI-compatible server."""

from dataclasses import dataclass
from typing import Any

from vllm_objectstream.client import Client

REPLY_TOKENS = 16


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int | None


class Server(Client):
    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": self.model.id,
            "checkpoint": self.model.root,
            "max_model_len": self.model.max_model_len,
            "max_tokens": REPLY_TOKENS,
        }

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
