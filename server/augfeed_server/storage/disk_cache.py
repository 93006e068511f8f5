"""Keeps what was fetched from buckets in files, for later epochs and later runs."""

import errno
import fcntl
import hashlib
import logging
import os
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from augfeed_server.storage.private import create_file, make_folder
from augfeed_server.storage.store import ByteRange
from augfeed_server.storage.urls import unescaped
from augfeed_server.system.text import printable

log = logging.getLogger(__name__)

_VERSION = 1  # is part of each name, so the files of another version are only ever evicted
_CRC_BYTES = 4
_BLOCK = 4096


class DiskCache:
    """A file is a span's bytes and their checksum, so one that was cut short or damaged is only a miss.

    Each epoch reads every sample once, so what a feed has claimed is never evicted for another sample.
    One process at a time fills the folder, and so knows its size. Others only read it.
    """

    def __init__(self, folder: Path, capacity: int) -> None:
        self.capacity = capacity
        self._folder, self._used = folder, 0
        self._room = self._disk_room = capacity  # less what is reserved, and less if the disk is full
        self._unclaimed: dict[str, int] = {}  # lengths by name, with the oldest last
        self._lock = threading.Lock()
        self._owner: BinaryIO | None = None  # holds the folder's lock
        self._has_warned = False

    def close(self) -> None:
        with self._lock:
            if self._owner:
                self._owner.close()
            self._owner = None

    def claim(self, spans: Iterable[ByteRange]) -> None:
        """Names all that a feed may ask for."""
        with self._lock:
            if not self._owner:
                self._take_over()
            for span in spans if self._unclaimed else ():
                length = self._unclaimed.pop(name := _name_of(span), None)
                if length not in (None, _length_of(span)):
                    self._remove(name, length)

    def reserve(self, size: int) -> None:
        """Leaves so much of the capacity to other files, for which even claimed ones give way."""
        with self._lock:
            self._room = max(0, min(self.capacity - size, self._disk_room))
            if size and not self._owner and self._folder.exists():
                self._take_over()
            if self._owner and not self._make_room(0):
                with suppress(OSError):
                    for _, name, length in sorted(self._files()):
                        if self._used > self._room:
                            self._remove(name, length)

    def get(self, span: ByteRange) -> memoryview | None:
        try:
            with open(f"{self._folder}/{_name_of(span)}", "rb", buffering=0) as stream:  # noqa: PTH123
                kept = memoryview(stream.read(_length_of(span)))
        except OSError:
            return None
        if len(kept) != _length_of(span):  # it is being written
            return None
        if kept[-_CRC_BYTES:] == _crc_of(kept[:-_CRC_BYTES]):
            return kept[:-_CRC_BYTES]
        with self._lock:
            if self._owner:
                self._remove(_name_of(span), len(kept))
        return None

    def put(self, span: ByteRange, data: bytes) -> None:
        """Never fails."""
        size, path = _blocks(_length_of(span)), self._folder / _name_of(span)
        with self._lock:
            if not self._owner or not self._make_room(size):
                return
            self._used += size
        try:
            with create_file(path, "xb") as stream:
                stream.write(data + _crc_of(data))
        except OSError as error:
            with self._lock:
                self._used -= size
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._room = self._disk_room = min(self._room, self._used)
            if not isinstance(error, FileExistsError):
                with suppress(OSError):
                    path.unlink()
                self._warn(str(error.strerror))

    def _take_over(self) -> None:
        try:
            for part in range(256):
                make_folder(self._folder / f"{part:02x}")
            self._owner = create_file(self._folder / "lock")
            fcntl.flock(self._owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = sorted(self._files(), reverse=True)
        except OSError as error:
            if self._owner:
                self._owner.close()
            self._owner, is_taken = None, isinstance(error, BlockingIOError)
            self._warn("another feeder fills it; see --state-dir" if is_taken else str(error.strerror))
            return
        self._unclaimed = {name: length for _, name, length in found}
        self._used = sum(map(_blocks, self._unclaimed.values()))
        self._make_room(0)

    def _files(self) -> Iterable[tuple[int, str, int]]:
        for part in range(256):
            with os.scandir(self._folder / f"{part:02x}") as entries:
                for entry in entries:
                    yield entry.stat().st_mtime_ns, f"{part:02x}/{entry.name}", entry.stat().st_size

    def _make_room(self, size: int) -> bool:
        while self._used + size > self._room >= size and self._unclaimed:
            self._remove(*self._unclaimed.popitem())
        return self._used + size <= self._room

    def _remove(self, name: str, length: int) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()
            self._used -= _blocks(length)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            place = printable(str(self._folder))
            log.warning("cannot add to the disk cache in %s (%s); what it lacks is fetched", place, cause)


def _name_of(span: ByteRange) -> str:
    place = ascii((_VERSION, unescaped(span.holder), *span[1:4]))
    digest = hashlib.blake2b(place.encode(), digest_size=16).hexdigest()
    return f"{digest[:2]}/{digest[2:]}"


def _length_of(span: ByteRange) -> int:
    return span.end - span.start + _CRC_BYTES


def _crc_of(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES)


def _blocks(length: int) -> int:
    return -(-length // _BLOCK) * _BLOCK
