"""The two ways to show frames to a server: in a stream, or as a list in each request."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from math import inf, isqrt
from typing import Any
from uuid import uuid4

from PIL import Image

from vllm_objectstream.client import ServerError
from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.evaluation.server import Server
from vllm_objectstream.evaluation.videos import Jpeg
from vllm_objectstream.media.images import to_base64
from vllm_objectstream.memory_settings import MemorySettings

FRAMES_PER_PUSH = 32
DELETE_SECONDS = 10


class Feed(ABC):
    def __init__(self, server: Server, settings: dict[str, Any]) -> None:
        """`settings` is all that can change an answer, with `fps` and `max_pixels` among it."""
        self.server = server
        self.settings = settings
        self.fps: float = settings["fps"]
        self.max_pixels: int = settings["max_pixels"]

    @abstractmethod
    def show(self, frames: Sequence[Jpeg]) -> str:
        """A video URL of these frames and no others. Until `close`, time only moves on."""

    def close(self) -> None:  # noqa: B027 - a feed need not hold anything
        """End the video."""


class StreamFeed(Feed):
    def __init__(self, server: Server, config: dict[str, Any]) -> None:
        self.server, self._config = server, config
        self._id: str | None = None
        self._first = self._newest = -inf  # seconds, of the frames in the stream
        with closing(self):  # an empty stream tells us the server's defaults
            self._config = self._create()["config"]
        super().__init__(server, {"feed": "stream", **self._config})

    def show(self, frames: Sequence[Jpeg]) -> str:
        # A memory cannot unsee a frame, so a window that has moved needs a new stream.
        if self._id is None or frames[0].time != self._first:
            self.close()
            self._create()
            self._first, self._newest = frames[0].time, -inf
        new = [frame for frame in frames if frame.time > self._newest]
        for start in range(0, len(new), FRAMES_PER_PUSH):
            batch = [
                {"url": f"data:image/jpeg;base64,{frame.base64}", "time": frame.time}
                for frame in new[start : start + FRAMES_PER_PUSH]
            ]
            self.server.call("POST", f"/streams/{self._id}/frames", {"frames": batch})
        self._newest = frames[-1].time
        return f"objectstream://{self._id}"

    def close(self) -> None:
        if self._id is not None:
            with suppress(ServerError):  # it would hide the error that brought us here
                self.server.call("DELETE", f"/streams/{self._id}", timeout=DELETE_SECONDS)
            self._id = None

    def _create(self) -> Any:
        self._id = f"eval-{uuid4().hex}"  # ours to delete even if the reply never comes
        self.server.session = self._id
        body = {"id": self._id, "config": self._config, "durable": False}
        return self.server.call("POST", "/streams", body)


class ListFeed(Feed):
    """For a server without the plugin. vLLM takes a list of JPEGs to be at 1 fps."""

    def __init__(self, server: Server, max_pixels: int) -> None:
        super().__init__(server, {"feed": "list", "fps": 1, "max_pixels": max_pixels})
        self._trusted = 0  # the longest list known to arrive whole
        # The server does not tell its flags, but pruning and resizing show in this count.
        self.settings["tokens_of_4_frames"] = self._tokens(4, isqrt(max_pixels))

    def show(self, frames: Sequence[Jpeg]) -> str:
        if len(frames) > self._trusted:
            self._check_whole(len(frames))
            self._trusted = len(frames)
        images = [frame.base64 for frame in frames]
        return _list_url(images * 2 if len(images) == 1 else images)  # Qwen reads pairs

    def _check_whole(self, count: int) -> None:
        """If two more frames add no token, the server cuts the list at `count` or before."""
        if self._tokens(count, 64) == self._tokens(count + 2, 64):
            raise ServerError(
                f"The server reads at most {count} frames of a list, and would drop the newest "
                "in silence. Start vLLM with "
                """--media-io-kwargs '{"video": {"num_frames": -1}}' and run this again."""
            )

    def _tokens(self, count: int, side: int) -> int:
        url = _list_url([to_base64(Image.new("RGB", (side, side)), side * side)] * count)
        tokens = self.server.ask(url, "Hello.", tokens=1).prompt_tokens
        if not tokens:
            raise ServerError(
                "The server reports no usage.prompt_tokens, so there is no telling whether it "
                "reads every frame."
            )
        return tokens


def _list_url(images: Sequence[str]) -> str:
    return "data:video/jpeg;base64," + ",".join(images)


def choose_feed(server: Server, config: dict[str, Any], max_pixels: int | None) -> Feed:
    try:
        server.call("GET", "/streams")
    except ServerError as error:
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            raise
        if config:
            raise ObjectStreamError("--config needs a server with --plugin objectstream.") from None
        return ListFeed(server, max_pixels or MemorySettings().max_pixels)
    return StreamFeed(server, config | ({"max_pixels": max_pixels} if max_pixels else {}))
