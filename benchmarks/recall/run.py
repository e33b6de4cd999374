"""Streams one video to the server under one policy, and marks the answers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from benchmarks.harness.server import Server
from benchmarks.harness.video import data_url, user, video
from benchmarks.recall.questions import LETTERS, questions
from benchmarks.recall.scenes import ENDING, Scene

# Without slack, every policy has the same 8 recent frames and the same room for history.
_EQUAL = {"slack_frames": 0}
POLICIES: dict[str, dict[str, Any]] = {
    "blind": {},
    "oracle": {"policy": "window", "recent_frames": 64},
    **{name: _EQUAL | {"policy": name} for name in ("window", "uniform", "topk", "paper")},
    "default": {},
    "default, no gate or slack": _EQUAL | {"change_gate": False},
    "default, with names": {"name_objects": True, "name_actions": True},
    **{
        f"paper, {name}": {"policy": "paper"} | dict.fromkeys(off, False)
        for name, off in {
            "window only": ("object_memory", "temporal_residuals"),
            "objects only": ("recent_window", "temporal_residuals"),
            "no residuals": ("temporal_residuals",),
            "no window": ("recent_window",),
        }.items()
    },
}
FRAMES_PER_REQUEST = 600


@dataclass(frozen=True)
class Mark:
    policy: str
    scene: str
    objects: int
    minutes: int
    number: int
    kind: str
    right: bool
    prompt_tokens: int


def run(
    server: Server, scene: Scene, minutes: int, policy: str, kinds: tuple[str, ...]
) -> list[Mark]:
    frames = dict(enumerate(scene.frames(minutes)))
    if policy == "oracle":  # the first frame, the recent ones, and one of each state asked about
        keep = {0, *range(len(frames) - ENDING - 8, len(frames))}
        for visit, start in scene.starts(minutes).items():
            if visit in scene.asked or visit.name in ("heart", scene.group[0]):
                keep |= {start, start + (len(visit.frames) - 1) * (visit.name == "heart")}
        frames = {time: frames[time] for time in sorted(keep)}
    stream = server.http.post("/v1/streams", json={"config": POLICIES[policy]}).json()
    path = f"/v1/streams/{stream['id']}"
    seeing = [] if policy == "blind" else [video(stream["url"])]

    def push(times: list[int]) -> None:
        for start in range(0, len(times) * len(seeing), FRAMES_PER_REQUEST):
            batch = times[start : start + FRAMES_PER_REQUEST]
            body = {"frames": [{"url": _url(frames[time]), "time": time} for time in batch]}
            server.http.post(f"{path}/frames", json=body).raise_for_status()

    asked = [(n, q) for n, q in enumerate(questions(scene, minutes)) if q.kind in kinds]
    marks: list[Mark] = []

    def turn(second: bool, before: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Ask this turn's questions side by side. Gives the conversation with the last."""
        these = [(n, q) for n, q in asked if q.kind.startswith("second turn") == second]
        chats = [[*before, user(*([] if second else seeing), q.text)] for _, q in these]
        with ThreadPoolExecutor(len(asked)) as pool:
            replies = list(pool.map(partial(choose, server), chats))
        for (number, question), (letter, tokens) in zip(these, replies, strict=True):
            where = (policy, scene.kind, len(scene.asked), minutes, number)
            marks.append(Mark(*where, question.kind, letter == question.answer, tokens))
        return [*chats[-1], {"role": "assistant", "content": f"Answer: {letter}"}]

    push(list(frames)[:-ENDING])
    first_turn = turn(False, [])
    if "second turn" in kinds:
        push(list(frames)[-ENDING:])
        turn(True, first_turn)
    server.http.delete(path)
    return marks


@cache
def _url(jpeg: bytes) -> str:
    return data_url("image/jpeg", jpeg)


@cache
def _letter_ids(server: Server) -> list[int]:
    body = {"prompt": "".join(f" {letter}" for letter in LETTERS), "add_special_tokens": False}
    return server.http.post("/tokenize", json=body).json()["tokens"]


def choose(server: Server, messages: list[dict[str, Any]]) -> tuple[str, int]:
    """The likeliest of the four letters."""
    reply = server.openai.chat.completions.create(
        model=server.model,
        messages=[*messages, {"role": "assistant", "content": "Answer:"}],
        max_tokens=1,
        temperature=0,
        extra_body={
            "allowed_token_ids": _letter_ids(server),
            "continue_final_message": True,
            "add_generation_prompt": False,
        },
    )
    return reply.choices[0].message.content.strip(), reply.usage.prompt_tokens
