"""HTTP connections that are kept open between requests."""

import base64
import contextlib
import functools
import ssl
import weakref
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

_CONNECT_SECONDS, _READ_SECONDS = 5, 30
_MOST_UNREAD_BYTES = 1 << 16


def basic(login: str) -> str:
    """The value of an Authorization header for user:password."""
    return f"Basic {base64.b64encode(login.encode()).decode()}"


class Connections:
    """To one server, through the proxy that the usual variables name. Any thread may use them."""

    def __init__(self, scheme: str, host: str) -> None:
        self._is_secure, self._host = scheme == "https", host
        self._idle: list[HTTPConnection] = []
        weakref.finalize(self, _close_all, self._idle)
        proxies = {} if proxy_bypass(host) else getproxies()
        proxy = proxies.get(scheme) or proxies.get("all")
        self._proxy = urlsplit(proxy if "//" in proxy else f"//{proxy}") if proxy else None
        login = self._proxy and self._proxy.netloc.rpartition("@")[0]
        self._proxy_headers = {"Proxy-Authorization": basic(unquote(login))} if login else {}

    @contextlib.contextmanager
    def get(self, url: SplitResult, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """Raises OSError or HTTPException."""
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        if self._proxy and not self._is_secure:
            target, headers = f"http://{self._host}{target}", headers | self._proxy_headers
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._new()
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(connection.close)
            try:
                if not connection.sock:
                    connection.connect()
                assert connection.sock
                connection.sock.settimeout(_READ_SECONDS)
                connection.request("GET", target, headers=headers)
                response = unless_kept.enter_context(connection.getresponse())
            except OSError:
                _close_all(self._idle)  # the server has probably dropped those too
                raise
            yield response
            if response.isclosed() or (response.length is not None and response.length <= _MOST_UNREAD_BYTES):
                response.read()
                unless_kept.pop_all()
                self._idle.append(connection)

    def _new(self) -> HTTPConnection:
        host = self._proxy.netloc.rpartition("@")[2] if self._proxy else self._host
        if not self._is_secure:
            return HTTPConnection(host, timeout=_CONNECT_SECONDS)
        connection = HTTPSConnection(host, timeout=_CONNECT_SECONDS, context=_trust())
        if self._proxy:
            connection.set_tunnel(self._host, headers=self._proxy_headers)
        return connection


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def _close_all(idle: list[HTTPConnection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().close()
