import os
import subprocess
import sys

import pytest

from benchmarks.harness.pictures import picture
from benchmarks.harness.video import jpeg
from tests.support import files

pytestmark = pytest.mark.server


@pytest.mark.parametrize(
    ("script", "inputs", "printed"),
    [
        ("ask_file.py", ["a.mp4"], "What is there at the end? ->"),
        ("ask_stream.py", ["a.jpg"] * 3, "3 frames seen, 40 tokens kept"),
        ("chat_clips.py", ["a.mp4", "b.mp4"], "b.mp4 ->"),
    ],
)
def test_an_example_runs(server, tmp_path, pytestconfig, script, inputs, printed):
    for name in inputs:
        (tmp_path / name).write_bytes(jpeg(picture(0)) if "jpg" in name else files.encode())
    env = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": server.key}
    command = [sys.executable, pytestconfig.rootpath / "examples" / script, *inputs]
    assert printed in subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
