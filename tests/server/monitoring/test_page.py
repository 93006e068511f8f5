import json
import os
import re
import shutil
import socket
from http import HTTPStatus
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from augfeed import SampleError
from augfeed_server.datasets.codes import Code
from augfeed_server.rpc.listening import Access
from augfeed_server.status.content import reachable_address
from augfeed_server.status.viewers import Viewers
from tests.feeders import feed, take, write_yaml
from tests.harness import eventually
from tests.harness.probes import SlowOpen
from tests.server.monitoring.helpers import HOSTILE, TOKEN, get, work_of, write_blemished


def view(feeder, path):
    return get(feeder.metrics_url, path, Authorization=f"Bearer {feeder.token}")


def test_the_status_follows_a_queue_over_time(guarded, connect):
    connect(address=guarded.address, token=TOKEN, trainer=HOSTILE)

    def full_twice():
        status = json.loads(get(guarded.metrics_url, "/status.json", Authorization=f"Bearer {TOKEN}")[1])
        return [queue["depths"][-2:] for queue in status["queues"]] == [[6, 6]] and status

    status = eventually(full_twice)
    assert status["jobs"][0][0] == HOSTILE.replace("\x1b", r"\x1b")
    assert status["jobs"][0][-1] == "6 of 6"
    assert len(status["queues"][0]["depths"]) == 120


def test_pictures_need_the_token(guarded):
    url, path = guarded.metrics_url, "/samples.jpg?feed=ssd"
    assert get(url, path)[0] == get(url, path, Authorization="Bearer wrong\xe9")[0] == 401
    assert get(url, "/samples.json?feed=ssd")[0] == 401
    assert get(url, path, Authorization=f"Bearer {TOKEN}")[0] == 200
    assert get(url, "/samples.jpg?feed=other", Authorization=f"Bearer {TOKEN}")[0] == 404


@pytest.mark.parametrize("name", ["ssd300", "stereo", "stereo-test", "flow"])
def test_every_task_has_pictures(feeder, name):
    status, jpeg = view(feeder, f"/samples.jpg?feed={name}")
    assert status == 200
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).std() > 20


def status_of(feeder):
    return json.loads(view(feeder, "/status.json")[1])


def pictures(feeder, name):
    status, body = view(feeder, f"/samples.json?feed={name}")
    return json.loads(body)["samples"] if status == 200 else None


def test_each_feed_is_described_with_a_line_that_connects(feeder, data):
    facts = {each["name"]: each for each in status_of(feeder)["feed_facts"]}["stereo"]
    assert re.match(
        r"Stereo data from stereo: .*6 samples.* Recipe stereo.yaml, train phase: .*128 . 64 .* of 4",
        facts["facts"],
    )
    assert str(data) not in str(status_of(feeder))
    exec(facts["loader"], names := {})
    with names["loader"] as loader:
        assert loader.task == "stereo"
    assert reachable_address("[::]:50051", "node-1:9464") == "node-1:50051"
    assert reachable_address("0.0.0.0:50051", "[::1]:9464") == "[::1]:50051"


def test_problems_are_counted_without_their_files(serve, feeder, data, tmp_path):
    blemished = serve(
        write_blemished(tmp_path / "set"), "--recipe", data / "ssd.yaml", "--queue-memory", "16M"
    )
    (facts,) = (status := status_of(blemished))["feed_facts"]
    assert [[*problem.values()] for problem in facts["problems"]] == [
        ["box-without-area", "dropped", 1, "1 object", Code.BOX_WITHOUT_AREA.meaning],
        ["box-clipped", "repaired", 2, "2 objects", Code.BOX_CLIPPED.meaning],
    ]
    assert "secret" not in str(status)
    assert str(tmp_path) not in str(status)
    assert {each["name"]: each["problems"] for each in status_of(feeder)["feed_facts"]}["ssd"] == []


def test_the_pictures_are_those_of_the_job_that_was_served_last(serve_ssd, connect):
    feeder = serve_ssd()
    loader = connect(address=feeder.address, subset=":2", batch_size=2)
    take(loader, 1)
    names = {sample["name"] for sample in eventually(lambda: pictures(feeder, "ssd"))}
    assert names == set(loader.sample_names[:2])


