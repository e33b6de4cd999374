"""Runs streaming benchmarks against a server, over HTTP. See `docs/evaluation.md`."""

from vllm_objectstream.evaluation.ovo import OVO_BENCH
from vllm_objectstream.evaluation.streamingbench import STREAMINGBENCH

BENCHMARKS = {"ovo-bench": OVO_BENCH, "streamingbench": STREAMINGBENCH}
