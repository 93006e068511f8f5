"""Truth that changes where a fingerprint does not look: on a reload, after a restart and between replicas."""

import os

import cv2
import grpc
import numpy as np
import pytest

from augfeed import Loader, MismatchError, SampleError
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_protos.v1.records_pb2 import Datum
from tests.feeders import augfeed, feed, write_yaml
from tests.harness import eventually
from tests.harness.probes import SlowOpen, patched_program
from tests.harness.web_store import WebStore, response
from tests.server.datasets.helpers import flo, noise, pfm, write, write_lmdb
from tests.server.storage.helpers import pack

PAIRS, SIZE, KEPT_ROWS = 12, (64, 128), 10
OLD, NEW = 3.0, 5.0
# A feeder for which no truth is small enough to be read unasked.
LARGE = patched_program("from augfeed_server.datasets.truth import digest; digest._SMALL_BYTES = 0")


def rewrite(path, content):
    """In place, and with the old time put back."""
    before = path.stat() if path.exists() else None
    write(path, content)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def plane(value):
    return np.where(np.arange(SIZE[0])[:, None] < KEPT_ROWS, 0, np.full(SIZE, value)).astype(np.float32)


def write_pairs(root, value=OLD, kind="flo", bright=0):
    """The first rows of each file are the same for any value. The images tell nothing about the truth."""
    truth = {
        "flo": lambda: flo(np.stack([plane(value)] * 2)),
        "pfm": lambda: pfm(plane(value)[::-1]),  # whose rows are stored from the bottom up
    }[kind]()
    image = np.zeros((*SIZE, 3), np.uint8)
    image[KEPT_ROWS:] = bright
    for number in range(PAIRS):
        rewrite(root / f"{number}.{kind}", truth)
        for side in "ab":
            rewrite(root / f"{number}{side}.ppm", cv2.imencode(".ppm", image)[1].tobytes())
    rewrite(root / "pairs.list", "".join(f"{at}a.ppm {at}b.ppm {at}.{kind}\n" for at in range(PAIRS)))
    return root / "pairs.list"


def write_archive(root, value=OLD, suffix="tar"):
    write_pairs(root / "loose", value)
    rewrite(root / f"set.{suffix}", pack(root / f"new.{suffix}", root / "loose").read_bytes())
    return root / f"set.{suffix}/pairs.list"


def write_database(root, value=OLD):
    """A fingerprint covers only the first record."""

    def record(value):
        data = noise(size=SIZE).tobytes() * 2 + (32 * plane(value)).astype("<i2").tobytes() * 2
        return Datum(channels=8, height=SIZE[0], width=SIZE[1], data=data).SerializeToString()

    root.parent.mkdir(parents=True, exist_ok=True)
    return write_lmdb(root, [record(OLD), *[record(value)] * (PAIRS - 1)])


def truth_in(batches):
    """The values in the middle of the samples' truth."""
    planes = (batch["flow" if "flow" in batch else "disparity"] for batch in batches)
    return {abs(round(float(value), 3)) for each in planes for value in each[:, 0, 32, 64]}


def truth_of_epoch(loader, epoch):
    loader.set_epoch(epoch)
    return truth_in(loader)


def reload(feeder):
    return augfeed("reload", feeder.address).stdout.strip().partition(": ")[2]


def digested(feeder):
    """Small truth is read unasked, but a job that starts waits only a second for that."""
    request = pb.DigestTruthRequest(feed="f", without_reading=True)
    with grpc.insecure_channel(feeder.address, [("grpc.enable_http_proxy", 0)]) as channel:
        eventually(lambda: FeederStub(channel).DigestTruth(request, 60, feeder.metadata).digest)
    return feeder


@pytest.fixture
def start(serve):
    return lambda path, *more, **keywords: serve(
        path,
        "--recipe",
        "raft-chairs",
        "--phase",
        "test",
        "--name",
        "f",
        "--queue-memory",
        "16M",
        *more,
        **keywords,
    )


@pytest.fixture
def job(stack, every_replica_heard):
    return lambda *feeders, **options: stack.enter_context(
        Loader([each.address for each in feeders], **{"timeout": 60, "batch_size": 1, **options})
    )


WRITERS = {
    "flo": write_pairs,
    "pfm": lambda root, value: write_pairs(root, value, "pfm"),
    "tar": write_archive,
    "zip": lambda root, value: write_archive(root, value, "zip"),
    "lmdb": write_database,
}


@pytest.mark.parametrize("cache", ["0", "64M"])
def test_a_reload_gives_new_jobs_the_new_truth(serve, job, tmp_path, cache):
    writers = WRITERS | {"images": lambda root, value: write_pairs(root, bright=value)}
    recipes = dict.fromkeys(writers, "raft-chairs") | {"pfm": "raft-stereo"}
    feeds = {
        name: feed(recipes[name], writer(tmp_path / name, OLD), phase="test")
        for name, writer in writers.items()
    }
    feeder = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--cache", cache)
    before = {name: job(feeder, feed=name) for name in writers}
    for loader in before.values():
        assert truth_in(loader) == {OLD}
    assert reload(feeder) == "no feed changed"
    for name, writer in writers.items():
        writer(tmp_path / name, NEW)
    assert reload(feeder) == f"changed {', '.join(sorted(writers))}"
    assert reload(feeder) == "no feed changed"
    for name in WRITERS:
        assert truth_in(loader := job(feeder, feed=name)) == ({OLD, NEW} if name == "lmdb" else {NEW}), name
        if name != "zip":
            assert loader.state_dict()["fingerprint"] == before[name].state_dict()["fingerprint"]
    images = next(iter(job(feeder, feed="images", dtype="uint8")))
    assert {each[0, 0, 32, 64] for each in images.values() if each.ndim == 4 and each.shape[1] == 3} == {NEW}


