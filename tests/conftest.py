import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from augfeed_augment import devices
from tests.host_cuda import cupy as host_cupy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.feeders"]

SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, not on the host")


@pytest.fixture
def cuda(request, monkeypatch):
    """Makes "cuda" a usable device, here and in child processes: the host, or with --gpu a real one."""
    if not request.config.getoption("--gpu"):
        if shutil.which("g++") is None:
            pytest.skip("running the CUDA kernels on the host needs g++")
        monkeypatch.setitem(sys.modules, "cupy", host_cupy)
        monkeypatch.setenv("PYTHONPATH", str(Path(host_cupy.__file__).parent), prepend=os.pathsep)
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The contract tests take this, and so run on every device."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def gpu(device):
    return devices.open_gpu(device)


@pytest.fixture
def real_samples():
    if not (SHARED / "samples").is_dir():
        pytest.skip("the real samples are not at ../shared/samples")
    return SHARED / "samples"
