import asyncio

import pytest

from benchmarks.harness.pictures import picture, pictures
from benchmarks.harness.video import list_url
from tests.support.fakes import keys, push, until
from vllm_objectstream.api.memory import MemoryOut
from vllm_objectstream.api.replies import StreamOut
from vllm_objectstream.errors import BadMediaError, NotFoundError, ObjectStreamError, TooManyError
from vllm_objectstream.settings import Sampling
from vllm_objectstream.state import Account, StateFolder
from vllm_objectstream.streams.service import Service

pytestmark = pytest.mark.anyio


async def test_how_frames_arrive_and_when_questions_come_changes_nothing(service):
    frames = pictures(91)
    frames[20:30] = [frames[20]] * 10
    at_once, one_by_one = await service.streams.create(), await service.streams.create()
    await service.append(at_once, [list_url(frames)], Sampling())
    for time, frame in enumerate(frames):
        await push(service, one_by_one, 1_700_000_000 + time, frame=frame)
        await one_by_one.snapshot()
    assert await keys(at_once) == await keys(one_by_one)
    assert StreamOut.of(at_once).frames_encoded == StreamOut.of(one_by_one).frames_encoded == 83
    shown = sum(len(s.features) for s in (await at_once.snapshot()).segments)
    assert StreamOut.of(at_once).tokens_retained == shown < StreamOut.of(at_once).tokens_seen


async def test_half_a_pair_is_encoded_once_and_only_if_asked_for(service, engine):
    stream = await service.streams.create()
    await push(service, stream, 0, 1, 2)
    assert engine.units == 1
    first, second = await asyncio.gather(keys(stream), keys(stream))
    assert (len(first), engine.units) == (2, 2)
    assert first == second
    await push(service, stream, 3)
    assert (await keys(stream))[-1] != first[-1]
    assert engine.units == 3


async def test_a_question_waits_for_the_frame_in_flight(service, engine):
    stream = await service.streams.create()
    await push(service, stream, 0, 1, 2)
    engine.open.clear()
    pushing = asyncio.create_task(push(service, stream, 3))
    await until(lambda: engine.units == 2)
    asking = asyncio.create_task(stream.snapshot())
    await asyncio.sleep(0)
    engine.open.set()
    await pushing
    assert (await asking).segments[-1].views[0].moment.end == 3


@pytest.mark.parametrize(
    ("times", "seen"),
    [
        ([t / 10 for t in range(30)], 3),
        ([0, 0.98, 2.01, 2.97, 4.02], 5),
        ([5, 5], 1),
        ([None] * 4, 4),
    ],
)
async def test_pushed_frames_are_sampled_to_fps_but_jitter_loses_none(service, times, seen):
    stream = await service.streams.create()
    await push(service, stream, *times)
    assert StreamOut.of(stream).frames_seen == seen


async def test_a_clip_follows_the_newest_frame(service):
    stream = await service.streams.create()
    await push(service, stream, 10)
    await service.append(stream, [list_url(pictures(2)), list_url(pictures(3))], Sampling())
    assert StreamOut.of(stream).seconds == 15


async def test_both_frames_are_seen_when_the_size_changes_inside_a_pair(service):
    stream = await service.streams.create()
    await push(service, stream, 0)
    await push(service, stream, 1, frame=picture(1, 56, 84))
    assert [view.grid for view in MemoryOut.of((await stream.open()).progress).recent] == [
        (4, 5),
        (2, 3),
    ]


async def test_a_failed_append_leaves_no_trace(service, engine):
    stream = await service.streams.create()
    await push(service, stream, 0, 1, 2)
    before = await keys(stream), StreamOut.of(stream)
    with pytest.raises(BadMediaError):
        await service.append(stream, [list_url(pictures(60)) + ",AAAA"], Sampling())
    with pytest.raises(ObjectStreamError, match="backwards"):
        await push(service, stream, 9, 8)
    engine.fault = RuntimeError("out of memory")
    with pytest.raises(RuntimeError):
        await push(service, stream, *range(10, 20))
    assert (await keys(stream), StreamOut.of(stream)) == before
    engine.fault = None
    await push(service, stream, 3)
    assert StreamOut.of(stream).frames_seen == 4


async def test_a_delete_stops_an_append(service, engine):
    stream = await service.streams.create()
    engine.open.clear()
    appending = asyncio.create_task(service.append(stream, [list_url(pictures(200))], Sampling()))
    await until(lambda: engine.calls)
    await service.streams.delete(stream)
    engine.open.set()
    with pytest.raises(NotFoundError):
        await appending
    assert engine.units < 25


async def test_a_file_and_a_stream_of_the_same_frames_give_the_same_prompt(service):
    url, stream = list_url(pictures(9)), await service.streams.create()
    await service.append(stream, [url], Sampling())
    [file] = await service.snapshots([url], Sampling())
    assert [segment.key for segment in file.segments] == await keys(stream)


async def test_streams_are_limited(service):
    for _ in range(3):
        await service.streams.create()
    with pytest.raises(TooManyError, match="max_streams"):
        await service.streams.create()


async def test_a_file_is_read_once_for_each_tenant(service, engine, tmp_path):
    url = list_url(pictures(6))
    await asyncio.gather(*(service.snapshots([url], Sampling()) for _ in range(3)))
    await service.snapshots([url, url], Sampling())
    assert engine.units == 3
    other = Service(service.commons, Account(StateFolder(tmp_path / "other"), "bob"), service.model)
    await other.snapshots([url], Sampling())
    assert engine.units == 6


async def test_prefill_ahead_waits_for_an_idle_engine_and_an_earlier_question(service, engine):
    asked, ignored, prefilled = await service.streams.create(), await service.streams.create(), []

    async def prefill(snapshot):
        prefilled.append([segment.key for segment in snapshot.segments])

    await push(service, asked, 0, 1)
    service.commons.ahead.asked(asked, await asked.snapshot(), prefill)
    engine.busy = True
    await push(service, asked, 2)
    await push(service, ignored, 0)
    await asyncio.sleep(0.05)
    assert (prefilled, engine.units) == ([], 1)
    engine.busy = False
    await until(lambda: prefilled)
    assert prefilled == [await keys(asked)]
    assert engine.units == 2
