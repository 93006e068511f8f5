"""What real servers do: limit rates, redirect to signed URLs, tell escapes apart, and need TLS or a proxy."""

import base64
import hashlib
import math
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from augfeed_server.sources.fetch import STALL_SECONDS
from augfeed_server.storage import connections
from augfeed_server.storage.bucket import Bucket
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.store import ByteRange, number_of
from augfeed_server.storage.urls import location
from tests.feeders import SAMPLES, epochs
from tests.harness.web_store import WebStore, response
from tests.server.datasets.helpers import write
from tests.server.storage.helpers import contents, pack, write_set
from tests.server.test_access import certificate


class Limit:
    """Refuses all requests for a while after the next one, and counts them."""

    def __init__(self, seconds, status="429 Too Many Requests", header="Retry-After: {seconds}\r\n"):
        self.seconds, self.status, self.header = seconds, status, header
        self.until, self.refused = None, 0

    def __call__(self, _):
        self.until = self.until or time.monotonic() + self.seconds
        if (left := math.ceil(self.until - time.monotonic())) <= 0:
            return None
        self.refused += 1
        # The server's clock is years behind ours.
        now, then = (formatdate(1e9 + seconds, usegmt=True) for seconds in (0, left))
        return response(self.status, headers=self.header.format(seconds=left, now=now, then=then))


def redirect(target):
    return response("302 Found", b"moved", f"Location: {target}\r\n")


@pytest.mark.parametrize(
    "limit",
    [
        Limit(1),
        Limit(1, "503 Busy"),
        Limit(1, header="Date: {now}\r\nRetry-After: {then}\r\n"),
    ],
)
def test_indexing_asks_no_sooner_than_it_is_told(root, load, tmp_path, web, caplog, limit):
    pack(tmp_path / "a.zip", write_set(root))
    web.intercept = limit
    assert contents(load(f"{web.url}/a.zip")) == contents(load(root))
    assert limit.refused == 1
    assert f"{web.url}: the server limits requests" in caplog.text


@pytest.mark.parametrize("header", ["", "Retry-After: soon\r\n", "Retry-After: -5\r\n"])
def test_a_limit_that_names_no_time_is_waited_out(root, load, tmp_path, web, header, monkeypatch):
    monkeypatch.setattr("augfeed_server.storage.web.MOST_RETRIES", 0)
    pack(tmp_path / "a.zip", write_set(root))
    web.intercept = Limit(0.3, header=header)
    assert contents(load(f"{web.url}/a.zip")) == contents(load(root))


def test_a_start_does_not_wait_for_an_hour(refusal, web):
    web.intercept = Limit(3600)
    assert refusal(f"{web.url}/a.zip") == (
        f"{web.url}/a.zip: the server limits requests (429), for longer than the 600 s that a start waits; "
        "try again later"
    )


def test_a_bucket_that_limits_requests_is_waited_for(tmp_path, web, monkeypatch):
    for name, value in {"ENDPOINT_URL": web.url, "SKIP_SIGNATURE": "true", "REGION": "here"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr("augfeed_server.storage.client._RETRIES", {"max_retries": 0})
    headers = 'ETag: "v"\r\nLast-Modified: Sun, 09 Sep 2001 01:46:40 GMT\r\nContent-Range: bytes 0-3/4\r\n'
    answers = [
        response("429 Too Many Requests"),
        response("503 Slow Down", b"<Error><Code>SlowDown</Code></Error>"),
        response("206 Partial", b"data", headers),
    ]
    web.intercept = lambda _: answers.pop(0)
    assert Bucket("/s3:/b").read_span(ByteRange("/s3:/b/k", number_of("4 v"), 0, 4, 4), 0, 4) == b"data"


def test_a_job_outlasts_a_rate_limit(data, feeder, serve, tmp_path, web):
    pack(tmp_path / "a.zip", data / "voc")
    remote = serve(f"{web.url}/a.zip", "--recipe", data / "ssd.yaml", "--queue-memory", "16M", "--cache", 0)
    web.intercept = limit = Limit(STALL_SECONDS + 2)
    assert epochs(remote.address, timeout=100) == epochs(feeder.address, feed="ssd")
    assert 0 < limit.refused <= 2 * SAMPLES  # only those that were on their way


@pytest.mark.parametrize("expiry", ["403 Forbidden", "400 Bad Request", "410 Gone"])
def test_a_redirect_is_followed_once_until_its_target_expires(
    root, load, tmp_path, web, stack, expiry, monkeypatch
):
    monkeypatch.setattr("augfeed_server.storage.web._FOLLOW_SECONDS", 60)  # however slow the first read is
    pack(tmp_path / "a.zip", write_set(root, 30))
    front, valid, seen = stack.enter_context(WebStore(tmp_path / "nothing")), ["sig=1%2F"], []

    def check_signature(request):
        seen.append(request)
        return None if f"/a.zip?{valid[0]} " in request else response(expiry)

    login = base64.b64encode(b"user:hunter2").decode()
    front.intercept = lambda request: login in request and redirect(f"{web.url}/a.zip?{valid[0]}")
    web.intercept = check_signature
    dataset = load(f"{front.url.replace('//', '//user:hunter2@')}/latest.zip?key=hunter2")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(dataset.read, range(30)))
    assert front.requests == 2  # for indexing, and for serving
    valid[0] = "sig=2"
    assert contents(dataset) == contents(load(root))
    assert front.requests == 3
    assert not any(word in request for request in seen for word in ("hunter2", "Authorization"))


