"""S1: how much each token stands out from its frame (Eq. 2 to 4)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def saliency(features: Tensor) -> Tensor:
    """Eq. 2 and 3: one minus the cosine to the frame's context. `[n, width]` to `[n]`."""
    directions = normalize(features.float(), dim=1)
    return 1 - directions @ normalize(directions.sum(0), dim=0)


def active(scores: Tensor, quantile: float) -> Tensor:
    """Eq. 4: a mask of the tokens at or above the frame's own quantile."""
    return scores >= torch.quantile(scores, quantile)
