"""Byte ranges from an HTTP server. obstore shows neither a Retry-After nor where a redirect leads."""

import errno
import functools
import random
import re
import socket
import ssl
import stat
import string
import threading
import time
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from augfeed_server.storage.client import MOST_RETRIES, RETRY_SECONDS
from augfeed_server.storage.connections import Connections, basic
from augfeed_server.storage.rate_limit import BusyError
from augfeed_server.storage.store import Stamp, StorageError, object_stamp
from augfeed_server.storage.urls import secret_of, url_of

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_MOST_ROUTES = 1 << 16
_MOST_SERVERS = 64
_FOLLOW_SECONDS = 2  # that a read waits for another to find where their file is
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_NO_RANGES = "the server sends no byte ranges of it; if it is a folder, plain HTTP cannot list one"
_DENIED = errno.EACCES, "access is denied; check the URL's password or signature"
_ABSENT = errno.ENOENT, "no such file or folder"
_CAUSES = {401: _DENIED, 403: _DENIED, 404: _ABSENT, 416: (errno.ERANGE, "is shorter than it was")}
# A library's message may quote a signed URL, so only fixed words are passed on.
_FAILURES = (
    (ssl.SSLCertVerificationError, "the server's certificate is not trusted"),
    (TimeoutError, "the server does not answer in time"),
    (socket.gaierror, "the server's name is not known"),
    (ConnectionRefusedError, "cannot connect to the server"),
)


class _PassingError(StorageError):
    """The same request may well succeed."""


@dataclass
class _Route:
    target: SplitResult | None = None  # where the file's redirects led last
    following: threading.Lock = field(default_factory=threading.Lock)


class WebServer:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._connections = functools.lru_cache(_MOST_SERVERS)(Connections)
        self._routes = functools.lru_cache(_MOST_ROUTES)(lambda _: _Route())

    def stamp(self, path: str) -> Stamp:
        """Not by HEAD, which a signed URL does not allow."""
        try:
            return self.read(path, 0, 1)[0]
        except StorageError as error:
            if error.errno != errno.ERANGE:
                raise
            return stat.S_IFREG, 0, 0, 0

    def read(self, path: str, start: int, end: int) -> tuple[Stamp, bytes]:
        """The file's stamp, and as much of this range as it has."""
        deadline = time.monotonic() + RETRY_SECONDS
        for tries in range(MOST_RETRIES):
            try:
                return self._read_once(path, start, end)
            except _PassingError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(min(0.05 * 2**tries, 2) * random.uniform(0.5, 1))
        return self._read_once(path, start, end)

    def _read_once(self, path: str, start: int, end: int) -> tuple[Stamp, bytes]:
        route, given = self._routes(path), urlsplit(url_of(path))
        if route.target is None:
            is_first = route.following.acquire(timeout=_FOLLOW_SECONDS)
            try:
                if route.target is None:
                    return self._follow(path, given, given, start, end)
            finally:
                if is_first:
                    route.following.release()
        target = route.target or given
        try:
            return self._follow(path, given, target, start, end)
        except StorageError as error:
            if target == given or isinstance(error, BusyError):
                raise
        # Servers tell of an expired signature in many ways, so any failure leads back to the given URL.
        if route.target == target:
            route.target = None
        raise _PassingError(errno.EIO, "the place that it redirects to does not serve it", path)

    def _follow(
        self, path: str, given: SplitResult, url: SplitResult, start: int, end: int
    ) -> tuple[Stamp, bytes]:
        login = secret_of(path).login
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                headers = {"Range": f"bytes={start}-{end - 1}", "User-Agent": "augfeed"}
                if login and _server_of(url) == _server_of(given):
                    headers["Authorization"] = basic(login)
                with self._connections(url.scheme, url.netloc.rpartition("@")[2]).get(url, headers) as answer:
                    if answer.status not in _REDIRECTS or not (location := answer.getheader("Location")):
                        content = _content(path, answer, start, end)
                        self._routes(path).target = url
                        return content
                url = urlsplit(urljoin(url.geturl(), quote(location, string.punctuation, "latin-1")))
                if url.scheme not in ("https", given.scheme):
                    raise StorageError(errno.EINVAL, "it redirects to a URL that is not https://", path)
        except StorageError:
            raise
        except (OSError, HTTPException, ValueError) as error:
            causes = (cause for kind, cause in _FAILURES if isinstance(error, kind))
            cause = next(causes, f"the request failed ({type(error).__name__})")
            raise _PassingError(errno.EIO, cause, path) from None
        raise StorageError(errno.ELOOP, f"it redirects more than {_MOST_REDIRECTS} times", path)


def _server_of(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _content(path: str, answer: HTTPResponse, start: int, end: int) -> tuple[Stamp, bytes]:
    if not 200 <= answer.status < 300:
        raise _failure(path, answer)
    sent = _CONTENT_RANGE.fullmatch(answer.getheader("Content-Range", "").strip())
    if (
        answer.status != 206
        or not sent
        or (int(sent[1]), int(sent[2]) + 1) != (start, min(end, int(sent[3])))
    ):
        raise StorageError(errno.ENOTSUP, _NO_RANGES, path)
    length = max(0, int(sent[2]) + 1 - start)
    if len(data := answer.read(length)) != length:
        raise _PassingError(errno.EIO, "the server's answer was cut short", path)
    tag = answer.getheader("ETag", "").strip('"')
    return object_stamp(int(sent[3]), tag or _time_of(answer.getheader("Last-Modified", ""))), data


def _failure(path: str, answer: HTTPResponse) -> StorageError:
    status, after = answer.status, answer.getheader("Retry-After", "").strip()
    if status == 429 or (status == 503 and after):
        busy = BusyError(errno.EIO, f"the server limits requests ({status})", path)
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", after):
            busy.seconds = float(after)
        else:  # a date, which is by the server's clock
            busy.seconds = max(0, _time_of(after) - (_time_of(answer.getheader("Date", "")) or time.time()))
        return busy
    kind = _PassingError if status >= 500 or status == 408 else StorageError
    return kind(*_CAUSES.get(status, (errno.EIO, f"the server answers {status}")), path)


def _time_of(date: str) -> int:
    """In seconds since 1970, or 0 for what is no date."""
    return mktime_tz(parts) if (parts := parsedate_tz(date)) else 0
