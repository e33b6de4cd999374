"""Reads the three ways in which a chat names video."""

import json
from dataclasses import dataclass
from typing import Any

from blake3 import blake3

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.turns import SCHEME

Message = dict[str, Any]


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]  # with a marker where each of `videos` goes, and no video parts
    videos: list[str]  # URLs, in order; a stream is there once
    new_clips: list[str]  # URLs to append to the request's `stream_id`
    has_old_clips: bool  # that stream was sent video in earlier turns
    has_answers: bool  # there have been earlier turns


def read(messages: list[Message], marker: str, stream_id: str | None) -> Conversation:
    own = None if stream_id is None else SCHEME + stream_id
    users = [i for i, message in enumerate(messages) if message.get("role") == "user"]
    placeholder = {"type": "text", "text": marker}
    rewritten, videos, new_clips, has_old_clips = [], [], [], False
    for index, message in enumerate(messages):
        if not isinstance(message.get("content"), list):
            rewritten.append(message)
            continue
        parts = []
        for part in message["content"]:
            url = _video_url(part)
            if url is None:
                parts.append(part)
                continue
            if own and not url.startswith(SCHEME):
                if users and index >= users[-1]:
                    new_clips.append(url)
                else:
                    has_old_clips = True
                url = own
            if not (url.startswith(SCHEME) and url in videos):
                videos.append(url)
                parts.append(placeholder)
        rewritten.append(message | {"content": parts or ""})

    if own and own not in videos:
        if not users:
            raise ObjectStreamError("A request with a stream_id needs a user message.")
        first = rewritten[users[0]]
        content = first.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        rewritten[users[0]] = first | {"content": [placeholder, *parts]}
        before = [m["content"] for m in rewritten[: users[0]] if isinstance(m.get("content"), list)]
        videos.insert(sum(part is placeholder for parts in before for part in parts), own)
    answered = any(message.get("role") == "assistant" for message in messages)
    return Conversation(rewritten, videos, new_clips, has_old_clips, answered)


def fingerprint(messages: list[Message]) -> str:
    """The same for a request and its retry."""
    return blake3(json.dumps(messages, sort_keys=True, default=str).encode()).hexdigest(16)


def _video_url(part: Any) -> str | None:
    """A client's `uuid` is ignored, so that it can never stand for someone's video."""
    if not isinstance(part, dict) or not (part.get("type") == "video_url" or "video_url" in part):
        return None
    url = part.get("video_url")
    if url is None and part.get("type") not in (None, "video_url"):
        return None
    url = url.get("url") if isinstance(url, dict) else url
    if not url or not isinstance(url, str):
        raise ObjectStreamError('A video_url part needs {"url": "..."}; a uuid is not enough.')
    return url
