"""python -m benchmarks.interfaces VIDEO"""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from uuid import uuid4

import aiohttp
import typer
from openai import AsyncOpenAI
from playwright.async_api import async_playwright

from benchmarks.harness import checkpoint
from benchmarks.harness.camera import MediaServer
from benchmarks.harness.server import Server, configured, serve
from benchmarks.harness.tables import table
from benchmarks.interfaces import features
from benchmarks.interfaces.features import timed
from benchmarks.interfaces.films import SIZES, Reel
from benchmarks.interfaces.ways import PAGE_BYTES, WAYS, Desk

CLIP_SECONDS = 3
PREFILL, ENCODER = "vllm:request_prefill_time_seconds_sum", "objectstream:encoder_seconds_total"
FLAGS = (
    *configured(allowed_sources=["127.0.0.1"], idle_seconds=10),
    *("--max-model-len", "32768"),
    *("--served-model-name", "light", "--override-generation-config", '{"max_new_tokens": 1}'),
)


async def _floors(desk: Desk, reel: Reel) -> dict[str, float]:
    """The engine's own time, with nothing else running: for a frame, and for a clip's prefill."""

    async def prefill() -> float:
        before = desk.server.metric(PREFILL)
        await desk.ask(f"objectstream://{id}", cache_salt=uuid4().hex)
        return desk.server.metric(PREFILL) - before

    await desk.push(id := await desk.create(), reel.jpegs[:CLIP_SECONDS])
    clip = median([await prefill() for _ in range(5)])
    before = desk.server.metric(ENCODER)
    for second in range(CLIP_SECONDS, CLIP_SECONDS + 60):
        await desk.push(id, reel.jpegs[second : second + 1], second)
    await desk.call("DELETE", f"/v1/streams/{id}")
    return {"frame": (desk.server.metric(ENCODER) - before) / 60, "clip": clip}


async def _time(desk: Desk, way: str, reel: Reel, seconds: int, streams: int) -> float | None:
    """From the start until the last stream has its answer. None where there is no such use."""
    with TemporaryDirectory(dir=reel.path.parent) as folder:
        films = [reel.film(n, seconds, Path(folder, f"{uuid4()}.mp4")) for n in range(streams)]
        if (way == "RTSP" and seconds > CLIP_SECONDS) or (
            way == "Page" and films[0].path.stat().st_size > PAGE_BYTES
        ):
            return None
        async with AsyncExitStack() as stack:
            if way == "RTSP":
                stack.enter_context((media := MediaServer()).playing(reel.path))
                desk.camera = media.rtsp_url
                await asyncio.sleep(1)
            jobs = [await stack.enter_async_context(WAYS[way](desk, film)) for film in films]
            await desk.call("POST", "/reset_prefix_cache")
            return await timed(lambda: asyncio.gather(*(job() for job in jobs)))


async def _measure(desk: Desk, reel: Reel, ways: list[str], long: int, many: int) -> dict[str, Any]:
    floors = await _floors(desk, reel)
    figures: dict[str, Any] = {"floors": floors, "ways": {}}
    for seconds, streams in ((CLIP_SECONDS, 1), (CLIP_SECONDS, many), (long, 1)):
        column = figures["ways"][f"{seconds} s x {streams}"] = {}
        for way in ways:
            before, prefilled = features.use(desk.server), desk.server.metric(PREFILL)
            if taken := await _time(desk, way, reel, seconds, streams):
                # A long file has a larger memory than a stream, and so a longer prefill.
                own = desk.server.metric(PREFILL) - prefilled if seconds == long else floors["clip"]
                # A last frame with no pair costs as much as two.
                column[way] = taken, streams * ((seconds + seconds % 2) * floors["frame"] + own)
                print(reel.path.stem, seconds, streams, way, *column[way], flush=True)
            for stream in (await desk.call("GET", "/v1/streams"))["data"]:
                if (way, seconds) == ("REST", long):
                    used = {k: (v - before[k]) / long for k, v in features.use(desk.server).items()}
                    others = features.times(desk, stream["id"], reel.jpegs[0], reel.path.parent)
                    figures["features"] = await others | used
                else:
                    desk.server.http.delete(f"/v1/streams/{stream['id']}")
    return figures


async def _run(server: Server, reels: dict[str, Reel], **how: Any) -> dict[str, Any]:
    endless = {"timeout": aiohttp.ClientTimeout(), "connector": aiohttp.TCPConnector(limit=0)}
    async with aiohttp.ClientSession(server.url, **endless) as http, async_playwright() as web:
        browser = await web.chromium.launch(executable_path=shutil.which("chromium"))
        sdk = AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused", timeout=None)
        desk = Desk(server, http, sdk, browser)
        return {size: await _measure(desk, reel, **how) for size, reel in reels.items()}


def _report(results: dict[str, Any]) -> str:
    def cell(taken: float = 0, floor: float = 0) -> str:
        return f"{taken:.3g} ({taken / floor:.1f}x)" if taken else ""

    columns = {f"{s}, {case}": c for s in results for case, c in results[s]["ways"].items()}
    lines = ([way, *(cell(*column.get(way, ())) for column in columns.values())] for way in WAYS)
    text = table(["", *columns], lines)
    others = [each["features"] for each in results.values() if "features" in each]
    rows = ([name, *(f"{each[name]:.2f}" for each in others)] for name in next(iter(others), ()))
    return text + "\n" + table(["", *results], rows)


def main(
    video: Path,
    size: Annotated[list[str], typer.Option()] = [*SIZES],  # noqa: B006
    way: Annotated[list[str], typer.Option()] = [*WAYS],  # noqa: B006
    long: Annotated[int, typer.Option(help="Seconds.")] = 3600,
    many: Annotated[int, typer.Option(help="Streams.")] = 50,
    out: Path = Path("benchmarks/out/interfaces"),
) -> None:
    """Writes results.json and results.md to OUT. It needs MediaMTX and Chromium."""
    (out := out.absolute()).mkdir(parents=True, exist_ok=True)
    reels = {name: Reel.of(video, name, out) for name in size}
    with TemporaryDirectory() as folder:
        model = checkpoint.generate(Path(folder), checkpoint.LIGHT)
        flags, env = (*FLAGS, "--allowed-local-media-path", str(out)), {"VLLM_SERVER_DEV_MODE": "1"}
        with serve(model, *flags, env=env) as server:
            results = asyncio.run(_run(server, reels, ways=way, long=long, many=many))
    (out / "results.json").write_text(json.dumps(results, indent=1))
    (out / "results.md").write_text(text := _report(results))
    print(text)


if __name__ == "__main__":
    typer.run(main)
