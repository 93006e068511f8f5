import os
import socket
import subprocess

import pytest

from tests.harness import AUGFEED
from tests.harness.cache import ROOT


@pytest.fixture(autouse=True, scope="package")
def _only_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("en", "eth", "wl"))]:
        pytest.fail("run these through .ci/ops, which keeps them off the network", pytrace=False)


@pytest.fixture
def gpu_feeder(serve_ssd):
    """It runs in the CUDA tests' environment, since this one has no CuPy."""
    python = ROOT / f".venv-{os.environ.get('CUDA', 'cuda12')}/bin/python"
    return serve_ssd("--device", "cuda", program=(python, *AUGFEED[1:]), env={"CUDA_ON_CPU": "1"})


@pytest.fixture
def daemon(stack, tmp_path):
    """Starts a program for this test, with its output in a log beside the test's files."""

    def start(*command, **keywords):
        log = stack.enter_context((tmp_path / "daemons.log").open("a"))
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **keywords)
        stack.callback(process.wait, 60)
        stack.callback(process.terminate)
        return process

    return start
