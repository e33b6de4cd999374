import asyncio

import pytest
import torch

from vllm_objectstream.media.sources import Sources
from vllm_objectstream.settings import Settings
from vllm_objectstream.streams.service import Service


class FakeEngine:
    """Its tokens are samples of the pixels. It records each call, and can be held up."""

    slice_tokens = 100
    busy = False

    def __init__(self):
        self.calls = []
        self.open = asyncio.Event()
        self.open.set()
        self.fault = None
        self.seconds = 1e-3

    @property
    def units(self):
        return sum(map(len, self.calls))

    async def encode(self, units):
        self.calls.append(units)
        await self.open.wait()
        if self.fault:
            raise self.fault
        pixels = [unit["pixel_values_videos"] for unit in units]
        return [p.view(len(p) // 4, -1)[:, ::98].to(torch.bfloat16) for p in pixels], self.seconds


@pytest.fixture
def engine():
    return FakeEngine()


@pytest.fixture
def service(qwen, engine):
    return Service(qwen, engine, Sources(Settings(max_streams=3), fetch=None), context=8192)
