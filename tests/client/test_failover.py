"""Feeders that are absent, die, come back, or are several."""

import gc
import logging
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from augfeed import Loader, MismatchError, UnreachableError
from tests.feeders import GRACE, SAMPLES, SMALL_CROP, SMALL_SSD, digests, epochs, take, write_yaml
from tests.harness import endless, eventually, free_address
from tests.server.monitoring.helpers import name_with_records

RENDERED, SERVED = "augfeed_samples_rendered_total", "augfeed_samples_served_total"

pytestmark = pytest.mark.usefixtures("every_replica_heard")


def test_an_absent_feeder_is_one_clear_line(monkeypatch):
    # A try that ran out of time would give another reason.
    monkeypatch.setattr("augfeed.replicas.retrying.RetryBudget.for_one_try", lambda _: 60)
    address = free_address()
    with pytest.raises(UnreachableError, match=rf"^no answer from {address} .*refused.*gave up after 0.3 s$"):
        Loader(address, timeout=0.3)


@pytest.mark.parametrize(("transport", "stop"), [("shm", signal.SIGKILL), ("grpc", signal.SIGTERM)])
def test_a_job_goes_on_at_the_exact_sample_after_a_restart(serve_ssd, connect, feeder, transport, stop):
    own = serve_ssd()
    stream = endless(connect(address=own.address, batch_size=5, transport=transport))
    batches = [next(stream) for _ in range(3)]
    own.process.send_signal(stop)
    assert own.process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(lambda: [next(stream) for _ in range(13)])
        own.start()
    assert digests(batches + rest.result()) == epochs(feeder.address, feed="ssd")


def test_a_dead_feeders_memory_is_let_go_without_the_collector(serve_ssd, connect, stack):
    def mapped():
        return set(re.findall(r"/dev/shm/augfeed-\w+", Path("/proc/self/maps").read_text()))

    own, others = serve_ssd(), mapped()
    gc.disable()
    stack.callback(gc.enable)
    loader = connect(address=own.address, batch_size=5)
    (first,) = mapped() - others
    own.kill()
    own.start()
    take(loader, 8)
    assert first not in mapped()


def test_a_loop_that_timed_out_is_taken_up_where_it_was(serve_ssd, connect, feeder, monkeypatch):
    own, batches = serve_ssd(), []
    loader = connect(address=own.address, batch_size=2)
    stream = iter(loader)
    batches.append(next(stream))
    own.kill()
    with monkeypatch.context() as patch:  # only for now, as a living feeder may take longer
        patch.setattr(loader._receiver, "_timeout", 1)
        with pytest.raises(UnreachableError):
            batches.extend(stream)
    own.start()
    assert digests(batches + list(loader)) == epochs(feeder.address, 1, feed="ssd")


def test_replicas_split_the_work_and_stand_in_for_each_other(serve_ssd, connect, feeder, monkeypatch):
    # On a busy machine the shares would move, and a slow round trip would have the feeders render far ahead.
    for module in ("replicas.shares", "stream.window"):
        monkeypatch.setattr(f"augfeed.{module}._REVIEW_SECONDS", float("inf"))
    monkeypatch.setattr("augfeed.replicas.probes._STALL_SECONDS", 60)  # a probe has its batch rendered twice
    expected, port = epochs(feeder.address, 20, feed="ssd"), free_address().rpartition(":")[2]
    one, two = (serve_ssd("--listen", f"127.0.0.{host}:{port}") for host in (1, 2))
    name_with_records(monkeypatch, "feeders.test", ("127.0.0.1", "127.0.0.2"))
    listed = connect(address=[two.address, one.address], batch_size=16)
    named = connect(address=f"feeders.test:{port}", batch_size=7, transport="grpc", connections=4)
    assert digests(take(listed, 20 * len(listed))) == digests(take(named, 20 * len(named))) == expected
    rendered = one.metric(RENDERED), two.metric(RENDERED)
    assert min(rendered) > 0.2 * len(expected)
    # The look-ahead is 12 batches of 16, or four epochs: the prefetch, and one for each ten that were taken.
    assert sum(rendered) <= len(expected) + 4 * SAMPLES

    listed.set_epoch(0)
    stream = endless(listed)
    batches = [next(stream) for _ in range(4)]
    two.kill()
    assert digests(batches + [next(stream) for _ in range(56)]) == expected
    two.start()
    eventually(lambda: next(stream) and two.metric(SERVED))


