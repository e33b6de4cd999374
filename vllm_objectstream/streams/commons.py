"""What all the tenants of one server share."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn.functional import cosine_similarity

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.concepts.examples import KeyMaker
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.sources import Sources
from vllm_objectstream.memory import Memory, Unit
from vllm_objectstream.memory_settings import MemorySettings
from vllm_objectstream.streams.ahead import PrefillAhead
from vllm_objectstream.streams.cutter import Cut, Cutter
from vllm_objectstream.streams.encoder import Encoder, Engine, Priority
from vllm_objectstream.streams.files import Files
from vllm_objectstream.streams.recording import encode
from vllm_objectstream.streams.threads import in_thread

SAME_ENCODER = 0.9  # the least cosine between two of its fingerprints, on any device or dtype
PROBE_PIXELS = 128


class Commons:
    def __init__(self, backbone: Backbone, engine: Engine, sources: Sources, context: int) -> None:
        """`context` is the model's length in tokens."""
        self.backbone = backbone
        self.sources = sources
        self.settings = settings = sources.settings
        self.room = context - min(settings.reserve_tokens, context // 4)
        """How many prompt tokens the videos of one request may take."""
        self.encoder = Encoder(engine)
        self.ahead = PrefillAhead(self.encoder)
        self.files = Files(backbone, self.encoder, settings)
        frames = backbone.shape(settings.max_pixels).frames
        self.key_maker = KeyMaker(
            partial(self._encode, max_pixels=settings.max_pixels), frames, settings
        )
        self.fingerprint: Tensor
        """What the encoder makes of a fixed picture. It is there after `start`."""

    async def start(self) -> None:
        noise = np.random.RandomState(0).randint(256, size=(8, 8, 3)).astype(np.uint8)
        probe = Image.fromarray(noise).resize((PROBE_PIXELS,) * 2, Image.Resampling.NEAREST)
        features = (await self._encode([probe], 2 * PROBE_PIXELS**2)).features.float()
        self.fingerprint = (features - features.mean(0))[:: len(features) // 4]

    def misfit(self, fingerprint: Tensor, memory: Memory) -> str | None:
        """Why this server cannot take on a memory that was stored, and what would help."""
        ours, pixels = self.fingerprint, memory.settings.max_pixels
        if fingerprint.shape != ours.shape or (
            cosine_similarity(fingerprint.flatten(), ours.flatten(), 0) < SAME_ENCODER
        ):
            return "was stored by another model. Serve that one"
        unit = self.backbone.shape(pixels).tokens
        if unit > self.encoder.slice_tokens:
            return f"has larger frames than the engine takes. Set --max-num-batched-tokens {unit}"
        if memory.budget.total(unit) > self.room:
            return "was stored with a longer context. Raise --max-model-len"
        return None

    async def _encode(self, images: Sequence[Image.Image], max_pixels: int) -> Unit:
        def cut() -> Cut:
            cutter = Cutter(self.backbone, MemorySettings(max_pixels=max_pixels, change_gate=False))
            for image in images:
                cutter, _ = cutter.feed(Frame(0, np.array(image)))
            whole = cutter.open or cutter.last
            assert whole
            return whole

        whole = await in_thread(Priority.FILE, cut)
        return Unit(whole.moment, await encode(whole, self.backbone, self.encoder, Priority.FILE))
