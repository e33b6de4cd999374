"""Ten times each limit is refused, and ten times real use is served, in bounded RAM and time."""

import asyncio
import resource
import struct
import zlib
from collections import Counter
from itertools import repeat

import aiohttp
import httpx
import pytest

from benchmarks.harness.pictures import picture, pictures
from benchmarks.harness.video import data_url, image_url, list_url, user, video, write_video
from tests.support.servers import Remote, ask, wait_for
from vllm_objectstream.settings import Settings

pytestmark = [pytest.mark.server, pytest.mark.usefixtures("capped")]

LIMITS, CAP_BYTES, CAP_SECONDS = Settings(), 2 << 30, 120
DOT = image_url(picture(1, 28, 28))


@pytest.fixture
def capped(rough):
    """Past the cap, the API process gets a MemoryError."""
    api, rough.http.timeout = rough.processes[0], CAP_SECONDS
    before = api.rlimit(resource.RLIMIT_DATA)
    api.rlimit(resource.RLIMIT_DATA, (api.memory_info().data + CAP_BYTES, before[1]))
    yield
    api.rlimit(resource.RLIMIT_DATA, before)
    assert ask(rough, user(video(list_url(pictures(2))), "?")).choices


def refused(reply, status, limit):
    return reply.status_code == status and limit in reply.json()["error"]["message"]


def at_once(server, path, bodies):
    """How many replies had each status, and the words of one refusal."""

    async def post_all():
        options = {"headers": server.http.headers, "connector": aiohttp.TCPConnector(limit=900)}
        async with asyncio.timeout(CAP_SECONDS), aiohttp.ClientSession(**options) as http:

            async def post(body):
                async with http.post(server.url + path, json=body) as reply:
                    return reply.status, await reply.text()

            return await asyncio.gather(*map(post, bodies))

    replies = asyncio.run(post_all())
    return Counter(status for status, _ in replies), max(replies)[1]


def test_streams(rough):
    statuses, refusal = at_once(rough, "/v1/streams", [{}] * 10 * LIMITS.max_streams)
    assert statuses == {200: LIMITS.max_streams, 429: 9 * LIMITS.max_streams}
    assert "max_streams" in refusal


def test_watches(rough):
    statuses, refusal = at_once(rough, f"{Remote(rough).path}/watches", [{"question": "?"}] * 320)
    assert (statuses, "32 watches" in refusal) == ({200: 32, 429: 288}, True)


def test_queued_pushes(rough):
    stream, bodies = Remote(rough), [{"frames": [{"url": DOT}]}] * 10 * LIMITS.max_queued_pushes
    statuses, refusal = at_once(rough, f"{stream.path}/frames", bodies)
    assert (set(statuses), "max_queued_pushes" in refusal) == ({200, 429}, True)
    assert stream.read()["frames_dropped"] == statuses[429]


def test_queued_videos(rough):
    urls = (list_url([picture(n, 28, 28)] * 2) for n in range(10 * LIMITS.max_queued_videos))
    bodies = [{"messages": [user(video(url))]} for url in urls]
    statuses, refusal = at_once(rough, "/tokenize", bodies)
    assert (set(statuses), "max_queued_videos" in refusal) == ({200, 429}, True)


def test_frames_in_a_request_and_in_a_file(rough):
    stream = Remote(rough)
    reply = stream.send(frames=[{"url": DOT}] * 10 * LIMITS.max_request_frames)
    assert refused(reply, 413, "max_request_frames")
    url = list_url(pictures(1)) + ",AAAA" * 10 * LIMITS.max_file_frames
    assert refused(stream.send(video_url=url), 413, "max_file_frames")


def test_bytes_in_a_frame_and_in_a_file(rough, media, web):
    with (path := media / "huge").open("wb") as file:
        file.truncate(10 * LIMITS.max_frame_bytes)
    stream = Remote(rough)
    for url in (path.as_uri(), f"{web}/huge"):
        assert refused(stream.send(frames=[{"url": url}]), 413, "max_frame_bytes")
        assert refused(stream.send(video_url=url), 413, "max_file_bytes")


@pytest.mark.parametrize("declared", [True, False])
def test_bytes_in_a_request(rough, declared):
    size, chunk = 10 * LIMITS.max_request_bytes, b" " * (1 << 20)

    async def post():
        async def body():
            for piece in repeat(chunk, size // len(chunk)):
                yield piece

        headers = {**rough.http.headers, **({"Content-Length": str(size)} if declared else {})}
        async with (
            asyncio.timeout(CAP_SECONDS),
            aiohttp.ClientSession(headers=headers | {"Content-Type": "application/json"}) as http,
            http.post(f"{rough.url}/v1/chat/completions", data=body()) as reply,
        ):
            return reply.status, "max_request_bytes" in await reply.text()

    assert asyncio.run(post()) == (413, True)


def test_pixels_in_a_frame(rough):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    side = int((10 * LIMITS.max_source_pixels) ** 0.5)
    header = chunk(b"IHDR" + struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(side**2 // 7)))
    # One dot on a canvas, which FFmpeg would itself refuse at ten times the limit.
    gif = (
        b"GIF89a"
        + struct.pack("<2H", 12_000, 12_000)
        + bytes.fromhex("800000 000000ffffff 2c00000000010001000002024401003b")
    )
    stream = Remote(rough)
    for body in (
        {"frames": [{"url": data_url("image/png", png)}]},
        {"video_url": data_url("image/gif", gif)},
    ):
        assert refused(stream.send(**body), 413, "max_source_pixels")


def test_8k_frames_and_ten_hours_are_served(rough, media):
    stream = Remote(rough, max_pixels=112 * 140)
    stream.send(frames=[{"url": image_url(picture(1, 4320, 7680))}] * 10).raise_for_status()
    path = write_video(media / "long.mp4", repeat(picture(1, 28, 28), 3600), fps=0.1)
    assert stream.send(video_url=path.as_uri()).raise_for_status().json()["seconds"] >= 36_000


def test_a_client_that_hangs_up_frees_its_work(rough):
    stream, url = Remote(rough), list_url(pictures(2000, seed=5))
    for path, body in [
        (f"{stream.path}/frames", {"video_url": url}),
        ("/v1/chat/completions", {"messages": [user(video(url))]}),
    ]:
        with pytest.raises(httpx.ReadTimeout):
            rough.http.post(path, json=body, timeout=httpx.Timeout(CAP_SECONDS, read=1))
    assert stream.send(frames=[{"url": DOT}]).json()["frames_seen"] == 1

    def cpu_share():
        before = rough.cpu_seconds()
        asyncio.run(asyncio.sleep(0.5))
        return (rough.cpu_seconds() - before) / 0.5

    wait_for(lambda: cpu_share() < 0.2, seconds=4)
