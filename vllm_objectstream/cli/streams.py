"""`objectstream streams`."""

from typing import Annotated

from rich.table import Table
from typer import Argument, Context, Option, Typer, echo

from vllm_objectstream.cli.session import LOCAL, Key, Url, connected, console, escaped

app = Typer(help="List, inspect and delete streams.")


@app.callback(invoke_without_command=True)
def default(context: Context, url: Url = LOCAL, api_key: Key = None) -> None:
    given = {"url": url, "api_key": api_key}
    context.default_map = dict.fromkeys(("list", "show", "delete"), given)
    if context.invoked_subcommand is None:
        list_streams(url, api_key)


@app.command("list")
def list_streams(url: Url = LOCAL, api_key: Key = None) -> None:
    """One line for each stream. This is the default."""
    with connected(url, api_key) as client:
        streams = [s for each in client.replicas() for s in each.call("GET", "/streams")["data"]]
    table = Table("Stream", "Seconds", "Frames", "Tokens seen", "Kept", "Source", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for stream in streams:
        counts = (stream[k] for k in ("seconds", "frames_seen", "tokens_seen", "tokens_retained"))
        source = "{origin} ({state})".format(**stream["source"]) if stream["source"] else "pushed"
        table.add_row(
            stream["id"], *(f"{count:,.0f}" for count in counts), stream["error"] or source
        )
    console().print(table if streams else "There are no streams.")


@app.command()
def show(
    id: str,
    memory: Annotated[bool, Option("--memory", help="Also all that it keeps.")] = False,
    url: Url = LOCAL,
    api_key: Key = None,
) -> None:
    """A stream and its watches, as JSON."""
    with connected(url, api_key) as client:
        client.session, route = id, f"/streams/{escaped(id)}"
        stream = client.call("GET", route)
        stream["watches"] = client.call("GET", f"{route}/watches")["data"]
        if memory:
            stream["memory"] = client.call("GET", f"{route}/memory")
    console().print_json(data=stream)


@app.command()
def delete(ids: Annotated[list[str], Argument()], url: Url = LOCAL, api_key: Key = None) -> None:
    """Delete streams, and all that they remember."""
    with connected(url, api_key) as client:
        for id in ids:
            client.session = id
            client.call("DELETE", f"/streams/{escaped(id)}")
            echo(f"Deleted {id}.")
