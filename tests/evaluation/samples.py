"""Made-up data in the benchmarks' formats."""

import csv
import json

import numpy as np
from typer.testing import CliRunner

from benchmarks.harness.video import write_video
from vllm_objectstream.cli.main import app

STEP = 3  # grey levels from one frame to the next
OPTIONS = ["A. A cup, chipped.", "B. Zoë's hat.", 'C. A sign: "Stop".', "D. Nothing."]


def film(path, seconds, side=56):
    """Two frames a second, each with its number as its shade of grey."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, (np.full((side, side, 3), STEP * n, np.uint8) for n in range(2 * seconds)), 2)


def ovo(folder, *questions):
    """Each question is (task, video, seconds, index of the answer)."""
    entries = [
        {"id": id, "task": task, "video": video, "realtime": time, "question": f"What is {id}?"}
        | {"answer": "cup", "options": ["cup", "hat", "sign"], "gt": answer}
        for id, (task, video, time, answer) in enumerate(questions)
    ]
    forward = {"id": len(entries), "task": "REC", "video": "absent.mp4", "activity": "jump"}
    entries.append(forward | {"test_info": [{"realtime": 3, "count": 1}]})
    path = folder / "ovo_bench_new.json"
    path.write_text(json.dumps(entries, indent=4))
    return path


def streaming(folder, *questions):
    """Each question is (task, number of the video, time stamp, letter). Gives JSON and CSV."""
    entries, rows = [], []
    for id, (task, sample, stamp, answer) in enumerate(questions):
        fields = {"task_type": task, "question": f"What is {id}?", "time_stamp": stamp}
        fields |= {"answer": answer, "options": OPTIONS}
        older = fields | {"task_type": task.replace("Perception", "Recognition")}
        entries.append({"questions": [older], "video_path": f"./videos/sample_{sample}_real.mp4"})
        name = f"Real-Time Visual Understanding_sample_{sample}_{id}"
        rows.append({"question_id": name, **fields, "frames_required": "single"})
    paths = folder / "questions_real.json", folder / "Real_Time_Visual_Understanding.csv"
    paths[0].write_text(json.dumps(entries, indent=4))
    with paths[1].open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return paths


def evaluate(server, path, *flags):
    """Run the command. Videos and results lie beside the questions."""
    benchmark = "ovo-bench" if path.name.startswith("ovo") else "streamingbench"
    places = ("--videos", path.parent, "--results", path.with_name("results.jsonl"))
    words = ("eval", benchmark, path, *places, "--url", server.url, "--api-key", server.key, *flags)
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def saved(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_bytes().splitlines()[1:]]


def row(result, name):
    """Questions, our score, and the paper's two."""
    [line] = [line for line in result.stdout.splitlines() if line.startswith(f"│ {name} ")]
    return [cell.strip() for cell in line.split("│")[2:-1]]
