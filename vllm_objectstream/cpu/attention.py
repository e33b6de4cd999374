"""Paged attention in plain PyTorch, with the signatures of vLLM's CPU kernels.

Caches are `[blocks, kv_heads, block_size, head_size]`; queries, keys and values are
`[tokens, heads, head_size]`. Baselines run on this too, so it does no wasted work.
"""

import torch
from torch import Tensor

# Unlike the public function, this one also returns the log-sum-exp of each row.
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


def store(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor, *_: object
) -> None:
    used = (slots >= 0).nonzero()[:, 0]
    block_size = key_cache.shape[2]
    block, offset = slots[used] // block_size, slots[used] % block_size
    key_cache[block, :, offset] = key[used]
    value_cache[block, :, offset] = value[used]


def attend(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_starts: Tensor,
    lengths: Tensor,
    scale: float,
    causal: bool,
    alibi: Tensor | None,
    window: int,
    block_table: Tensor,
    softcap: float,
    _schedule: None,
    sinks: Tensor | None,
    *_: object,
) -> None:
    if not causal or alibi is not None or window > 0 or softcap or sinks is not None:
        raise NotImplementedError(
            "vllm-objectstream's CPU platform has plain causal attention only. "
            "Serve this model on a GPU, or with vLLM's own CPU build."
        )
    starts = query_starts.tolist()
    for row, length in enumerate(lengths.tolist()):
        start, end = starts[row], starts[row + 1]
        if start < end:
            blocks = block_table[row, : -(-length // key_cache.shape[2])]
            keys, values = (
                cache.transpose(0, 1)[:, blocks].flatten(1, 2)[None, :, :length]
                for cache in (key_cache, value_cache)
            )
            output[start:end] = _causal(query[start:end], keys, values, scale)


def _causal(query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Attend to the cached prefix and to the new tokens apart, so that neither needs a mask."""
    new, heads, size = query.shape
    query = query.transpose(0, 1)[None]
    cached = keys.shape[2] - new if new > 1 else keys.shape[2]
    if cached:
        grouped = query.reshape(1, keys.shape[1], -1, size)  # heads that share keys, as rows
        old, old_lse = _flash(grouped, keys[:, :, :cached], values[:, :, :cached], scale=scale)
        old = old.reshape(1, heads, new, size)
        if new == 1:
            return old[0].transpose(0, 1)
    out, lse = _flash(
        query, keys[:, :, cached:], values[:, :, cached:], is_causal=True, scale=scale
    )
    if cached:
        weight = torch.sigmoid(old_lse.reshape(1, heads, new) - lse)
        out = torch.lerp(out.float(), old.float(), weight[..., None])
    return out[0].transpose(0, 1)
