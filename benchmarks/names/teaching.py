"""Enrols a studio's names on a server."""

import numpy as np

from benchmarks.harness.server import Server
from benchmarks.harness.video import image_url, list_url
from benchmarks.names.scenes import EXAMPLES, STAGES, Studio

LOOSE = 0.1  # of the frame, on each side


def teach(server: Server, studio: Studio) -> None:
    def post(name: str, kind: str, examples: list[object]) -> None:
        body = {"name": name, "kind": kind, "examples": examples}
        server.http.post("/v1/concepts", json=body).raise_for_status()

    for name, thing in studio.objects.items():
        shots = [
            studio.shoot(studio.texture(1), (thing,), range(260, 400)) for _ in range(EXAMPLES)
        ]
        post(
            name, "object", [{"url": image_url(np.array(s.frames[0])), "box": s.box} for s in shots]
        )
    for name, thing in studio.locals.items():
        shot = studio.shoot(studio.footage(1), (thing,), range(128, 257))
        box = np.add(shot.box, [-LOOSE, -LOOSE, LOOSE, LOOSE]).clip(0, 1).tolist()
        post(name, "object", [{"url": image_url(np.array(shot.frames[0])), "box": box}])
    for name, (looks, motion) in studio.actions.items():
        shots = [
            studio.shoot(studio.texture(STAGES), looks, range(150, 230), motion)
            for _ in range(EXAMPLES)
        ]
        post(name, "action", [list_url(map(np.array, shot.frames)) for shot in shots])
