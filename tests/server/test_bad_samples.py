"""Files that do not decode, or cannot be read."""

import os
import queue
import shutil

import grpc
import pytest

from augfeed import SampleError
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from tests.feeders import SAMPLES, digests, feed, ids, write_yaml
from tests.harness import FeederProcess, eventually

ERRORS = "augfeed_sample_errors_total"


@pytest.fixture(scope="module")
def damaged(data, tmp_path_factory):
    """A feeder whose files were damaged after it indexed them."""
    root = tmp_path_factory.mktemp("damaged")
    for name in ("one", "two", "gone"):
        shutil.copytree(data / "voc", root / name)
    recipe = data / "ssd.yaml"
    feeds = {name: feed(recipe, name) for name in ("one", "two", "gone")}
    feeds |= {"strict": feed(recipe, "one", on_error="fail"), "test": feed(recipe, "one", phase="test")}
    with FeederProcess("--config", write_yaml(root / "feeds.yaml", {"feeds": feeds}), "--cache", 0) as feeder:
        for name, index in (("one", 20), ("two", 20), ("two", 30)):
            file = root / name / f"JPEGImages/{index + 1:06d}.jpg"
            file.write_bytes(file.read_bytes()[:2000])
        feeder.root = root
        yield feeder


def until_error(loader, message):
    batches = []
    with pytest.raises(SampleError, match=message):
        batches.extend(loader)
    return batches


def test_a_bad_file_is_replaced_by_the_next_and_logged_once(damaged, connect):
    loader, clean = (
        connect("one", damaged.address, batch_size=64, shuffle=False),
        connect(batch_size=64, shuffle=False),
    )
    for _ in range(3):
        (batch,) = loader
        assert ids([batch]) == [*range(20), 21, *range(21, SAMPLES)]
        assert batch["replaced"].nonzero()[0].tolist() == [20]
        same = [one == other for one, other in zip(digests([batch]), digests(clean), strict=True)]
        assert same == [row != 20 for row in range(SAMPLES)]
    assert damaged.metric(ERRORS, feed="one", reason="decode") == 1
    assert sum("feed one" in line and "000021.jpg" in line for line in damaged.log.splitlines()) == 1


def test_past_the_budget_the_stream_ends(damaged, connect):
    batches = until_error(
        connect("two", damaged.address, batch_size=4, shuffle=False), r"may be replaced \(1\).*000031.jpg"
    )
    assert len(ids(batches)) == 28


def test_the_budget_is_a_jobs_over_all_its_streams(damaged, connect):
    loader = connect("two", damaged.address, batch_size=4, transport="grpc", connections=4)
    for _ in range(3):
        until_error(loader, "may be replaced")


def test_the_budget_is_spent_in_the_order_of_batches_whichever_stream_is_first(damaged):
    def open_lane(lane, block):
        requests = queue.SimpleQueue()
        job = pb.Open(feed="two", trainer="order", job="order", batch_size=8, window=2, lane=lane)
        job.MergeFrom(pb.Open(buckets=[block], start=pb.Cursor(position=16)))
        requests.put(pb.StreamRequest(open=job))
        responses = FeederStub(channel).Stream(iter(requests.get, None), 60, damaged.metadata)
        assert next(responses).HasField("opened")
        return requests, responses

    with grpc.insecure_channel(damaged.address, [("grpc.enable_http_proxy", 0)]) as channel:
        later_requests, later = open_lane(1, 30 // 8)
        eventually(lambda: damaged.metric("augfeed_queue_depth_batches", trainer="order") >= 2)
        earlier_requests, earlier = open_lane(0, 20 // 8)
        assert next(earlier).piece.next.position == 24
        later_requests.put(pb.StreamRequest(ack=pb.Ack(batches=1)))
        with pytest.raises(grpc.RpcError, match=r"000031\.jpg"):
            next(later)
        for requests in (earlier_requests, later_requests):
            requests.put(None)


def test_jobs_without_a_name_have_a_budget_each(damaged):
    with grpc.insecure_channel(damaged.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for bad in (20, 30) * 20:
            requests = queue.SimpleQueue()
            job = pb.Open(feed="two", batch_size=1, window=1, start=pb.Cursor(position=bad))
            requests.put(pb.StreamRequest(open=job))
            responses = FeederStub(channel).Stream(iter(requests.get, None), 60, damaged.metadata)
            assert next(responses).HasField("opened")
            assert next(responses).piece.next.position == bad + 1
            requests.put(None)
            list(responses)


@pytest.mark.parametrize("name", ["strict", "test"])
@pytest.mark.parametrize("options", [{}, {"transport": "grpc", "connections": 4}], ids=str)
def test_on_error_fail_ends_it_at_that_batch(damaged, connect, name, options):
    loader = connect(name, damaged.address, batch_size=4, shuffle=False, **options)
    assert ids(until_error(loader, "000021.jpg")) == list(range(20))


def test_an_unreadable_file_is_never_replaced(damaged, connect):
    file = damaged.root / "gone/JPEGImages/000021.jpg"
    aside = file.rename(damaged.root / "aside")
    loader = connect("gone", damaged.address, batch_size=8, shuffle=False)
    other = connect("one", damaged.address)
    connect("gone", damaged.address, batch_size=8, shuffle=False)  # idle, with the failure in its look-ahead
    batches = until_error(loader, r"cannot read sample.*000021")
    assert ids(batches) == list(range(16))
    assert len(ids(other)) == SAMPLES
    assert damaged.metric(ERRORS, feed="gone", reason="io") >= 1
    aside.rename(file)
    assert digests(batches + list(loader)) == digests(connect(shuffle=False))


@pytest.fixture
def hanging(serve, data, tmp_path, device):
    """A feeder with two feeds, in one of which opening the first file blocks, as on a dead mount."""
    shutil.copytree(data / "voc", tmp_path / "voc")
    feeds = {"hung": feed(data / "ssd.yaml", "voc"), "ssd": feed(data / "ssd.yaml", data / "voc")}
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds})
    own = serve("--config", config, "--device", device, "--cache", 0, "--workers", 1, "--queue-memory", "16M")
    own.file = tmp_path / "voc/JPEGImages/000001.jpg"
    own.aside = own.file.rename(tmp_path / "aside")
    os.mkfifo(own.file)
    return own


def test_reads_that_hang_leave_the_other_feeds_their_workers(hanging, connect):
    hung = connect("hung", hanging.address, shuffle=False)
    with hanging.file.open("wb") as pipe:  # opens once a worker reads it
        expected = digests(connect("ssd", hanging.address, shuffle=False))
        assert len(expected) == SAMPLES
        eventually(lambda: "feed hung: a read has stalled" in hanging.log)
        pipe.write(hanging.aside.rename(hanging.file).read_bytes())
    assert digests(hung) == expected


def test_reads_that_hang_do_not_keep_the_feeder_from_stopping(hanging, connect):
    connect("hung", hanging.address, shuffle=False)
    with hanging.file.open("wb"):
        assert hanging.stop() == 0
