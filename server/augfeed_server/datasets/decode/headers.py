"""Sizes from the first bytes of images and ground truth, whatever the file's name says."""

import os
import re
import struct
import zlib
from functools import partial
from typing import BinaryIO, NamedTuple

from PIL import Image

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault, StrPath

from .arrays import NPY_MAGIC, float_tiff_layout, npy_layout
from .photo_headers import CUT_SHORT, PAGE, exif_orientation, jpeg_fields, png_fields

JPEG_MAGIC = b"\xff\xd8\xff"
PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
FLO_MAGIC = b"PIEH"
PFM_MAGICS = (b"Pf", b"PF")
GIF_MAGIC = b"GIF8"
TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What people put where an image or truth belongs, by a mark among its first bytes.
_NOT_READ = {
    b"ftypavi": "AVIF",
    b"ftyphei": "HEIC",
    b"ftypmif": "HEIF",
    b"\x0cjP  ": "JPEG 2000",
    b"\x0cJXL ": "JPEG XL",
    b"v/1\x01": "OpenEXR",
}

# Exactly one line end follows the scale: any whitespace after that is pixel data.
_PFM_HEADER = re.compile(rb"P([fF])\s+(?:#.*\n)*(\d{1,9})\s+(\d{1,9})\s+(-?)[+\d.][-+\d.eE]*[ \t]*\r?\n")
CHECKED_BYTES = 2048
_TIFF_BITS = 258

Data = bytes | memoryview  # a file as decoders take it, since to copy it would hold the GIL


class FormatError(Exception):
    """Bytes that are not what they should be. Whoever catches it knows the file's name."""


class Header(NamedTuple):
    height: int
    width: int
    channels: int = 3
    bits: int = 8
    orientation: int = 1  # EXIF's: 1 is upright, and 5 to 8 swap the sides
    plain_jpeg: bool = False  # baseline YCbCr in one scan, as every hardware decoder takes it
    floats: bool = False  # a TIFF of them

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class FileHeader(NamedTuple):
    header: Header
    checksum: int  # of the file's length and first bytes: enough to notice that it was replaced
    length: int = 0  # in bytes


class FloatHeader(NamedTuple):
    header: Header
    offset: int
    dtype: str


def size_text(size: tuple[int, ...]) -> str:
    return f"{size[1]}x{size[0]}"


def check_size(height: int, width: int) -> None:
    if height <= 0 or width <= 0:
        raise FormatError(f"its header gives the size {width}x{height}")
    if height * width > limits.IMAGE_PIXELS:
        raise FormatError(f"{width}x{height} is over the limit of {limits.IMAGE_PIXELS:,} pixels")


def probe_file(disk: Disk, path: StrPath) -> FileHeader | Fault:
    """The fault is returned, not raised, because a sample with a broken file stays in the index."""
    try:
        length, path = disk.require(path, limits.SAMPLE_FILE_BYTES), os.fspath(path)
        if disk.tree.is_local(path):
            return disk.reads.call(_probe_path, path, length)
        return disk.reads.call(_probe_span, path, length, disk)
    except (FormatError, ValueError) as error:
        return Fault(path, str(error))
    except Fault as fault:
        return fault
    except OSError as error:
        return disk.failure(path, error)


def request_header(disk: Disk, path: StrPath) -> None:
    """Has the system fetch a header in the background, which costs a local disk far less than threads do."""
    if hasattr(os, "posix_fadvise") and disk.tree.is_local(os.fspath(path)) and disk.is_file(path):
        try:
            descriptor = disk.reads.call(os.open, path, os.O_RDONLY)
        except OSError:
            return  # probing reports it
        os.posix_fadvise(descriptor, 0, PAGE, os.POSIX_FADV_WILLNEED)
        os.close(descriptor)


def _probe_span(path: str, length: int, disk: Disk) -> FileHeader:
    with disk.tree.open(path) as stream:
        return probe_stream(stream, length)