def test_a_redirect_within_a_server_keeps_the_password(root, load, tmp_path, web):
    pack(tmp_path / "v2/a.zip", write_set(root))
    web.secret = base64.b64encode(b"user:hunter2").decode()
    web.intercept = lambda request: request.startswith("GET /a.zip ") and redirect("v2/a.zip")
    assert contents(load(f"{web.url.replace('//', '//user:hunter2@')}/a.zip")) == contents(load(root))


@pytest.mark.parametrize(
    ("target", "cause"),
    [("/a.zip?sig=hunter2", "it redirects more than 10 times"), ("file:///a.zip", "is not https://")],
)
def test_a_redirect_that_leads_nowhere_is_named(refusal, web, target, cause):
    web.intercept = lambda _: redirect(target)
    assert (said := refusal(f"{web.url}/a.zip")).endswith(cause)
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("given", "file", "sent"),
    [
        ("v%2F1/a%2Bb.zip", "v/1/a+b.zip", "v%2F1/a%2Bb.zip"),
        ("v%2f1/a+b%3D.zip/c%2B%2B", "v/1/a+b=.zip", "v%2f1/a+b%3D.zip"),
        ("a%252Fb%20%C3%A9.zip", "a%2Fb é.zip", "a%252Fb%20%C3%A9.zip"),
        ("v%2Fa%2B{0..0}.zip", "v/a+0.zip", "v%2Fa%2B0.zip"),
    ],
)
def test_escapes_are_sent_as_they_were_given(root, load, tmp_path, web, given, file, sent):
    pack(tmp_path / file, write_set(root), "c++/")
    web.secret = f"GET /{sent} "
    assert contents(load(f"{web.url}/{given}")) == contents(load(root))


def test_escapes_are_shown_as_given_and_lead_to_a_lists_files(root, load, refusal, web):
    assert refusal(f"{web.url}/v%2Fa%2B.zip") == f"{web.url}/v%2Fa%2B.zip: no such file or folder"
    listing = write(write_set(root) / "list.txt", "JPEGImages/000.jpg Annotations/000.xml\n")
    web.secret = "GET /set%2F"
    assert contents(load(f"{web.url}/set%2Flist.txt")) == contents(load(listing))


def test_the_disk_cache_keeps_its_names(tmp_path, web):
    os.utime(write(tmp_path / "a+b", "data"), ns=(255, 255))
    path, origin = str(location(f"{web.url}/a%2Bb")), str(location(web.url))
    version = int.from_bytes(hashlib.blake2b(b"4 ff", digest_size=7).digest())  # the length and the ETag
    assert Bucket(origin).stamp(path)[2] == version
    name = hashlib.blake2b(f"(1, '{origin}/a+b', {version}, 0, 4)".encode(), digest_size=16).hexdigest()
    write(tmp_path / "cache" / name[:2] / name[2:], b"data\xad\xf3\xf3\x63")
    assert DiskCache(tmp_path / "cache", 1).get(ByteRange(path, version, 0, 4, 4)) == b"data"


def test_a_proxy_is_used(root, load, tmp_path, web, stack, monkeypatch):
    pack(tmp_path / "a.zip", write_set(root))
    proxy = stack.enter_context(WebStore(tmp_path / "nothing"))
    proxy.intercept = lambda request: web._reply(request.replace(web.url, "", 1))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    assert contents(load(f"{web.url}/a.zip")) == contents(load(root))
    assert (web.requests, proxy.requests > 0) == (0, True)


def test_https_needs_a_trusted_certificate_and_stays_https(
    root, load, refusal, tmp_path, web, stack, monkeypatch
):
    pack(tmp_path / "a.zip", write_set(root))
    cert, key = certificate(tmp_path, "localhost")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    secure = stack.enter_context(WebStore(tmp_path, tls=tls))
    url = f"{secure.url.replace('127.0.0.1', 'localhost')}/a.zip"
    monkeypatch.setattr("augfeed_server.storage.web.MOST_RETRIES", 0)
    assert refusal(url) == f"{url}: the server's certificate is not trusted"
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    connections._trust.cache_clear()
    stack.callback(connections._trust.cache_clear)
    assert contents(load(url)) == contents(load(root))
    secure.intercept = lambda _: redirect(f"{web.url}/a.zip")
    assert "not https://" in refusal(url)
    assert not web.requests
