"""A mixture of experts in plain PyTorch, with the signatures of vLLM's CPU kernels."""

import torch
from torch import Tensor
from torch.nn.functional import linear, silu


def pack(weights: Tensor, packed: Tensor, _isa: str) -> None:
    packed.copy_(weights)


def mix(
    output: Tensor,
    tokens: Tensor,
    widen: Tensor,
    narrow: Tensor,
    widen_bias: Tensor | None,
    narrow_bias: Tensor | None,
    shares: Tensor,
    chosen: Tensor,
    already_weighted: bool,
    activation: str,
    _isa: str,
) -> None:
    """Weights are `[experts, outputs, inputs]`; `shares` and `chosen` are `[tokens, k]`."""
    if activation != "silu" or already_weighted or not (widen_bias is narrow_bias is None):
        raise NotImplementedError(
            "vllm-objectstream's CPU platform has plain SwiGLU experts only. "
            "Serve this model on a GPU, or with vLLM's own CPU build."
        )
    total = torch.zeros(tokens.shape)
    for expert in chosen.unique().tolist():
        rows, picks = torch.where(chosen == expert)
        gate, value = linear(tokens[rows], widen[expert]).chunk(2, 1)
        answers = linear(silu(gate) * value, narrow[expert])
        total.index_add_(0, rows, answers * shares[rows, picks, None].float())
    output.copy_(total)
