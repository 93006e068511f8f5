"""The HTTP port: metrics, probes and the status page."""

import contextlib
import json
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import cv2

from augfeed_server.drawing.sheet import contact_sheet
from augfeed_server.monitoring.health import Health
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.rpc.listening import resolve
from augfeed_server.sources.errors import UnavailableError
from augfeed_server.status.content import describe_feed, describe_pictures, reachable_address
from augfeed_server.status.gallery import Gallery
from augfeed_server.status.history import History
from augfeed_server.status.viewers import Refusal, Viewers
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)

_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/status.css": ("status.css", "text/css"),
    **{f"/{name}": (name, "text/javascript") for name in ("status.js", "feeds.js", "dom.js", "token.js")},
}
# How long a request waits for a feed's pictures. The page asks again, and has other feeds to show.
_DRAWING_SECONDS = {"/samples.jpg": 30, "/samples.json": 2}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Reply(NamedTuple):
    body: str | bytes
    status: HTTPStatus = HTTPStatus.OK
    kind: str = "text/plain; charset=utf-8"


@dataclass(frozen=True)
class Site:
    metrics: Metrics
    health: Health
    gallery: Gallery
    viewers: Viewers
    address: str  # of gRPC


@contextlib.contextmanager
def serve_http(address: str, site: Site) -> Iterator[str]:
    """Yields the URL of the page. It has the IP address, as a name may also lead to another listener."""
    site.viewers.access.check("--metrics", address)
    try:
        server = _Server(address, site)
    except OSError as error:
        raise SetupError(
            f"cannot serve metrics on {address} ({error.strerror}): choose another --metrics, or off"
        ) from error
    with server, server.history.recording(), contextlib.closing(site.gallery):
        threading.Thread(target=server.serve_forever, args=(0.2,), name="http", daemon=True).start()
        try:
            host, port = server.socket.getsockname()[:2]
            yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: str, site: Site) -> None:
        self.site, self.history = site, History(site.metrics)
        self.address_family, *_, place = resolve("--metrics", address)[0]
        # As for gRPC, [::] means every address of both families, or of IPv4 on a kernel without IPv6.
        if place[0] == "::" and not socket.has_dualstack_ipv6():
            self.address_family, place = socket.AF_INET, ("0.0.0.0", place[1])
        super().__init__(place, _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:  # the default depends on the system's settings
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a browser that left
            log.exception("cannot answer an HTTP request")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # a connection that says nothing must not keep its thread

    def do_GET(self) -> None:
        body, status, kind = self._reply()
        data = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(data))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _reply(self) -> Reply:
        site, (path, _, query) = self.server.site, self.path.partition("?")
        match path:
            case "/metrics":
                return Reply(site.metrics.open_text(), kind="text/plain; version=0.0.4; charset=utf-8")
            case "/healthz":
                return Reply("alive\n")
            case "/readyz":
                status = HTTPStatus.OK if site.health.ready else HTTPStatus.SERVICE_UNAVAILABLE
                return Reply(f"{site.health.state}\n", status)
            case "/status.json":
                return self._refusal(site, site.viewers.refusal_of_tables) or self._status(site)
            case "/samples.jpg" | "/samples.json":
                feed = parse_qs(query).get("feed", [""])[0]
                return self._refusal(site, site.viewers.refusal_of_pictures) or self._pictures(
                    site, path, feed
                )
        if path not in _FILES:
            return Reply("There is no such page.\n", HTTPStatus.NOT_FOUND)
        name, kind = _FILES[path]
        return Reply(resources.files(__package__).joinpath("page", name).read_bytes(), kind=kind)

    def _refusal(self, site: Site, judge: Callable[[str, str], Refusal | None]) -> Reply | None:
        # The gRPC port is free by now, and whoever takes it may be sent the token by a trainer.
        if site.health.state in ("stopping", "failed") and not site.viewers.access.insecure:
            return Reply("The feeder is stopping.", HTTPStatus.SERVICE_UNAVAILABLE)
        arrived_at = self.connection.getsockname()[0].removeprefix("::ffff:")  # IPv4, on an IPv6 socket
        refusal = judge(self.headers.get("Authorization", ""), arrived_at)
        return Reply(refusal[1], refusal[0]) if refusal else None

    def _status(self, site: Site) -> Reply:
        address = reachable_address(site.address, self.headers.get("Host", ""))
        facts = [describe_feed(feed, address, site.viewers.access) for feed in site.gallery.feeds]
        status = self.server.history.status() | {"address": address, "feed_facts": facts}
        return Reply(json.dumps(status), kind="application/json")

    def _pictures(self, site: Site, path: str, feed: str) -> Reply:
        try:
            pictures = site.gallery.samples(feed, _DRAWING_SECONDS[path])
        except UnavailableError as error:
            return Reply(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        if pictures is None:
            return Reply("No such feed is open.", HTTPStatus.NOT_FOUND)
        if path == "/samples.json":
            return Reply(json.dumps(describe_pictures(pictures)), kind="application/json")
        sheet = contact_sheet([("", [tile for sample in pictures.samples for tile in sample.served])])
        return Reply(cv2.imencode(".jpg", sheet)[1].tobytes(), kind="image/jpeg")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""
