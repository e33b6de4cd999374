"""Gives `vllm serve` the flags `--plugin` and `--objectstream-config`.

vLLM calls `register` in every process, with or without the flag. So this imports little,
and changes nothing but the argument parser until the flag is seen.
"""

import json
import os
from argparse import ArgumentParser, Namespace
from importlib.metadata import entry_points
from typing import Any

NAME = "objectstream"
ENDPOINT_GROUP = "vllm.endpoint_plugins"


def register() -> None:
    from vllm.engine.arg_utils import EngineArgs

    stock = EngineArgs.add_cli_args
    if stock.__module__ == __name__:
        return

    def add_cli_args(parser: ArgumentParser) -> ArgumentParser:
        return _add_flags(stock(parser))

    EngineArgs.add_cli_args = staticmethod(add_cli_args)


def _add_flags(parser: ArgumentParser) -> ArgumentParser:
    group = parser.add_argument_group("ObjectStream", "Streaming video chat from a bounded memory.")
    if "--plugin" not in parser._option_string_actions:  # a patched vLLM has it
        group.add_argument(
            "--plugin", action="append", metavar="NAME", help=f"Turn on a plugin, such as {NAME}."
        )
    group.add_argument(
        "--objectstream-config",
        type=json.loads,
        metavar="JSON",
        help="""The plugin's settings, such as '{"fps": 2}'.""",
    )
    stock = parser.parse_known_args

    def parse_known_args(*args: Any, **kwargs: Any) -> tuple[Namespace, list[str]]:
        namespace, rest = stock(*args, **kwargs)
        _act_on(namespace)
        return namespace, rest

    parser.parse_known_args = parse_known_args  # type: ignore[method-assign, assignment]
    return parser


def _act_on(args: Namespace) -> None:
    if args.plugin:
        _allow(args.plugin)
    if NAME in (args.plugin or ()):
        from vllm_objectstream.plugin.startup import prepare

        prepare(args)
    elif args.objectstream_config is not None:
        raise SystemExit(f"--objectstream-config needs --plugin {NAME}.")


def _allow(names: list[str]) -> None:
    """`VLLM_PLUGINS` is an allow-list for every group, so keep on it all that would load."""
    everything = entry_points()
    groups = {
        group: everything.select(group=group).names
        for group in everything.groups
        if group.startswith("vllm.")
    }
    installed = set().union(*groups.values())
    if unknown := set(names) - installed:
        raise SystemExit(
            f"--plugin {unknown.pop()}: no such plugin. Installed: {', '.join(sorted(installed))}."
        )
    if (listed := os.environ.get("VLLM_PLUGINS")) is not None:
        loading = set(listed.split(","))
    else:
        loading = set().union(*(v for group, v in groups.items() if group != ENDPOINT_GROUP))
        loading -= groups.get(ENDPOINT_GROUP, set()) & {NAME}
    os.environ["VLLM_PLUGINS"] = ",".join(sorted(loading | set(names)))
