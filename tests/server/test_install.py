"""A built wheel, away from the checkout, on a copy of vLLM with `patches/` applied."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks.harness.checkpoint import TINY_FLAGS
from benchmarks.harness.pictures import pictures
from benchmarks.harness.server import serve
from benchmarks.harness.video import user, video
from tests.support.servers import Remote, ask, same

pytestmark = pytest.mark.server


def test_the_wheel_works_on_a_patched_vllm_with_flags_from_yaml(
    server, tiny, tmp_path, pytestconfig
):
    root, site = pytestconfig.rootpath, tmp_path / "site"
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "build", "--wheel", "-o", tmp_path, root], check=True)
    install = [uv, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)

    def copy(source, target):
        (shutil.copy if source.endswith(".py") else os.symlink)(source, target)

    vllm = Path(find_spec("vllm").origin).parent
    shutil.copytree(vllm, site / "vllm", copy_function=copy, ignore=lambda *_: ["__pycache__"])
    subprocess.run(["git", "apply", root / "patches" / "plugin-flag.diff"], cwd=site, check=True)

    config = tmp_path / "serve.yaml"
    config.write_text("plugin: objectstream\nobjectstream-config:\n  recent_frames: 4\n")
    launch = (
        "import vllm_objectstream; from vllm.plugins import EnablePlugin; "
        f"assert vllm_objectstream.__file__.startswith({str(site)!r}); "
        "from vllm.entrypoints.cli.main import main; main()"
    )
    # Normalising on the host is the other path that pixels can take.
    flags = (*TINY_FLAGS, "--config", str(config), "--no-mm-device-do-normalize")
    command, env = (sys.executable, "-c", launch), {"PYTHONPATH": str(site)}
    with serve(tiny, *flags, command=command, env=env, cwd=tmp_path) as installed:
        streams = {s: Remote(s, pictures(5)) for s in (installed, server)}
        assert streams[installed].read()["config"]["recent_frames"] == 4
        assert same(*(ask(s, user(video(stream.url), "?")) for s, stream in streams.items()))
