"""Joins sources, streams, files and concepts into what the routes and the chat call."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.concepts.catalog import Concept, Kind
from vllm_objectstream.concepts.examples import Example, Form
from vllm_objectstream.concepts.library import Library
from vllm_objectstream.concepts.store import Store
from vllm_objectstream.errors import BadMediaError, ConflictError, NotFoundError, TooLargeError
from vllm_objectstream.media.frames import check_bytes, size_of
from vllm_objectstream.memory.tokens import Box
from vllm_objectstream.settings import Sampling
from vllm_objectstream.state import Account
from vllm_objectstream.streams.clock import PushedFrame
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.conversation import Conversation
from vllm_objectstream.streams.limits import Limit
from vllm_objectstream.streams.model import Model
from vllm_objectstream.streams.registry import Streams
from vllm_objectstream.streams.stream import Stream
from vllm_objectstream.streams.threads import to_the_end
from vllm_objectstream.turns import SCHEME

MOST_EXAMPLE_BYTES = 32 << 20
SOCKETS_PER_STREAM = 4


class Service:
    """All that one tenant can see."""

    def __init__(self, commons: Commons, account: Account, model: Model) -> None:
        self.commons, self.account, self.model = commons, account, model
        self._sources, self._settings = commons.sources, commons.settings
        self.concepts = Library(Store(account), commons.key_maker, self._settings.max_concepts)
        self.streams = Streams(commons, self.concepts, account, model)
        most = self._settings.max_queued_videos
        self._videos = Limit(most, f"max_queued_videos ({most}) are being read. Try again.")
        most = SOCKETS_PER_STREAM * self._settings.max_streams
        self.sockets = Limit(most, f"{most} WebSockets are open, which max_streams sets.")

    async def load(self) -> None:
        await self.concepts.load()
        await self.streams.load()

    async def teach(
        self, name: str, kind: Kind, given: Sequence[tuple[str, Box, str | None]]
    ) -> Concept:
        """From examples, given as (URL, box, description)."""
        self.account.check_room()
        with self._videos.holding():
            examples = [await self.example(kind, *each) for each in given]
            # Once begun, the disk and the catalog change together.
            return await to_the_end(self.concepts.teach(name, kind, examples))

    async def example(self, kind: Kind, url: str, box: Box, description: str | None) -> Example:
        content, is_list = await self._sources.content(url, MOST_EXAMPLE_BYTES)
        if is_list and kind == "object":
            raise BadMediaError("An object's example is one image.")
        form: Form = "image" if kind == "object" else "frames" if is_list else "video"
        return Example(content, form, box, description)

    async def push(self, stream: Stream, frames: Sequence[tuple[str, float | None]]) -> None:
        """Append images, given as (URL, seconds)."""
        if len(frames) > (most := self._settings.max_request_frames):
            raise TooLargeError(f"{len(frames)} frames are over max_request_frames ({most}).")
        with stream.queueing(len(frames)), ExitStack() as stack:
            pushed, total = [], 0
            for url, time in frames:
                file = stack.enter_context(await self._sources.file(url, "max_frame_bytes"))
                check_bytes(total := total + size_of(file), self._settings, "max_file_bytes")
                pushed.append(PushedFrame(file, time))
            await stream.push(pushed)

    async def append(
        self, stream: Stream, urls: Sequence[str], sampling: Sampling, request: str | None = None
    ) -> None:
        with stream.queueing(), self._videos.holding(len(urls)):
            if await stream.has_appended(request):  # its URLs may have expired since
                return
            async with AsyncExitStack() as stack:
                clips = [self._sources.clip(url, sampling, stream.config.fps) for url in urls]
                await stream.append([await stack.enter_async_context(c) for c in clips], request)

    async def continue_chat(
        self, id: str, chat: Conversation, sampling: Sampling, request: str, *, routed: bool
    ) -> None:
        """Append a `stream_id` request's new clips, to a new stream if need be."""
        is_new = id not in self.streams
        # Behind a router, a conversation that is under way has its stream on some replica.
        if is_new and (chat.has_old_clips or (routed and chat.has_answers and chat.new_clips)):
            raise ConflictError(
                f"Stream {id[:128]!r} no longer exists, or is on another replica, so the video of "
                "earlier turns is not here. Start a new conversation, or create the stream first."
            )
        if not chat.new_clips:
            return
        try:
            await self.append(await self.streams.continued(id), chat.new_clips, sampling, request)
        finally:
            if is_new and id in self.streams and self.streams[id].unused:
                with suppress(NotFoundError):
                    await self.streams.delete(self.streams[id])

    async def snapshots(self, urls: Sequence[str], sampling: Sampling) -> list[Snapshot]:
        """Files share the context equally. Streams come last, to be as fresh as can be."""
        streams = {url: self.stream_at(url) for url in urls}
        taken = {}
        for url in (url for url, stream in streams.items() if stream is None):
            with self._videos.holding():
                async with self._sources.clip(url, sampling, self._settings.fps) as clip:
                    taken[url] = await self.commons.files.snapshot(
                        clip, self.concepts, self.commons.room // len(urls)
                    )
        live = {url: stream.snapshot() for url, stream in streams.items() if stream}
        taken |= zip(live, await asyncio.gather(*live.values()), strict=True)
        return [taken[url] for url in urls]

    def stream_at(self, url: str) -> Stream | None:
        return self.streams[url.removeprefix(SCHEME)] if url.startswith(SCHEME) else None
