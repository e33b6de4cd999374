"""Each way in which a user gets a film to the server, and an answer about it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import aiohttp
from openai import AsyncOpenAI
from playwright.async_api import Browser, Page

from benchmarks.harness.server import Server
from benchmarks.harness.video import user, video
from benchmarks.interfaces.films import Film

QUESTION = "What is happening?"
FRAMES_PER_PUSH = 8
PAGE_BYTES = 512 << 20


@dataclass
class Desk:
    """A user's tools."""

    server: Server
    http: aiohttp.ClientSession
    sdk: AsyncOpenAI
    browser: Browser
    camera: str = ""  # an RTSP URL

    def __post_init__(self) -> None:
        self._numbers: Iterator[int] = count()
        self._shells = asyncio.Semaphore(8)  # 50 decoders of 4K would not fit in RAM

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        async with self.http.request(method, path, json=body, raise_for_status=True) as reply:
            return await (reply.json() if "json" in reply.content_type else reply.read())

    async def create(self, **body: Any) -> str:
        body["id"] = f"timed-{next(self._numbers)}"
        return (await self.call("POST", "/v1/streams", body))["id"]

    async def ask(self, url: str, **extra: Any) -> None:
        messages = [user(video(url), QUESTION)]
        await self.sdk.chat.completions.create(model="light", messages=messages, extra_body=extra)

    async def push(self, id: str, jpegs: list[str], first: int = 0) -> None:
        frames = [{"url": url, "time": time} for time, url in enumerate(jpegs, first)]
        await self.call("POST", f"/v1/streams/{id}/frames", {"frames": frames})

    async def talk(self, jpegs: list[str], **config: Any) -> None:
        """A frame is sent when the last but one is acknowledged, so that none is dropped."""
        async with self.http.ws_connect("/v1/video/chat/stream") as socket:
            await socket.send_json({"type": "session.config", **config})
            for number, url in enumerate(jpegs):
                frame = {"data": url.partition(",")[2], "frame_id": str(number + 1)}
                await socket.send_json({"type": "video.frame", "pts_ms": 1000 * number, **frame})
                if number and not (reply := await socket.receive_json()).get("accepted"):
                    raise RuntimeError(reply)
            await socket.send_json({"type": "video.query", "text": QUESTION})
            while (reply := await socket.receive_json())["type"] != "response.text.done":
                if reply["type"] == "error":
                    raise RuntimeError(reply)

    async def command(self, *words: str | Path) -> None:
        program, quiet = Path(sys.executable).with_name("objectstream"), asyncio.subprocess.DEVNULL
        async with self._shells:
            process = await asyncio.create_subprocess_exec(
                program, *words, "--url", self.server.url, stdout=quiet, stderr=quiet
            )
            if await process.wait():
                raise RuntimeError(f"objectstream {words[0]} failed.")

    @asynccontextmanager
    async def page(self) -> AsyncIterator[Page]:
        async with await self.browser.new_page() as page:
            page.set_default_timeout(0)
            await page.goto(f"{self.server.url}/objectstream/")
            await page.locator("#streams option").first.wait_for(state="attached")
            yield page


Job = Callable[[], Awaitable[Any]]
"""What is timed. It ends with the answer's one token."""
Way = Callable[[Desk, Film], AbstractAsyncContextManager[Job]]


@asynccontextmanager
async def _sdk(desk: Desk, film: Film) -> AsyncIterator[Job]:
    yield partial(desk.ask, film.path.as_uri())


@asynccontextmanager
async def _rest(desk: Desk, film: Film) -> AsyncIterator[Job]:
    async def job() -> None:
        id = await desk.create()
        for first in range(0, len(film.jpegs), FRAMES_PER_PUSH):
            await desk.push(id, film.jpegs[first : first + FRAMES_PER_PUSH], first)
        await desk.ask(f"objectstream://{id}")

    yield job


@asynccontextmanager
async def _socket(desk: Desk, film: Film) -> AsyncIterator[Job]:
    yield partial(desk.talk, film.jpegs)


@asynccontextmanager
async def _rtsp(desk: Desk, film: Film) -> AsyncIterator[Job]:
    async def job() -> None:
        path = f"/v1/streams/{(id := await desk.create(source=desk.camera))}"
        while (await desk.call("GET", path))["frames_seen"] < len(film.jpegs):
            await asyncio.sleep(0.25)
        await desk.ask(f"objectstream://{id}")
        await desk.call("DELETE", path)

    yield job


@asynccontextmanager
async def _command(desk: Desk, film: Film) -> AsyncIterator[Job]:
    yield partial(desk.command, "chat", film.path, "-q", QUESTION)


@asynccontextmanager
async def _page(desk: Desk, film: Film) -> AsyncIterator[Job]:
    async def job() -> None:
        async with page.expect_request("**/frames"):
            await page.locator("#file").set_input_files(film.path)
        await ask_on(page)

    async with desk.page() as page:
        yield job


async def ask_on(page: Page) -> None:
    async with page.expect_response("**/chat/completions") as asked:
        await page.locator("#question").fill(QUESTION)
        await page.locator("#question").press("Enter")
    if not (reply := await asked.value).ok:
        raise RuntimeError(await reply.text())
    await page.locator("#ask button:enabled").wait_for()


WAYS: dict[str, Way] = {
    "SDK": _sdk,
    "REST": _rest,
    "WebSocket": _socket,
    "RTSP": _rtsp,
    "Command line": _command,
    "Page": _page,
}
