"""Our decoding beside decord's: the frames of a file at 1 fps, as RGB arrays."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from timeit import repeat

import numpy as np

from vllm_objectstream.media.video import VideoFile
from vllm_objectstream.settings import Sampling, Settings


def _ours(path: Path) -> None:
    with path.open("rb") as file:
        list(VideoFile(file, Sampling(), 1, Settings()).frames())


def _decord(path: Path) -> None:
    import decord

    reader = decord.VideoReader(str(path))
    reader.get_batch(np.arange(0, len(reader), reader.get_avg_fps()).astype(int)).asnumpy()


def seconds(paths: list[Path]) -> dict[str, float]:
    """The best of three runs, summed over the MP4 files."""
    decoders: dict[str, Callable[[Path], None]] = {"ours": _ours}
    if find_spec("decord"):
        decoders["decord"] = _decord
    return {
        name: sum(
            min(repeat(lambda d=decode, p=path: d(p), number=1, repeat=3))
            for path in paths
            if path.suffix == ".mp4"
        )
        for name, decode in decoders.items()
    }
