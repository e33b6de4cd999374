import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.pictures import picture
from benchmarks.harness.video import list_url
from tests.support.fakes import until
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams import events
from vllm_objectstream.streams.watch import Watch

pytestmark = pytest.mark.anyio

LOOKS = {".": picture(1), "x": picture(2)}


class Watched:
    """A stream with a watch whose model says yes to the picture `x`. A letter is 2 seconds."""

    def __init__(self, service, stream):
        self.service, self.stream = service, stream
        [self.watch] = stream.watches.all.values()

    @classmethod
    async def new(cls, service, debounce=0, **config):
        stream = await service.streams.create("door", config)
        await stream.watches.add(Watch("?", debounce, 0.5, units=1), await stream.open())
        return cls(service, stream)

    async def send(self, story, noise=0):
        rng = np.random.default_rng(0)
        frames = [LOOKS[c] + rng.normal(0, noise, LOOKS[c].shape) for c in story for _ in "12"]
        url = list_url(frame.clip(0, 255).astype(np.uint8) for frame in frames)
        await self.service.append(self.stream, [url], Sampling())

    async def changes(self):
        await until(lambda: self.watch.seconds == self.stream.ledger.counts.seconds)
        return [(c.time, c.answer) for c in (await self.stream.watches.events.after(None, 0))[0]]


async def test_each_change_inside_one_clip_is_an_event_at_its_own_time(service):
    await (watched := await Watched.new(service)).send("...xxx...xx")
    assert await watched.changes() == [(0, False), (6, True), (12, False), (18, True)]
    assert watched.watch.checks == 4


async def test_noise_that_passes_the_gate_is_not_put_to_the_model(service, engine):
    await (watched := await Watched.new(service, change_gate=False)).send("." * 10, noise=3)
    assert await watched.changes() == [(0, False)]
    assert (engine.units, watched.watch.checks) == (10, 1)


async def test_a_flicker_is_no_event_and_a_real_change_is_dated_from_its_start(service):
    await (watched := await Watched.new(service, debounce=1)).send("..x..xxx.x")
    assert await watched.changes() == [(0, False), (10, True)]


async def test_a_slow_model_holds_up_no_frame_and_skips_to_the_present(service):
    watched = await Watched.new(service)
    service.model.open.clear()
    for letter in "." * 30 + "x":
        await watched.send(letter)
    service.model.open.set()
    assert (await watched.changes())[-1] == (60, True)
    assert watched.watch.skipped > 15


async def test_a_failed_check_is_shown_and_tried_again(service):
    watched = await Watched.new(service)
    service.model.fault = RuntimeError()
    await watched.send(".")
    await until(lambda: watched.watch.error)
    service.model.fault = None
    await watched.send(".")
    assert (await watched.changes(), watched.watch.error) == ([(2, False)], None)


async def test_a_watch_and_its_events_outlive_a_restart(restart):
    await (before := await Watched.new(await restart())).send(".x" * 60)
    told = await before.changes()
    service = await restart()
    await (stream := service.streams["door"]).open()
    await (after := Watched(service, stream)).send("x.")
    assert after.watch.id == before.watch.id
    assert await after.changes() == [*told, (242, False)]
    [last] = before.stream.watches.events.newest(1)
    assert [change.time for change in (await stream.watches.events.after(last.id, 0))[0]] == [242]

    await stream.watches.remove(after.watch.id)
    await (stream := (await restart()).streams["door"]).open()
    assert not stream.watches.all


@given(st.lists(st.integers(0, 9), max_size=12))
def test_a_reader_gets_each_event_once_or_is_told_how_many_it_lost(bursts):
    async def read():
        log, last, told, made = events.EventLog(), "another-7", 0, 0
        for burst in bursts:
            for _ in range(burst):
                log.add(events.Change(log.next_id, "watch", "?", True, None, made, 0))
                made += 1
            changes, lost = await log.after(last, 0)
            assert lost == max(0, burst - 5)
            assert [change.time for change in changes] == list(range(told + lost, made))
            last, told = changes[-1].id if changes else last, made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events, "EVENTS_HELD", 5)
        asyncio.run(read())
