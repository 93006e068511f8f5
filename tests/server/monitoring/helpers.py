import contextlib
import http.client
import threading
from urllib.parse import urlsplit

from augfeed import Loader
from benchmarks.harness import endless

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
