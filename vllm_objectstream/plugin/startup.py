"""Stops the start, before the model loads, on anything that could not be served rightly."""

import os
from argparse import Namespace
from importlib.metadata import version
from typing import Any, NoReturn

from vllm.engine.arg_utils import EngineArgs

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.settings import Sampling, Settings, parse

SUPPORTED_VLLM = "0.36"
WORKER_EXTENSION = "vllm_objectstream.plugin.worker.WorkerExtension"

_ONE_PROCESS = (
    "A stream lives in one API process over one engine. Run more servers instead, each on a port "
    "of its own, behind `vllm-router --policy consistent_hash`. docs/operations.md has the recipe."
)
_CONFLICTS = {
    "video_pruning_rate": "The memory takes the place of pruning.",
    "enable_sleep_mode": "Frames would reach an encoder that has no weights.",
    "enable_tower_connector_lora": "Frames are encoded before a question names an adapter.",
    "skip_tokenizer_init": "Chat needs the tokenizer.",
    "grpc": "Streams are served over HTTP.",
    "headless": _ONE_PROCESS,
    "data_parallel_multi_port_external_lb": _ONE_PROCESS,
    "worker_extension_cls": "vLLM takes one worker extension, and the plugin needs it.",
}


def refuse(reason: object) -> NoReturn:
    raise SystemExit(f"--plugin objectstream: {reason}")


def settings_of(args: Namespace) -> Settings:
    given = args.objectstream_config
    return parse(Settings, {} if given is None else given, "--objectstream-config")


def sampling_of(args: Namespace) -> Sampling:
    """The default for files. vLLM's other keys choose among decoders that we do not use."""
    given = (args.media_io_kwargs or {}).get("video", {})
    known = {key: value for key, value in given.items() if key in vars(Sampling())}
    return parse(Sampling, known, "--media-io-kwargs")


def prepare(args: Namespace) -> None:
    """Check the arguments, and arrange for the model to be checked once it is known."""
    if not version("vllm").startswith(f"{SUPPORTED_VLLM}."):
        refuse(f"vLLM {version('vllm')} is not supported. Install 'vllm=={SUPPORTED_VLLM}.*'.")
    if not hasattr(args, "api_server_count"):
        refuse("only `vllm serve` takes this flag.")
    try:
        settings_of(args)
        sampling_of(args)
    except ObjectStreamError as error:
        refuse(error)
    for name, why in _CONFLICTS.items():
        if getattr(args, name) and getattr(args, name) != WORKER_EXTENSION:
            refuse(f"remove --{name.replace('_', '-')}. {why}")
    for name in ("api_server_count", "data_parallel_size"):
        if (getattr(args, name) or 1) > 1:
            refuse(f"remove --{name.replace('_', '-')}. {_ONE_PROCESS}")
    if os.environ.get("VLLM_USE_RUST_FRONTEND") == "1":
        refuse("unset VLLM_USE_RUST_FRONTEND. The Rust front end loads no Python plugin.")

    args.worker_extension_cls = WORKER_EXTENSION
    stock = EngineArgs.create_model_config

    def create_model_config(self: EngineArgs) -> Any:
        return check_model(stock(self))

    EngineArgs.create_model_config = create_model_config


def check_model(model_config: Any) -> Any:
    from vllm_objectstream.backbones import BACKBONES

    family = model_config.hf_config.model_type
    if family not in BACKBONES or model_config.runner_type != "generate":
        refuse(
            f"{model_config.model} (type {family}) is not supported. Serve a chat model of type "
            f"{', '.join(BACKBONES)}, such as Qwen/Qwen2.5-VL-3B-Instruct, or drop the flag."
        )
    if model_config.using_transformers_backend():
        refuse("remove --model-impl. The plugin extends vLLM's own model code.")
    modality = BACKBONES[family].modality
    if not model_config.get_multimodal_config().get_limit_per_prompt(modality):
        refuse(f"{modality} input is off. Check --limit-mm-per-prompt and --language-model-only.")
    return model_config
