"""A bucket of S3, GCS or Azure, or an HTTP server."""

import errno
import functools
import math
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from augfeed_server.storage.client import connect, failure
from augfeed_server.storage.once import Once
from augfeed_server.storage.rate_limit import RateLimit
from augfeed_server.storage.store import (
    ABSENT,
    FOLDER,
    ByteRange,
    Stamp,
    Stat,
    StorageError,
    changed,
    number_of,
    object_stamp,
)
from augfeed_server.storage.web import WebServer

Result = TypeVar("Result")

# Readers glance at folders around a dataset, which may be huge. One is listed once it is asked this much.
_SINGLE_LOOKS = 8


class Bucket:
    """Implements `Holders`. A folder is listed once, and that answers for all its files."""

    def __init__(self, origin: str, patience: float = math.inf) -> None:
        """`patience` is how many seconds a request waits for a server that limits their rate."""
        self._origin, self._web = origin, WebServer() if origin.startswith("/http") else None
        self._clients, self._limit = Once(connect), RateLimit(origin, patience)
        self._listings = Once(self._list)
        self._looks = Counter[str]()
        self.refusals: dict[str, StorageError] = {}  # why paths that may well exist count as absent

    def stamp(self, path: str) -> Stamp:
        """With a slash at its end, the stamp of the names in a folder."""
        folder, _, name = path.rpartition("/")
        if not name:
            return stat.S_IFDIR, 0, number_of("/".join(sorted(self._listings[folder]))), 0
        self._looks[folder] += 1
        if path != self._origin and (folder in self._listings or self._looks[folder] > _SINGLE_LOOKS):
            with suppress(StorageError):  # its files may be open to us, and its listing not
                return self._listings[folder].get(name, ABSENT)
        try:
            if self._web:
                return self._limit.call(functools.partial(self._web.stamp, path))
            return self._look_at_key(path)
        except StorageError as error:
            if error.errno == errno.EIO:
                raise
            self.refusals[path] = error
            return ABSENT

    def list(self, prefix: str) -> Iterator[Stat]:
        for name, stamp in self._listings[prefix].items():
            yield Stat(name, "folder" if stamp == FOLDER else "file")

    def read_span(self, span: ByteRange, start: int, end: int) -> bytes:
        if start == end:
            return b""

        def read_key(client: Any, key: str) -> tuple[Stamp, bytes]:
            result = client.get(key, options={"range": (start, end)})
            return _file_stamp(result.meta), bytes(result.bytes())

        try:
            if self._web:
                stamp, data = self._limit.call(functools.partial(self._web.read, span.holder, start, end))
            else:
                stamp, data = self._request(span.holder, read_key)
        except StorageError as error:
            raise (changed(span.holder) if error.errno == errno.ERANGE else error) from None
        if stamp[2] != span.version or len(data) != end - start:
            raise changed(span.holder)
        return data

    def _request(self, path: str, call: Callable[[Any, str], Result]) -> Result:
        """Calls it with obstore's client and the path's key."""

        def request() -> Result:
            try:
                return call(self._clients[self._origin], path[len(self._origin) + 1 :])
            except Exception as error:  # obstore raises its own kinds and several of Python's
                raise failure(path, error) from None

        return self._limit.call(request)

    def _list(self, folder: str) -> dict[str, Stamp]:
        if self._web:
            raise StorageError(errno.ENOTSUP, "plain HTTP cannot list a folder", folder)
        found = self._request(
            folder, lambda client, key: client.list_with_delimiter(key or None)
        )  # all pages
        stamps = {meta["path"]: _file_stamp(meta) for meta in found["objects"]}
        # Consoles and some clouds mark a folder by an empty object of its name.
        stamps.pop(folder[len(self._origin) + 1 :], None)
        stamps |= dict.fromkeys(found["common_prefixes"], FOLDER)
        return {path.rpartition("/")[2]: stamp for path, stamp in stamps.items()}

    def _look_at_key(self, path: str) -> Stamp:
        stamp = ABSENT
        try:
            stamp = self._request(path, lambda client, key: _file_stamp(client.head(key)) if key else ABSENT)
        except StorageError as error:
            if error.errno not in (errno.ENOENT, errno.EACCES):  # the listing tells more of these
                raise
        if stamp[1]:
            return stamp
        is_folder = self._request(
            path, lambda client, key: next(client.list(key or None, chunk_size=1), None) or not key
        )
        return FOLDER if is_folder else stamp


def _file_stamp(meta: Any) -> Stamp:
    return object_stamp(
        meta["size"], (meta["e_tag"] or "").strip('"') or int(meta["last_modified"].timestamp())
    )
