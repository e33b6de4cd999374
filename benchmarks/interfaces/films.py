"""One video, as a camera of each size would have recorded it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Self

import av

from benchmarks.harness.video import Pixels, image_url, looped, write_video
from vllm_objectstream.media.video import VideoFile
from vllm_objectstream.settings import Sampling, Settings

SIZES = {"240p": (426, 240), "4K": (3840, 2160)}
FPS, KEY_SECONDS = 10, 2
REEL_SECONDS = 100  # so that 50 clips can each begin at a key frame of their own


@dataclass
class Reel:
    """Films are cut from this, or loop it."""

    path: Path

    @classmethod
    def of(cls, source: Path, size: str, folder: Path) -> Self:
        """Made once, and kept in `folder`."""
        if not (path := folder / f"{source.stem}-{size}.mp4").exists():
            frames = islice(_frames(source, *SIZES[size]), FPS * REEL_SECONDS)
            x264 = {"g": str(FPS * KEY_SECONDS), "sc_threshold": "0", "crf": "26"}
            write_video(folder / "draft.mp4", frames, FPS, **x264).rename(path)
        return cls(path)

    @cached_property
    def jpegs(self) -> list[str]:
        """A data URL for each second, at full size."""
        with self.path.open("rb") as file:
            frames = VideoFile(file, Sampling(), 1, Settings()).frames()
            return [image_url(frame.pixels) for frame in frames]

    def film(self, number: int, seconds: int, path: Path) -> "Film":
        start = number * KEY_SECONDS % REEL_SECONDS
        with av.open(path, "w") as container:
            container.metadata["title"] = path.name  # or the server would know it by its content
            for packet in islice(looped(self.path, container, start * FPS), seconds * FPS):
                container.mux(packet)
        return Film(path, [self.jpegs[(start + s) % REEL_SECONDS] for s in range(seconds)])


@dataclass(frozen=True)
class Film:
    path: Path
    jpegs: list[str]


def _frames(source: Path, width: int, height: int) -> Iterator[Pixels]:
    """Every other time round, it is mirrored."""
    for lap in count():
        with av.open(source) as container:
            for frame in container.decode(video=0):
                pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
                yield pixels[:, ::-1].copy() if lap % 2 else pixels
