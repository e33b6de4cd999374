import asyncio
import errno
import json
import random
import shutil
from itertools import cycle
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from benchmarks.harness.pictures import picture, pictures, visited
from benchmarks.harness.video import image_url, jpeg, list_url
from tests.support.cameras import mjpeg, site
from tests.support.fakes import OtherEngine, keys, push, until
from vllm_objectstream import state
from vllm_objectstream.api.memory import MemoryOut
from vllm_objectstream.api.replies import StreamOut
from vllm_objectstream.concepts.examples import Example
from vllm_objectstream.errors import NotFoundError, StorageError, TooManyError
from vllm_objectstream.settings import Sampling
from vllm_objectstream.streams.stored import journal

pytestmark = pytest.mark.anyio

FORMAT_1 = Path(__file__).with_name("format_1")
CONFIGS = [{"policy": name} for name in ("objectstream", "paper", "window", "uniform", "topk")]
CONFIGS.append({"view_tokens": 0})


async def whole(stream):
    """All that a client can learn of it, but for scores: waking looks for names again."""
    progress = await (await stream.open()).named()
    snapshot = await stream.snapshot()
    return {
        "stream": StreamOut.of(stream).model_dump(exclude={"id", "url", "durable", "lag_seconds"}),
        "memory": MemoryOut.of(progress).model_dump(exclude={"concepts": {"__all__": {"score"}}}),
        "prompt": (await keys(stream), snapshot.note_ids),
        "thumbnails": progress.thumbnails,
    }


def files(tmp_path, id=""):
    return sorted((tmp_path / "state" / "streams").glob(f"*/{id}*/*"))


@pytest.mark.parametrize("family", ["qwen", "qwen3"])
@pytest.mark.parametrize("config", CONFIGS, ids=json.dumps)
async def test_restarts_and_sleep_change_nothing(restart, config, family, request, monkeypatch):
    monkeypatch.setattr(journal, "MOST_APPENDS", 5)
    backbone, rng = request.getfixturevalue(family), random.Random(str(config))
    config = config | {"max_objects": 8, "max_events": 3, "name_threshold": 0.3}
    frames = [(image_url(frame), time) for time, frame in enumerate(visited(120))]
    service = await restart(backbone=backbone)
    await service.concepts.teach("a", "object", [Example(jpeg(picture(1)), "image")])
    await service.push(calm := await service.streams.create("calm", config, durable=False), frames)
    expected = await whole(calm)

    await service.streams.create("door", config)
    while frames:
        count = rng.choice([1, 1, 1, 2, 3, 7, 35])
        await service.push(stream := service.streams["door"], frames[:count])
        del frames[:count]
        if (luck := rng.random()) < 0.3:
            await stream._keeper.folder.run(int)  # a dead server would write no more
            service = await restart(backbone=backbone)
        elif luck < 0.45:
            assert await stream.sleep_if_idle(0) and not stream.in_ram
    assert await whole(service.streams["door"]) == expected


async def test_a_restart_lists_streams_and_reads_none_until_it_is_used(restart, engine):
    service = await restart()
    for id in ("b", "a"):
        await push(service, await service.streams.create(id), 0, 1, 2)
    await service.streams.create("passing", durable=False)
    await service.snapshots([list_url(pictures(4))], Sampling())
    listed = [(s.id, s.ledger.counts.frames_seen, s.in_ram) for s in (await restart()).streams]
    assert listed == [("b", 3, False), ("a", 3, False)]


async def test_a_retry_appends_nothing_after_a_restart(restart):
    for _ in range(2):
        service = await restart()
        stream = await service.streams.continued("door")
        await service.append(stream, [list_url(pictures(3))], Sampling(), "the request")
    assert stream.ledger.counts.frames_seen == 3


async def test_a_source_is_pulled_again_after_a_gap(restart):
    with site({"/": mjpeg(cycle(pictures(9)))}) as camera:
        service = await restart()
        stream = await service.streams.create("door", {"fps": 20}, f"http://{camera.host}/")
        await until(lambda: stream.ledger.counts.frames_seen > 3)
        stream.close()
        await asyncio.sleep(0.5)
        before, again = stream.ledger.counts, (await restart()).streams["door"]
        await until(lambda: again.ledger.counts.frames_seen > before.frames_seen)
    [gap] = again.source.gaps
    assert gap.start == before.seconds <= gap.end - 0.5


