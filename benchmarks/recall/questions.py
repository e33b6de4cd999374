"""Four-way questions about a scene. They are the same at every length, but for the times."""

import random
from dataclasses import dataclass

from benchmarks.recall.scenes import Scene
from benchmarks.recall.things import COLOURS

LETTERS = "ABCD"
PAST = ("appeared", "order", "when", "change")
PRESENT = ("now", "now, with lures", "second turn", "second turn, with lures")


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    answer: str  # a letter


def four_way(kind: str, text: str, right: str, wrong: list[str], place: int) -> Question:
    options = [*wrong[:place], right, *wrong[place:]]
    choices = "".join(f"{x}. {option}\n" for x, option in zip(LETTERS, options, strict=True))
    prompt = f"Question: {text}\nChoices:\n{choices}Answer with the letter."
    return Question(kind, prompt, LETTERS[place])


def questions(scene: Scene, minutes: int) -> list[Question]:
    rng, starts, made = random.Random(scene.absent[0]), scene.starts(minutes), []

    def add(kind: str, text: str, right: str, wrong: list[str]) -> None:
        made.append(four_way(kind, text, right, rng.sample(wrong, 3), rng.randrange(4)))

    def clock(second: int) -> str:
        return f"{second // 60:02d}:{second % 60:02d}"

    for text in ("Which of these appeared in the video?", "Which of these did the video show?"):
        for visit in scene.asked:
            add("appeared", text, visit.name, scene.absent)
    for word, pick in (("first", min), ("last", max)):
        four = rng.sample(scene.asked, 4)
        right = pick(four, key=starts.get)
        wrong = [visit.name for visit in four if visit is not right]
        add("order", f"Which of these appeared {word} in the video?", right.name, wrong)
    for visit in rng.sample(scene.asked, 2):
        wrong = [clock(starts[other]) for other in scene.asked if other is not visit]
        add("when", f"When did the {visit.name} appear?", clock(starts[visit]), wrong)
    before, after = scene.heart
    wrong = [colour for colour in COLOURS if colour not in scene.heart]
    add("change", f"The heart was {before} at first. Which colour did it turn?", after, wrong)
    name, copies = scene.group
    wrong = [str(count) for count in range(1, 5) if count != copies]
    add("change", f"How many {name} pictures were in view at once?", str(copies), wrong)

    # A lure is a wrong option that was in view earlier, so that history can only mislead.
    lures = [visit.name for visit in scene.asked]
    first, second = (ending.name for ending in scene.endings)
    for text in ("What is in the last frame?", "What is in view now, at the end of the video?") * 2:
        add("now", text, first, scene.absent)
        add("now, with lures", text, first, lures)
        add("second turn", text, second, [first, *rng.sample(scene.absent, 2)])
        add("second turn, with lures", text, second, [first, *rng.sample(lures, 2)])
    return made
