"""All the streams of one tenant."""

import logging
import re
from collections.abc import Iterator
from time import time
from typing import Any
from uuid import uuid4

from vllm_objectstream.concepts.library import Library
from vllm_objectstream.errors import (
    ConflictError,
    NotFoundError,
    ObjectStreamError,
    StorageError,
    TooManyError,
)
from vllm_objectstream.media.live.hosts import Hosts
from vllm_objectstream.memory import Budget, Memory, empty_memory
from vllm_objectstream.state import Account
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.ledger import Ledger
from vllm_objectstream.streams.model import Model
from vllm_objectstream.streams.progress import Progress
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.stored.folder import Folder
from vllm_objectstream.streams.stored.keeper import DiskKeeper, Keeper
from vllm_objectstream.streams.stream import Stream
from vllm_objectstream.streams.threads import on_disk, to_the_end

logger = logging.getLogger("vllm.objectstream")

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")


class Streams:
    def __init__(self, commons: Commons, library: Library, account: Account, model: Model) -> None:
        self._commons, self._library, self._account, self._model = commons, library, account, model
        self._settings = commons.settings
        self._streams: dict[str, Stream] = {}
        self._empty_memory(None)  # settings that cannot work should stop the start

    def __iter__(self) -> Iterator[Stream]:
        return iter(list(self._streams.values()))

    def __contains__(self, id: str) -> bool:
        return id in self._streams

    def __getitem__(self, id: str) -> Stream:
        if id not in self._streams:
            raise NotFoundError(
                f"There is no stream {id[:128]!r} on this server. Behind a router, send the "
                "X-Session-ID that it was created with."
            )
        return self._streams[id]

    async def load(self) -> None:
        """List what is stored, and pull its sources. Each memory stays on disk until it is used."""
        found, unknown = [], Ledger(self._settings.for_memory(), created=0)
        for folder in await on_disk(Folder.all, self._account):
            fault = None
            keeper = DiskKeeper(folder, self._commons, self._library, unknown)
            try:
                await folder.run(keeper.glance)
            except StorageError as error:
                logger.error("%s", fault := str(error))
            found.append(Stream(folder.id, keeper, self._commons, self._model))
            found[-1].error = fault
        for stream in sorted(found, key=lambda stream: stream.ledger.created):
            self._streams[stream.id] = stream
            stream.pull()

    async def create(
        self,
        id: str | None = None,
        config: dict[str, Any] | None = None,
        source: str | None = None,
        durable: bool | None = None,
    ) -> Stream:
        id = f"stream-{uuid4().hex}" if id is None else id
        self._check_new(id)
        if source is not None:
            Hosts(self._settings.allowed_sources).check(source)
        commons, memory = self._commons, self._empty_memory(config)
        ledger = Ledger(memory.settings, time(), source)
        progress = Progress.empty(commons.backbone, memory, live=True)
        recording = Recording(commons.encoder, progress, self._library)
        keeper = Keeper(ledger, recording)
        if self._settings.durable if durable is None else durable:
            self._account.check_room()
            keeper = DiskKeeper(Folder(self._account, id), commons, self._library, ledger)
            keeper.recording = recording
        stream = self._streams[id] = Stream(id, keeper, commons, self._model)

        async def begin() -> None:
            try:
                await keeper.begin()
            except StorageError:
                self._streams.pop(id).close()
                raise
            stream.pull()

        await to_the_end(begin())
        return stream

    async def continued(self, id: str, config: dict[str, Any] | None = None) -> Stream:
        """The stream that a chat or a WebSocket names, which may be a new one."""
        if id in self or not self._settings.create_on_use:
            return self[id]
        return await self.create(id, config)

    async def delete(self, stream: Stream) -> None:
        async def delete() -> None:
            await stream.erase()
            del self._streams[stream.id]

        await to_the_end(delete())

    def _check_new(self, id: str) -> None:
        if not _ID.fullmatch(id):
            raise ObjectStreamError(
                "A stream id has 1 to 128 letters, digits, _ . : @ or -, and starts with a "
                "letter, a digit or _."
            )
        if id in self._streams:
            raise ConflictError(f"Stream {id!r} exists already. Use it, or delete it first.")
        if len(self._streams) >= self._settings.max_streams:
            raise TooManyError(
                f"There are max_streams ({self._settings.max_streams}) streams. Delete one."
            )

    def _empty_memory(self, config: dict[str, Any] | None) -> Memory:
        settings = self._settings.for_memory(config)
        shape = self._commons.backbone.shape(settings.max_pixels)
        return empty_memory(settings, Budget.online(settings, shape, self._commons.room))
