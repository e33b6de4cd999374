import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks.harness import checkpoint
from vllm_objectstream.backbones.qwen2_5_vl import Qwen25VL

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest_plugins = ["tests.support.servers", "tests.support.fakes"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def qwen():
    return Qwen25VL(checkpoint.config(checkpoint.TINY), checkpoint.processor(), normalize=True)
