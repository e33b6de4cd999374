"""Joins sources, streams, files and concepts into what the routes and the chat call."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.concepts.catalog import Kind
from vllm_objectstream.concepts.examples import Example, Form
from vllm_objectstream.concepts.library import Library
from vllm_objectstream.concepts.store import Store
from vllm_objectstream.errors import BadMediaError, ConflictError
from vllm_objectstream.memory.tokens import Box
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.conversation import Conversation
from vllm_objectstream.streams.registry import Streams
from vllm_objectstream.streams.stream import PushedFrame, Stream
from vllm_objectstream.turns import SCHEME

MOST_EXAMPLE_BYTES = 32 << 20


class Service:
    """All that one tenant can see."""

    def __init__(self, commons: Commons, store: Store) -> None:
        self.commons = commons
        self.concepts = Library(store, commons.key_maker, commons.settings.max_concepts)
        self.streams = Streams(commons, self.concepts)
        self._sources = commons.sources

    async def example(self, kind: Kind, url: str, box: Box, description: str | None) -> Example:
        content, is_list = await self._sources.content(url, MOST_EXAMPLE_BYTES)
        if is_list and kind == "object":
            raise BadMediaError("An object's example is one image.")
        form: Form = "image" if kind == "object" else "frames" if is_list else "video"
        return Example(content, form, box, description)

    async def push(self, stream: Stream, frames: Sequence[tuple[str, float | None]]) -> None:
        """Append images, given as (URL, seconds)."""
        async with AsyncExitStack() as stack:
            await stream.push(
                [
                    PushedFrame(stack.enter_context(await self._sources.file(url)), time)
                    for url, time in frames
                ]
            )

    async def append(
        self, stream: Stream, urls: Sequence[str], sampling: Sampling, request: bytes | None = None
    ) -> None:
        if stream.has_appended(request):  # its URLs may have expired since
            return
        async with AsyncExitStack() as stack:
            clips = [self._sources.clip(url, sampling, stream.config.fps) for url in urls]
            await stream.append([await stack.enter_async_context(c) for c in clips], request)

    async def continue_chat(
        self, id: str, conversation: Conversation, sampling: Sampling, request: bytes
    ) -> None:
        """Append a `stream_id` request's new clips, to a new stream if need be."""
        is_new = id not in self.streams
        if is_new and conversation.has_old_clips:
            raise ConflictError(
                f"Stream {id[:128]!r} no longer exists, so the video of earlier messages is "
                "gone. Start a new conversation, with all its video in the last message."
            )
        if not conversation.new_clips:
            return
        stream = self.streams.create(id) if is_new else self.streams[id]
        try:
            await self.append(stream, conversation.new_clips, sampling, request)
        finally:
            if is_new and stream.unused and not stream.deleted:
                self.streams.delete(id)

    async def snapshots(self, urls: Sequence[str], sampling: Sampling) -> list[Snapshot]:
        """Files share the context equally. Streams come last, to be as fresh as can be."""
        streams = {url: self.stream_at(url) for url in urls}
        taken = {}
        for url in (url for url, stream in streams.items() if stream is None):
            async with self._sources.clip(url, sampling, self.commons.settings.fps) as clip:
                taken[url] = await self.commons.files.snapshot(
                    clip, self.concepts, self.commons.room // len(urls)
                )
        live = {url: stream.snapshot() for url, stream in streams.items() if stream}
        taken |= zip(live, await asyncio.gather(*live.values()), strict=True)
        return [taken[url] for url in urls]

    def stream_at(self, url: str) -> Stream | None:
        return self.streams[url.removeprefix(SCHEME)] if url.startswith(SCHEME) else None
