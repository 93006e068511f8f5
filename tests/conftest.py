import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from augfeed_augment import devices
from augfeed_server.system.allocator import collect_garbage_rarely

collect_garbage_rarely()  # importing and compiling are faster so
# Some tests send SIGINT, which a shell's background job and all its children would ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.feeders", "tests.client.painted"]

SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests that need CUDA, and no others")


def needs_cuda(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "cuda" in item.fixturenames or parameters.get("device") == "cuda"


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--gpu")
    config.hook.pytest_deselected(items=[item for item in items if needs_cuda(item) != wanted])
    items[:] = [item for item in items if needs_cuda(item) == wanted]


@pytest.fixture
def cuda(monkeypatch, tmp_path_factory):
    """Marks a test that needs CUDA: a real GPU, or with CUDA_ON_CPU=1 the stand-in in tests/cuda-on-cpu.

    There the test also fails if any of its processes misuses CUDA, as libraries may swallow the error.
    """
    (misuse := tmp_path_factory.mktemp("cuda") / "misuse").touch()
    monkeypatch.setenv("CUDA_ON_CPU_ERRORS", str(misuse))
    yield "cuda"
    assert not misuse.read_text()


@pytest.fixture
def cuda_on_cpu(cuda):
    """For a test that needs the stand-in's switches, its counts or its two devices."""
    if os.environ.get("CUDA_ON_CPU") != "1":
        pytest.skip("needs cuda-on-cpu")
    return sys.modules["cuda_on_cpu"]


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
