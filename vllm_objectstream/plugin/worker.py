"""Runs in vLLM's workers. It keeps no state: each request carries its snapshot by value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from vllm_objectstream.plugin.items import FEATURES, LENGTH, POSITIONS, as_item


class WorkerExtension:
    """vLLM mixes this into its worker class, and `collective_rpc` calls the methods."""

    def objectstream_attach(self: Any) -> None:
        """Teach the loaded model to take segments."""
        model = self.model_runner.get_model()
        model.embed_multimodal = partial(embed, model.embed_multimodal)
        if self.model_config.uses_mrope:
            model.get_mrope_input_positions = partial(positions, model.get_mrope_input_positions)

    def objectstream_encode(
        self: Any, modality: str, units: list[bytes]
    ) -> tuple[list[bytes], float] | None:
        runner = getattr(self.model_runner.model_state, "encoder_runner", None)
        if runner is None:  # a later pipeline stage
            return None
        start = perf_counter()
        outputs = runner.execute_mm_encoder([(modality, as_item(load(unit))) for unit in units])
        if self.rank:
            return None
        replies = [save({FEATURES: output.cpu().contiguous()}) for output in outputs]
        return replies, perf_counter() - start


def embed(stock: Callable[..., Sequence[Tensor]], **fields: Any) -> Sequence[Tensor]:
    if LENGTH not in fields:
        return stock(**fields)
    return fields[FEATURES].split(fields[LENGTH].tolist())


def positions(
    stock: Callable[..., tuple[Tensor, int]], token_ids: list[int], features: list[Any]
) -> tuple[Tensor, int]:
    """M-RoPE positions `[3, tokens]`, and how far they run ahead of the token count."""
    if not any(POSITIONS in feature.data for feature in features):
        return stock(token_ids, features)
    result = torch.empty(3, len(token_ids), dtype=torch.int64)
    done = resume = 0  # tokens placed so far, and their largest position plus 1
    for feature in sorted(features, key=lambda feature: feature.mm_position.offset):
        start, length = feature.mm_position.offset, feature.mm_position.length
        result[:, done:start] = torch.arange(resume, resume + start - done)
        resume += start - done
        if POSITIONS in feature.data:
            relative = feature.data[POSITIONS].data.T
        else:
            alone = replace(feature, mm_position=replace(feature.mm_position, offset=0))
            relative, _ = stock(token_ids[start : start + length], [alone])
        done = start + length
        result[:, start:done] = relative + resume
        resume += max(0, int(relative.max()) + 1)
    result[:, done:] = torch.arange(resume, resume + len(token_ids) - done)
    return result, resume - done