def test_a_full_or_silent_replica_is_done_without(serve_ssd, connect, feeder, caplog, monkeypatch):
    own, expected = serve_ssd("--queue-memory", "80K"), epochs(feeder.address, feed="ssd")
    connect(address=own.address)
    assert epochs([own.address, feeder.address], feed="ssd") == expected
    assert "raise --queue-memory; going on without that feeder" in caplog.text
    monkeypatch.setattr(GRACE, 1)
    own.process.send_signal(signal.SIGSTOP)
    assert epochs([own.address, feeder.address], feed="ssd") == expected
    own.process.send_signal(signal.SIGCONT)


def test_an_unlike_replica_is_refused(serve, serve_ssd, connect, feeder, data, tmp_path, cuda, caplog):
    recipe = write_yaml(tmp_path / "ssd.yaml", SMALL_SSD | {"train": {"batch_size": 8}})
    other, on_gpu = serve(data / "voc", "--recipe", recipe), serve_ssd("--device", cuda)
    with pytest.raises(MismatchError, match=r"fingerprint.*a change in the recipe"):
        connect(address=[feeder.address, other.address])
    with pytest.raises(MismatchError, match="renders on cuda, not cpu"):
        connect(address=[feeder.address, on_gpu.address])
    other.stop()
    loader = connect(address=[feeder.address, other.address])
    with caplog.at_level(logging.WARNING):
        other.start()
        eventually(lambda: "fingerprint" in caplog.text)
    assert digests(take(loader, 4)) == epochs(feeder.address, feed="ssd")
    assert other.metric(SERVED) == 0


def test_a_replica_that_kept_another_mean_is_refused(serve, data, tmp_path):
    first = SMALL_CROP["pair"]["first"] | {"mean": None, "recompute_mean": 1000, "mean_per_pixel": False}
    recipe = write_yaml(tmp_path / "pairs.yaml", {"preset": "dispnet", "train": {"pair": {"first": first}}})
    arguments = (data / "stereo", "--recipe", recipe, "--state-dir", tmp_path / "state")
    one = serve(*arguments)
    (kept,) = tmp_path.glob("state/means/*/*.npz")
    with np.load(kept) as stored:
        changed = {**stored, "mean": stored["mean"] + np.float32(0.001)}
    np.savez(kept, **changed)
    with pytest.raises(MismatchError, match="another mean"):
        Loader([one.address, serve(*arguments).address])


def test_under_one_name_a_job_waits_for_its_replica_and_names_the_unlike_one(
    serve, serve_ssd, connect, feeder, data, tmp_path, monkeypatch, caplog
):
    recipe = write_yaml(tmp_path / "ssd.yaml", SMALL_SSD | {"train": {"batch_size": 8}})
    own = serve_ssd()
    port = own.address.rpartition(":")[2]
    name_with_records(monkeypatch, "feeders.test", ("127.0.0.1", "127.0.0.2", "::1"))
    loader = connect(address=f"feeders.test:{port}", batch_size=2, timeout=300)
    (warning,) = caplog.messages  # none for IPv6, where nobody listens
    assert warning.startswith(f"no answer from feeders.test:{port} (127.0.0.2:{port})")

    serve(data / "voc", "--recipe", recipe, "--listen", f"127.0.0.2:{port}")
    eventually(lambda: f"(127.0.0.2:{port}) has the fingerprint" in caplog.text)
    own.kill()
    with ThreadPoolExecutor() as threads:
        batches = threads.submit(list, loader)
        own.start()
    assert digests(batches.result()) == epochs(feeder.address, 1, feed="ssd")
