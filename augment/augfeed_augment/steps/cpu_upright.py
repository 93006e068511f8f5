"""The CPU's separable sampler, for a source that is not rotated. It may write a vector past a row's end.

A line is a row of the source, or a column after a quarter turn. Each is resampled to the output's width once,
and kept in a ring for the next output rows. Both passes take two taps at a time.
"""

import math

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import Array, Record, f32, helper, i32, inlined, u64
from augfeed_augment.cpu.simd import LANES, floor
from augfeed_augment.cpu.simd_memory import byte_of, copy_bytes, gather_pairs, load, prefetch, store

_LONGEST_RING = 16  # a taller filter resamples lines again
_OVERREAD = 5  # the bytes that a gather may read past the last tap


@inlined
def _across(layer: Record) -> int:
    """The source's axis that runs along the output's rows."""
    return int(layer["inverse"][0] == 0)


@helper
def table_rows(layer: Record) -> tuple[int, int]:
    """The rows of weights that a layer needs, and the lines of its ring. Both are even."""
    across, down = layer["taps"][_across(layer)], layer["taps"][1 - _across(layer)]
    return across + (across & 1), min(down + (down & 1), _LONGEST_RING)


@helper
def _weigh(layer: Record, axis: int, pixel: int, weights: Array, column: int) -> int:
    """Fills a column of `weights` with an output pixel's taps, and returns the first one's source pixel."""
    own = _across(layer) ^ i32(axis)
    low, high, taps, reach = (
        layer["crop"][own],
        layer["crop"][own + 2],
        layer["taps"][own],
        layer["reach"][own],
    )
    line = layer["inverse"][3 * own :]
    centre = min(max(line[axis] * (pixel + 0.5) + line[2] - 0.5, float(low)), high - 1.0)
    first = min(max(math.floor(centre - reach) + 1, low), high - taps)
    offset, total = f32(first - centre), f32(0)
    for tap in range(u64(taps)):
        weight = max(reach - abs(offset + f32(tap)), f32(0))
        weights[tap, u64(column)] = weight
        total += weight
    scale = f32(1) / total
    for tap in range(u64(taps)):
        weights[tap, u64(column)] *= scale
    return first  # type: ignore[no-any-return]


@helper
def weigh_columns(layer: Record, starts: Array, across: Array) -> None:
    """For each output column, the first byte that it takes from a line, and its weights."""
    left = layer["bounds"][0]
    for x in range(layer["bounds"][2] - left):
        starts[x] = 3 * _weigh(layer, u64(0), left + x, across, u64(x))


@helper
def _copy_line(layer: Record, image: Array, number: int, first: int, end: int, line: Array) -> None:
    """Copies these bytes of a line to where they lie side by side, and a gather can read past them."""
    stride = 3 * layer["source_size"][0]
    if _across(layer):
        for pixel in range(first // 3, end // 3):
            for channel in range(3):
                line[3 * pixel + channel] = image[pixel * stride + 3 * number + channel]
    else:
        copy_bytes(image[number * stride + first :], line[first:end])


@inlined
def _fetch_ahead(line: Array, at: int) -> None:
    """As many bytes as a vector of pixels spans for each pair of its taps."""
    for offset in range(0, 6 * LANES, 64):
        prefetch(line, at + offset)


@helper
def _resample_line(line: Array, ahead: int, starts: Array, across: Array, planes: Array) -> None:
    """A later line starts `ahead` bytes on. It is fetched bit by bit, as a burst would have to wait."""
    length = planes.shape[1]
    for x in range(0, len(starts), LANES):
        _fetch_ahead(line, ahead + starts[u64(x)])
        low, high = gather_pairs(line, 0, starts, x)
        one, other = load(across, x), load(across, length + x)
        store(planes, x, fma(byte_of(low, 0), one, byte_of(low, 3) * other))
        store(planes, length + x, fma(byte_of(low, 1), one, byte_of(high, 0) * other))
        store(planes, 2 * length + x, fma(byte_of(low, 2), one, byte_of(high, 1) * other))
    for tap in range(2, len(across), 2):
        for x in range(0, len(starts), LANES):
            _fetch_ahead(line, ahead + starts[u64(x)] + 3 * LANES * tap)
            low, high = gather_pairs(line, 3 * tap, starts, x)
            one, other = load(across, tap * length + x), load(across, (tap + 1) * length + x)
            blue = fma(byte_of(low, 3), other, load(planes, x))
            store(planes, x, fma(byte_of(low, 0), one, blue))
            green = fma(byte_of(high, 0), other, load(planes, length + x))
            store(planes, length + x, fma(byte_of(low, 1), one, green))
            red = fma(byte_of(high, 1), other, load(planes, 2 * length + x))
            store(planes, 2 * length + x, fma(byte_of(low, 2), one, red))


@inlined
def _add_lines(
    out: Array, one: Array, other: Array, weights: tuple[float, float], first: bool, last: bool
) -> None:
    for x in range(0, len(out), LANES):
        total = fma(load(one, x), weights[0], 0.5) if first else fma(load(one, x), weights[0], load(out, x))
        total = fma(load(other, x), weights[1], total)
        store(out, x, floor(total) if last else total)


@helper
def sample_upright(layer: Record, image: Array, y: int, tables: tuple[Array, ...], planes: Array) -> None:
    """`held` says which line each three rows of `ring` hold."""
    starts, across, down, line, ring, held = tables
    left, right, taps = layer["bounds"][0], layer["bounds"][2], layer["taps"][1 - _across(layer)]
    first = min(starts[0], starts[-1]) + 0
    end = max(starts[0], starts[-1]) + 3 * layer["taps"][_across(layer)]
    stride = 3 * layer["source_size"][0]
    ahead = stride * (2 if layer["inverse"][4] > 0 else -2)
    top = _weigh(layer, u64(1), y, down, u64(0))
    for tap in range(0, taps, 2):
        second = min(tap + 1, taps - 1)
        for number in range(top + tap, top + second + 1):
            place = number % len(held)
            if held[place] != number:
                held[place] = number
                if _across(layer) or number * stride + end + _OVERREAD > len(image):
                    _copy_line(layer, image, number, first, end, line)
                    _resample_line(line, ahead, starts, across, ring[3 * place :])
                else:
                    _resample_line(image[number * stride :], ahead, starts, across, ring[3 * place :])
        one, other = ring[3 * ((top + tap) % len(held)) :], ring[3 * ((top + second) % len(held)) :]
        weights = down[tap, 0], down[second, 0] * f32(second > tap)
        for channel in range(3):
            _add_lines(
                planes[channel, left:right], one[channel], other[channel], weights, tap == 0, tap + 2 >= taps
            )
