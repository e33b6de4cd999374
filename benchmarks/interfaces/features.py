"""All else that a user does, on a stream that is already long."""

import asyncio
from functools import partial
from pathlib import Path
from time import perf_counter

import pybase64

from benchmarks.harness.server import Server
from benchmarks.interfaces.ways import QUESTION, Desk, Job, ask_on


async def timed(job: Job) -> float:
    start = perf_counter()
    await job()
    return perf_counter() - start


def use(server: Server) -> dict[str, float]:
    """Running totals for the API process, which the caller divides by the frames."""
    api = server.processes[0]
    return {
        "API process's CPU time for a frame (ms)": 1000 * sum(api.cpu_times()[:2]),
        "Written to disk for a frame (MB)": api.io_counters().write_bytes / 1e6,
    }


async def times(desk: Desk, id: str, jpeg: str, scratch: Path) -> dict[str, float]:
    path, url = f"/v1/streams/{id}", f"objectstream://{id}"
    (photo := scratch / "photo.jpg").write_bytes(pybase64.b64decode(jpeg.partition(",")[2]))

    async def watch() -> None:
        await desk.call("POST", f"{path}/watches", {"question": "Is anyone there?"})
        async with desk.http.get(f"{path}/events") as events:
            while not (await events.content.readline()).startswith(b"data:"):
                pass

    async def show() -> None:
        await page.locator("#streams").select_option(id)
        await page.locator("#timeline li").first.wait_for()

    async with desk.page() as page:
        seconds = {
            "Show the stream, page": await timed(show),
            "Question, page": await timed(partial(ask_on, page)),
        }
    jobs: dict[str, Job] = {
        "Question, SDK": partial(desk.ask, url),
        "Question, WebSocket": partial(desk.talk, [], stream_id=id),
        "Question, command line": partial(desk.command, "chat", url, "-q", QUESTION),
        "Read the memory, REST": partial(desk.call, "GET", f"{path}/memory"),
        "Read the memory, command line": partial(desk.command, "streams", "show", id, "--memory"),
        "A new watch's first event, REST": watch,
        "Teach a name, REST": partial(
            desk.call, "POST", "/v1/concepts", {"name": "a", "examples": [jpeg]}
        ),
        "Teach a name, command line": partial(desk.command, "concepts", "add", "b", photo),
        "The next question, SDK": partial(desk.ask, url),
    }
    seconds |= {name: await timed(job) for name, job in jobs.items()}
    await desk.command("concepts", "remove", "a", "b")
    while desk.server.metric("objectstream:streams_in_ram"):
        await asyncio.sleep(1)
    seconds["On disk (MB)"] = desk.server.metric("objectstream:state_bytes") / 1e6
    seconds["Come back from disk, REST"] = await timed(partial(desk.call, "GET", path))
    return seconds | {"Delete, REST": await timed(partial(desk.call, "DELETE", path))}
