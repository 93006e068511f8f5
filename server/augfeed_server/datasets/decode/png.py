"""Plain PNGs in half of OpenCV's time or less. Most stereo and flow sets are PNG, and cost most to decode."""

import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import deflate
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, kernel, u64
from augfeed_augment.cpu.simd import primitive
from augfeed_augment.cpu.simd_memory import copy_bytes

from .headers import Data
from .png_chunks import header_and_stream

_CHANNELS = {0: 1, 2: 3, 6: 4}  # by colour type
_MOST_GROWTH = 1032  # of any deflated stream
_BYTES, _WIDE = (ir.VectorType(ir.IntType(bits), 8) for bits in (8, 16))  # room for any pixel


def decode_plain_png(data: Data, *, colour: bool) -> NDArray[Any] | None:
    """What OpenCV gives, at the stored depth: three channels, or else those stored.

    None for a file that OpenCV has to judge: one that is damaged, animated or interlaced, or has a palette, a
    transparent colour, grey with alpha, or fewer than 8 bits.
    """
    try:
        header, stream = header_and_stream(memoryview(data))
        width, height, bits, kind, methods = struct.unpack(">IIBB3s", header)
        channels = _CHANNELS.get(kind, 0)
        size = height * (1 + width * channels * bits // 8)
        if bits not in (8, 16) or any(methods) or not height < size <= _MOST_GROWTH * len(stream):
            return None
        rows = np.frombuffer(deflate.zlib_decompress(stream, size), np.uint8).reshape(height, -1)
    except (ValueError, struct.error, deflate.DeflateError):
        return None
    picks = _picks(channels, bits, colour=colour)
    out = np.empty((height, width, picks.size), np.uint8)
    if rows.size != size or not _restore(rows, picks.ravel(), out):
        return None
    pixels = out.view(f"u{bits // 8}")
    return pixels[..., 0] if len(picks) == 1 else pixels


@functools.cache
def _picks(channels: int, bits: int, *, colour: bool) -> Array:
    """Which of a stored pixel's bytes make each channel. Those have the high byte first, and R, G, B."""
    places = np.arange(channels * bits // 8).reshape(channels, -1)[
        :, :: -1 if sys.byteorder == "little" else 1
    ]
    return places[[0] * (3 if colour else 1) if channels == 1 else [2, 1, 0, 3][: 3 if colour else channels]]


def _paeth(builder: Any, left: Any, above: Any, corner: Any) -> Any:
    """The one of the three that is nearest to left + above - corner, in that order on a tie."""

    def pick(a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
        return builder.select(builder.icmp_signed("<", a, b), if_less, otherwise)

    threshold = builder.sub(builder.sub(builder.mul(corner, _WIDE([3] * 8)), above), left)
    low, high = pick(left, above, left, above), pick(left, above, above, left)
    return pick(low, threshold, pick(threshold, high, corner, low), high)


# What each filter takes a byte to be, from those of the pixels on the left, above, and above on the left.
_PREDICTIONS: tuple[Callable[..., Any], ...] = (
    lambda *_: _WIDE(None),
    lambda _, left, *__: left,
    lambda _, __, above, ___: above,
    lambda builder, left, above, _: builder.lshr(builder.add(left, above), _WIDE([1] * 8)),
    _paeth,
)
_FILTERS = len(_PREDICTIONS)


@primitive
def _unfilter(_: Any, number: Any, row: Any, above: Any, out: Any, step: Any) -> Any:
    """A pixel depends on the one before, so each is one vector. All three rows need a vector's room more."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored, upper, result = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in (1, 2, 3)
        )

        def at(array: Any, x: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [x]), _BYTES.as_pointer())

        for number, predict in enumerate(_PREDICTIONS):
            left, corner = (cgutils.alloca_once_value(builder, _WIDE(None)) for _ in range(2))
            with (
                builder.if_then(builder.icmp_signed("==", args[0], cgutils.intp_t(number))),
                cgutils.for_range_slice(builder, cgutils.intp_t(0), stored.nitems, args[4]) as (x, _),
            ):
                change, up = (
                    builder.zext(builder.load(at(each, x), align=1), _WIDE) for each in (stored, upper)
                )
                guess = predict(builder, builder.load(left), up, builder.load(corner))
                pixel = builder.and_(builder.add(change, guess), _WIDE([0xFF] * 8))
                builder.store(builder.trunc(pixel, _BYTES), at(result, x), align=1)
                builder.store(pixel, left)
                builder.store(up, corner)

    return types.void(types.intp, row, above, out, types.intp), generate


@kernel
def _restore(rows: Array, picks: Array, out: Array) -> bool:
    """Fills `out`, (height, width, picks), with those bytes of each pixel. False for an unknown filter."""
    length, width = rows.shape[1] - 1, u64(out.shape[1])
    lines, step = np.zeros((3, length + 8), np.uint8), u64(length) // width
    for y in range(len(rows)):
        if rows[y, 0] >= _FILTERS:
            return False
        stored, line, target = lines[2, :length], lines[y & 1], out[y]
        copy_bytes(rows[y, 1:], stored)
        _unfilter(rows[y, 0], stored, lines[~y & 1], line, step)
        for byte in range(len(picks)):
            picked = line[picks[byte] :]
            for x in range(width):
                target[x, byte] = picked[x * step]
    return True
