"""A hash of each truth file of one index, as it was when it was indexed."""

import logging
import tempfile
import threading
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets.index.index import FIRST, Index
from augfeed_server.storage.contents import digest_of_bytes
from augfeed_server.storage.files import stamp_of
from augfeed_server.storage.private import create_file, make_folder
from augfeed_server.storage.spans import NO_SPAN
from augfeed_server.storage.store import (
    ABSENT,
    Buffer,
    ByteRange,
    Extents,
    IndexedFiles,
    number_of,
    version_within,
)
from augfeed_server.storage.urls import origin_of

log = logging.getLogger(__name__)

# Raise it when the stored form or the hash changes.
_FORMAT_VERSION = 1


def rewritten_error(place: str) -> OSError:
    return OSError(
        f"{place} has changed, or its sample's files were written again, since the feed was opened: "
        "reload the feeder"
    )


class TruthHashes:
    """They come from the state directory, from the reads that jobs cause, or from `read`.

    A hash is only taken from files that still have the version that the index has.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.folder: Path | None = None  # where they are stored
        # A record holds its truth together with its images.
        self._roles = (
            [FIRST]
            if index.database
            else [at for at, role in enumerate(index.roles) if role not in ("image", "second")]
        )
        self._has_file = index.files.lengths().reshape(-1, index.files_per_sample)[:, self._roles] > 0
        self._has_file[list(index.unreadable)] = False
        self.is_empty = not self._has_file.any()
        self._table = np.zeros(self._has_file.shape, np.uint64)  # 0 where it is not known
        self._lock, self._is_loaded = threading.Lock(), False

    @property
    def table(self) -> NDArray[np.uint64]:
        with self._lock:
            if not self._is_loaded:
                self._load()
                self._is_loaded = True
        return self._table

    def missing(self) -> list[int]:
        """The samples that lack a hash."""
        return np.flatnonzero((self._has_file & (self.table == 0)).any(axis=1)).tolist()

    def is_local(self) -> bool:
        return not (self.index.spans and any(map(origin_of, self.index.spans.holders)))

    def size(self) -> int:
        """How many bytes reading them all takes."""
        if self.index.database:
            return stamp_of(self.index.database.path)[1]
        lengths = self.index.file_lengths.reshape(-1, self.index.files_per_sample)
        return int(lengths[:, self._roles].sum(dtype=np.int64))

    def read(self, files: IndexedFiles, sample: int) -> None:
        """Raises OSError."""
        index, columns = self.index, np.flatnonzero(self._has_file[sample] & (self.table[sample] == 0))
        if not len(columns):  # a job has read them meanwhile
            return
        rows = sample * index.files_per_sample + np.array(self._roles)[columns]
        contents = files.read(Extents(index.files, rows, index.file_lengths[rows].astype(np.int64)))
        for error in contents.errors.values():
            raise error
        if not self._is_as_indexed(sample):
            raise rewritten_error(files.place(index.files[rows.item(0)]))
        hashes = map(self._hash, rows.tolist(), contents.buffers, contents.digests.tolist())
        self.table[sample, columns] = np.fromiter(hashes, np.uint64)

    def rewritten(self, sample: int, buffers: Sequence[Buffer], digests: Sequence[int]) -> int | None:
        """Of a sample's files that were just read, the role of one that may not hold the indexed truth."""
        known, first = self.table[sample].tolist(), sample * self.index.files_per_sample
        # A file that was not asked for has no digest.
        read = [
            (at, role) for at, role in enumerate(self._roles) if self._has_file[sample, at] and digests[role]
        ]
        if all(known[at] == digests[role] for at, role in read):
            return None
        is_as_indexed = self._is_as_indexed(sample)
        for at, role in read:
            if is_as_indexed:
                self._table[sample, at] = known[at] or self._hash(first + role, buffers[role], digests[role])
            elif known[at] != self._hash(first + role, buffers[role], digests[role]):
                return role
        return None

    def save(self) -> None:
        if self.folder:
            try:
                make_folder(self.folder)
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    with create_file(file := Path(scratch, self._name)) as stream:
                        np.savez(stream, version=_FORMAT_VERSION, keys=self._keys, hashes=self.table.copy())
                    file.replace(self.folder / self._name)
            except OSError as error:
                log.warning("cannot keep the truth's digest, so the next start makes it again: %s", error)

    def _load(self) -> None:
        """Takes the stored hashes of the samples whose files have the same paths and versions."""
        if self.folder:
            with (
                suppress(OSError, ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile),
                (self.folder / self._name).open("rb") as stream,
                np.load(stream) as stored,
            ):
                if stored["version"] == _FORMAT_VERSION:
                    keys = stored["keys"]
                    order = keys.argsort()
                    places = order[keys.searchsorted(self._keys, sorter=order) % len(keys)]
                    is_same = (keys[places] == self._keys)[:, None] & self._has_file
                    self._table[:] = np.where(is_same, stored["hashes"][places], 0)

    @cached_property
    def _name(self) -> str:
        """The same after files have changed, so that the other files' hashes are found."""
        index = self.index
        return (
            f"{number_of(ascii((index.title, index.database and index.database.path, index.files[0]))):x}.npz"
        )

    @cached_property
    def _keys(self) -> NDArray[np.int64]:
        rows = zip(*[iter(self.index.files)] * self.index.files_per_sample, strict=True)
        return np.fromiter(
            map(number_of, map(ascii, zip(rows, self.index.versions.tolist(), strict=True))), np.int64
        )

    def _span(self, row: int) -> ByteRange:
        return self.index.spans.span(row) if self.index.spans else NO_SPAN

    def _hash(self, row: int, buffer: Buffer, digest: int) -> int:
        """Storage gives a digest of the bytes only for a plain file or a record."""
        return digest_of_bytes(buffer) if self._span(row).holder else digest

    def _is_as_indexed(self, sample: int) -> bool:
        """Whether its files would get the same entry in `Index.versions` now."""
        index, versions = self.index, []
        files = [index.database.path] if index.database else index.files_of(sample)
        for row, file in enumerate(files, sample * index.files_per_sample):
            if (span := self._span(row)).holder:  # each read from a bucket has checked its version
                versions.append(version_within(span, ABSENT if origin_of(file) else stamp_of(span.holder)))
            elif file:
                versions.append(hash(stamp_of(file)))
        return hash(tuple(versions)) == index.versions.item(sample)
