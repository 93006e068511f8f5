"""Replicas that are slow, hang, or are far away. benchmarks/replicas.py has the figures."""

import itertools
import signal
import time

import numpy as np
import pytest

from augfeed import UnreachableError
from augfeed.replicas.shares import Shares, share_buckets
from augfeed.stream.window import Window
from tests.feeders import GRACE, digests, epochs, take
from tests.harness import endless, eventually
from tests.harness.probes import SlowOpen, slowed_program
from tests.harness.probes.far_link import far_link

SERVED = "augfeed_samples_served_total"
LEFT = "does not make a batch that another feeder does"

pytestmark = pytest.mark.usefixtures("every_replica_heard")


class Clock:
    def __init__(self, monkeypatch, module):
        self.now = 0
        monkeypatch.setattr(f"{module}.time", self)

    def monotonic(self):
        return self.now


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in {
        "probes._STALL_SECONDS": 1,
        "probes._FIRST_REST": 0,
        "cluster._WATCH_SECONDS": 0.5,
    }.items():
        monkeypatch.setattr(f"augfeed.replicas.{name}", seconds)


def test_shares_follow_the_weights_in_any_run_of_blocks():
    shares = share_buckets({"b": 1, "a": 4})
    assert sorted(shares["a"] + shares["b"]) == list(range(251))
    for first in range(251):
        assert abs(sum((first + step) % 251 in shares["b"] for step in range(20)) - 4) <= 2


def test_jobs_whose_weights_differ_a_little_agree_on_most_buckets():
    one, other = share_buckets({"a": 4, "b": 1, "c": 2}), share_buckets({"c": 2.1, "b": 1.1, "a": 3.9})
    assert sum(len(set(one[name]) & set(other[name])) for name in one) > 0.93 * 251


