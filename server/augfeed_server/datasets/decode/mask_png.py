"""PNGs of one small number a pixel, as masks are. Their rows are mostly flat, which makes them quick."""

import struct

import deflate
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, helper, kernel, u64

from .headers import Data
from .png_chunks import header_and_stream

_GREY, _PALETTE = 0, 3  # colour types
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BLOCK = 32  # bytes that the compiler tests at once


def decode_mask_png(data: Data, size: tuple[int, int], *, indices: bool) -> NDArray[np.uint8] | None:
    """Grey of 8 bits or of one, or a palette's `indices`. None for a file that is not plain."""
    try:
        header, stream = header_and_stream(memoryview(data))
        width, height, bits, kind, methods = struct.unpack(">IIBB3s", header)
        depths = {_GREY: (1, 8), _PALETTE: (1, 2, 4, 8) if indices else ()}.get(kind, ())
        if bits not in depths or any(methods) or (height, width) != size:
            return None
        out = np.empty((height, -(-width * bits // 8)), np.uint8)
        rows = np.frombuffer(deflate.zlib_decompress(stream, height + out.size), np.uint8)
    except (ValueError, struct.error, deflate.DeflateError):
        return None
    if rows.size != height + out.size or not _unfilter(rows.reshape(height, -1), out):
        return None
    if bits == 8:
        return out
    # Each byte becomes one wider number, whose bytes are its pixels.
    pixels = (np.arange(256)[:, None] >> np.arange(8 - bits, -1, -bits) & (1 << bits) - 1).astype(np.uint8)
    return np.asarray(pixels.view(f"u{8 // bits}").reshape(-1).take(out).view(np.uint8)[:, :width])


@kernel
def _unfilter(rows: Array, out: Array) -> bool:
    """False for an unknown filter."""
    above = np.zeros(out.shape[1], np.uint8)
    for y in range(len(rows)):
        number, changes, row = rows[y, 0], rows[y, 1:], out[y]
        if number == _NONE:
            for x in range(len(row)):
                row[x] = changes[x]
        elif number == _UP:
            for x in range(len(row)):
                row[x] = changes[x] + above[x]
        elif number <= _PAETH:
            _from_the_left(number, changes, above, row)
        else:
            return False
        above = row
    return True


@helper
def _from_the_left(number: int, changes: Array, above: Array, row: Array) -> None:
    left = corner = 0
    for start in range(0, len(row), _BLOCK):
        end, changed = min(start + _BLOCK, len(row)), 1
        if end - start == _BLOCK and (number == _SUB or (number == _PAETH and left == corner)):
            changed = 0
            for x in range(_BLOCK):
                changed |= changes[u64(start + x)]
        if changed:
            for x in range(start, end):
                up = np.int64(above[u64(x)]).item()
                guess = (
                    left
                    if number == _SUB
                    else (left + up) >> 1
                    if number == _AVERAGE
                    else _paeth(left, up, corner)
                )
                left, corner = (np.int64(changes[u64(x)]).item() + guess) & 0xFF, up
                row[u64(x)] = left
        elif number == _SUB:
            for x in range(_BLOCK):
                row[u64(start + x)] = left
        else:  # a pixel whose left neighbour repeats the row above does so too
            for x in range(_BLOCK):
                row[u64(start + x)] = above[u64(start + x)]
            left = corner = np.int64(above[u64(end - 1)]).item()


@helper
def _paeth(left: int, above: int, corner: int) -> int:
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    return left if to_left <= min(to_above, to_corner) else above if to_above <= to_corner else corner
