"""All stores as one tree of paths, in which a path may lead into a bucket, an archive or a pattern."""

import errno
import io
import posixpath
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

from augfeed_server.storage import patterns
from augfeed_server.storage.archives import Archive, Members, read_members
from augfeed_server.storage.bucket import Bucket
from augfeed_server.storage.files import Files
from augfeed_server.storage.once import Once
from augfeed_server.storage.rate_limit import MOST_WAIT_SECONDS
from augfeed_server.storage.store import ByteRange, Holders, Stamp, Stat, StorageError, version_within
from augfeed_server.storage.unpacking import SpanStream
from augfeed_server.storage.urls import ARCHIVE, origin_of

Result = TypeVar("Result")

_HEADER_BYTES = 32 << 10
_WALK_BYTES = 4 << 20  # a tar's headers lie all through it, and each request takes long


class Tree:
    """For one indexing: it looks at each file and lists each archive once."""

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}  # of all that was looked at; an archive answers for its members
        self.failure: StorageError | None = None  # once a store has failed, no index may be made
        self._files, self._buckets = (
            Files(),
            Once[str, Bucket](lambda origin: Bucket(origin, MOST_WAIT_SECONDS)),
        )
        self._archives = Once(self._read_archive)
        self._patterns: dict[str, Archive] = {}
        self._stores: dict[str, Holders | Archive] = {}  # by folder

    def look(self, path: str) -> Stamp:
        """The stamp now of a path in `stamps`."""
        store = self._holders(path)
        return store.stamp(path) if store is self._files else self._unless_failed(store.stamp, path)

    def stamp(self, path: str) -> Stamp:
        store, path = self._find(path)
        return store.stamp(path) if isinstance(store, Archive) else self._noted(path)

    def version(self, path: str) -> int:
        """Changes with the length and the times of the file, or of the archive that holds it."""
        store, path = self._find(path)
        if store is not self._files:
            with suppress(OSError):  # a member that is absent, or cannot be read
                return version_within(span := self.span(path), self._noted(span.holder))
        return hash(self.stamp(path))

    def why_absent(self, path: str) -> str:
        bucket = self._holders(path)
        refusals = bucket.refusals if isinstance(bucket, Bucket) else {}
        archive = ARCHIVE.search(path)
        error = refusals.get(path[: archive.end()] if archive else path) or refusals.get(path)
        return error.strerror if error and error.strerror else "no such file or folder"

    def is_archive(self, path: str) -> bool:
        store, path = self._find(path)
        is_named_so = ARCHIVE.search(path.rpartition("/")[2]) and not isinstance(store, Archive)
        return bool(is_named_so) and stat.S_ISREG(self._noted(path)[0])

    def is_local(self, path: str) -> bool:
        """Whether the system can open it by this name."""
        return self._store(path.rpartition("/")[0]) is self._files

    def is_all_local(self) -> bool:
        return all(store is self._files for store in self._stores.values())

    def entries(self, folder: str) -> list[Stat]:
        store = self._store(folder)
        if store is not self._files and (plain := posixpath.normpath(folder)) != folder:
            return self.entries(plain)
        if isinstance(store, Bucket):
            self._noted(f"{folder}/")  # a bucket's folder has no time of its own
        return list(store.list(folder))

    def repeats(self, folder: str) -> dict[str, Sequence[str]]:
        store = self._store(folder := posixpath.normpath(folder))
        return store.repeats(folder) if isinstance(store, Archive) else {}

    def span(self, path: str) -> ByteRange:
        store, path = self._find(path)
        if isinstance(store, Archive):
            return store.span(path)
        _, length, version, _ = self._noted(path)
        return ByteRange(path, version, 0, length, length)

    def open(self, path: str, buffer_bytes: int = _HEADER_BYTES) -> BinaryIO:
        if self.is_local(path):
            return open(path, "rb")  # noqa: PTH123
        return io.BufferedReader(SpanStream(self.span(path), self._read_span), buffer_bytes)

    def read(self, path: str) -> bytes:
        if self.is_local(path):
            return self._files.read_one(path)
        return SpanStream(self.span(path), self._read_span).readall()

    def matches(self, pattern: str) -> list[str]:
        """Each name that its braces spell out must be there."""
        found: list[str] = []
        for spelled in patterns.expand(pattern):
            paths = patterns.starred(spelled, self._names_in)
            if not (files := [path for path in paths if stat.S_ISREG(self.stamp(path)[0])]):
                cause = self.why_absent(patterns.base_of(spelled)[:-1] if "*" in spelled else spelled)
                raise StorageError(errno.ENOENT, cause, spelled)
            found += files
        return list(dict.fromkeys(found))

    def merge(self, pattern: str, files: Sequence[str]) -> None:
        """Makes the pattern a folder that holds the members of these archives, and the other files."""
        merged, skipped = Members(), len(patterns.base_of(pattern))
        for file in files:
            members = (
                self._archives[file].members if self.is_archive(file) else {file[skipped:]: self.span(file)}
            )
            twice = f"is in {file} and in an earlier archive; give them as datasets of their own"
            clashes = dict.fromkeys(members.keys() & merged.keys(), twice)
            merged |= members
            merged |= clashes
        self._patterns[pattern] = Archive(pattern, merged)
        self._stores.clear()

    def _names_in(self, folder: str) -> list[str]:
        if origin_of(folder).startswith("/http"):
            raise StorageError(
                errno.ENOTSUP, "plain HTTP cannot list a folder; write {000..127} for *", folder
            )
        is_folder = stat.S_ISDIR(self.stamp(folder or "/")[0])
        return [entry.name for entry in self.entries(folder or "/")] if is_folder else []

    def _noted(self, path: str) -> Stamp:
        if (stamp := self.stamps.get(path)) is None:
            stamp = self.stamps[path] = self.look(path)
        return stamp

    def _holders(self, path: str) -> Holders:
        return self._buckets[origin] if (origin := origin_of(path)) else self._files

    def _find(self, path: str) -> tuple[Holders | Archive, str]:
        """The store that has the path, and the path as that store spells it."""
        store = self._store(path.rpartition("/")[0])
        if store is not self._files and (plain := posixpath.normpath(path)) != path:
            return self._find(plain)
        return store, path

    def _store(self, folder: str) -> Holders | Archive:
        if (store := self._stores.get(folder)) is None:
            store = self._stores[folder] = self._store_of(folder)
        return store

    def _store_of(self, folder: str) -> Holders | Archive:
        for pattern, merged in self._patterns.items():
            if f"{folder}/".startswith(f"{pattern}/"):
                return merged
        for match in ARCHIVE.finditer(folder):
            if stat.S_ISREG(self._noted(path := folder[: match.end()])[0]):
                return self._archives[path]
        return self._holders(folder)

    def _read_archive(self, path: str) -> Archive:
        with self.open(path, _WALK_BYTES if path.lower().endswith(".tar") else _HEADER_BYTES) as stream:
            try:
                return Archive(path, read_members(self.span(path), stream))
            finally:
                if self.failure:  # zipfile takes a failed read for a damaged file
                    raise self.failure

    def _read_span(self, span: ByteRange, start: int, end: int) -> bytes:
        return self._unless_failed(self._holders(span.holder).read_span, span, start, end)

    def _unless_failed(self, call: Callable[..., Result], *arguments: object) -> Result:
        """After one failure, the many calls that are waiting need not each find it out."""
        if self.failure:
            raise self.failure
        try:
            return call(*arguments)
        except StorageError as error:
            self.failure = error
            raise
