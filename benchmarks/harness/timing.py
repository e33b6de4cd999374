"""Asks a question, and times the answer as its client sees it."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from benchmarks.harness.server import Server


@dataclass(frozen=True)
class Answer:
    text: str
    prompt_tokens: int
    started: float
    token_times: list[float]

    @property
    def ttft(self) -> float:
        return self.token_times[0] - self.started

    @property
    def tpot(self) -> float:
        return (self.token_times[-1] - self.token_times[0]) / (len(self.token_times) - 1)


def ask(server: Server, messages: list[dict[str, Any]], tokens: int = 1, **extra: Any) -> Answer:
    text, times, model, started = "", [], server.model, perf_counter()
    for chunk in server.openai.chat.completions.create(
        model=model,
        messages=messages,
        max_tokens=tokens,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"return_token_ids": True} | extra,
    ):
        for choice in chunk.choices:
            text += choice.delta.content or ""
            times += [perf_counter()] * len(getattr(choice, "token_ids", None) or ())
    return Answer(text, chunk.usage.prompt_tokens, started, times)
