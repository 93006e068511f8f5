"""Joins and checks a PNG's chunks."""

import deflate
import numpy as np

from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_augment.cpu.simd_memory import copy_bytes

from .headers import PNG_MAGIC

_FIRST_CHUNK, _HEADER_BYTES = len(PNG_MAGIC), 13
_IHDR, _IDAT, _IEND, _TRNS, _ACTL = map(int.from_bytes, (b"IHDR", b"IDAT", b"IEND", b"tRNS", b"acTL"))
# CRC-32 works on polynomials whose highest bit is the constant term.
_POLYNOMIAL, _ALL_BITS, _ONE, _X_TO_THE_8 = 0xEDB88320, 0xFFFFFFFF, 1 << 31, 1 << 23


def header_and_stream(data: memoryview) -> tuple[memoryview, memoryview]:
    """Raises ValueError for a file that is damaged, animated or has a transparent colour."""
    contents, end, crc = _join_chunks(np.frombuffer(data.toreadonly(), np.uint8))
    if not end or crc != deflate.crc32(data[_FIRST_CHUNK:end]):
        raise ValueError
    return contents.data[:_HEADER_BYTES], contents.data[_HEADER_BYTES:]


@kernel
def _join_chunks(data: Array) -> tuple[Array, int, int]:
    """The header and the stream, where the last chunk ends, and the CRC that all chunks together should have.

    The end is 0 for a file that is cut short or not plain. A file has hundreds of chunks, and to check the
    CRC of each from Python would hand the GIL over as often. So the stored ones are combined into one.
    """
    contents, used, start, kind = np.empty(len(data), np.uint8), 0, _FIRST_CHUNK, 0
    crc, factor, last_length = _ALL_BITS, _ONE, -1
    while kind != _IEND:
        if start + 12 > len(data) or start + 12 + _number_at(data, start) > len(data):
            return contents, 0, 0
        length, kind = _number_at(data, start), _number_at(data, start + 4)
        end = start + 8 + length
        if kind in (_TRNS, _ACTL) or (not used and (kind != _IHDR or length != _HEADER_BYTES)):
            return contents, 0, 0
        if kind in (_IHDR, _IDAT):
            copy_bytes(data[start + 8 : end], contents[used : used + length])
            used += length
        if length != last_length:
            factor, last_length = _shift_by(4 + length), length
        crc = _times(_with_word(crc, data, start) ^ _ALL_BITS, factor) ^ _number_at(data, end) ^ _ALL_BITS
        crc, start = _with_word(crc, data, end), end + 4
    return contents[:used], start, crc ^ _ALL_BITS


@helper
def _number_at(data: Array, at: int) -> int:
    number = 0
    for byte in range(4):
        number = number << 8 | np.int64(data[at + byte]).item()
    return number


@helper
def _with_word(crc: int, data: Array, at: int) -> int:
    """The register after these four bytes."""
    for byte in range(4):
        crc = _times(crc ^ np.int64(data[at + byte]).item(), _X_TO_THE_8)
    return crc


@helper
def _shift_by(length: int) -> int:
    """What so many zero bytes multiply the register with."""
    factor, square = _ONE, _X_TO_THE_8
    while length:
        factor = _times(factor, square) if length & 1 else factor
        square, length = _times(square, square), length >> 1
    return factor


@helper
def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = (b >> 1) ^ _POLYNOMIAL * (b & 1)
    return product