@pytest.mark.parametrize("speeds", [(4, 1), (1, 1), (10, 1), (4, 1, 1, 1), (8, 4, 2, 1, 1, 3, 5, 7)])
def test_the_shares_find_the_speeds_and_follow_a_change(monkeypatch, speeds):
    """The replica with the most work for its speed holds each batch up, and the others never do."""
    clock, shares = Clock(monkeypatch, "augfeed.replicas.shares"), Shares()
    for order in (speeds, speeds[::-1]):
        rates = {str(number): 50 * speed for number, speed in enumerate(order)}
        shares.note_opening(rates)
        buckets, end, times = shares.buckets(rates), clock.now + 200, []
        while clock.now < end:
            seconds, slowest = max((32 * len(buckets[name]) / 251 / rates[name], name) for name in rates)
            clock.now += seconds
            times.append(seconds)
            if shares.note_batch(32, {slowest: seconds}):
                buckets = shares.buckets(rates)
                shares.note_opening(rates)
        assert 32 / np.mean(times[len(times) // 2 :]) > 0.9 * sum(rates.values())


def test_a_trainer_that_hardly_waits_keeps_its_shares(monkeypatch):
    clock, shares = Clock(monkeypatch, "augfeed.replicas.shares"), Shares()
    shares.note_opening(["a", "b"])
    for clock.now in range(100):
        assert not shares.note_batch(32, {"a": 0.04})


def test_work_moves_off_a_slow_replica_with_the_same_bytes(serve_ssd, connect, feeder):
    slow, batches = serve_ssd("--workers", 1, "--prefetch", 3, program=slowed_program(25)), []
    fast = serve_ssd()
    stream = endless(connect(address=[slow.address, fast.address], batch_size=16))

    def slow_share():
        before = slow.metric(SERVED), fast.metric(SERVED)
        batches.extend(itertools.islice(stream, 8))
        own, other = slow.metric(SERVED) - before[0], fast.metric(SERVED) - before[1]
        return own / (own + other)

    # The shares are still equal, which shows once the last Ack has arrived.
    batches.extend(itertools.islice(stream, 8))
    eventually(lambda: slow.metric(SERVED) > 0.4 * sum(len(batch["ids"]) for batch in batches))
    eventually(lambda: 0 < slow_share() < 0.3)
    assert digests(batches) == digests(take(connect(batch_size=16), len(batches)))


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("fault", "transport"), [("storage", "shm"), ("frozen", "grpc")])
def test_a_hung_replica_is_left_and_taken_back(
    serve_ssd, connect, feeder, tmp_path, caplog, monkeypatch, fault, transport
):
    storage = SlowOpen(tmp_path)
    own = serve_ssd("--cache", 0, env=storage.env)
    stream = endless(connect(address=[own.address, feeder.address], batch_size=4, transport=transport))
    with monkeypatch.context() as patch:  # neither is to be left for a slow start
        patch.setattr("augfeed.replicas.probes._STALL_SECONDS", 60)
        batches = [next(stream)]
    if fault == "storage":
        storage.set(hang=".jpg")
    else:
        monkeypatch.setattr(GRACE, 1)
        own.process.send_signal(signal.SIGSTOP)
    try:
        batches += itertools.islice(stream, 80)
        assert caplog.text.count(f"{own.address} {LEFT}") == caplog.text.count(LEFT) == 1
    finally:
        storage.set()
        own.process.send_signal(signal.SIGCONT)
    served = own.metric(SERVED)
    eventually(lambda: batches.append(next(stream)) or own.metric(SERVED) > served + 40)
    assert digests(batches) == digests(take(connect(batch_size=4), len(batches)))


@pytest.mark.usefixtures("impatient")
def test_none_is_left_when_all_hang_and_one_that_was_left_is_the_last_resort(
    serve_ssd, connect, feeder, tmp_path_factory, caplog
):
    storages = [SlowOpen(tmp_path_factory.mktemp("storage")) for _ in range(2)]
    one, two = (serve_ssd("--cache", 0, env=storage.env) for storage in storages)
    for storage in storages:
        storage.set(hang=".jpg")
    loader = connect(address=[one.address, two.address], batch_size=37, timeout=4)
    with pytest.raises(UnreachableError, match="gave no batch"):
        next(iter(loader))
    assert LEFT not in caplog.text
    storages[1].set()
    batches = eventually(lambda: attempt(loader))
    assert f"{one.address} {LEFT}" in caplog.text
    two.kill()
    storages[0].set()
    assert digests(batches + eventually(lambda: attempt(loader))) == epochs(feeder.address, feed="ssd")


def attempt(loader):
    try:
        return list(loader)
    except UnreachableError:
        return None


@pytest.mark.parametrize(
    ("pace", "size", "round_trip", "window"),
    [(100, 1, 0.001, 2), (100, 1, 0.1, 17), (1, 1, 0.1, 2), (1e4, 1, 1, 64), (100, 200 << 20, 0.1, 5)],
)
def test_the_window_covers_the_round_trip_within_limits(monkeypatch, pace, size, round_trip, window):
    clock = Clock(monkeypatch, "augfeed.stream.window")
    growing = Window(2)
    for _ in range(2000):
        clock.now += max(1 / (pace + 1), round_trip / growing.batches)
        growing.note_batch({"images": np.broadcast_to(np.uint8(0), size)}, round_trip)
    assert growing.batches == window


def test_more_batches_are_under_way_from_a_distant_feeder(connect, feeder, stack):
    address = stack.enter_context(far_link(feeder.address, 0.2))
    with connect(address=address, transport="grpc", batch_size=1) as loader:
        stream, batches = endless(loader), []

        def received_ahead():
            batches.extend(itertools.islice(stream, 30))
            time.sleep(0.5)
            assembly = loader._receiver._assembly
            return len(assembly._complete) + assembly._arrivals.qsize()

        eventually(lambda: received_ahead() > 8)  # the feed prefetches 6
    assert digests(batches) == digests(take(connect(batch_size=1), len(batches)))
