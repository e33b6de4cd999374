"""python -m benchmarks.names FOOTAGE"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.harness.tables import table
from benchmarks.names.scenes import Studio
from benchmarks.names.teaching import teach
from benchmarks.names.trials import Outcome, run, trials
from benchmarks.recall.cached_server import cached_server

VARIANTS = {
    "No names": {"name_objects": False, "name_actions": False},
    "Objects": {"name_actions": False, "dynamic_retrieval": False},
    "Objects, actions": {"dynamic_retrieval": False},
    "Objects, actions, dynamic retrieval": {},
}


def counts(outcomes: list[Outcome]) -> dict[str, str]:
    def share(marks: list[bool]) -> str:
        return f"{sum(marks)} of {len(marks)}"

    def of(field: str, *kinds: str) -> str:
        return share([getattr(outcome, field) for outcome in outcomes if outcome.kind in kinds])

    answers = [answer for outcome in outcomes for answer in outcome.answers]
    return {
        "Objects named rightly": of("named", "object"),
        "Objects taught from one loose box, named rightly": of("named", "local"),
        "Taught objects given another's name": of("wrong_object", "object", "local"),
        "Objects never taught, given a name": of("wrong_object", "stranger"),
        "Actors given an object's name": of("wrong_object", "action", "at rest"),
        "Actions named rightly": of("named", "action"),
        "Actions given another's name": of("wrong_action", "action"),
        "Reversed clips given an action's name": of("wrong_action", "reversed"),
        "Actors at rest given an action's name": of("wrong_action", "at rest"),
        "Passing objects given an action's name": of("wrong_action", "object", "stranger"),
    } | {
        f"Right answers: {kind}": share([right for k, right in answers if k == kind])
        for kind in dict(answers)
    }


def main(
    footage: Annotated[Path, typer.Argument(help="A folder of at least two videos.")],
    model: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
    half: Annotated[str, typer.Option(help="report or tune")] = "report",
    out: Annotated[Path, typer.Option(help="Encoder output is cached here.")] = Path(
        "benchmarks/out/recall"
    ),
) -> None:
    studio = Studio(footage, half)
    with cached_server(model, out / Path(model).name) as server, ThreadPoolExecutor(2) as pool:
        teach(server, studio)
        videos = trials(studio)
        columns = [
            counts(list(pool.map(partial(run, server, config=config), videos)))
            for config in VARIANTS.values()
        ]
    print(table(["", *VARIANTS], ([row, *(c[row] for c in columns)] for row in columns[0])))


if __name__ == "__main__":
    typer.run(main)