async def test_files_are_private_and_bounded_and_a_delete_leaves_none(service, tmp_path):
    stream, sizes = await service.streams.create("door", {"policy": "window"}), []
    for time in range(400):
        await push(service, stream, time)
        sizes.append(service.account.bytes)
    assert max(sizes[200:]) < 1.2 * max(sizes[:200])
    await stream.sleep_if_idle(0)
    [file] = files(tmp_path)
    assert not any(path.stat().st_mode & 0o077 for path in (file, *file.parents[:4]))
    await service.streams.delete(stream)
    assert (list(service.account.streams.iterdir()), service.account.bytes) == ([], 0)


async def test_a_delete_during_a_push_leaves_no_file(service, engine, tmp_path):
    stream = await service.streams.create()
    engine.open.clear()
    pushing = asyncio.create_task(push(service, stream, 0, 1))
    await until(lambda: engine.calls)
    await service.streams.delete(stream)
    engine.open.set()
    with pytest.raises(NotFoundError):
        await pushing
    assert files(tmp_path) == []


async def test_a_full_disk_refuses_frames_and_loses_none(restart, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    service = await restart()
    await push(service, stream := await service.streams.create("door"), 0, 1, 2)
    before = await whole(stream)
    with monkeypatch.context() as patch:
        patch.setattr(state.os, "fsync", full)
        for attempt in (push(service, stream, 3), service.streams.create("new")):
            with pytest.raises(StorageError, match="No space"):
                await attempt
        assert await stream.sleep_if_idle(0)
        assert await whole(stream) == before
    await push(service, stream, 3)
    assert [(s.id, s.ledger.counts.frames_seen) for s in (await restart()).streams] == [("door", 4)]


async def test_past_max_state_bytes_frames_are_refused_before_any_work(restart, engine):
    service = await restart(max_state_bytes=50_000)
    await push(service, stream := await service.streams.create(), 0, 1)
    with pytest.raises(TooManyError, match="max_state_bytes"):
        await push(service, stream, 2, 3)
    assert engine.units == 1
    await service.streams.delete(stream)
    await push(service, await service.streams.create(), 0)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("which", [0, 1, -1])
@pytest.mark.parametrize(
    "harm",
    [lambda c: b"", lambda c: c[:-9], lambda c: flipped(c, 200), lambda c: flipped(c, len(c) - 9)],
    ids=["empty", "cut short", "header", "tensor"],
)
async def test_a_damaged_file_is_named_and_harms_no_other(restart, tmp_path, which, harm):
    service = await restart()
    for id in ("door", "yard"):
        stream = await service.streams.create(id)
        for time in range(3):
            await push(service, stream, time)
    expected, file = await whole(stream), files(tmp_path, "door")[which]
    file.write_bytes(harm(content := file.read_bytes()))

    service = await restart()
    with pytest.raises(StorageError, match=rf"{file.name} is missing or damaged|in format"):
        await push(service, service.streams["door"], 9)
    assert await whole(service.streams["yard"]) == expected
    file.write_bytes(content)
    assert await whole(service.streams["door"]) == expected


async def test_what_this_server_cannot_use_is_refused_and_left_whole(restart, qwen3, tmp_path):
    service = await restart()
    await push(service, stream := await service.streams.create("door"), 0, 1, 2)
    expected = await whole(stream)
    for cause, server in [
        ("another model", {"engine": OtherEngine()}),
        ("another model", {"backbone": qwen3}),
        ("--max-model-len", {"context": 2048, "max_pixels": 28 * 28 * 20}),
    ]:
        with pytest.raises(StorageError, match=cause):
            await (await restart(**server)).streams["door"].open()
    assert await whole((await restart()).streams["door"]) == expected

    with safe_open(newest := files(tmp_path)[-1], "pt") as file:
        about = file.metadata() | {"format": "2"}
    save_file({name: t.clone() for name, t in load_file(newest).items()}, newest, about)
    service = await restart()
    assert "Upgrade" in service.streams["door"].error
    await service.streams.delete(service.streams["door"])
    assert files(tmp_path) == []


async def test_format_1_opens_whole(restart, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "state")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    service = await restart(allowed_sources=())
    assert [stream.id for stream in service.streams] == list(expected)
    for stream in service.streams:
        assert is_within(expected[stream.id], await as_json(stream))
        if not stream.source:
            await push(service, stream, 100, 101)


async def as_json(stream):
    found = await whole(stream)
    found["stream"]["source"] = stream.ledger.source
    found |= {"watches": [watch.question for watch in stream.watches.all.values()]}
    found |= {"events": stream.watches.events.count, "thumbnails": sorted(found["thumbnails"])}
    found["prompt"] = [
        [(view.moment.index, list(view.cells)) for view in segment.views]
        + [float(segment.features.float().abs().sum())]
        for segment in (await stream.snapshot()).segments
    ]
    return json.loads(json.dumps(found, default=int))


def is_within(old, new):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)
