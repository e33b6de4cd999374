"""Endless cameras made from real footage. No two frames of one are the same."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.footage import load, videos_in
from benchmarks.harness.video import Pixels

SIZE = WIDTH, HEIGHT = 448, 336
MARGIN = 96  # pixels that the camera can pan over
NOISE = 4  # standard deviation of the sensor's noise, in levels of 255


class Feeds:
    """Each method gives the frame at `second`, at 1 fps. Another `take` is another video."""

    def __init__(self, folder: Path) -> None:
        self.files = videos_in(folder)
        clips = [load(path, (WIDTH + MARGIN, HEIGHT + MARGIN), fps=1) for path in self.files]
        self._all = [Image.fromarray(frame) for clip in clips for frame in clip]
        self._longest = [Image.fromarray(frame).resize(SIZE) for frame in max(clips, key=len)]
        shape = (HEIGHT * WIDTH * 3 + (1 << 20),)
        self._noise = np.random.default_rng(0).normal(0, NOISE, shape).round().astype(np.int16)

    def busy(self, second: int, take: int = 0) -> Pixels:
        """All the footage in turn, through a camera that never stops panning."""
        left = MARGIN / 2 * (1 + math.sin(0.5 * second + take))
        top = MARGIN / 2 * (1 + math.cos(0.37 * second + 2 * take))
        frame = self._all[(second + 37 * take) % len(self._all)]
        box = (left, top, left + WIDTH, top + HEIGHT)
        return np.array(frame.resize(SIZE, Image.Resampling.BILINEAR, box=box))

    def quiet(self, second: int, take: int = 0) -> Pixels:
        """The longest file as it was shot, with sensor noise."""
        return self._noisy(self._longest[second % len(self._longest)], second, take)

    def still(self, second: int, take: int = 0) -> Pixels:
        """One picture, with sensor noise."""
        return self._noisy(self._longest[take % len(self._longest)], second, take)

    def mostly_still(self, second: int, take: int = 0) -> Pixels:
        """Busy for 10 seconds in every 100."""
        if second % 100 < 10:
            return self.busy(second, take)
        return self.still(second, take + second // 100)

    def half_still(self, second: int, take: int = 0) -> Pixels:
        return (self.busy if second // 32 % 2 else self.still)(second, take)

    def _noisy(self, image: Image.Image, second: int, take: int) -> Pixels:
        pixels = np.asarray(image)
        start = (second * 7919 + take * 104_729) % (1 << 20)
        noise = self._noise[start : start + pixels.size].reshape(pixels.shape)
        return (pixels + noise).clip(0, 255).astype(np.uint8)
