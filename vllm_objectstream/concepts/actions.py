"""The action memory (section 3.2). A key is what acts, and how it changes over time.

An action has three stages: its first unit, its middle and its last. Each stage is a region's
feature followed by its pose. The change from stage to stage is zero at rest, and points the
other way when the action is reversed.
"""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from vllm_objectstream.concepts.regions import CHANGED, WHOLE, Region, changed_tiles, inside
from vllm_objectstream.concepts.space import Grid
from vllm_objectstream.memory.saliency import saliency
from vllm_objectstream.memory.tokens import Box

T = TypeVar("T")

POSE = 3  # numbers
POSE_WEIGHT = 6  # moving a sixth of the frame weighs about as much as turning into something else
LENIENCE = 0.1  # a difference of two features is noisier than either
MOST_UNITS = 10  # that an action may last


def is_moving(units: Sequence[Grid]) -> bool:
    return any(_difference(units[0], unit).max() > CHANGED for unit in units[1:])


def describe(stages: Sequence[Grid], box: Box = WHOLE) -> Tensor:
    """`[3, width + POSE]`, of whatever stands out in each stage and differs in the others."""
    moved = {
        s: sum(_difference(s, other) for other in stages) * inside(s.moment, box) for s in stages
    }
    regions = [Region.peak(stage, moved[stage] * saliency(stage.tokens)) for stage in stages]
    # Background that was uncovered differs too, but is not what the stages have in common.
    for _ in range(2):
        actor = sum(region.feature for region in regions)
        regions = [
            Region.peak(stage, (stage.tokens @ (actor - r.feature / 2)).clamp(min=0) * moved[stage])
            for stage, r in zip(stages, regions, strict=True)
        ]
    return _stack(regions)


def outcomes(examples: Tensor) -> Tensor:
    """What the fast query looks for, `[examples, width]`: the actor as each example ends."""
    return examples[:, -1, :-POSE]


def queries(grid: Grid, before: Grid | None) -> Tensor:
    """For the fast query: the tiles in which something has moved since the unit `before`."""
    return changed_tiles(grid, _difference(grid, before) if before else 1)


def windows(trail: Sequence[T]) -> list[tuple[T, T, T]]:
    """The stages of an action that ends now, for each pace at which it may have been done."""
    paces = (units for units in (2, 3, 4, 5, 7, MOST_UNITS) if units <= len(trail))
    return [(trail[-units], trail[units // 2 - units], trail[-1]) for units in paces]


def examine(stages: Sequence[Grid], examples: Tensor) -> tuple[Tensor, Region]:
    """The slow query: find the actor in each stage, and score it on each of `examples`."""
    looks = normalize(examples[..., :-POSE].sum(0), dim=-1)
    # One key for all stages. With a key for each, even a still actor would seem to change.
    regions = [Region.like(stage, looks.sum(0)) for stage in stages]
    seen = _stack(regions)
    examples = torch.cat(
        [normalize(examples[..., :-POSE] + looks, dim=-1), examples[..., -POSE:]], -1
    )
    alike = (seen * examples)[:, ::2, :-POSE].sum(-1).amin(1)
    ours, theirs = _change(seen), _change(examples)
    enough = (2 * ours.norm() / theirs.norm(dim=1)).clamp(max=1)
    return torch.minimum(alike, cosine_similarity(ours[None], theirs) * enough + LENIENCE), regions[
        -1
    ]


def _stack(regions: Sequence[Region]) -> Tensor:
    return torch.stack([torch.cat([r.feature, POSE_WEIGHT * r.pose]) for r in regions])


def _change(described: Tensor) -> Tensor:
    """From the first stage to the last, and how far the middle strays from halfway."""
    first, middle, last = described.unbind(-2)
    return torch.cat([last - first, (middle - (first + last) / 2) / 2], -1)


def _difference(one: Grid, other: Grid) -> Tensor:
    return 1 - (one.tokens * other.tokens).sum(1)
