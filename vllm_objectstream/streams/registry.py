"""All the streams of one tenant."""

import re
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from vllm_objectstream.concepts.library import Library
from vllm_objectstream.errors import ConflictError, NotFoundError, ObjectStreamError, TooManyError
from vllm_objectstream.media.live.camera import Camera
from vllm_objectstream.memory import Budget, Memory, empty_memory
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.stream import Stream

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}")


class Streams:
    def __init__(self, commons: Commons, library: Library) -> None:
        self._commons = commons
        self._library = library
        self._settings = commons.settings
        self._streams: dict[str, Stream] = {}
        self._empty_memory(None)  # settings that cannot work should stop the start

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._streams.values())

    def __contains__(self, id: str) -> bool:
        return id in self._streams

    def __getitem__(self, id: str) -> Stream:
        if id not in self._streams:
            raise NotFoundError(f"There is no stream {id[:128]!r}.")
        return self._streams[id]

    def create(
        self, id: str | None = None, config: dict[str, Any] | None = None, source: str | None = None
    ) -> Stream:
        id = f"stream-{uuid4().hex}" if id is None else id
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
        commons, memory = self._commons, self._empty_memory(config)
        camera = None if source is None else Camera(source, memory.settings.fps, self._settings)
        recording = Recording(commons.backbone, commons.encoder, memory, self._library, live=True)
        stream = self._streams[id] = Stream(id, recording, self._settings, commons.ahead.changed)
        if camera:
            stream.pull(camera)
        return stream

    def delete(self, id: str) -> None:
        self._commons.ahead.forget(self[id])
        self._streams.pop(id).close()

    def _empty_memory(self, config: dict[str, Any] | None) -> Memory:
        settings = self._settings.for_memory(config)
        shape = self._commons.backbone.shape(settings.max_pixels)
        return empty_memory(settings, Budget.online(settings, shape, self._commons.room))
