"""Made-up encoder output."""

import numpy as np
import torch

from vllm_objectstream.memory import Moment, Unit


def units(count, seed=0, rows=4, columns=5, kinds=6, width=12, step=1.0):
    """Blobs of a few recurring kinds come and go on a plain background."""
    rng = np.random.default_rng(seed)
    background, *things = rng.normal(size=(kinds + 1, width))
    for index in range(count):
        grid = np.tile(background, (rows, columns, 1))
        for kind in rng.choice(kinds, rng.integers(0, 4)):
            row, column = rng.integers(rows), rng.integers(columns)
            grid[row : row + 2, column : column + 2] = things[kind]
        grid += rng.normal(size=grid.shape) * rng.choice([0.1, 0.5])
        moment = Moment(index, index * step, index * step, rows, columns)
        yield Unit(moment, torch.tensor(grid, dtype=torch.float32).flatten(0, 1))


def kept(memory):
    views = memory.retained.history + memory.retained.recent
    return {(view.moment.index, cell) for view in views for cell in view.cells}
