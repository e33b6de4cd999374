"""The same camera by REST, by WebSocket and by RTSP, in real time."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from statistics import median
from threading import Event, Thread
from time import monotonic, sleep
from typing import Any

from benchmarks.harness.camera import MediaServer
from benchmarks.harness.server import Server
from benchmarks.harness.video import image_url
from benchmarks.speed.clients import Feed

CAMERA_FPS = 25  # over RTSP, the server has to decode them all
ID, PATH = "carried", "/v1/streams/carried"


def costs(server: Server, new_feed: Callable[[], Feed], frames: int, rounds: int) -> dict[str, Any]:
    """The ways take turns, against drift."""
    ways = {"REST": _rest, "WebSocket": _socket, "RTSP": _rtsp}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        feed = new_feed()
        for name, way in ways.items():
            with way(server, feed):
                first, before = _once_encoded(server, 2)
                last, after = _once_encoded(server, first + frames)
            server.http.delete(PATH)
            seconds[name].append((after - before) / (last - first))
    return {name: median(each) for name, each in seconds.items()}


def _once_encoded(server: Server, frames: int) -> tuple[int, float]:
    while (encoded := server.http.get(PATH).json().get("frames_encoded", 0)) < frames:
        sleep(0.25)
    return encoded, server.cpu_seconds()


@contextmanager
def _each_second(feed: Feed, send: Callable[[str, int], Any]) -> Iterator[None]:
    stop, start = Event(), monotonic()

    def run() -> None:
        for second in count():
            if stop.wait(max(0, start + second - monotonic())):
                return
            send(image_url(feed(second)), second)

    (thread := Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def _rest(server: Server, feed: Feed) -> Iterator[None]:
    def send(url: str, second: int) -> None:
        server.http.post(f"{PATH}/frames", json={"frames": [{"url": url, "time": second}]})

    server.http.post("/v1/streams", json={"id": ID}).raise_for_status()
    with _each_second(feed, send):
        yield


@contextmanager
def _socket(server: Server, feed: Feed) -> Iterator[None]:
    def send(url: str, second: int) -> None:
        frame = {"type": "video.frame", "data": url.partition(",")[2], "pts_ms": 1000 * second}
        socket.send(json.dumps(frame))

    with server.socket() as socket:
        socket.send(json.dumps({"type": "session.config", "stream_id": ID}))
        with _each_second(feed, send):
            yield


@contextmanager
def _rtsp(server: Server, feed: Feed) -> Iterator[None]:
    frames = (frame for frame in map(feed, count()) for _ in range(CAMERA_FPS))
    with (media := MediaServer()).running(frames, CAMERA_FPS):
        server.http.post(
            "/v1/streams", json={"id": ID, "source": media.rtsp_url}
        ).raise_for_status()
        yield
