import importlib.metadata
from functools import partial

import pytest

from augfeed_server.monitoring import metrics as metrics_module
from augfeed_server.monitoring.activity import Reading
from augfeed_server.monitoring.metrics import LaneProbe, Metrics
from augfeed_server.monitoring.remote import grpc_feeders
from tests.feeders import SAMPLES, take
from tests.harness import eventually
from tests.server.monitoring.helpers import TOKEN


@pytest.mark.parametrize("transport", ["grpc", "shm"])
def test_bytes_are_counted_under_their_transport(serve_ssd, connect, transport):
    # Over shared memory, a feeder hands over all that it has prefetched.
    feeder = serve_ssd("--prefetch", 2)

    def sent():
        return {way: feeder.metric("augfeed_sent_bytes_total", transport=way) for way in ("grpc", "shm")}

    expected, batch_bytes = sent(), 8 * 3 * 48 * 64
    take(connect(address=feeder.address, transport=transport, batch_size=8), 2)
    # Two batches were taken, and two more wait in the client. gRPC's figure includes the labels.
    expected[transport] += 4 * batch_bytes
    eventually(lambda: sent()[transport] >= expected[transport])
    assert sent() == pytest.approx(expected, abs=batch_bytes / 4)


def test_a_cache_that_holds_the_dataset_misses_each_sample_once(serve_ssd, connect):
    feeder = serve_ssd("--cache", "64M", "--workers", 1)
    take(connect(address=feeder.address, batch_size=SAMPLES, shuffle=False), 3)
    assert feeder.metric("augfeed_cache_misses_total", feed="ssd") == SAMPLES
    assert feeder.metric("augfeed_cache_hits_total", feed="ssd") >= 2 * SAMPLES
    assert feeder.metric("augfeed_cache_overflows_total") == 0
    assert (
        0 < feeder.metric("augfeed_cache_bytes") < feeder.metric("augfeed_cache_capacity_bytes") == 64 << 20
    )


def test_no_cache_never_hits(serve_ssd, connect):
    feeder = serve_ssd("--cache", 0, "--workers", 1)
    take(connect(address=feeder.address, batch_size=2 * SAMPLES, subset=":2"), 40)
    assert feeder.metric("augfeed_cache_overflows_total") > 0
    assert feeder.metric("augfeed_cache_hits_total") == feeder.metric("augfeed_cache_bytes") == 0


def test_a_jobs_choices_need_the_token(guarded, connect):
    connect(address=guarded.address, token=TOKEN, trainer="picky", subset="3:9")
    (remote,), _ = grpc_feeders([guarded.address], TOKEN, None)
    eventually(lambda: "3:9" in remote.fetch())
    assert guarded.metric("augfeed_jobs", trainer="picky") == 1
    assert "3:9" not in str(guarded.samples())


def test_build_information(guarded):
    assert (
        guarded.metric("augfeed_build_info", version=importlib.metadata.version("augfeed"), device="cpu") == 1
    )


def test_series_of_departed_jobs_are_bounded_and_go_away(monkeypatch):
    metrics = Metrics()

    def trainers(name):
        return Reading(metrics.registry.collect()).label_values(name, "trainer")

    def depth():
        return 1, 6

    metrics.trainers.join("voc", "stays", 0, lane := LaneProbe("job", depth))
    for number in range(400):
        metrics.trainers.leave(metrics.trainers.join("voc", f"left-{number}", 0, lane), lane)
    assert trainers("queue_depth_batches") == ["stays"]
    assert len(trainers("samples_served_total")) == 1 + 256
    monkeypatch.setattr(metrics_module, "_LINGER_SECONDS", -1)
    assert trainers("samples_served_total") == trainers("trainer_wait_seconds_total") == ["stays"]


def test_a_worker_is_busy_before_its_launch_ends():
    metrics = Metrics()
    busy = partial(metrics.registry.get_sample_value, "augfeed_worker_busy_seconds_total")
    with metrics.busy.launch(0.5):
        assert 0 < (first := busy()) < busy()
    assert first < busy() == busy()
