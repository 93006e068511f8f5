"""Storage that is slow, or hangs."""

import os
import shutil
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request

import grpc
import numpy as np
import pytest

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources import fetch
from augfeed_server.sources.errors import PendingError
from tests.feeders import digests, feed, ids, take, write_yaml
from tests.harness import AUGFEED, FeederProcess, eventually
from tests.harness.probes import SlowOpen


@pytest.fixture(scope="module")
def slow(data, tmp_path_factory):
    """A feeder with one worker and two feeds, whose `storage` a test steers."""
    root = tmp_path_factory.mktemp("slow")
    shutil.copytree(data / "voc", root / "mount")
    feeds = {"hung": feed(data / "ssd.yaml", "mount"), "ssd": feed(data / "ssd.yaml", data / "voc")}
    config, storage = write_yaml(root / "feeds.yaml", {"feeds": feeds}), SlowOpen(root)
    with FeederProcess("--config", config, "--cache", 0, "--workers", 1, env=storage.env) as feeder:
        feeder.storage = storage
        yield feeder


def readiness(feeder):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(feeder.metrics_url.replace("/metrics", "/readyz")).status
    except urllib.error.HTTPError as error:
        return error.code


def test_reads_overlap_with_one_worker_and_run_ahead_of_it(slow, connect):
    slow.storage.set(hang="voc/JPEGImages/00003")
    # The job wants six samples, and these eight come long after those.
    with connect("ssd", slow.address, batch_size=1, shuffle=False):
        eventually(lambda: all(f"voc/JPEGImages/0000{number}.jpg" in slow.log for number in range(30, 38)))
    slow.storage.set()


def test_one_hung_file_is_named_and_holds_up_only_those_who_need_it(slow, connect):
    slow.storage.set(hang="mount/JPEGImages/000021.jpg")
    options = {"batch_size": 4, "shuffle": False}
    needy = iter(connect("hung", slow.address, **options))
    batches = [next(needy) for _ in range(5)]  # the last of them is in the file's block
    assert ids(batches) == list(range(20))
    assert "a read has stalled, or is very slow: " in slow.log
    assert slow.log.count("mount/JPEGImages/000021.jpg") == 1
    # Rank 0 never needs sample 20, though its own lie in the same block.
    spared = {"batch_size": 4, "shuffle": False, "rank": 0, "world_size": 2}
    assert digests(take(connect("hung", slow.address, **spared), 20)) == digests(take(connect(**spared), 20))
    assert digests(connect("ssd", slow.address)) == digests(connect())
    assert readiness(slow) == 200
    slow.storage.set()
    assert digests(batches + list(needy)) == digests(connect(**options))


def test_it_is_not_ready_while_nothing_can_be_read(slow, connect):
    slow.storage.set(hang=".jpg")
    loader = connect("hung", slow.address, seed=2)
    eventually(lambda: readiness(slow) == 503)
    eventually(lambda: slow.metric("augfeed_ready") == 0)
    slow.storage.set()
    eventually(lambda: readiness(slow) == 200)
    assert digests(loader) == digests(connect(seed=2))


def test_a_read_that_hangs_during_the_start_does_not_keep_it_from_stopping(data, tmp_path, stack):
    arguments = [data / "voc", "--recipe", data / "ssd.yaml", "--state-dir", tmp_path, "--queue-memory", "4M"]
    FeederProcess(*arguments).__exit__()  # with an index, the warm-up is the first to open a file
    (storage := SlowOpen(tmp_path)).set(hang="000001.jpg")
    command = [*AUGFEED, "serve", *map(str, arguments), "--listen", "127.0.0.1:0", "--metrics", "off"]
    process = stack.enter_context(
        subprocess.Popen([*command, "--device", "cpu"], env=os.environ | storage.env, stderr=subprocess.PIPE)
    )
    stack.callback(process.kill)
    assert any(b"loading the kernels" in line for line in process.stderr)
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0


def test_a_reload_that_hangs_keeps_it_neither_from_serving_nor_from_stopping(
    serve, connect, data, tmp_path, stack
):
    shutil.copytree(data / "voc", tmp_path / "mount")
    feeds, storage = {"ssd": feed(data / "ssd.yaml", data / "voc")}, SlowOpen(tmp_path)
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), env=storage.env)
    storage.set(hang="mount/JPEGImages/000021.jpg")
    write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds | {"hung": feed("ssd300", "mount")}})
    channel = stack.enter_context(grpc.insecure_channel(own.address))
    reloading = FeederStub(channel).Reload.future(pb.ReloadRequest(), metadata=own.metadata)
    eventually(lambda: "mount/JPEGImages/000021.jpg" in own.log)
    assert digests(connect("ssd", own.address, subset=":9")) == digests(connect(subset=":9"))
    reloading.cancel()
    assert own.stop() == 0


class GatedFiles:
    """A dataset whose first samples are read only when their gates are open."""

    place, task = str, "detection"

    def __init__(self, count):
        self.gates = {index: threading.Event() for index in range(count)}

    def stored_bytes(self):
        return np.ones(1 << 20, np.int64)

    def read_many(self, ids):
        for index in self.gates.keys() & ids.tolist():
            self.gates[index].wait()
        return [Stored([], [1], 0)] * len(ids)


@pytest.fixture
def gated(monkeypatch):
    """Five gates, and what a fetch of some samples gives."""
    for name, value in {"STALL_SECONDS": 0.03, "_TICK_SECONDS": 0.01, "_THREADS": 16}.items():
        monkeypatch.setattr(fetch, name, value)
    fetcher = fetch.Fetcher("slow", files := GatedFiles(5), Metrics())

    def kinds(*ids):
        return [type(each) for _, each in sorted(fetcher.fetch(np.array(ids)).result(20).items())]

    yield files.gates, kinds
    fetcher.rest()
    for gate in files.gates.values():
        gate.set()


def test_two_files_that_are_always_slow_arrive_together_in_the_end(gated):
    gates, kinds = gated
    assert kinds(0, 1) == [PendingError, PendingError]
    gates[0].set()
    eventually(lambda: kinds(0, 1) == [Stored, PendingError])
    gates[0].clear()
    gates[1].set()
    eventually(lambda: kinds(0, 1) == [Stored, Stored], seconds=20)


def test_trying_hung_files_again_leaves_threads_for_the_others(gated):
    _, kinds = gated
    assert kinds(*range(5)) == [PendingError] * 5
    time.sleep(0.7)  # for four tries of each
    eventually(lambda: kinds(9) == [Stored])
