import os

# With oneDNN, Conv2D returns a wrong shape for an empty batch. These must be set before TensorFlow loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

from tftrt_dyn.runtime import cuda
from tftrt_dyn.testing import MODES


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run full-size and downloaded models")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not cuda.device_count():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("runs with --slow")


@pytest.fixture(params=MODES)
def mode(request):
    return request.param
