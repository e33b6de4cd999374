"""Videos in which we know what appeared, and when.

A scene is two minutes of footage with visits laid over it. A longer video repeats the
footage and spreads the same visits over the repeats, so only the length differs.
"""

import math
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.footage import load, videos_in
from benchmarks.harness.video import jpeg
from benchmarks.recall.things import COLOURS, NAMES, sprite

SIDE = 512
PERIOD = 120  # seconds, at 1 fps
QUIET_END = 20  # no visit is this close to the end, so none is in a recent window
ENDING = 4  # seconds for which each of the two last objects is in view
KINDS = ("fixed", "moving", "cuts", "busy", "small", "brief", "distractors")
HALVES = ("report", "tune")

Overlay = tuple[str, int, int, int]  # name, side, left, top


@dataclass(frozen=True)
class Visit:
    name: str
    second: int  # within the period
    frames: tuple[tuple[Overlay, ...], ...]


@dataclass(frozen=True, eq=False)
class Scene:
    kind: str
    backdrop: list[Image.Image]  # PERIOD frames
    visits: list[Visit]  # in order
    asked: list[Visit]
    heart: tuple[str, str]  # its colour before and after
    group: tuple[str, int]  # an object that came in several copies
    endings: list[Visit]
    absent: list[str]
    _jpegs: dict[tuple[int, tuple[Overlay, ...]], bytes] = field(default_factory=dict)

    def starts(self, minutes: int) -> dict[Visit, int]:
        repeats = minutes * 60 // PERIOD
        return {
            visit: visit.second + PERIOD * (index * repeats // len(self.visits))
            for index, visit in enumerate(self.visits)
        } | {e: minutes * 60 + (i - 1) * ENDING for i, e in enumerate(self.endings)}

    def frames(self, minutes: int) -> list[bytes]:
        """JPEGs, one a second. The last ENDING of them come after the first questions."""
        shown = {
            start + offset: overlays
            for visit, start in self.starts(minutes).items()
            for offset, overlays in enumerate(visit.frames)
        }
        return [self._frame(t % PERIOD, shown.get(t, ())) for t in range(minutes * 60 + ENDING)]

    def _frame(self, second: int, overlays: tuple[Overlay, ...]) -> bytes:
        if (second, overlays) not in self._jpegs:
            self._jpegs[second, overlays] = jpeg(np.array(_paste(self.backdrop[second], overlays)))
        return self._jpegs[second, overlays]


def scene(footage: Path, half: str, kind: str, objects: int = 8) -> Scene:
    """The two halves share no footage and no object."""
    rng, parity = random.Random(f"{half} {kind}"), HALVES.index(half)
    names = NAMES[parity::2]
    rng.shuffle(names)
    clips = [_clip(path) for path in videos_in(footage)[parity::2]]
    backdrop = _backdrop(kind, sorted(clips, key=len, reverse=True), names)

    side = SIDE // 4 if kind == "small" else SIDE // 2
    count = 3 * objects if kind == "distractors" else objects
    gap = (PERIOD - QUIET_END - 4) // (count + 2)
    seconds = 1 if kind == "brief" else min(3, gap)

    def visit(name: str, second: int, looks: list[str], copies: int = 1) -> Visit:
        size = side if copies == 1 else SIDE // 3
        left, top = (rng.randrange(SIDE - (size if copies == 1 else 2 * size) - 12) for _ in "xy")
        places = [(left + size * (n % 2), top + size * (n // 2)) for n in range(copies)]
        frames = (
            tuple((look, size, x + 4 * t, y) for x, y in places) for t, look in enumerate(looks)
        )
        return Visit(name, second, tuple(frames))

    slots = [4 + gap * n for n in range(count + 2)]
    rng.shuffle(slots)
    singles = [visit(name := names.pop(), slots.pop(), [name] * seconds) for _ in range(count)]
    heart, group = rng.sample(COLOURS, 2), (names.pop(), rng.randint(2, 4))
    stages = [f"{colour} heart" for colour in heart for _ in range(max(1, min(2, gap // 2)))]
    others = [
        visit("heart", slots.pop(), stages[:gap] if gap > 1 else stages[:1]),
        visit(group[0], slots.pop(), [group[0]] * seconds, copies=group[1]),
    ]
    endings = [visit(name := names.pop(), 0, [name] * ENDING) for _ in range(2)]
    visits = sorted(singles + others, key=lambda visit: visit.second)
    return Scene(kind, backdrop, visits, singles[:objects], tuple(heart), group, endings, names)


@cache
def _clip(path: Path) -> list[Image.Image]:
    """The file at 1 fps, or 30 frames of a short one."""
    frames = load(path, (SIDE, SIDE), fps=1)
    frames = frames[:PERIOD] if len(frames) >= PERIOD else load(path, (SIDE, SIDE), num_frames=30)
    return [Image.fromarray(frame) for frame in frames]


def _backdrop(kind: str, clips: list[list[Image.Image]], names: list[str]) -> list[Image.Image]:
    def at(clip: int, second: int) -> Image.Image:
        frames = clips[clip % len(clips)]
        return frames[_bounce(second, len(frames))]

    if kind == "cuts":
        return [at(second // 10, second % 10 + second // 60 * 10) for second in range(PERIOD)]
    if kind == "moving":
        pans = [
            (3 + 5 * _bounce(t, 30), 80 + 60 * math.sin(_bounce(t, 30) / 4)) for t in range(PERIOD)
        ]
        return [
            at(-1, t).resize((SIDE, SIDE), box=(x, y, x + 350, y + 350))
            for t, (x, y) in enumerate(pans)
        ]
    if kind == "busy":
        crowd = [names.pop() for _ in range(6)]
        return [
            _paste(at(-2, t), [_wander(n, name, _bounce(t, 30)) for n, name in enumerate(crowd)])
            for t in range(PERIOD)
        ]
    clip = {"fixed": 0, "small": 0, "brief": 1, "distractors": 2}[kind]
    return [at(clip, second) for second in range(PERIOD)]


def _bounce(second: int, length: int) -> int:
    """Forwards, then backwards, so that a repeat is not a cut."""
    return min(second % (2 * length), 2 * length - 1 - second % (2 * length))


def _wander(number: int, name: str, step: int) -> Overlay:
    left, top = (
        int(200 + 200 * math.sin(number * 2.4 + step * v)) for v in (0.21, 0.13 + number / 50)
    )
    return name, 110, left, top


def _paste(backdrop: Image.Image, overlays: tuple[Overlay, ...] | list[Overlay]) -> Image.Image:
    frame = backdrop.copy()
    for name, side, left, top in overlays:
        frame.paste(sprite(name, side), (left, top), sprite(name, side))
    return frame
