"""What every command shares."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated
from urllib.parse import quote

from rich.console import Console
from typer import Exit, Option, echo

from vllm_objectstream.client import Client
from vllm_objectstream.errors import ObjectStreamError

LOCAL = "http://localhost:8000"
Url = Annotated[str, Option(envvar="OBJECTSTREAM_URL", help="The server.")]
Key = Annotated[str | None, Option(envvar="OPENAI_API_KEY")]
ModelName = Annotated[str | None, Option(help="Needed if the server has several.")]

_CONTROLS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")})


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """A model's words, less what a terminal would obey."""
    return text.translate(_CONTROLS)


def escaped(name: str) -> str:
    """For a URL's path."""
    return quote(name, safe="").replace(".", "%2E")


@contextmanager
def clean_exit(farewell: str = "") -> Iterator[None]:
    """Errors become one line. SIGTERM unwinds as Ctrl-C does, which deletes a stream of ours."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (ObjectStreamError, OSError) as error:
        echo(f"Error: {printable(str(error))}", err=True)
        raise Exit(1) from None
    except KeyboardInterrupt:
        echo(farewell, err=True)
        raise Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def connected(url: str, key: str | None, model: str | None = None) -> Iterator[Client]:
    with clean_exit(), closing(Client(url, key, model)) as client:
        yield client
