"""What all the tenants of one server share."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from vllm_objectstream.backbones import Backbone
from vllm_objectstream.concepts.examples import KeyMaker
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.sources import Sources
from vllm_objectstream.memory import Unit
from vllm_objectstream.memory_settings import MemorySettings
from vllm_objectstream.streams.ahead import PrefillAhead
from vllm_objectstream.streams.conversation import Message
from vllm_objectstream.streams.cutter import Cut, Cutter
from vllm_objectstream.streams.encoder import Encoder, Engine, Priority
from vllm_objectstream.streams.files import Files
from vllm_objectstream.streams.recording import encode
from vllm_objectstream.streams.watches import Judge


class Model(Protocol):
    """The language model, as the present caller may use it."""

    def answer(self, messages: list[Message], options: dict[str, Any]) -> AsyncGenerator[str]:
        """A chat completion, piece by piece. `options` are its other fields."""

    async def judge(self, question: str) -> Judge: ...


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
        self.key_maker = KeyMaker(self._encode_example, frames, settings)

    async def _encode_example(self, images: Sequence[Image.Image]) -> Unit:
        def cut() -> Cut:
            settings = MemorySettings(max_pixels=self.settings.max_pixels, change_gate=False)
            cutter = Cutter(self.backbone, settings)
            for image in images:
                cutter, _ = cutter.feed(Frame(0, np.array(image)))
            whole = cutter.open or cutter.last
            assert whole
            return whole

        whole = await asyncio.to_thread(cut)
        return Unit(whole.moment, await encode(whole, self.backbone, self.encoder, Priority.FILE))
