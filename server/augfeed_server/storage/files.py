"""The machine's own file system, mounts included."""

import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_server.storage.contents import WORD, digest_of, read_singly
from augfeed_server.storage.store import ABSENT, ByteRange, Contents, Extents, Stamp, Stat, changed

# Python gives the GIL up and takes it again for each of these. From compiled code, many files cost it once.
_open: Any = types.ExternalFunction("open", types.int32(types.uintp, types.int32))
_read: Any = types.ExternalFunction("read", types.intp(types.int32, types.uintp, types.intp))
_pread: Any = types.ExternalFunction("pread", types.intp(types.int32, types.uintp, types.intp, types.int64))
_close: Any = types.ExternalFunction("close", types.int32(types.int32))
_clock_gettime: Any = types.ExternalFunction("clock_gettime", types.int32(types.int32, types.uintp))
_FLAGS, _CLOCK = os.O_RDONLY | os.O_CLOEXEC, time.CLOCK_MONOTONIC
_WHOLE = -1  # as a position


class _Waits(threading.local):
    seconds = 0.0  # for the GIL, around this thread's compiled reads


_waits = _Waits()


def reading_clock() -> float:
    """This thread's seconds, without its waits for the GIL. Those can take far longer than the files did."""
    return time.monotonic() - _waits.seconds


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path costs more than the call
    except (OSError, ValueError):
        return ABSENT
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Files:
    """Implements `Holders` and `IndexedFiles`."""

    def stamp(self, path: str) -> Stamp:
        return stamp_of(path)

    def list(self, prefix: str) -> Iterator[Stat]:
        with os.scandir(prefix) as entries:
            for entry in entries:
                yield Stat(
                    entry.name, "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file"
                )

    def read_one(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 - no Path is made for each sample
            return stream.readall()

    def read_span(self, span: ByteRange, start: int, end: int) -> bytes:
        with open(span.holder, "rb", buffering=512) as stream:  # noqa: PTH123
            stream.seek(start)
            data = stream.read(end - start)
            if len(data) != end - start or os.fstat(stream.fileno()).st_mtime_ns != span.version:
                raise changed(span.holder)
        return data

    def read(self, extents: Extents) -> Contents:
        contents, failed = read_together(extents, np.full(len(extents.rows), _WHOLE))
        # Python finds out what is wrong, and reads a file of another length whole.
        return read_singly(self.read_one, extents, failed, contents)

    def place(self, path: str) -> str:
        return path


def read_together(extents: Extents, positions: NDArray[np.int64]) -> tuple[Contents, list[int]]:
    """Reads each file from its position on. Also gives the places of those that lack their length."""
    paths, rows, lengths = extents
    # A spare word after each file shows one that has grown.
    ends = (lengths // WORD + 1).cumsum()
    words, digests = np.empty(ends.item(-1), np.uint64), np.empty(len(rows), np.uint64)
    data, starts, failed = words.view(np.uint8), np.empty_like(rows), np.empty_like(rows)
    called = time.monotonic()
    count, address, seconds = _read_files(
        paths.data, paths.offsets, rows, positions, lengths, words, starts, digests, failed
    )
    _waits.seconds += time.monotonic() - called - seconds
    spans = zip(starts.tolist(), lengths.tolist(), strict=True)
    buffers = [data[start : start + length] for start, length in spans]
    return Contents(buffers, starts + address, digests, {}), failed[:count].tolist()


@helper
def _now(timespec: Array) -> float:
    _clock_gettime(_CLOCK, timespec.ctypes.data)
    return float(timespec[0] + timespec[1] * 1e-9)


@kernel
def _read_files(
    paths: Array,
    offsets: Array,
    rows: Array,
    positions: Array,
    lengths: Array,
    words: Array,
    starts: Array,
    digests: Array,
    failed: Array,
) -> tuple[int, int, float]:
    """Lists in `failed` the files that did not give their length in bytes.

    Returns how many there are, the address of `words`, and the seconds that it took.
    """
    failures, first, timespec = 0, 0, np.empty(2, np.int64)
    started = _now(timespec)
    for at in range(len(rows)):
        path, length, count = offsets[rows[at]], lengths[at], 0
        starts[at], words[first + length // WORD] = first * WORD, 0
        if paths[path]:
            descriptor, count = _open(paths[path:].ctypes.data, _FLAGS), -1
            if descriptor >= 0:
                if positions[at] == _WHOLE:
                    count = _read(descriptor, words[first:].ctypes.data, length + 1)
                else:
                    count = _pread(descriptor, words[first:].ctypes.data, length, positions[at])
                _close(descriptor)
        if count == length:
            digests[at] = digest_of(words[first : first + -(-length // WORD)], length)
        else:
            failed[failures] = at
            failures += 1
        first += length // WORD + 1
    return failures, words.ctypes.data, _now(timespec) - started
