"""Joins sources, streams and files into what the routes and the chat call."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import ConflictError
from vllm_objectstream.media.sources import Sources
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams.conversation import Conversation
from vllm_objectstream.streams.encoder import Encoder, Engine
from vllm_objectstream.streams.files import Files
from vllm_objectstream.streams.registry import Streams
from vllm_objectstream.streams.stream import SCHEME, PushedFrame, Stream


class Service:
    def __init__(self, backbone: Backbone, engine: Engine, sources: Sources, context: int) -> None:
        """`context` is the model's length in tokens."""
        self.backbone = backbone
        self.settings = settings = sources.settings
        encoder = Encoder(engine)
        room = context - min(settings.reserve_tokens, context // 4)
        self.streams = Streams(backbone, encoder, settings, room)
        self._files = Files(backbone, encoder, settings)
        self._sources = sources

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

    async def snapshots(
        self, urls: Sequence[str], sampling: Sampling, caller: str
    ) -> list[Snapshot]:
        """Files share the context equally. Streams come last, to be as fresh as can be."""
        streams = {url: self.stream_at(url) for url in urls}
        taken = {}
        for url in (url for url, stream in streams.items() if stream is None):
            async with self._sources.clip(url, sampling, self.settings.fps) as clip:
                taken[url] = await self._files.snapshot(
                    clip, caller, self.streams.room // len(urls)
                )
        live = {url: stream.snapshot() for url, stream in streams.items() if stream}
        taken |= zip(live, await asyncio.gather(*live.values()), strict=True)
        return [taken[url] for url in urls]

    def stream_at(self, url: str) -> Stream | None:
        return self.streams[url.removeprefix(SCHEME)] if url.startswith(SCHEME) else None