def _probe_path(path: StrPath, length: int) -> FileHeader:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Most JPEG headers end within the first bytes, which are read sooner than a file object is made.
        if (start := os.pread(descriptor, CHECKED_BYTES, 0)).startswith(JPEG_MAGIC):
            header = Header(*jpeg_fields(start, lambda at, count: os.pread(descriptor, count, at)))
            check_size(header.height, header.width)
            return FileHeader(header, checksum_of(start, length), length)
        with open(descriptor, "rb", closefd=False) as stream:
            return probe_stream(stream, length)
    finally:
        os.close(descriptor)


def probe_stream(stream: BinaryIO, length: int) -> FileHeader:
    start = stream.read(CHECKED_BYTES)
    if not start:
        raise FormatError("the file is empty")
    try:
        if start.startswith(JPEG_MAGIC):
            header = Header(*jpeg_fields(start, partial(_read_at, stream)))
        elif start.startswith(PNG_MAGIC):
            header = Header(*png_fields(stream, length))
        elif start.startswith((FLO_MAGIC, *PFM_MAGICS)):
            header = float_header(start, length).header
        elif start.startswith(NPY_MAGIC):
            header = Header(*npy_layout(start, length))
        else:
            header = _other_header(stream, start)
    except struct.error:
        raise FormatError(CUT_SHORT) from None
    except ValueError as error:
        raise FormatError(str(error)) from None
    check_size(header.height, header.width)
    return FileHeader(header, checksum_of(start, length), length)


def magic_of(data: Data) -> bytes:
    """Enough of a file's start to tell its format."""
    return bytes(data[:16])


def checksum_of(start: Data, length: int) -> int:
    """Of a file's first CHECKED_BYTES and its length."""
    return zlib.crc32(start, length & 0xFFFFFFFF)


def float_header(start: bytes, length: int) -> FloatHeader:
    """Of a PFM or .flo file of this length."""
    if start.startswith(FLO_MAGIC) and len(start) >= 12:
        width, height = struct.unpack_from("<ii", start, 4)
        found = FloatHeader(Header(height, width, 2, 32), 12, "<f4")
    elif match := _PFM_HEADER.match(start, 0, 1024):
        kind, columns, rows, sign = match.groups()
        header = Header(int(rows), int(columns), 3 if kind == b"F" else 1, 32)
        found = FloatHeader(header, match.end(), "<f4" if sign else ">f4")
    else:
        raise FormatError(f"expected a PFM or .flo header, found {start[:24]!r}")
    height, width, channels = found.header[:3]
    check_size(height, width)
    expected = found.offset + 4 * height * width * channels
    if length != expected:
        raise FormatError(f"expected {expected:,} bytes for {width}x{height}x{channels}, found {length:,}")
    return found


def _read_at(stream: BinaryIO, at: int, count: int) -> bytes:
    stream.seek(at)
    return stream.read(count)


def _other_header(stream: BinaryIO, start: bytes) -> Header:
    stream.seek(0)
    try:
        with Image.open(stream, formats=("PPM", "WEBP", "BMP", "TIFF", "GIF")) as image:
            # Pillow and OpenCV both turn a TIFF by themselves.
            orientation = exif_orientation(image.info.get("exif", b""))
            stated = getattr(image, "tag_v2", {}).get(_TIFF_BITS, ())
            bits = max([16 if image.mode.startswith(("I", "F")) else 8, *stated])
            header = Header(image.height, image.width, len(image.getbands()), bits, orientation)
            if image.mode != "F" or image.format != "TIFF":
                return header
    except Image.DecompressionBombError:
        raise FormatError(f"the image is over the limit of {limits.IMAGE_PIXELS:,} pixels") from None
    except Exception:  # Pillow's parsers raise many kinds on damaged files
        pass
    if start.startswith(TIFF_MAGICS) and (layout := float_tiff_layout(stream)):
        return Header(*layout, floats=True)
    raise FormatError(_why_not_read(start))


def _why_not_read(start: bytes) -> str:
    if start.startswith(TIFF_MAGICS):
        return "this TIFF is of a kind that is not read; save images as PNG, and truth as PFM or .flo"
    expected = "a JPEG, PNG, WebP, BMP, PPM, TIFF or GIF image, a PFM (Pf, PF), a .flo (PIEH) or a .npy"
    found = next((f"{name}; convert it" for mark, name in _NOT_READ.items() if mark in start[:12]), None)
    return f"expected {expected}, found {found or repr(start[:8])}"
