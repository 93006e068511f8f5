"""Caffe's LMDBs: opening one read-only, and decoding its records."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import lmdb
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_protos.v1.records_pb2 import AnnotatedDatum, Datum
from augfeed_server.datasets.entries import Database
from augfeed_server.datasets.problems import Fault
from augfeed_server.storage.contents import no_contents, read_singly
from augfeed_server.storage.files import stamp_of
from augfeed_server.storage.store import Contents, Extents, Stat

from .headers import FormatError, check_size, probe_stream
from .images import Wanted, decode_image, require_size
from .shrinking import shrink_image
from .truth import forget_beyond

_UNKNOWN = 32767
_STEPS_PER_PIXEL = 32
_Record = TypeVar("_Record", Datum, AnnotatedDatum)


class Records:
    """An open LMDB as `IndexedFiles`, whose paths are keys.

    It takes no lock and writes nothing, so a read-only mount will do.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.stamp = stamp_of(path)
        try:
            self._environment = lmdb.open(path, subdir=False, readonly=True, lock=False, readahead=False)
            used = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        except lmdb.Error as error:
            raise Fault(path, f"not a readable LMDB: {str(error).removeprefix(f'{path}: ')}") from None
        # The file is mapped, so touching a page that it lacks would kill the process.
        if used > self.stamp[1]:
            self.close()
            raise Fault(path, f"the LMDB is truncated: expected {used:,} bytes, found {self.stamp[1]:,}")

    def close(self) -> None:
        self._environment.close()

    def place(self, path: str) -> str:
        return f"{self.path}[{path}]"

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        try:
            with self._environment.begin() as transaction:
                yield transaction
        except lmdb.Error as error:
            raise OSError(f"{self.path}: {error}") from None

    def list(self, prefix: str) -> Iterator[Stat]:
        with self._transaction() as transaction:
            keys = map(os.fsdecode, transaction.cursor().iternext(values=False))
            yield from (Stat(key, "file") for key in keys if key.startswith(prefix))

    def read_one(self, path: str) -> bytes:
        with self._transaction() as transaction:
            return bytes(transaction.get(os.fsencode(path), b""))

    def read(self, extents: Extents) -> Contents:
        return read_singly(self.read_one, extents, range(len(extents.rows)), no_contents(len(extents.rows)))


_open: WeakValueDictionary[str, Records] = WeakValueDictionary()
_opening = threading.Lock()


def open_records(path: str) -> Records:
    """LMDB allows a process one handle on a file, so feeds share it."""
    path = str(Path(path).resolve())
    with _opening:
        records = _open.get(path)
        if records and records.stamp[1:3] != stamp_of(path)[1:3]:
            records.close()
            records = None
        _open[path] = records = records or Records(path)
        return records


def parse_record(kind: type[_Record], data: bytes) -> _Record:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise FormatError(f"the record is not a Caffe {kind.__name__}") from None


def decode_annotated_record(data: bytes, wanted: Wanted) -> NDArray[np.uint8]:
    datum = parse_record(AnnotatedDatum, data).datum
    if datum.encoded:
        image = datum.data
        probe_stream(io.BytesIO(image), len(image))  # applies the limit on pixels
        return decode_image(image, wanted)
    require_size((datum.height, datum.width), wanted.size)
    (planes,) = split_slices(datum, (datum.channels,), (DataParameter.UINT8,))
    return shrink_image(_interleave(planes), wanted.size, 1, wanted.decoded_size)


def decode_pair_record(
    data: bytes, size: tuple[int, int], database: Database
) -> tuple[tuple[NDArray[np.uint8], ...], NDArray[np.float32] | None]:
    """The images, and the truth with its stored sign. A later slice, such as occlusion, is not served."""
    datum = parse_record(Datum, data)
    require_size((datum.height, datum.width), size)
    first, second, *rest = split_slices(datum, database.channels, database.encodings)
    images = _interleave(first), _interleave(second)
    if not rest:
        return images, None
    truth = np.array(rest[0], np.float32)
    forget_beyond(truth)
    return images, truth


def split_slices(datum: Datum, channels: tuple[int, ...], encodings: tuple[int, ...]) -> list[NDArray[Any]]:
    """A raw record's slices, each (channels, H, W), with the values that Caffe's layer gives them."""
    check_size(datum.height, datum.width)
    if datum.channels != sum(channels) or datum.channels <= 0:
        raise FormatError(f"expected {max(sum(channels), 1)} channels, found {datum.channels}")
    shape, pixels = (-1, datum.height, datum.width), datum.height * datum.width
    data = datum.data
    if not data and datum.float_data:
        _require_length(datum.channels * pixels, len(datum.float_data), "floats")
        return np.split(np.array(datum.float_data, np.float32).reshape(shape), np.cumsum(channels[:-1]))
    lengths = [_stored_bytes(count * pixels, how) for count, how in zip(channels, encodings, strict=True)]
    _require_length(sum(lengths), len(data), "bytes")
    pieces = np.split(np.frombuffer(data, np.uint8), np.cumsum(lengths[:-1], dtype=np.int64))
    slices = zip(pieces, channels, encodings, strict=True)
    return [_values(piece, count * pixels, how).reshape(shape) for piece, count, how in slices]


def _require_length(expected: int, found: int, unit: str) -> None:
    if expected != found:
        raise FormatError(f"expected {expected:,} {unit} for the record's size and slices, found {found:,}")


def _stored_bytes(values: int, encoding: int) -> int:
    if encoding == DataParameter.BOOL1:
        return (values + 7) // 8
    return 2 * values if encoding == DataParameter.UINT16FLOW else values


def _values(stored: NDArray[np.uint8], count: int, encoding: int) -> NDArray[Any]:
    if encoding == DataParameter.BOOL1:
        return np.unpackbits(stored, count=count, bitorder="little")
    if encoding != DataParameter.UINT16FLOW:
        return stored
    steps = stored.view("<i2")
    values: NDArray[np.float32] = steps / np.float32(_STEPS_PER_PIXEL)
    np.copyto(values, np.nan, where=steps == _UNKNOWN)
    return values


def _interleave(planes: NDArray[Any]) -> NDArray[np.uint8]:
    if len(planes) not in (1, 3, 4):
        raise FormatError(f"an image has 1, 3 or 4 channels, found {len(planes)}")
    if planes.dtype != np.uint8:
        if not ((planes >= 0) & (planes <= 255)).all() or (planes != np.rint(planes)).any():
            raise FormatError("the record's image values are not whole numbers from 0 to 255")
        planes = planes.astype(np.uint8)
    return np.stack([planes[0]] * 3 if len(planes) == 1 else list(planes[:3]), axis=-1)
