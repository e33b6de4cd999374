"""Reads the user's own footage for the benchmarks."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.video import Pixels
from vllm_objectstream.media.video import VideoFile
from vllm_objectstream.settings import Sampling, Settings

SUFFIXES = {".mp4", ".mkv", ".mov", ".webm", ".gif", ".ts", ".avi"}


def videos_in(folder: Path) -> list[Path]:
    videos = sorted(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
    if not videos:
        raise SystemExit(f"{folder} has no videos.")
    return videos


def load(path: Path, size: tuple[int, int], **sampling: float) -> list[Pixels]:
    """The sampled frames, stretched to (width, height)."""
    with path.open("rb") as file:
        frames = VideoFile(file, Sampling(**sampling), 1, Settings()).frames()
        return [np.array(Image.fromarray(frame.pixels).resize(size)) for frame in frames]
