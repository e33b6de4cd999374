"""A conversation about one stream, for callers that send only their newest question."""

from typing import Any

SCHEME = "objectstream://"
HISTORY_CHARACTERS = 3000  # the context has room for about this beside a full memory


class Turns:
    def __init__(self, video_url: str, system: str | None = None) -> None:
        self._video = {"type": "video_url", "video_url": {"url": video_url}}
        self._opening = [{"role": "system", "content": system}] if system else []
        self._turns: list[tuple[str, str]] = []

    def messages(self, question: str) -> list[dict[str, Any]]:
        texts = [*(text for turn in self._turns for text in turn), question]
        messages: list[dict[str, Any]] = [
            {"role": "assistant" if n % 2 else "user", "content": [{"type": "text", "text": text}]}
            for n, text in enumerate(texts)
        ]
        messages[0]["content"].insert(0, self._video)
        return [*self._opening, *messages]

    def add(self, question: str, answer: str) -> None:
        """The oldest turns are forgotten."""
        self._turns.append((question, answer))
        while sum(len(q) + len(a) + 50 for q, a in self._turns) > HISTORY_CHARACTERS:
            del self._turns[0]
