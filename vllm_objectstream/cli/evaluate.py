"""`objectstream eval`."""

import json
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from typer import Argument, BadParameter, Exit, Option, echo

from vllm_objectstream.errors import BadMediaError, ObjectStreamError
from vllm_objectstream.evaluation import BENCHMARKS, report
from vllm_objectstream.evaluation.feeds import choose_feed
from vllm_objectstream.evaluation.results import Results
from vllm_objectstream.evaluation.run import Run
from vllm_objectstream.evaluation.server import Server
from vllm_objectstream.evaluation.videos import Video, find_videos


def evaluate(
    benchmark: Annotated[Literal["ovo-bench", "streamingbench"], Argument()],
    annotations: Annotated[Path, Argument(help="The benchmark's JSON or CSV file of questions.")],
    videos: Annotated[Path, Option(help="The folder of uncut videos.")],
    url: Annotated[str, Option(help="The server.")] = "http://localhost:8000",
    api_key: Annotated[str | None, Option(envvar="OPENAI_API_KEY")] = None,
    model: Annotated[str | None, Option(help="Needed if the server has several.")] = None,
    max_frames: Annotated[
        int | None, Option(min=1, help="Show only the last N frames. The paper's cap is 256.")
    ] = None,
    max_pixels: Annotated[
        int | None, Option(min=56 * 56, help="Of a frame. By default the server's, or 401408.")
    ] = None,
    config: Annotated[
        str, Option(help="""Each stream's settings, such as '{"policy": "paper"}'.""")
    ] = "{}",
    results: Annotated[
        Path | None, Option(help="Where replies are kept. By default BENCHMARK.jsonl.")
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Score the videos that are there.")
    ] = False,
) -> None:
    """Score a server on OVO-Bench or StreamingBench. Run it again to resume."""
    suite, stream_config = BENCHMARKS[benchmark], _json_object(config)
    path = results or Path(f"{benchmark}.jsonl")
    with _clean_exit():
        questions = suite.read(annotations)
        found = find_videos(questions, videos, skip_missing)
        with closing(Server(url, api_key, model)) as server:
            feed = choose_feed(server, stream_config, max_pixels)
            settings = {"benchmark": benchmark, "max_frames": max_frames}
            run = Run(feed, Results(path, settings | server.settings | feed.settings), max_frames)
            readable = _ask_all(run, found)

    replies = [pair for video in found for pair in run.replies(video)]
    Console().print(report.table(suite, replies, server.model.root or server.model.id))
    for note in report.notes(replies, len(questions), feed.fps):
        echo(note)
    echo(f"Replies and settings: {path}")
    raise Exit(0 if readable else 1)


def _ask_all(run: Run, videos: list[Video]) -> bool:
    """Whether every video could be read. One that cannot does not hold up the others."""
    total = sum(len(video.questions) for video in videos)
    done = sum(len(run.replies(video)) for video in videos)
    console, readable = Console(stderr=True, markup=False, soft_wrap=True), True
    if done:
        console.print(f"Resuming: {done} of {total} questions are answered.")
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
        task = bar.add_task("Questions", total=total, completed=done)
        for video in videos:
            try:
                for _ in run.ask(video):
                    done += 1
                    bar.update(task, completed=done)
                    if not console.is_terminal:  # a log file gets no bar until the end
                        console.print(f"{done}/{total} {video.path}")
            except BadMediaError as error:
                console.print(f"Skipped {video.path}: {error}")
                readable = False
    return readable


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise BadParameter("""give a JSON object: '{"policy": "paper"}'""", param_hint="--config")


@contextmanager
def _clean_exit() -> Iterator[None]:
    """Errors become one line. SIGTERM unwinds as Ctrl-C does, which deletes the stream."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (ObjectStreamError, OSError) as error:
        echo(f"Error: {error}", err=True)
        raise Exit(1) from None
    except KeyboardInterrupt:
        echo("Stopped. Run the same command to resume.", err=True)
        raise Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)
