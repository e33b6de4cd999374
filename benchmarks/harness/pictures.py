"""Made-up footage."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from benchmarks.harness.video import Pixels


def picture(seed: int, height: int = 112, width: int = 140) -> Pixels:
    """Smooth random colours: unlike any other seed's, and kind to codecs."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def pictures(count: int, seed: int = 0, **size: int) -> list[Pixels]:
    return [picture(seed * 100_000 + index, **size) for index in range(count)]


def visited(count: int, seed: int = 0, **size: int) -> Iterator[Pixels]:
    """One scene, in which a few things come, stay a while, and go."""
    rng, scene, frame = np.random.default_rng(seed), picture(seed, **size), None
    for _ in range(count):
        if frame is None or rng.random() < 0.5:
            frame, thing = scene.copy(), picture(int(rng.integers(1, 6)), 42, 42)
            top, left = (rng.integers(side - 42) for side in scene.shape[:2])
            frame[top : top + 42, left : left + 42] = thing
        yield frame
