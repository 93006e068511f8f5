"""`make test-ultralytics` runs these by themselves, since importing Ultralytics changes torch and OpenCV."""

import atexit
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.yolo import offline
from benchmarks.yolo.shapes import write_shapes

_FOLDER = Path(tempfile.mkdtemp(prefix="augfeed-ultralytics-"))
atexit.register(shutil.rmtree, _FOLDER)
os.environ.update(offline.environment(_FOLDER), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
os.environ.update(AUGFEED_STATE_DIR=str(_FOLDER / "state"), AUGFEED_QUEUE_MEMORY="64M")


def _stay_on_this_machine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1"):
        pytest.fail(f"something looked up {arguments[0]}")


sys.addaudithook(_stay_on_this_machine)


@pytest.fixture(scope="session")
def shapes():
    """The YAML of a task's set, with 21 pictures for training. Validation forks only for over one batch."""
    return functools.cache(lambda task: write_shapes(_FOLDER / task, task, train=21, val=18))


@pytest.fixture(autouse=True)
def _as_in_a_plain_install(monkeypatch):
    """With Albumentations, their loader blurs a picture now and then."""
    monkeypatch.setitem(sys.modules, "albumentations", None)
