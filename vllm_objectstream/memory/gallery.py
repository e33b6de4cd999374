"""Coherent views of the most novel things, in the room that the paper's method leaves unused.

Eq. 10 and 12 keep single tokens from many frames, and on real features most candidates
merge into a few tracks. So they fill little of the budget, with pieces that a model can
hardly read. A block of adjacent tokens from when something first showed up, it can.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isqrt
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from vllm_objectstream.memory.novelty import Familiar
from vllm_objectstream.memory.paper import PaperMemory
from vllm_objectstream.memory.tokens import Moment, Unit, View

MOST_VIEWS = 128  # past this, a larger budget buys larger views


@dataclass(frozen=True)
class GalleryMemory(PaperMemory):
    familiar: Familiar = field(default_factory=Familiar)
    gallery: tuple[tuple[float, View], ...] = ()  # the most novel first

    @cached_property
    def history(self) -> tuple[View, ...]:
        views = {view.moment: view for view in self.sparse_history()}
        shown = {unit.moment for unit in self.recent}
        caption = self.budget.caption
        room = self.budget.history_room - caption - sum(len(v.cells) for v in views.values())
        for _, view in self.gallery:
            if view.moment not in shown and len(view.cells) + caption <= room:
                held = views.get(view.moment)
                views[view.moment] = _union(view, held) if held else view
                room -= len(views[view.moment].cells) + caption - (len(held.cells) if held else 0)
        return tuple(sorted(views.values(), key=lambda view: view.moment.index))

    def _append(self, unit: Unit) -> Self:
        memory, budget = super()._append(unit), self.budget
        if not (self.settings.object_memory and self.settings.view_tokens):
            return memory
        familiar, novelty = self.familiar.observe(unit.features)
        side = isqrt(max(self.settings.view_tokens, budget.history_tokens // MOST_VIEWS))
        cells = _most_novel_block(novelty, unit.moment, side)
        # A small object fills only part of a block, so the block's best quarter speaks for it.
        score = float(novelty[cells].topk(-(-len(cells) // 4)).values.mean())
        view = View(unit.moment, tuple(cells.tolist()), unit.features[cells])
        # The least novel goes, however old the others are. The earlier wins a tie.
        ranked = sorted((*self.gallery, (score, view)), key=lambda entry: -entry[0])
        gallery = tuple(ranked[: budget.history_tokens // len(cells)])
        return replace(memory, familiar=familiar, gallery=gallery)


def _most_novel_block(novelty: Tensor, moment: Moment, side: int) -> Tensor:
    """Its cells. Its middle counts extra, so that a small object is not left at the edge."""
    rows, columns = min(side, moment.rows), min(side, moment.columns)
    weight = novelty.square().view(1, moment.rows, moment.columns)
    blocks = avg_pool2d(weight, (rows, columns), stride=1)
    if min(rows, columns) > 2:
        blocks += avg_pool2d(weight[:, 1:-1, 1:-1], (rows - 2, columns - 2), stride=1) / 2
    top, left = divmod(int(blocks.argmax()), blocks.shape[2])
    grid = torch.arange(moment.size).view(moment.rows, moment.columns)
    return grid[top : top + rows, left : left + columns].flatten()


def _union(one: View, other: View) -> View:
    rows = dict(zip(one.cells + other.cells, [*one.features, *other.features], strict=True))
    cells = tuple(sorted(rows))
    return View(one.moment, cells, torch.stack([rows[cell] for cell in cells]))
