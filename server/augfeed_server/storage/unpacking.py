"""A file's bytes from those of its span."""

import errno
import io
import struct
import zlib
from collections.abc import Callable
from typing import Any

from augfeed_server.storage.store import ByteRange, Packing

ReadSpan = Callable[[ByteRange, int, int], bytes]

_ZIP_HEADER = struct.Struct("<4s22xHH")
_USUAL_HEADER_BYTES = 1024


def unpack(span: ByteRange, packed: memoryview) -> bytes | memoryview:
    """Raises OSError for a member that is damaged."""
    if span.packing < Packing.STORED:
        return packed
    data = _unzipped(span, packed, span.length + 1)
    if span.packing == Packing.STORED:
        data = data[: span.length]
    if len(data) > span.length:
        raise _damaged(span, f"it unpacks past its stated {span.length:,} bytes")
    if len(data) != span.length or zlib.crc32(data) != span.crc:
        raise _damaged(span, "its checksum is wrong")
    return data


def _damaged(span: ByteRange, cause: str) -> OSError:
    return OSError(errno.EBADMSG, f"the member at byte {span.start:,} of the zip is damaged: {cause}")


def _header_length(span: ByteRange, packed: bytes | memoryview) -> int:
    if len(packed) < _ZIP_HEADER.size or packed[:4] != b"PK\3\4":
        raise _damaged(span, "it has no header")
    return _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(packed)[1:])


def _unzipped(span: ByteRange, packed: memoryview, most: int) -> bytes | memoryview:
    body = packed[_header_length(span, packed) :]
    if span.packing == Packing.STORED:
        return body[:most]
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, most)
    except zlib.error:
        raise _damaged(span, "it does not unpack") from None


class SpanStream(io.RawIOBase):
    """Reads only what is asked for. A deflated member is unpacked whole once more than its start is."""

    def __init__(self, span: ByteRange, read_span: ReadSpan) -> None:
        self._span, self._read_span, self._position = span, read_span, 0
        self._whole: bytes | memoryview | None = None
        self._first = span.start if span.packing < Packing.STORED else None  # where the data starts

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._span.length)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position before the file's start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return bytes(self._take(self._span.length))

    def _take(self, count: int) -> bytes | memoryview:
        start, end = self._position, min(self._position + count, self._span.length)
        data = self._part(start, end) if start < end else b""
        self._position += len(data)
        return data

    def _part(self, start: int, end: int) -> bytes | memoryview:
        span = self._span
        if self._first is not None:
            return self._read_span(span, self._first + start, self._first + end)
        is_stored = span.packing == Packing.STORED
        if self._whole is None and end - start < span.length and (is_stored or not start):
            # The header and the first bytes come in one read.
            wanted = _USUAL_HEADER_BYTES + (0 if start else end)
            packed = self._read_span(span, span.start, min(span.start + wanted, span.end))
            if is_stored:
                self._first = span.start + _header_length(span, packed)
            if len(data := _unzipped(span, memoryview(packed), end)) == end:
                return data[start:]
            if is_stored:
                return self._part(start, end)
        if self._whole is None:
            self._whole = unpack(span, memoryview(self._read_span(span, span.start, span.end)))
        return self._whole[start:end]
