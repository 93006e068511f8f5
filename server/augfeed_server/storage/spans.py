"""Serves files that lie in archives and buckets, by the spans that the index has for them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_server.storage.bucket import Bucket
from augfeed_server.storage.contents import no_contents
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.files import Files, read_together, stamp_of
from augfeed_server.storage.store import Buffer, ByteRange, Contents, Extents, StorageError
from augfeed_server.storage.texts import Texts
from augfeed_server.storage.unpacking import unpack
from augfeed_server.storage.urls import origin_of, shown

NO_SPAN = ByteRange("", 0, 0, 0, 0)  # for a file that the system opens by its name, or for none
_HOLDER, _VERSION, _START, _END = range(4)


class ByteRanges(NamedTuple):
    holders: Texts  # the first is ""
    table: NDArray[np.int64]  # for each of the index's files a `ByteRange`, with the number of its holder

    @classmethod
    def of(cls, spans: Iterable[ByteRange]) -> "ByteRanges | None":
        """None if no file needs one."""
        holders = {"": 0}
        rows = ((holders.setdefault(span.holder, len(holders)), *span[1:]) for span in spans)
        table: NDArray[Any] = np.fromiter(rows, np.dtype((np.int64, len(ByteRange._fields))))
        return cls(Texts.of(holders), table) if len(holders) > 1 else None

    def remote_bytes(self) -> int:
        """How much serving every file fetches."""
        is_remote = np.array([bool(origin_of(holder)) for holder in self.holders])[self.table[:, _HOLDER]]
        return int((self.table[is_remote, _END] - self.table[is_remote, _START]).sum())

    def span(self, row: int) -> ByteRange:
        holder, *rest = self.table[row].tolist()
        return ByteRange(self.holders[holder], *rest)


class SpannedFiles:
    """Implements `IndexedFiles`. A holder of another version is not read, so the version is the digest."""

    def __init__(self, spans: ByteRanges, cache: DiskCache | None) -> None:
        self._spans, self._files = spans, Files()
        origins = [*map(origin_of, spans.holders)]
        self._buckets = {origin: Bucket(origin) for origin in set(origins) - {""}}
        self._is_remote = np.array([*map(bool, origins)])
        self._cache = cache if self._buckets else None
        if self._cache:
            remote = np.flatnonzero(self._is_remote[spans.table[:, _HOLDER]])
            self._cache.claim(map(spans.span, remote.tolist()))

    def place(self, path: str) -> str:
        return shown(path)

    def read(self, extents: Extents) -> Contents:
        paths, rows, lengths = extents
        contents, holders = no_contents(len(rows)), self._spans.table[rows, _HOLDER]
        if len(plain := np.flatnonzero(holders == 0)):
            buffers, contents.addresses[plain], contents.digests[plain], errors = self._files.read(
                Extents(paths, rows[plain], lengths[plain])
            )
            for at, buffer in zip(plain.tolist(), buffers, strict=True):
                contents.buffers[at] = buffer
            contents.errors.update({plain.item(at): error for at, error in errors.items()})
        local = np.flatnonzero((holders > 0) & ~self._is_remote[holders])
        packed = dict(self._read_local(local, rows[local])) if len(local) else {}
        for at in np.flatnonzero(holders).tolist():
            span = self._spans.span(rows.item(at))
            try:
                data = packed[at].data if at in packed else memoryview(self._fetch(span))
                contents.put(at, np.frombuffer(unpack(span, data), np.uint8), abs(span.version) + 1)
            except OSError as error:
                contents.errors[at] = _named(error, paths[rows.item(at)])
        return contents

    def _read_local(self, places: NDArray[np.int64], rows: NDArray[np.int64]) -> Iterator[tuple[int, Buffer]]:
        """In one call, all that the archives still have as they were."""
        holders, versions, starts, ends = self._spans.table[rows, : _END + 1].T.copy()
        contents, failed = read_together(Extents(self._spans.holders, holders, ends - starts), starts)
        now = {holder: stamp_of(self._spans.holders[holder])[2] for holder in set(holders.tolist())}
        for at, buffer in enumerate(contents.buffers):
            if at not in failed and now[holders.item(at)] == versions.item(at):
                yield places.item(at), buffer

    def _fetch(self, span: ByteRange) -> bytes | memoryview:
        if not (origin := origin_of(span.holder)):
            return self._files.read_span(span, span.start, span.end)
        if self._cache and (kept := self._cache.get(span)) is not None:
            return kept
        data = self._buckets[origin].read_span(span, span.start, span.end)
        if self._cache:
            self._cache.put(span, data)
        return data


def _named(error: OSError, path: str) -> OSError:
    return error.with_traceback(None) if error.filename else StorageError(error.errno, error.strerror, path)
