"""Tensors as vLLM's multimodal items."""

from collections.abc import Mapping

from torch import Tensor
from vllm.multimodal.inputs import MultiModalFieldElem, MultiModalFlatField, MultiModalKwargsItem

# The fields of a segment. Encoder CUDA graphs skip a batch that has `video_embeds`.
FEATURES = "video_embeds"
LENGTH = "objectstream_length"
POSITIONS = "objectstream_positions"

# Only these stay on the host, and only they survive a prefix hit.
_METADATA = {LENGTH, POSITIONS, "video_grid_thw", "num_patches"}


def as_item(fields: Mapping[str, Tensor]) -> MultiModalKwargsItem:
    """An item whose fields are batched by joining dimension 0.

    It bypasses vLLM's processor cache, where it would pile up and outlive its stream.
    """
    return MultiModalKwargsItem(
        {
            name: MultiModalFieldElem(
                tensor,
                MultiModalFlatField(slices=[slice(0, len(tensor))], keep_on_cpu=name in _METADATA),
                skip_mm_cache=True,
            )
            for name, tensor in fields.items()
        }
    )
