"""The service, over an engine that needs no model."""

import asyncio

import pytest
import torch

from benchmarks.harness.pictures import picture
from benchmarks.harness.video import image_url
from vllm_objectstream.media.sources import Sources
from vllm_objectstream.settings import Settings
from vllm_objectstream.state import Account, StateFolder
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.service import Service


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


class FakeEngine:
    """Its tokens are samples of the pixels. It records each call, and can be held up."""

    slice_tokens = 512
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


class OtherEngine(FakeEngine):
    async def encode(self, units):
        outputs, seconds = await super().encode(units)
        return [output.flip(1) for output in outputs], seconds


class FakeModel:
    """Says yes to any picture that is unlike the first that it was shown. It can be held up."""

    def __init__(self):
        self.open, self.fault, self._first = asyncio.Event(), None, None
        self.open.set()

    async def judge(self, question):
        return self._differs

    async def _differs(self, snapshot):
        await self.open.wait()
        if self.fault:
            raise self.fault
        [segment] = snapshot.segments
        self._first = segment.features if self._first is None else self._first
        return not torch.allclose(segment.features, self._first, atol=0.3)


@pytest.fixture
def engine():
    return FakeEngine()


@pytest.fixture
def model():
    return FakeModel()


@pytest.fixture
async def restart(qwen, engine, model, tmp_path):
    """Gives the service of a server that has just started on the test's folder."""
    folder, services = StateFolder(tmp_path / "state"), []

    def stop():
        for stream in services.pop().streams if services else ():
            stream.close()

    async def restart(engine=engine, backbone=qwen, context=8192, **settings):
        stop()
        settings = Settings(**{"max_streams": 3, "allowed_sources": ("127.0.0.1",)} | settings)
        commons = Commons(backbone, engine, Sources(settings, fetch=None), context)
        await commons.start()
        engine.calls.clear()
        account = Account(folder, "default", settings.max_state_bytes)
        services.append(Service(commons, account, model))
        await services[0].load()
        return services[0]

    yield restart
    stop()


@pytest.fixture
async def service(restart):
    return await restart()


async def push(service, stream, *times, frame=None):
    frames = [picture(int(time or 0)) if frame is None else frame for time in times]
    await service.push(stream, list(zip(map(image_url, frames), times, strict=True)))


async def keys(stream):
    return [segment.key for segment in (await stream.snapshot()).segments]