def test_a_gpu_feeder_has_its_page(serve_ssd, connect, cuda):
    feeder = serve_ssd("--device", "cuda", "--gpu-memory", "64M")
    loader = connect(address=feeder.address, transport="cuda", subset=":2", batch_size=2, trainer="on-gpu")
    take(loader, 1)
    assert status_of(feeder)["summary"].startswith("device cuda")
    assert status_of(feeder)["jobs"][0][:2] == ["on-gpu", 'ssd (subset=":2")']
    assert {sample["name"] for sample in eventually(lambda: pictures(feeder, "ssd"))} == {
        *loader.sample_names[:2]
    }


def test_trouble_with_one_feed_is_told_and_pictures_leave_no_trace(serve, connect, data, tmp_path):
    mount, storage = shutil.copytree(data / "voc", tmp_path / "mount"), SlowOpen(tmp_path)
    paths = {"hung": mount, "well": data / "voc", "bad": (bad := shutil.copytree(mount, tmp_path / "bad"))}
    feeds = {name: feed(data / "ssd.yaml", path, on_error="fail") for name, path in paths.items()}
    feeder = serve(
        "--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--cache", 0, env=storage.env
    )

    shutil.rmtree(bad / "JPEGImages")
    storage.set(hang="mount/JPEGImages")
    before = work_of(feeder)
    assert pictures(feeder, "hung") is None
    assert len(eventually(lambda: pictures(feeder, "well"))) == 6
    eventually(lambda: b"cannot read sample" in view(feeder, "/samples.json?feed=bad")[1])
    assert work_of(feeder) == before
    assert status_of(feeder)["is_well"]

    storage.set()
    with pytest.raises(SampleError), connect("bad", feeder.address) as loader:
        take(loader, 1)
    assert not status_of(feeder)["is_well"]
    eventually(lambda: status_of(feeder)["verdict"].startswith("No file of feed bad can be read"))
    shutil.copytree(mount / "JPEGImages", bad / "JPEGImages")
    eventually(lambda: status_of(feeder)["verdict"].startswith("Feed bad ended a job"))
    take(connect("bad", feeder.address), 1)
    eventually(lambda: status_of(feeder)["is_well"])


def test_a_picture_from_a_dead_mount_does_not_keep_the_feeder_from_stopping(serve, data, tmp_path, stack):
    dataset = shutil.copytree(data / "voc", tmp_path / "voc")
    feeder = serve(dataset, "--recipe", "ssd300", "--phase", "test", "--cache", 0)
    first = min(dataset.glob("JPEGImages/*"))
    first.unlink()
    os.mkfifo(first)
    page = urlsplit(feeder.metrics_url)
    browser = stack.enter_context(socket.create_connection((page.hostname, page.port)))
    browser.sendall(
        f"GET /samples.jpg?feed=ssd300 HTTP/1.0\r\nAuthorization: Bearer {feeder.token}\r\n\r\n".encode()
    )
    with first.open("wb"):  # opens once the feeder reads it, and that read never returns
        assert view(feeder, "/status.json")[0] == 200
        assert feeder.stop() == 0


def test_under_tls_the_token_is_not_asked_for_across_the_network(tmp_path):
    viewers = Viewers(Access(tmp_path / "token", tmp_path / "cert", tmp_path / "key"), TOKEN, "0.0.0.0:50051")
    assert viewers.refusal_of_tables("", "192.0.2.1")[0] == HTTPStatus.FORBIDDEN
    assert viewers.refusal_of_tables("", "127.0.0.1")[0] == HTTPStatus.UNAUTHORIZED
    assert viewers.refusal_of_tables(f"Bearer {TOKEN}", "127.0.0.1") is None


@pytest.mark.parametrize(
    ("listen", "arrived_at", "is_shown"),
    [
        ("0.0.0.0:50051", "192.0.2.1", True),
        ("127.0.0.1:50051", "127.0.0.1", True),
        ("127.0.0.1:50051", "192.0.2.1", False),
        ("unix:/run/feeder", "127.0.0.1", False),
    ],
)
def test_without_a_token_pictures_reach_no_further_than_the_feeds(listen, arrived_at, is_shown):
    refusal = Viewers(Access(insecure=True), None, listen).refusal_of_pictures("", arrived_at)
    assert refusal is None if is_shown else refusal[0] == HTTPStatus.FORBIDDEN


def test_only_the_pages_own_files_are_served(feeder):
    assert [get(feeder.metrics_url, path)[0] for path in ("/", "/status.js", "/status.css")] == [200] * 3
    assert [get(feeder.metrics_url, path)[0] for path in ("/../web.py", "/page/index.html")] == [404] * 2
