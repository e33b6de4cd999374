"""python -m benchmarks.watch VIDEO QUESTION --true 1-12 --true 20-31 ...

Plays a video to a stream in real time, and marks a watch's events against the truth.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from time import sleep, time
from typing import Annotated, Any

import typer

from benchmarks.harness.server import PLUGIN, Server, serve
from benchmarks.harness.tables import table
from benchmarks.harness.video import image_url
from vllm_objectstream.media.video import VideoFile
from vllm_objectstream.settings import Sampling, Settings

TOLERANCE_SECONDS = 3  # a person who is half in the picture may count either way


def play(server: Server, path: Path, question: str) -> tuple[list[dict[str, Any]], float, Any, Any]:
    """The events, the Unix time at which the video began, the watch and the stream."""
    with path.open("rb") as file:
        clip = VideoFile(file, Sampling(), 1, Settings())
        frames = [{"url": image_url(frame.pixels), "time": frame.time} for frame in clip.frames()]
    http, route = server.http, "/v1/streams/watched"
    http.post("/v1/streams", json={"id": "watched"}).raise_for_status()
    http.post(f"{route}/watches", json={"question": question}).raise_for_status()
    with http.stream("GET", f"{route}/events") as reply, ThreadPoolExecutor(1) as pool:
        lines, began = (line for line in reply.iter_lines() if line.startswith("data:")), time()
        heard = pool.submit(lambda: [json.loads(line[5:]) | {"heard": time()} for line in lines])
        try:
            for frame in frames:
                sleep(max(0, began + frame["time"] - time()))
                stream = http.post(f"{route}/frames", json={"frames": [frame]}).raise_for_status()
            sleep(TOLERANCE_SECONDS)
            [watch] = http.get(f"{route}/watches").json()["data"]
        finally:
            http.delete(route)
        return heard.result(), began, watch, stream.json()


def main(
    video: Path,
    question: str,
    true: Annotated[list[str], typer.Option(help="FIRST-LAST second in which the answer is yes.")],
    model: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
) -> None:
    with serve(model, *PLUGIN) as server:
        events, began, watch, stream = play(server, video, question)
    spans = [tuple(map(float, span.split("-"))) for span in true]
    truth = {
        "Arrivals": (True, [first for first, _ in spans]),
        "Departures": (False, [last + 1 for _, last in spans if last + 2 <= stream["seconds"]]),
    }
    rows = []
    for kind, (answer, times) in truth.items():
        spare = [e for e in events if e["answer"] == answer and (answer or e["previous"])]
        delays = []
        for at in times:
            if near := [event for event in spare if abs(event["time"] - at) <= TOLERANCE_SECONDS]:
                spare.remove(near[0])
                delays.append(near[0]["heard"] - began - at)
        delay = f"{median(delays):.1f}, {max(delays):.1f}" if delays else ""
        rows.append([kind, f"{len(delays)} of {len(times)}", len(spare), delay])
    print(table(["", "Hits", "False alarms", "Delay: median, most (s)"], rows))
    print(f"{watch['checks']} model calls for {stream['frames_seen']} frames,", end=" ")
    print(f"of which {stream['frames_encoded']} passed the gate.")
    print("Events:", *(f"{e['time']:.0f} s {'yes' if e['answer'] else 'no'};" for e in events))


if __name__ == "__main__":
    typer.run(main)
