"""Several jobs on one queue: they share work, and none can stall or change another."""

import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from augfeed import RefusedError
from augfeed_protos import wire
from tests.feeders import SAMPLES, digests, epochs, feed, ids, take, write_yaml
from tests.harness import FeederProcess, endless, eventually
from tests.harness.jobs import JobProcess, batch_digest

BLOCK = 8 * 3 * 48 * 64 + 64  # the bytes of one buffer of the small SSD feed
DEPTH, CAPACITY = "augfeed_queue_depth_batches", "augfeed_queue_capacity_batches"
RENDERED, SERVED = "augfeed_samples_rendered_total", "augfeed_samples_served_total"
JOBS = "augfeed_jobs"


@pytest.fixture(scope="module")
def quiet(data):
    """Only for jobs that leave with a full queue. The shared feeder may still render for one that left."""
    with FeederProcess(data / "voc", "--recipe", data / "ssd.yaml", "--workers", 4) as process:
        yield process


@pytest.mark.parametrize(
    "options", [{}, {"transport": "grpc"}, {"transport": "grpc", "connections": 3}], ids=str
)
def test_a_paused_jobs_queue_fills_and_then_nothing_is_rendered(quiet, connect, options, request):
    name, seed = request.node.name, 1000 + len(options)
    before = quiet.metric(RENDERED)
    stream = iter(connect(address=quiet.address, trainer=name, seed=seed, batch_size=4, **options))
    next(stream), next(stream)
    eventually(lambda: quiet.metric(SERVED, trainer=name) == 8 and quiet.metric(DEPTH, trainer=name) == 6)
    assert quiet.metric(CAPACITY, trainer=name, feed="ssd", rank="0") == 6
    busy, memory = quiet.metric("augfeed_worker_busy_seconds_total"), quiet.status("VmRSS")
    time.sleep(0.5)
    assert quiet.metric(RENDERED) - before == (2 + 6) * 4
    assert quiet.metric("augfeed_worker_busy_seconds_total") == busy
    assert quiet.status("VmRSS") < memory + 4096
    assert quiet.metric("augfeed_trainer_wait_seconds_total", trainer=name) > 0


def test_every_stage_is_timed(feeder, connect):
    take(connect(), 2)
    for stage in ("read", "decode", "plan", "render", "send"):
        eventually(lambda stage=stage: feeder.metric("augfeed_stage_seconds_count", stage=stage))
    assert feeder.metric("augfeed_workers") == 4


def test_four_jobs_get_identical_samples_that_are_rendered_once(serve_ssd, connect, monkeypatch):
    monkeypatch.setattr(wire, "MOST_WINDOW", 2)  # or a slow first answer would widen gRPC's look-ahead
    own = serve_ssd("--workers", 4, "--queue-memory", "64M")
    jobs = [{"batch_size": 4}, {"batch_size": 7, "transport": "grpc"}, {"batch_size": 16}, {"batch_size": 16}]
    loaders = [connect(address=own.address, seed=44, **job) for job in jobs]
    with ThreadPoolExecutor(4) as threads:
        for _ in range(80):
            epoch = list(threads.map(digests, loaders))
            assert epoch == [epoch[0]] * 4
    # The rest is look-ahead past the last epoch: a tenth of what was consumed, and the prefetch.
    assert 1 <= own.metric(RENDERED) / (80 * SAMPLES) < 1.15


def test_feeds_on_the_same_files_decode_them_once(serve, data, tmp_path):
    feeds = {
        "small": feed(data / "ssd.yaml", data / "voc"),
        "test": feed("ssd300", data / "voc", phase="test"),
    }
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--workers", 1)
    for name, seed in itertools.product(feeds, (0, 1)):
        epochs(own.address, feed=name, seed=seed)
    assert own.metric("augfeed_stage_seconds_count", stage="decode") == SAMPLES


def test_a_small_pool_serves_large_batches_beside_paused_jobs(serve_ssd, connect, feeder):
    own = serve_ssd("--queue-memory", 4 * BLOCK)
    paused = [
        connect(address=own.address, seed=seed, transport=("shm", "grpc")[seed % 2]) for seed in (1, 2, 3)
    ]
    for transport in ("shm", "grpc"):
        options = {"batch_size": 200, "rank": 0, "world_size": 2, "transport": transport, "connections": 4}
        eventually(lambda: own.metric(JOBS) <= 3)  # the last buffer is free again
        assert epochs(own.address, **options) == epochs(feeder.address, feed="ssd", **options)
    for loader in paused:
        assert digests(take(loader, 4)) == epochs(feeder.address, feed="ssd", seed=loader.seed)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_pool_takes_as_many_jobs_as_it_has_buffers(serve_ssd, connect, feeder, transport):
    own = serve_ssd("--queue-memory", 4 * BLOCK)
    # Batches within one block: a job that is lent several may lose one, and its stream, as others join.
    options = {"batch_size": 1, "transport": transport}
    loaders = [connect(address=own.address, seed=seed, **options) for seed in range(4)]
    with pytest.raises(RefusedError, match="each of its 4 buffers: raise --queue-memory"):
        connect(address=own.address, **options)
    for loader in loaders:
        expected = epochs(feeder.address, 1, feed="ssd", seed=loader.seed)
        assert digests(take(loader, SAMPLES)) == expected


