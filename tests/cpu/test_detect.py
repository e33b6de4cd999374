import os

import pytest
import vllm.platforms

from vllm_objectstream.cpu.detect import platform_if_needed


@pytest.mark.parametrize("native", [None, "vllm.platforms.cuda.CudaPlatform"])
def test_the_platform_steps_in_only_where_vllm_has_none(native, monkeypatch):
    monkeypatch.setattr(vllm.platforms, "builtin_platform_plugins", {"cuda": lambda: native})
    monkeypatch.setattr(os, "environ", {})
    assert (platform_if_needed() is None) == bool(native)
    assert ("CUDA_VISIBLE_DEVICES" in os.environ) != bool(native)
