import os

import pytest
from vllm.engine.arg_utils import AsyncEngineArgs, EngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

from benchmarks.harness.server import PLUGIN
from vllm_objectstream.plugin import startup


@pytest.fixture(scope="module")
def parser():
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    return parser


@pytest.fixture
def parse(parser, monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "VLLM_PLUGINS"})
    monkeypatch.setattr(EngineArgs, "create_model_config", EngineArgs.create_model_config)
    return lambda *flags, model="m": parser.parse_args(["serve", model, *flags])


def test_without_the_flag_nothing_is_turned_on(parse):
    assert not parse().worker_extension_cls
    assert "VLLM_PLUGINS" not in os.environ


def test_other_plugins_stay_on(parse):
    parse(*PLUGIN)
    assert {"objectstream", "lora_filesystem_resolver"} <= set(
        os.environ["VLLM_PLUGINS"].split(",")
    )


def test_a_users_allow_list_is_added_to(parse):
    os.environ["VLLM_PLUGINS"] = "mine"
    parse(*PLUGIN)
    assert os.environ["VLLM_PLUGINS"] == "mine,objectstream"


@pytest.mark.parametrize("name", ["objectstream", "[objectstream]"])
def test_the_flags_work_from_yaml(parse, tmp_path, name):
    (file := tmp_path / "serve.yaml").write_text(
        f"plugin: {name}\nobjectstream-config:\n  fps: 2\n"
    )
    args = parse("--config", str(file))
    assert args.worker_extension_cls == startup.WORKER_EXTENSION
    assert startup.settings_of(args).fps == 2


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--objectstream-config", '{"fps": 0}'], "fps: Input should be greater than"),
        (["--objectstream-config", '{"fsp": 1}'], "fsp.*Its fields are policy, fps"),
        (["--objectstream-config", '{"policy": "best"}'], "'objectstream', 'paper'"),
        (["--video-pruning-rate", "0.5"], "remove --video-pruning-rate"),
        (["--enable-sleep-mode"], "remove --enable-sleep-mode"),
        (["--enable-tower-connector-lora"], "remove --enable-tower-connector-lora"),
        (["--api-server-count", "2"], "Run more servers"),
        (["--data-parallel-size", "2"], "Run more servers"),
        (["--worker-extension-cls", "my.Own"], "one worker extension"),
        (["--plugin", "objectsteam"], "no such plugin. Installed:.*objectstream"),
    ],
)
def test_a_bad_setting_stops_the_start_with_advice(parse, flags, advice):
    with pytest.raises(SystemExit, match=advice):
        parse(*PLUGIN, *flags)


def test_settings_without_the_flag_are_not_ignored(parse):
    with pytest.raises(SystemExit, match="needs --plugin objectstream"):
        parse("--objectstream-config", "{}")


def test_another_vllm_version_stops_the_start(parse, monkeypatch):
    monkeypatch.setattr(startup, "version", lambda _: "0.37.0")
    with pytest.raises(SystemExit, match=r"0\.37\.0 is not supported. Install 'vllm==0\.36"):
        parse(*PLUGIN)


def test_an_unsupported_model_stops_the_start(parse, tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type":"gpt2","architectures":["GPT2LMHeadModel"]}'
    )
    args = parse(*PLUGIN, model=str(tmp_path))
    args.model = args.model_tag
    with pytest.raises(SystemExit, match=r"type gpt2.*Qwen/Qwen2\.5-VL-3B-Instruct"):
        AsyncEngineArgs.from_cli_args(args).create_engine_config()