def test_further_connections_give_way_to_further_jobs(serve_ssd, connect, feeder):
    own = serve_ssd("--queue-memory", 8 * BLOCK)
    loaders = [connect(address=own.address, transport="grpc", connections=4) for _ in range(8)]
    assert [digests(take(loader, 4)) for loader in loaders] == [epochs(feeder.address, feed="ssd")] * 8


def test_the_number_of_jobs_is_limited(serve_ssd, connect):
    own = serve_ssd("--max-jobs", 3)
    loaders = [connect(address=own.address) for _ in range(3)]
    with pytest.raises(RefusedError, match=r"3 jobs.*--max-jobs"):
        connect(address=own.address)
    loaders[0].close()
    eventually(lambda: own.metric(JOBS) == 2)
    assert take(connect(address=own.address), 1)


def test_256_ranks_get_disjoint_samples_from_one_feeder(serve, data, connect, tmp_path):
    config = {"feeds": {"ssd": feed(data / "ssd.yaml", *[data / "voc"] * 14)}}
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", config), "--queue-memory", "32M")
    ranks = [connect(address=own.address, batch_size=1, rank=rank, world_size=256) for rank in range(256)]
    steps = [ids(take(loader, 2)) for loader in ranks]
    in_order = [own[step] for step in range(2) for own in steps]
    assert len(set(in_order)) == 512
    assert in_order == ids(take(connect(address=own.address, batch_size=256), 2))


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_feeds_draw_on_one_queue_as_their_jobs_come_and_go(serve, data, connect, feeder, transport):
    """There is room for one block of ssd300 and a few small ones, in turn and then together."""
    feeds = {"ssd": feed("ssd.yaml", "voc"), "ssd300": feed("ssd300", "voc")}
    config = write_yaml(data / f"two-{transport}.yaml", {"feeds": feeds})
    own = serve("--config", config, "--queue-memory", 8 * 3 * 300 * 300 + 4 * BLOCK)
    expected = {name: epochs(feeder.address, 3, feed=name, batch_size=5) for name in feeds}
    small = connect("ssd", own.address, batch_size=5, transport=transport)
    got = take(small, 8)
    assert own.metric(CAPACITY, feed="ssd") == 6  # all of its prefetch, as it has the whole queue
    large = connect("ssd300", own.address, batch_size=5, transport=transport)
    together = list(zip(itertools.islice(endless(small), 16), endless(large), strict=False))
    assert digests([*got, *(batch for batch, _ in together)]) == expected["ssd"]
    assert digests(batch for _, batch in together) == expected["ssd300"][: 2 * SAMPLES]


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_frozen_job_stalls_nobody_and_carries_on(serve_ssd, connect, stack, tmp_path, transport):
    own = serve_ssd("--queue-memory", 6 * BLOCK)
    job = stack.enter_context(JobProcess(tmp_path / "journal", own.address, transport=transport))
    for seed in range(3):
        job.await_more(3)
        job.process.send_signal(signal.SIGSTOP)
        assert len(epochs(own.address, 5, seed=seed)) == 5 * SAMPLES
        job.process.send_signal(signal.SIGCONT)
    job.await_more(5)
    job.kill()
    eventually(lambda: own.metric(CAPACITY) == 0)
    got = [entry["digest"] for entry in job.entries()]
    assert got == [batch_digest(batch) for batch in take(connect(address=own.address), len(got))]


FREEZES_WHILE_COPYING = """
import logging, signal, sys
from augfeed import Loader
from augfeed.batches.finishing import Finish
from tests.harness.jobs import batch_digest

def freeze_once(*arguments):
    Finish.apply = apply
    apply(*arguments)
    signal.raise_signal(signal.SIGSTOP)  # at this thread, or it might finish its copy first

apply, Finish.apply = Finish.apply, freeze_once
logging.basicConfig(level=logging.INFO)
print(*map(batch_digest, Loader(sys.argv[1], transport="shm")))
"""


def test_memory_taken_from_a_job_frozen_in_a_copy_costs_a_refetch(serve_ssd, connect, stack):
    own = serve_ssd("--queue-memory", 4 * BLOCK)
    # A first job makes the pool grow. The next is then lent all four buffers, not just the one that is safe.
    with connect(address=own.address) as loader:
        expected = [batch_digest(batch) for batch in loader]
    eventually(lambda: own.metric(JOBS) == 0)
    command = [sys.executable, "-c", FREEZES_WHILE_COPYING, own.address]
    job = stack.enter_context(
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
        )
    )
    stack.callback(job.kill)
    os.waitpid(job.pid, os.WUNTRACED)
    others = [endless(connect(address=own.address, seed=seed)) for seed in (1, 2)]
    for stream in others * 3:
        next(stream)
    job.send_signal(signal.SIGCONT)
    output, log = job.communicate(timeout=60)
    assert "took back memory" in log
    assert output.split() == expected
