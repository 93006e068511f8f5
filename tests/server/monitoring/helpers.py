import contextlib
import http.client
import socket
import threading
from urllib.parse import urlsplit

from augfeed import Loader
from tests.harness import endless
from tests.server.datasets.helpers import CAT, DOG, encoded, noise, write_voc

TOKEN = "open sesame"
HOSTILE = '<img src=x onerror="document.title=1">[red]\x1b[2J'


def get(url, path, **headers):
    """The status and the body of a page on a metrics port; status 0 if nothing listens."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        try:
            connection.request("GET", path, headers=headers)
        except ConnectionRefusedError:
            return 0, b""
        response = connection.getresponse()
        return response.status, response.read()


def work_of(feeder):
    """The metrics that reading and rendering change."""
    names = ("augfeed_cache", "augfeed_sample", "augfeed_stage", "augfeed_worker")
    return [sample for sample in feeder.samples() if sample.name.startswith(names)]


def name_with_records(monkeypatch, name, hosts):
    """Makes the name stand for these hosts in this process."""
    resolve = socket.getaddrinfo

    def with_the_name(host, *more, **keywords):
        return [
            record
            for each in (hosts if host == name else [host])
            for record in resolve(each, *more, **keywords)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", with_the_name)


@contextlib.contextmanager
def training(address, step_seconds, **options):
    """A job that takes batches in the background."""
    stop = threading.Event()

    def train(loader):
        for _ in endless(loader):
            if stop.wait(step_seconds):
                return

    with Loader(address, timeout=60, **options) as loader:
        thread = threading.Thread(target=train, args=(loader,))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def write_blemished(root):
    """VOC with two boxes that reach well past their images, and one that has no area."""
    for number in range(12):
        extra = [("cat", 5, 5, 900, 20)] * (number < 2) + [("cat", 9, 9, 9, 20)] * (number == 2)
        write_voc(root, CAT, DOG, *extra, name=f"secret{number}", image=encoded(noise(number), "JPEG"))
    return root
