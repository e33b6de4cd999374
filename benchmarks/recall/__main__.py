"""python -m benchmarks.recall FOOTAGE"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from benchmarks.names.scenes import Studio
from benchmarks.names.teaching import teach
from benchmarks.recall import report
from benchmarks.recall.cached_server import cached_server
from benchmarks.recall.questions import PAST, PRESENT
from benchmarks.recall.run import POLICIES, Mark, run
from benchmarks.recall.scenes import KINDS, scene

MINUTES = (2, 10, 60)
CROWDS = (16, 32, 46)  # numbers of objects, beyond the usual 8


def plan(policies: list[str], longest: int) -> list[tuple[str, str, int, int]]:
    """(policy, scene, objects, minutes). Variants run at the shortest length only."""
    runs = []
    for policy in policies:
        most = 2 if "," in policy else longest
        runs += [(policy, kind, 8, m) for m in MINUTES if m <= min(most, longest) for kind in KINDS]
        if policy in ("default", "paper"):
            runs += [(policy, "fixed", objects, 2) for objects in CROWDS]
    return runs


def main(
    footage: Annotated[Path, typer.Argument(help="A folder of at least two videos.")],
    model: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
    half: Annotated[str, typer.Option(help="report or tune")] = "report",
    policy: Annotated[list[str] | None, typer.Option(help="By default, all.")] = None,
    longest: Annotated[int, typer.Option(help="Minutes.")] = 60,
    out: Path = Path("benchmarks/out/recall"),
) -> None:
    """Resumes from the marks in OUT. Delete them after changing a policy."""
    out /= Path(model).name
    out.mkdir(parents=True, exist_ok=True)
    (log := out / f"{half}.jsonl").touch()
    marks = [Mark(**json.loads(line)) for line in log.read_text().splitlines()]
    done = {(m.policy, m.scene, m.objects, m.minutes) for m in marks}
    runs = [r for r in plan(policy or list(POLICIES), longest) if r not in done]
    scenes = {key: scene(footage, half, *key) for key in {r[1:3] for r in runs}}
    if runs:
        with (
            cached_server(model, out, name_objects=False, name_actions=False) as server,
            ThreadPoolExecutor(2) as pool,  # one video is ingested while another is asked about
            log.open("a") as file,
        ):
            if any("names" in job[0] for job in runs):
                teach(server, Studio(footage, half))

            def one(job: tuple[str, str, int, int]) -> list[Mark]:
                kinds = PAST + PRESENT if job[2] == 8 else ("appeared",)
                return run(server, scenes[job[1:3]], job[3], job[0], kinds)

            for new in track(pool.map(one, runs), "Videos", total=len(runs)):
                marks += new
                file.writelines(json.dumps(asdict(mark)) + "\n" for mark in new)
                file.flush()
    print(report.write(marks, out / half))


if __name__ == "__main__":
    typer.run(main)
