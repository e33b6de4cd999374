"""The service, over an engine that needs no model."""

import asyncio

import pytest
import torch

from vllm_objectstream.concepts.store import Store
from vllm_objectstream.media.sources import Sources
from vllm_objectstream.settings import Settings
from vllm_objectstream.state import StateFolder
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.service import Service


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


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
def commons(qwen, engine):
    settings = Settings(max_streams=3, allowed_sources=("127.0.0.1",))
    return Commons(qwen, engine, Sources(settings, fetch=None), context=8192)


@pytest.fixture
def service(commons, tmp_path):
    service = Service(commons, Store(StateFolder(tmp_path / "state"), "ann"))
    yield service
    for stream in list(service.streams):
        service.streams.delete(stream.id)
