"""A real S3 server on loopback. Every client gets its endpoint and keys, so none looks for any other."""

import contextlib
import http.client
import http.server
import json
import os
import random
import socket
import subprocess
import threading
import uuid

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.harness import eventually
from tests.server.datasets.conftest import load, refusal, root  # noqa: F401

KEY, SECRET = "KEYOFTHETESTS", "secret-of-the-tests"
SERVICES = ("master", "volume", "filer", "s3")


def client(address, bucket):
    keys = {"endpoint": f"http://{address}", "access_key_id": KEY, "secret_access_key": SECRET}
    return S3Store(bucket, **keys, client_options={"allow_http": True}, retry_config={"max_retries": 0})


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    with contextlib.ExitStack() as held:  # all at once, or two might get the same port
        ports = {
            f"{name}.port{kind}": held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in SERVICES
            for kind in ("", ".grpc")
        }
    flags = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 400,
        "volume.minFreeSpace": "100MiB",
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "-logtostderr", "server", *(f"-{name}={value}" for name, value in flags.items())]
    address = f"127.0.0.1:{ports['s3.port']}"
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as server:

        def takes_objects():
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(BaseError):
                return client(address, "first").put("object", b"x")

        try:
            eventually(takes_objects, 180)
            yield address
        finally:
            server.kill()


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes requests on as they are, notes them, and fails a share of them."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        if self.server.random.random() < self.server.failing:
            self.server.failures += 1
            return self.send_error(503)
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as connection:
            connection.request(self.command, self.path, headers=dict(self.headers))
            answer = connection.getresponse()
            body, headers = answer.read(), dict(answer.getheaders())
        self.send_response_only(answer.status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class RelayServer(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.requests, self.failing, self.failures = target, [], 0, 0
        self.random, self._connections = random.Random(0), set()

    def process_request(self, request, address):
        self._connections.add(request)
        super().process_request(request, address)

    def close_request(self, request):
        super().close_request(request)
        self._connections.discard(request)

    def await_hang_ups(self):
        """Until all that a killed feeder had asked for is noted."""
        with contextlib.closing(http.client.HTTPConnection(*self.server_address)) as last:
            last.request("OPTIONS", "/")  # is accepted after all earlier connections, and refused
            last.getresponse().read()
        eventually(lambda: not self._connections)

    def handle_error(self, *_):
        """A feeder that is killed drops its connections."""


@pytest.fixture(autouse=True)
def relay(seaweed, monkeypatch):
    with RelayServer(seaweed) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        yield server
        server.shutdown()


class Bucket:
    def __init__(self, address):
        name = uuid.uuid4().hex
        self.url, self.client = f"s3://{name}", client(address, name)

    def upload(self, path, key):
        """A file or a folder. Returns its URL."""
        for file in filter(os.path.isfile, [path, *path.rglob("*")]):
            self.client.put(str(key / file.relative_to(path)), file.read_bytes())
        return f"{self.url}/{key}"


@pytest.fixture
def bucket(seaweed):
    return Bucket(seaweed)
