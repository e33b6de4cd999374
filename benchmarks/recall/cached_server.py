"""`vllm`, with the encoder's output for each distinct frame cached on disk.

Long videos repeat their footage, and an exact repeat would make novelty trivial. So within
a stream, every repeat gets fresh noise, as large as a noisy sensor causes in a typical token.
"""

import os
import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from blake3 import blake3
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks.harness.server import Server, configured, serve
from vllm_objectstream.streams import commons
from vllm_objectstream.streams.cutter import Cut
from vllm_objectstream.streams.gate import Picture
from vllm_objectstream.streams.recording import Recording, encode

CACHE = "RECALL_CACHE"
SENSOR_NOISE = 2  # standard deviation, in levels of 255


@cache
def _read(path: Path) -> Tensor:
    return load_file(path)["features"]


def cached_server(model: str, out: Path, **settings: Any) -> AbstractContextManager[Server]:
    (folder := out / "features").mkdir(parents=True, exist_ok=True)
    # Frames seldom follow a question here, so prefilling ahead would be work for nothing.
    flags = (*configured(prefill_ahead=False, **settings), "--block-size", "32")
    return serve(model, *flags, command=(sys.executable, "-m", __name__), env={CACHE: str(folder)})


async def _once(cut: Cut, *how: Any) -> tuple[str, Tensor]:
    key = blake3(cut.pictures[0].pixels.permute(1, 2, 0).contiguous().numpy().data).hexdigest()
    path = Path(os.environ[CACHE]) / key
    if not path.exists():
        save_file({"features": await encode(cut, *how)}, path)
    return key, _read(path)


async def _encode(recording: Recording, cut: Cut, priority: Any) -> Tensor:
    how = recording._backbone, recording._encoder, priority
    key, features = await _once(cut, *how)
    seen = vars(recording).setdefault("seen", {})
    if key not in seen:
        seen[key] = cut
        return features
    if "noise" not in vars(recording):  # measured on the stream's first frame
        first = next(iter(seen.values()))
        pixels = first.pictures[0].pixels
        noisy = (pixels + SENSOR_NOISE * _randn(pixels.shape, 0)).round().clamp(0, 255).byte()
        _, clean = await _once(first, *how)
        _, other = await _once(replace(first, pictures=(Picture(noisy),)), *how)
        recording.noise = float(((other - clean).norm(dim=1) / clean.norm(dim=1)).median())
    scale = recording.noise * features.float().square().mean(1, keepdim=True).sqrt()
    return (features + scale * _randn(features.shape, cut.moment.index)).to(features.dtype)


async def _encode_example(cut: Cut, *how: Any) -> Tensor:
    return (await _once(cut, *how))[1]


def _randn(shape: torch.Size, seed: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    Recording._encode, commons.encode = _encode, _encode_example
    main()
