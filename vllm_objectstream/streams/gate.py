"""The change gate: tells a new picture from the last one plus sensor noise."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from torch.nn.functional import avg_pool2d

# A change is a shift in the mean of one colour, in levels of 255, over a small square
# anywhere in the frame. Averaging cancels noise, so a larger square can be more exacting.
FINE_PIXELS, FINE_LEVELS = 4, 24
COARSE_PIXELS, COARSE_LEVELS = 16, 8


@dataclass(frozen=True, eq=False)
class Picture:
    """A resized frame. Frames that the gate finds alike share one of these."""

    pixels: Tensor  # uint8 [3, height, width]
    aspect: float = 1  # width over height, before resizing

    @cached_property
    def _means(self) -> Tensor:
        return avg_pool2d(self.pixels[None].float(), FINE_PIXELS)

    def looks_like(self, other: "Picture") -> bool:
        if self.pixels.shape != other.pixels.shape:
            return False
        fine = self._means - other._means
        if fine.abs().max() > FINE_LEVELS:
            return False
        coarse = avg_pool2d(fine, COARSE_PIXELS // FINE_PIXELS, stride=1)
        return bool(coarse.abs().max() <= COARSE_LEVELS)
