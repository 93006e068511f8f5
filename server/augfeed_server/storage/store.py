"""What the feeder needs of any place that holds files."""

import hashlib
import stat
from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from augfeed_server.storage.texts import Texts
from augfeed_server.storage.urls import shown

Buffer = NDArray[np.uint8]

# The mode, the length, and two numbers that change when the file does. The first of these is its version.
Stamp = tuple[int, int, int, int]
ABSENT: Stamp = (0, 0, 0, 0)
FOLDER: Stamp = (stat.S_IFDIR, 0, 0, 0)


class StorageError(OSError):
    """A failure of a bucket or of a whole archive. It says nothing about any one sample."""

    def __str__(self) -> str:
        return shown(f"{self.filename}: {self.strerror}")


class Stat(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link"]


class Packing(IntEnum):
    WHOLE = 0  # the span is all of its holder
    TAR = 1
    STORED = 2  # in a zip, whose header for the member comes first
    DEFLATED = 3


class ByteRange(NamedTuple):
    """Where a file's bytes lie."""

    holder: str  # a file on this machine or an object in a bucket
    version: int  # the holder's
    start: int
    end: int
    length: int  # unpacked
    packing: int = Packing.WHOLE
    crc: int = 0


class Store(Protocol):
    """This machine, a bucket or an archive, by absolute paths.

    Every call may block, even for ever, and may raise OSError. Any thread may make one.
    """

    def stamp(self, path: str) -> Stamp: ...

    def list(self, prefix: str) -> Iterator[Stat]:
        """What lies directly under a folder."""


class Holders(Store, Protocol):
    """A store that has bytes of its own."""

    def read_span(self, span: ByteRange, start: int, end: int) -> bytes:
        """These bytes of the span's holder. Raises `changed` if that has another version by now."""


class Extents(NamedTuple):
    """Some files of an index, so that asking for many makes no Python object for each."""

    paths: Texts  # all of the index's; an empty one stands for no file, and reads as no bytes
    rows: NDArray[np.int64]  # the wanted ones
    lengths: NDArray[np.int64]  # that those had when they were indexed


class Contents(NamedTuple):
    """For each file that was asked for: its bytes as they are now, and a number that changes with them."""

    buffers: list[Buffer]
    addresses: NDArray[np.int64]  # of those
    digests: NDArray[np.uint64]
    errors: dict[int, OSError]  # by the file's place among those asked for

    def put(self, at: int, buffer: Buffer, digest: int) -> None:
        self.buffers[at], self.addresses[at], self.digests[at] = buffer, buffer.ctypes.data, digest


class IndexedFiles(Protocol):
    """The files of an index, as they are served. Every call may block. Any thread may make one."""

    def read(self, extents: Extents) -> Contents: ...

    def place(self, path: str) -> str:
        """How a message names the file."""


def changed(holder: str) -> StorageError:
    return StorageError(0, "has changed since its labels were read: restart the feeder", holder)


def version_within(span: ByteRange, holder: Stamp) -> int:
    """Of a file in an archive or a bucket. The stamp shows a holder whose old time was put back."""
    return hash((*span[1:], holder[3]))


def object_stamp(length: int, version: str | int) -> Stamp:
    """Of an object with this ETag, or else this time. The disk cache's names depend on it."""
    return stat.S_IFREG, length, number_of(f"{length} {version}"), 0


def number_of(text: str) -> int:
    """A hash that fits an int64, and is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=7).digest())