@pytest.mark.parametrize("choices", [{}, {"subset": ":8"}])
def test_a_running_job_keeps_its_truth_when_it_seeks(start, job, tmp_path, choices):
    running = job(feeder := start(write_pairs(tmp_path / "set")), **choices)
    assert truth_in(running) == {OLD}
    write_pairs(tmp_path / "set", NEW)
    assert reload(feeder) == "changed f"
    assert truth_in(job(feeder, **choices)) == {NEW}
    assert truth_of_epoch(running, 7) == {OLD}


@pytest.mark.parametrize("kind", ["flo", "tar", "lmdb"])
def test_a_file_that_is_first_read_after_it_was_rewritten_is_not_served(start, job, tmp_path, kind):
    feeder = start(WRITERS[kind](tmp_path / "set", OLD), program=LARGE)
    WRITERS[kind](tmp_path / "set", NEW)
    with pytest.raises(SampleError, match=r"has changed.* reload the feeder"):
        truth_in(job(feeder))
    assert "reading the truth" not in feeder.log


def test_the_same_truth_written_again_changes_nothing(start, job, tmp_path):
    running = job(feeder := digested(start(write_pairs(tmp_path / "set"), "--cache", 0)))
    write_pairs(tmp_path / "set")
    assert truth_in(running) == {OLD}
    feeder.kill()
    feeder.start()
    assert truth_of_epoch(running, 7) == {OLD}


@pytest.mark.parametrize(("keywords", "cause"), [({}, "has other truth"), ({"program": LARGE}, "truth")])
def test_a_job_refuses_a_feeder_that_restarts_on_other_truth(start, job, tmp_path, keywords, cause):
    feeder = start(write_pairs(tmp_path / "set"), **keywords)
    running = job(feeder if keywords else digested(feeder))
    feeder.kill()
    feeder.start()
    assert truth_of_epoch(running, 3) == {OLD}
    feeder.kill()
    write_pairs(tmp_path / "set", NEW)
    feeder.start()
    with pytest.raises(MismatchError, match=cause):
        truth_of_epoch(running, 7)


@pytest.mark.parametrize("kind", ["flo", "lmdb"])
def test_replicas_with_other_truth_are_refused(start, job, tmp_path, kind):
    feeders = [digested(start(WRITERS[kind](tmp_path / str(value), value))) for value in (OLD, NEW)]
    with pytest.raises(MismatchError, match=f"feed f at {feeders[1].address} has other truth"):
        job(*feeders)


def sent(feeder):
    return feeder.metric("augfeed_samples_served_total")


def test_large_truth_is_compared_while_the_job_runs(start, job, tmp_path, caplog):
    paths = write_pairs(tmp_path / "a"), write_archive(tmp_path / "b"), write_pairs(tmp_path / "c", NEW)
    first, same = (start(path, program=LARGE) for path in paths[:2])
    other = start(paths[2], program=LARGE, env=(storage := SlowOpen(tmp_path)).env)
    storage.set(hang=".flo")  # or these few files might be read before the job has started
    running = job(first, same, other)

    def run_until(condition):
        def has_come():
            assert truth_in(running) == {OLD}
            return condition()

        eventually(has_come)

    run_until(lambda: sent(same))
    assert "has other truth" not in caplog.text
    storage.set()
    run_until(lambda: f"{other.address} has other truth" in caplog.text)
    first.kill()
    assert truth_of_epoch(running, 10_000) == {OLD}
    assert not sent(other)


def test_a_job_does_not_wait_for_a_digest(start, job, tmp_path):
    with WebStore(tmp_path) as web:
        write_archive(tmp_path / "b")
        slow = start(f"{web.url}/b/set.tar/pairs.list")
        web.intercept = lambda _: response("429 Too Many Requests", headers="Retry-After: 1\r\n")
        running = job(start(write_pairs(tmp_path / "a")), slow)
        assert (truth_in(running), sent(slow)) == ({OLD}, 0)
        web.intercept = lambda _: None
        eventually(lambda: truth_in(running) == {OLD} and sent(slow))


def test_replicas_of_the_same_files_read_nothing_for_a_digest(start, job, tmp_path):
    path = write_pairs(tmp_path / "set")
    feeders = [start(path, program=LARGE) for _ in range(2)]
    running = job(*feeders)
    eventually(lambda: truth_in(running) == {OLD} and all(map(sent, feeders)))
    assert not any("reading the truth" in feeder.log for feeder in feeders)
