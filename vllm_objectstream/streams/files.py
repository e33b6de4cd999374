"""Videos that come whole in a request: read once, then cached by content."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.media.frames import Clip, Extent
from vllm_objectstream.memory import Budget, empty_memory
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams.encoder import Encoder, Priority
from vllm_objectstream.streams.recording import Recording

EXTENTS_REMEMBERED = 16_384


def _bytes_held(snapshot: Snapshot) -> int:
    # Joining a segment's views makes one more copy of them.
    return 1 + sum(s.features.nbytes * min(2, len(s.views)) for s in snapshot.segments)


class Files:
    def __init__(self, backbone: Backbone, encoder: Encoder, settings: Settings) -> None:
        self._backbone = backbone
        self._encoder = encoder
        self._settings = settings.for_memory()
        self._extents = LRUCache[Hashable, Extent](EXTENTS_REMEMBERED)
        self._snapshots = LRUCache[Hashable, Snapshot](settings.file_cache_bytes, _bytes_held)
        self._reading: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def snapshot(self, clip: Clip, caller: str, room: int) -> Snapshot:
        """The memory of `clip`, in at most `room` tokens."""
        key = (caller, type(clip), await asyncio.to_thread(clip.digest), clip.sampling)
        # Questions that come together wait for the first to read the file.
        async with self._reading.setdefault(key, asyncio.Lock()):
            extent = self._extents.get(key) or await asyncio.to_thread(lambda: clip.extent)
            self._extents[key] = extent
            shape = self._backbone.shape(self._settings.max_pixels, (extent.height, extent.width))
            budget = Budget.offline(self._settings, shape, room, extent.frames)
            snapshot = self._snapshots.get((key, budget))
            if snapshot is None:
                snapshot = await self._read(clip, budget)
                if await asyncio.to_thread(_bytes_held, snapshot) <= self._snapshots.maxsize:
                    self._snapshots[key, budget] = snapshot
            return snapshot

    async def _read(self, clip: Clip, budget: Budget) -> Snapshot:
        recording = Recording(self._backbone, self._encoder, empty_memory(self._settings, budget))
        await recording.extend(clip.frames(), Priority.FILE, last=True)
        return await recording.snapshot()
