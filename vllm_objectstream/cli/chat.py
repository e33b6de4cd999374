"""`objectstream chat`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Annotated
from uuid import uuid4

from typer import Argument, Option, echo

from vllm_objectstream.cli.session import LOCAL, Key, ModelName, Url, connected, escaped, printable
from vllm_objectstream.client import ServerError
from vllm_objectstream.turns import SCHEME, Turns


def chat(
    source: Annotated[
        str,
        Argument(help="A video file, webcam or webcam:N, a camera's URL, or objectstream://ID."),
    ],
    ask: Annotated[
        list[str] | None, Option("--ask", "-q", help="Ask this and exit. May be repeated.")
    ] = None,
    keep: Annotated[str | None, Option(help="Keep the stream afterwards, with this id.")] = None,
    fps: Annotated[float | None, Option(help="By default, the server's.")] = None,
    max_tokens: Annotated[int, Option(min=1, help="For each answer.")] = 256,
    url: Url = LOCAL,
    api_key: Key = None,
    model: ModelName = None,
) -> None:
    """Show the server a video, and ask about it. Ctrl-D ends the chat."""
    with connected(url, api_key, model) as client, ExitStack() as stack:
        name = client.model.id
        if source.startswith(SCHEME):
            client.session = source.removeprefix(SCHEME)
            stream = client.call("GET", f"/streams/{escaped(client.session)}")
        else:
            from vllm_objectstream.cli.feeding import feed  # PyAV is slow to import

            config = {} if fps is None else {"fps": fps}
            client.session = f"stream-{uuid4().hex}" if keep is None else keep
            body = {"id": client.session, "config": config, "durable": None if keep else False}
            stream = client.call("POST", "/streams", body)
            with ExitStack() as unless_fed:

                @(stack if keep is None else unless_fed).callback
                def delete() -> None:
                    with suppress(ServerError):  # it would hide the error that brought us here
                        client.call("DELETE", f"/streams/{stream['id']}", timeout=10)

                stack.enter_context(feed(client, stream, source))
                unless_fed.pop_all()

        turns = Turns(stream["url"])
        for question in ask or _questions(name):
            answer = ""
            for piece in client.answer(
                turns.messages(question), max_tokens=max_tokens, temperature=0
            ):
                echo(printable(piece if answer.strip() else piece.lstrip()), nl=False)
                answer += piece
            echo()
            turns.add(question, answer)


def _questions(model: str) -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from filter(None, map(str.strip, sys.stdin))
        return
    import readline  # noqa: F401 - gives `input` its editing keys

    echo(f"Ask {printable(model)} about the video. Ctrl-D ends the chat.", err=True)
    with suppress(EOFError):
        while True:
            if question := input("> ").strip():
                yield question
    echo()
