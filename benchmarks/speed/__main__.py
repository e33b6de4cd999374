"""python -m benchmarks.speed FOOTAGE"""

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Annotated

import torch
import typer

from benchmarks.harness import checkpoint
from benchmarks.speed import report
from benchmarks.speed.feeds import Feeds
from benchmarks.speed.sections import SECTIONS, Bench


def hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return f"{os.cpu_count()} cores of {torch.cpu.get_capabilities()['cpu_name']}"


def main(
    footage: Annotated[Path, typer.Argument(help="A folder of videos.")],
    model: Annotated[str | None, typer.Option(help="By default, one is generated.")] = None,
    family: Annotated[str, typer.Option(help=", ".join(checkpoint.FAMILIES))] = "qwen2_5_vl",
    half: Annotated[bool, typer.Option(help="Half as wide, for a CPU without bfloat16.")] = False,
    length: Annotated[list[int], typer.Option(help="Frames.")] = [64, 256, 1024, 10_000],  # noqa: B006
    frames: Annotated[int, typer.Option(help="The length at which rivals are compared.")] = 256,
    questions: Annotated[int, typer.Option(help="For each median.")] = 24,
    repeats: Annotated[int, typer.Option(help="Of the slow measurements.")] = 3,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(SECTIONS))] = None,
    out: Path = Path("benchmarks/out/speed"),
) -> None:
    """Writes results.json, results.md and two plots to OUT. Run nothing else meanwhile.

    With --only, the other sections are kept from the results that are in OUT.
    """
    out.mkdir(parents=True, exist_ok=True)
    shape = replace(checkpoint.BENCHMARK.halved() if half else checkpoint.BENCHMARK, family=family)
    generated = f"generated {family} of width {shape.width}"
    results = {"model": model or generated, "hardware": hardware(), "vllm": version("vllm")}
    results["frames"] = frames
    if only and (out / "results.json").exists():
        earlier = json.loads((out / "results.json").read_text())
        if not results.items() <= earlier.items():
            raise SystemExit(f"{out} holds results for another set-up. Choose another --out.")
        results = earlier
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        model = model or str(checkpoint.generate(scratch / "model", shape))
        lengths = sorted({*length, frames})
        bench = Bench(model, Feeds(footage), scratch, stack, lengths, frames, questions, repeats)
        for name in only or SECTIONS:
            start = perf_counter()
            results[name] = SECTIONS[name](bench)
            (out / "results.json").write_text(json.dumps(results, indent=1))
            print(f"{name}: done in {perf_counter() - start:.0f} s", flush=True)
    if {"live", "last_four"} <= results.keys():
        print(report.write(json.loads((out / "results.json").read_text()), out))


if __name__ == "__main__":
    typer.run(main)
