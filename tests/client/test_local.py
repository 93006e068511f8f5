"""`augfeed.local()`: a Loader with a private feeder."""

import gc
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import augfeed
from tests.feeders import SMALL_SSD, digests, epochs, ids, take
from tests.harness import eventually
from tests.harness.probes import SlowOpen

TRAINER = """
import os, sys, time, augfeed
loader = augfeed.local(sys.argv[1], recipe=sys.argv[2], batch_size=4)
next(iter(loader))
if not (child := os.fork()):  # as a DataLoader's worker, which outlives its parent
    time.sleep(300)
print(loader.address, loader.address.feeder._process.pid, child, flush=True)
time.sleep(300)
"""


@pytest.fixture(autouse=True)
def _small_feeders(monkeypatch, tmp_path):
    for name, value in {"STATE_DIR": tmp_path / "state", "QUEUE_MEMORY": "16M", "DEVICE": "cpu"}.items():
        monkeypatch.setenv(f"AUGFEED_{name}", str(value))


def traces(address, pid):
    """Its process, its folder and its shared memory."""
    (memory,) = set(re.findall(r"/dev/shm/augfeed-\w+", Path(f"/proc/{pid}/maps").read_text()))
    return [Path(f"/proc/{pid}/exe"), Path(address.removeprefix("unix:")).parent, Path(memory)]


def traces_of(loader):
    return traces(loader.address, loader.address.feeder._process.pid)


def are_gone(paths):
    return not any(path.exists() for path in paths)


def test_it_serves_what_a_feeder_does_until_its_last_loader_goes(data, feeder, capsys):
    with ThreadPoolExecutor(1) as cell:  # a thread that is gone before the first batch
        options = {"recipe": SMALL_SSD, "workers": 2, "cpu_decoding": True, "batch_size": 5, "seed": 3}
        loader = cell.submit(augfeed.local, data / "voc", **options).result()
    left, expected = traces_of(loader), epochs(feeder.address, 1, feed="ssd", seed=3)
    assert "workers 2" in capsys.readouterr().err
    assert left[1].stat().st_mode & 0o077 == 0
    assert (digests(loader), loader.transport, len(loader)) == (expected, "shm", 8)

    second = augfeed.Loader(loader.address, seed=3)
    loader.close()
    assert digests(second) == expected
    del second
    gc.collect()
    assert are_gone(left)


def test_a_killed_feeder_is_an_error_and_leaves_nothing(data, capsys):
    options = {"recipe": data / "stereo.yaml", "options": {"task": "stereo"}, "phase": "test"}
    with augfeed.local(data / "stereo", progress=False, **options) as loader:
        assert ids(loader) == list(range(6))
        left = traces_of(loader)
        os.kill(loader.address.feeder._process.pid, signal.SIGKILL)
        with pytest.raises(augfeed.FeedError, match="the feeder was killed"):
            take(loader, 1000)
        assert are_gone(left)
    assert not capsys.readouterr().err


def test_a_killed_trainer_leaves_nothing(data, stack):
    command = [sys.executable, "-c", TRAINER, data / "voc", data / "ssd.yaml"]
    trainer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True))
    stack.callback(os.killpg, trainer.pid, signal.SIGKILL)
    address, pid, child = trainer.stdout.readline().decode().split()
    left = traces(address, pid)
    trainer.kill()
    eventually(lambda: are_gone(left))
    assert Path(f"/proc/{child}/exe").exists()


def test_indexing_shows_its_progress_and_can_be_interrupted(data, tmp_path, stack):
    (storage := SlowOpen(tmp_path)).set(hang="000021.jpg")
    command = [sys.executable, "-c", TRAINER, data / "voc", data / "ssd.yaml"]
    env = os.environ | storage.env
    trainer = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, env=env, text=True))
    stack.callback(trainer.kill)
    assert any(re.match(r"augfeed: indexing \S+voc: \d+ of 37 ", line) for line in trainer.stderr)
    (pid,) = Path(f"/proc/{trainer.pid}/task/{trainer.pid}/children").read_text().split()
    trainer.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in trainer.stderr.read()
    assert are_gone([Path(f"/proc/{pid}/exe")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "ssd300", "split": "nope"}, "nope"),
        ({"recipe": "ssd300", "wokers": 2}, "wokers is no option.*did you mean workers"),
        ({"recipe": "ssd300", "workers": 0}, "Invalid value for .--workers"),
        ({"recipe": "ssd300", "workers": object()}, "text, numbers, paths"),
    ],
)
def test_the_feeders_errors_are_raised(data, options, message):
    with pytest.raises(augfeed.OptionError, match=message):
        augfeed.local(data / "voc", **options)


def test_a_wrong_option_of_the_loader_stops_the_feeder(data):
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = set(children.read_text().split())
    with pytest.raises(augfeed.OptionError) as caught:  # which keeps the traceback, as a notebook does
        augfeed.local(data / "voc", recipe=SMALL_SSD, batch_size=0)
    assert set(children.read_text().split()) <= before
    assert "batch_size is 0" in str(caught.value)


def test_the_client_alone_says_what_to_install_or_uses_the_command(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "augfeed_server", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(
        augfeed.FeedError, match=r"only augfeed-client is installed. Install the package augfeed"
    ):
        augfeed.local(data / "voc", recipe="ssd300")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert shutil.which("augfeed")
    with pytest.raises(augfeed.OptionError, match="ssd301"):
        augfeed.local(data / "voc", recipe="ssd301")
