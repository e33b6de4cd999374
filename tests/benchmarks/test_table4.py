import json
import subprocess
import sys

# As on a machine that has only torch and transformers, with what those usually bring.
WITHOUT_VLLM = """
import runpy, sys
sys.modules.update(dict.fromkeys(["vllm", "av", "blake3", "fastapi", "pydantic", "mistral_common"]))
runpy.run_module("benchmarks.table4", run_name="__main__")
"""


def test_table4_runs_at_toy_size_without_vllm(pytestconfig):
    flags = ["--shape", "tiny", "--frames", "120", "--size", "112", "140", "--repeats", "1"]
    command = [sys.executable, "-c", WITHOUT_VLLM, *flags]
    results = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    full, ours = results["full tokens"], results["objectstream"]
    assert 80 <= ours["video_tokens"] < full["video_tokens"] == 1200
    assert ours["ttft_from_pixels_s"] > ours["ttft_after_ingest_s"] > ours["ttft_after_prefill_s"]
