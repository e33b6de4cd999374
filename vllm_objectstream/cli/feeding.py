"""Reads a file or camera on this machine, and pushes its frames to a stream."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any

from PIL import Image
from rich.progress import MofNCompleteColumn, Progress
from typer import echo

from vllm_objectstream.cli.session import console
from vllm_objectstream.client import Client
from vllm_objectstream.errors import BadMediaError, ObjectStreamError
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.images import to_base64
from vllm_objectstream.media.live.sampler import Sampler
from vllm_objectstream.media.live.webcam import webcam_frames
from vllm_objectstream.media.video import VideoFile
from vllm_objectstream.settings import Sampling, Settings

FRAMES_PER_PUSH = 8
_WEBCAM = re.compile(r"webcam(?::(\d+))?|/dev/video(\d+)")

Stream = dict[str, Any]


@contextmanager
def feed(client: Client, stream: Stream, source: str) -> Iterator[None]:
    """Enters once a question can be asked. A camera goes on being fed until the exit."""
    config, stop = stream["config"], Event()

    def sampler(*hosts: str) -> Sampler:
        return Sampler(config["fps"], Settings(allowed_sources=hosts), stop, config["max_pixels"])

    if webcam := _WEBCAM.fullmatch(source):
        frames = webcam_frames(int(webcam[1] or webcam[2] or 0), sampler())
        _feed_live(client, stream, frames, waits=lambda: False)
    elif "://" in source:
        # Their HTTP libraries would add a tenth of a second to the start for a file.
        from vllm_objectstream.media.live.camera import Camera
        from vllm_objectstream.media.live.hosts import parse

        camera = Camera(source, sampler(str(parse(source).host)))
        _feed_live(client, stream, camera.follow(), lambda: camera.waits)
    else:
        _feed_file(client, stream, Path(source))
    try:
        yield
    finally:
        stop.set()


def _feed_file(client: Client, stream: Stream, path: Path) -> None:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        path.open("rb") as file,
        ThreadPoolExecutor(1) as reader,
        Progress(*columns, console=console(stderr=True), transient=True) as bar,
    ):
        clip = VideoFile(file, Sampling(), stream["config"]["fps"], Settings())
        task = bar.add_task("Frames", total=clip.extent.frames)
        frames = clip.frames(stream["config"]["max_pixels"])

        def read() -> list[dict[str, Any]]:
            return [_as_json(frame, stream) for frame in islice(frames, FRAMES_PER_PUSH)]

        coming = reader.submit(read)
        while batch := coming.result():
            coming = reader.submit(read)  # while the server encodes
            client.call("POST", f"/streams/{stream['id']}/frames", {"frames": batch})
            bar.advance(task, len(batch))


def _feed_live(
    client: Client, stream: Stream, news: Iterable[Frame | Exception], waits: Callable[[], bool]
) -> None:
    """Returns after the first frame. Unless the source `waits`, only its newest is queued."""
    first, waiting = Future[None](), Queue[Frame | None](1)

    def fail(error: Exception) -> None:
        if first.done():
            echo(f"Warning: {error}", err=True)
        else:
            first.set_exception(error)

    def read() -> None:
        try:
            for item in news:
                if isinstance(item, Exception):
                    fail(item)
                    continue
                if not waits():
                    with suppress(Empty):
                        waiting.get_nowait()
                waiting.put(item)
        except ObjectStreamError as error:
            fail(error)
        finally:
            waiting.put(None)

    def send() -> None:
        while frame := waiting.get():
            body = {"frames": [_as_json(frame, stream)]}
            try:
                client.call("POST", f"/streams/{stream['id']}/frames", body)
            except ObjectStreamError as error:
                fail(error)
            if not first.done():
                first.set_result(None)
        if not first.done():
            fail(BadMediaError("The source gave no frame."))

    for job in (read, send):
        Thread(target=job, daemon=True).start()
    first.result()


def _as_json(frame: Frame, stream: Stream) -> dict[str, Any]:
    jpeg = to_base64(Image.fromarray(frame.pixels), stream["config"]["max_pixels"])
    return {"url": f"data:image/jpeg;base64,{jpeg}", "time": frame.time}
