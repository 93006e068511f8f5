"""Datasets on an HTTP server, which stands for any bucket here. tests/s3 has a real one."""

import base64
import json
import os
import sys
import urllib.request

import pytest
from typer.testing import CliRunner

from augfeed import FeedError
from augfeed_server.cli import app
from augfeed_server.feeds.config import read_config
from augfeed_server.storage.urls import location
from augfeed_server.system.errors import SetupError
from tests.feeders import epochs, write_yaml
from tests.server.datasets.helpers import write
from tests.server.storage.helpers import contents, files_in, pack, write_set


@pytest.mark.parametrize("path", ["a b.zip", "a%20b.tar", "a b.zip/set", "{0..1}.tar"])
def test_archives_are_read_although_requests_fail(root, load, tmp_path, web, path):
    files = files_in(write_set(root, 30))
    for name, own in {"a b.zip": files, "a b.tar": files, "0.tar": files[:7], "1.tar": files[7:]}.items():
        pack(tmp_path / name, root, "set/", own)
    web.failing = 0.05
    assert contents(load(f"{web.url}/{path}")) == contents(load(root))
    assert web.failures


def test_a_list_file_needs_no_listing(root, load, web):
    lines = (f"JPEGImages/{number:03}.jpg Annotations/{number:03}.xml\n" for number in range(12))
    listing = write(write_set(root, 12) / "list.txt", "".join(lines))
    assert contents(load(f"{web.url}/set/list.txt")) == contents(load(listing))


def test_a_restart_asks_once_and_notices_a_change(root, load, tmp_path, web):
    archive = pack(tmp_path / "a.zip", write_set(root))
    load(f"{web.url}/a.zip")
    before = web.requests
    dataset = load(f"{web.url}/a.zip")
    assert web.requests == before + 1
    os.utime(pack(archive, write_set(root, 7)), (1, 1))
    with pytest.raises(OSError, match=f"^{web.url}/a.zip: has changed since"):
        dataset.read(0)
    assert contents(load(f"{web.url}/a.zip")) == contents(load(root))


def test_an_outage_while_indexing_leaves_no_sample_out(root, load, refusal, tmp_path, web, monkeypatch):
    pack(tmp_path / "a.zip", write_set(root))
    load(f"{web.url}/a.zip", exif="stored")
    monkeypatch.setattr("augfeed_server.storage.web.MOST_RETRIES", 0)
    for last in range(0, web.requests, 2):
        web.last_request = web.requests + last
        assert refusal(f"{web.url}/a.zip") == f"{web.url}/a.zip: the server answers 503"


def test_what_cannot_be_read_is_said_in_a_line(root, refusal, tmp_path, web, monkeypatch):
    pack(tmp_path / "a.zip", write_set(root))
    assert refusal(f"{web.url}/b.zip/set") == f"{web.url}/b.zip/set: no such file or folder"
    assert "plain HTTP cannot list" in refusal(f"{web.url}/set")
    assert "plain HTTP cannot list" in refusal(f"{web.url}/*.zip")
    web.has_ranges = False
    assert "sends no byte ranges" in refusal(f"{web.url}/a.zip")
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert "pip install 'augfeed[cloud]'" in refusal("s3://bucket/a.zip")


@pytest.mark.parametrize(
    "url", ["s3://KEY:hunter2@b/x", "s3://KEY:hun/ter2@b", "az://b/x?sig=hunter2", "http://u:hunter2/@host/x"]
)
def test_credentials_in_the_wrong_place_are_not_repeated(url):
    with pytest.raises(SetupError) as caught:
        location(url)
    assert "hun" not in str(caught.value)


def test_urls_in_commands_and_configs(root, tmp_path, web):
    pack(tmp_path / "images.tar", write_set(root) / "JPEGImages")
    pack(tmp_path / "labels.zip", root / "Annotations")
    write(tmp_path / "classes", "dog\ncat")
    web.secret = "?sig=a//b%2F "
    images, labels, classes = (
        f"{web.url}/{name}?sig=a//b%2F" for name in ("images.tar", "labels.zip", "classes")
    )
    result = CliRunner().invoke(app, ["check", images, "--labels", labels, "--classes", classes, "--json"])
    assert list(json.loads(result.stdout)["classes"].items()) == [("dog", 3), ("cat", 6)]
    feeds = {"feeds": {"a": {"recipe": "ssd300", "datasets": [{"path": images, "labels": "*.zip"}]}}}
    (source,) = read_config(write_yaml(tmp_path / "feeds.yaml", feeds))[0].sources
    assert (source.path, source.labels) == (location(images), tmp_path / "*.zip")


def test_a_feeder_gives_the_same_batches_and_shows_no_credential(data, feeder, serve, tmp_path, web):
    pack(tmp_path / "a.zip", data / "voc")
    web.secret, web.failing = base64.b64encode(b"user:hunter2").decode(), 0.05
    url = f"{web.url.replace('//', '//user:hunter2@')}/a.zip?sig=hunter2"
    flags = [
        "--recipe",
        data / "ssd.yaml",
        "--queue-memory",
        "16M",
        "--cache",
        0,
        "--state-dir",
        tmp_path / "state",
    ]
    remote = serve(url, *flags)
    assert epochs(remote.address) == epochs(feeder.address, feed="ssd")
    web.secret = "another"
    with pytest.raises(FeedError, match=f"{web.url}/a.zip: access is denied") as caught:
        epochs(remote.address, seed=1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = [opener.open(remote.metrics_url.replace("metrics", page)).read() for page in ("metrics", "")]
    stored = [file.read_bytes() for file in files_in(tmp_path / "state")]
    for text in (remote.log.encode(), str(caught.value).encode(), *pages, *stored):
        assert b"hunter2" not in text
        assert base64.b64encode(b"user:hunter2") not in text
