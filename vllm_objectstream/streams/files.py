"""Videos that come whole in a request: read once, then cached by content."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.concepts.library import Library
from vllm_objectstream.media.frames import Clip, Extent
from vllm_objectstream.memory import Budget, empty_memory
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams.encoder import Encoder, Priority
from vllm_objectstream.streams.progress import Progress
from vllm_objectstream.streams.recording import Recording
from vllm_objectstream.streams.threads import on_disk

EXTENTS_REMEMBERED = 16_384
OVERHEAD_BYTES = 4 << 20  # the last pictures, and the tracks


@dataclass(frozen=True)
class _Read:
    recording: Recording  # and not only its snapshot, so that names taught later are found
    bytes_held: int


def _bytes_held(snapshot: Snapshot) -> int:
    # Scattered tokens are there three times: singly, by unit and by segment.
    held = (s.features.nbytes * (1 if len(s.views) == 1 else 3) for s in snapshot.segments)
    return OVERHEAD_BYTES + sum(held)


class Files:
    def __init__(self, backbone: Backbone, encoder: Encoder, settings: Settings) -> None:
        self._backbone = backbone
        self._encoder = encoder
        self._settings = settings.for_memory()
        self._extents = LRUCache[Hashable, Extent](EXTENTS_REMEMBERED)
        self._read = LRUCache[Hashable, _Read](settings.file_cache_bytes, lambda r: r.bytes_held)
        self._reading: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def snapshot(self, clip: Clip, library: Library, room: int) -> Snapshot:
        """The memory of `clip`, in at most `room` tokens. A library is one tenant's."""
        key = (library, type(clip), await on_disk(clip.digest), clip.sampling)
        # Questions that come together wait for the first to read the file.
        async with self._reading.setdefault(key, asyncio.Lock()):
            extent = self._extents.get(key) or await on_disk(lambda: clip.extent)
            self._extents[key] = extent
            shape = self._backbone.shape(self._settings.max_pixels, (extent.height, extent.width))
            budget = Budget.offline(self._settings, shape, room, extent.frames)
            if read := self._read.get((key, budget)):
                return await read.recording.snapshot()
            memory = empty_memory(self._settings, budget)
            empty = Progress.empty(self._backbone, memory, live=False)
            recording = Recording(self._encoder, empty, library)
            frames = clip.frames(self._settings.max_pixels)
            growth = await recording.grow(frames, Priority.of(extent.frames), last=True)
            recording.progress = growth.progress
            snapshot = await recording.snapshot()
            read = _Read(recording, await asyncio.to_thread(_bytes_held, snapshot))
            if read.bytes_held <= self._read.maxsize:
                self._read[key, budget] = read
            return snapshot
