"""Frames to the files and URLs that clients send."""

from base64 import b64encode
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vllm_objectstream.media.images import to_jpeg

Pixels = NDArray[np.uint8]
"""`[height, width, 3]`, RGB."""


def write_video(path: Path, frames: Iterable[Pixels], fps: float) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", Fraction(str(fps)), {"preset": "veryfast", "crf": "20"}
        )
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def jpeg(pixels: Pixels) -> bytes:
    return to_jpeg(Image.fromarray(pixels), quality=90)


def data_url(type: str, *contents: bytes) -> str:
    return f"data:{type};base64," + ",".join(b64encode(content).decode() for content in contents)


def image_url(pixels: Pixels) -> str:
    return data_url("image/jpeg", jpeg(pixels))


def list_url(frames: Iterable[Pixels]) -> str:
    return data_url("video/jpeg", *map(jpeg, frames))


def video(url: str) -> dict[str, Any]:
    return {"type": "video_url", "video_url": {"url": url}}


def image(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def user(*parts: dict[str, Any] | str) -> dict[str, Any]:
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"role": "user", "content": content}
