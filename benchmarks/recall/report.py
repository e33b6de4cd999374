"""Marks to tables and a plot."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness.tables import table
from benchmarks.recall.questions import PAST, PRESENT
from benchmarks.recall.run import POLICIES, Mark
from benchmarks.recall.scenes import KINDS

RESAMPLES = 10_000


def percent(marks: Sequence[Mark]) -> float:
    return 100 * sum(mark.right for mark in marks) / len(marks) if marks else np.nan


def paired(ours: Sequence[Mark], theirs: Sequence[Mark]) -> str:
    """Points gained on the questions that both have, with a 95% bootstrap interval.

    A question is asked at every length, so its repeats are resampled together.
    """
    other = {(m.scene, m.minutes, m.number): m.right for m in theirs}
    gains = defaultdict(list)
    for m in ours:
        if (m.scene, m.minutes, m.number) in other:
            gains[m.scene, m.number].append(m.right - other[m.scene, m.minutes, m.number])
    if not gains:
        return ""
    each = 100 * np.array([np.mean(gain) for gain in gains.values()])
    means = np.random.default_rng(0).choice(each, (RESAMPLES, len(each))).mean(1)
    return "{:+.0f} ({:+.0f} to {:+.0f})".format(each.mean(), *np.percentile(means, [2.5, 97.5]))


def write(marks: Sequence[Mark], stem: Path) -> str:
    def of(policy: str, kinds: Sequence[str], test: Callable[[Mark], bool] = bool) -> list[Mark]:
        return [
            m for m in marks if (m.policy, m.objects) == (policy, 8) and m.kind in kinds and test(m)
        ]

    def cell(marks: Sequence[Mark]) -> str:
        return f"{percent(marks):.0f}" if marks else ""

    policies = [policy for policy in POLICIES if of(policy, PAST)]
    main = [policy for policy in policies if "," not in policy]
    lengths = sorted({mark.minutes for mark in marks})
    by_length = {p: [of(p, PAST, lambda m, n=n: m.minutes == n) for n in lengths] for p in policies}
    crowds = sorted({mark.objects for mark in marks})
    fixed = [m for m in marks if (m.scene, m.minutes, m.kind) == ("fixed", 2, "appeared")]
    tables = [
        table(
            ["Policy", "Questions", "Prompt tokens", "Past", *(f"{n} min" for n in lengths)],
            (
                [
                    p,
                    len(every := of(p, PAST + PRESENT)),
                    f"{np.mean([m.prompt_tokens for m in every]):.0f}",
                    f"{percent(of(p, PAST)):.1f}",
                    *map(cell, by_length[p]),
                ]
                for p in policies
            ),
        ),
        table(
            ["Default's gain over", "past", *PRESENT],
            (
                [p, *(paired(of("default", k), of(p, k)) for k in (PAST, *zip(PRESENT)))]
                for p in policies
                if p != "default"
            ),
        ),
        table(
            ["Policy", *PAST, *PRESENT],
            ([p, *(cell(of(p, [kind])) for kind in PAST + PRESENT)] for p in main),
        ),
        table(
            ["Past, by scene", *KINDS],
            ([p, *(cell(of(p, PAST, lambda m, s=s: m.scene == s)) for s in KINDS)] for p in main),
        ),
        table(
            ["Objects", *map(str, crowds)],
            (
                [p, *(cell([m for m in fixed if (m.policy, m.objects) == (p, n)]) for n in crowds)]
                for p in ("paper", "default")
            ),
        ),
    ]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for policy in main:
        style = "--" if policy in ("blind", "oracle") else "o-"
        width = 3 if policy == "default" else 1.5
        axes.plot(lengths, list(map(percent, by_length[policy])), style, lw=width, label=policy)
    axes.set(xscale="log", xlabel="Minutes of video", ylabel="Right about the past (%)")
    axes.set_xticks(lengths, map(str, lengths))
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(stem.with_suffix(".png"), dpi=130)
    stem.with_suffix(".md").write_text(text := "\n".join(tables))
    return text
