"""The headers of JPEG and PNG, as the first fields of a Header. Failures are ValueErrors.

Opening a file with Pillow takes several times as long, which COCO would feel.
"""

import struct
import zlib
from collections.abc import Callable
from typing import BinaryIO

Fields = tuple[int, int, int, int, int, bool]

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _SCAN, _EXIF, _ADOBE = 0xC0, 0xDA, 0xE1, 0xEE
_PLAIN_SAMPLINGS = (b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")  # 4:4:4, 4:2:2 and 4:2:0
_PLAIN_SIDES = range(64, 8193)
_MOST_SEGMENTS = 10_000
PAGE = 4096
_FRAME_BYTES = 19  # of a frame header with three channels
CUT_SHORT = "the file is truncated within its header"
_MOST_EXIF_BYTES = 1 << 16


def jpeg_fields(data: bytes, read: Callable[[int, int], bytes]) -> Fields:
    """From the file's start. `read` gives more, by its position and count."""
    frame, orientation, adobe = None, None, False
    base, at = 0, 2  # where `data` lies in the file, and the segment in `data`
    for _ in range(_MOST_SEGMENTS):
        if at + _FRAME_BYTES > len(data):
            base, at, data = base + at, 0, read(base + at, PAGE)
            if len(data) < _FRAME_BYTES:
                if frame:
                    return *frame[:4], orientation or 1, False  # decoding tells whether it is truncated
                raise ValueError(CUT_SHORT)
        marker, length = data[at + 1], data[at + 2] << 8 | data[at + 3]
        if data[at] != 0xFF or marker in (0x00, 0xFF):  # decoders skip padding between segments
            at += 1
            continue
        if marker == _SCAN and frame:
            return (*frame[:4], orientation or 1, frame[4] and not adobe and data[at + 4] == 3)
        if marker in _JPEG_FRAME_MARKERS and not frame:
            frame = _jpeg_frame(marker, data[at + 4 : at + _FRAME_BYTES])
        elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0", at + 4):
            orientation = exif_orientation(read(base + at + 10, max(length - 8, 0)))
        elif marker == _ADOBE:
            adobe = True
        at += 2 + max(length, 2)
    raise ValueError("the JPEG has no frame header")


def _jpeg_frame(marker: int, segment: bytes) -> tuple[int, int, int, int, bool]:
    bits, height, width, channels = struct.unpack_from(">BHHB", segment)
    plain = (marker, bits, channels) == (_BASELINE, 8, 3) and segment[6:7] != b"R"
    plain = plain and segment[7::3] in _PLAIN_SAMPLINGS and height in _PLAIN_SIDES and width in _PLAIN_SIDES
    return height, width, channels, bits, plain


def png_fields(stream: BinaryIO, file_length: int) -> Fields:
    stream.seek(16)
    width, height, bits, colour_type = struct.unpack(">IIBB7x", stream.read(17))
    exif = b""
    for _ in range(_MOST_SEGMENTS):
        length, kind = struct.unpack(">I4s", stream.read(8))
        if kind in (b"IDAT", b"eXIf"):
            exif = (
                stream.read(min(length, _MOST_EXIF_BYTES))
                if kind == b"eXIf"
                else _late_exif(stream, file_length)
            )
            break
        stream.seek(length + 4, 1)
    return (height, width, 3 if colour_type & 2 else 1, bits, exif_orientation(exif), False)


def _late_exif(png: BinaryIO, file_length: int) -> bytes:
    """A chunk that follows the pixels. Walking to it would read the whole file, so its end is searched."""
    png.seek(max(file_length - 2 * _MOST_EXIF_BYTES, 0))
    tail = png.read()
    at = len(tail)
    while (at := tail.rfind(b"eXIf", 4, at)) > 0:
        end = at + 4 + int.from_bytes(tail[at - 4 : at])
        if zlib.crc32(tail[at:end]).to_bytes(4) == tail[end : end + 4]:
            return tail[at + 4 : end]
    return b""


def exif_orientation(exif: bytes) -> int:
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(count):
            tag, value = struct.unpack_from(f"{order}H6xH", tiff, directory + 2 + 12 * entry)
            if tag == 0x0112 and 1 <= value <= 8:
                return int(value)
    except struct.error:
        pass  # viewers show a picture with damaged EXIF as it is stored
    return 1
