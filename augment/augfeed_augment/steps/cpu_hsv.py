"""The layers that work in 8-bit HSV, on the CPU. They may write up to a vector past the end of their part.

Each takes several loops, so that each loop keeps its vectors in registers.
"""

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import Array, f32, helper, inlined
from augfeed_augment.cpu.simd import LANES, Lanes, absolute, floor, larger, settled, smaller, where
from augfeed_augment.cpu.simd_memory import bytes_at, load, load_pixels, store, store_output, store_pixels
from augfeed_augment.cpu.simd_shorts import arc, at_most, excess, from_shorts, high_product, to_shorts
from augfeed_augment.cpu.vector_math import NEAR_ZERO, clamp

# Added before truncating a quotient that may be whole, but for float32's rounding.
_NUDGE = 1e-4
_SIXTH = 10923  # of a turn of 65536


@helper
def _to_hsv(planes: Array, left: int, right: int) -> None:
    """H in sixths of a turn, S in 0..1, and V."""
    length = planes.shape[1]
    for x in range(left, right, LANES):
        b, g, r = load_pixels(planes, x)
        # Unsettled, the value would be stored through a mask, which is slow on AMD's CPUs.
        least, value = smaller(smaller(b, g), r), settled(larger(larger(b, g), r))
        store(planes, 2 * length + x, value)
        chroma = value - least
        store(planes, length + x, chroma / larger(value, 1))
        arc_from_red = g + b - r + chroma - least
        store(planes, x, where(g < b, fma(chroma, 6, 0 - arc_from_red), arc_from_red) / larger(chroma, 1))


@helper
def shift_hsv(planes: Array, left: int, right: int, values: Array) -> None:
    _to_hsv(planes, left, right)
    turn, wrap, bias = values[3], values[4], values[5] + f32(_NUDGE)
    hue_shift, saturation_shift, value_shift = values[0] + wrap * f32(values[0] < 0), values[1], values[2]
    to_units, to_sixths, length = turn / f32(6), f32(6) / turn, planes.shape[1]
    for x in range(left, right, LANES):
        hue = floor(fma(load(planes, x), to_units, bias)) + hue_shift
        store(planes, x, where(hue >= wrap, hue - wrap, hue))
        saturation = floor(fma(load(planes, length + x), 255, bias))
        saturation = clamp(saturation + saturation_shift, NEAR_ZERO, 255.0)
        value = clamp(load(planes, 2 * length + x) + value_shift, NEAR_ZERO, 255.0)
        store(planes, length + x, value * saturation * (-1 / 255))
        store(planes, 2 * length + x, value + 0.5)
    for x in range(left, right, LANES):
        hue, drop, value = load_pixels(planes, x)
        # Each clamp is how far a channel lies below the brightest, as a share of the chroma.
        blue = clamp(absolute(fma(hue, to_sixths, -4)) - 1, NEAR_ZERO, 1.0)
        store(planes, x, floor(fma(drop, blue, value)))
        green = clamp(absolute(fma(hue, to_sixths, -2)) - 1, NEAR_ZERO, 1.0)
        store(planes, length + x, floor(fma(drop, green, value)))
        red = clamp(2 - absolute(fma(hue, to_sixths, -3)), NEAR_ZERO, 1.0)
        store(planes, 2 * length + x, floor(fma(drop, red, value)))


@inlined
def _channel(hue: Lanes, own_hue: int, top: Lanes, drop: Lanes) -> Lanes:
    return top - high_product(drop, at_most(excess(arc(hue, own_hue), _SIXTH), _SIXTH)) >> 5


@inlined
def _gained(planes: Array, x: int, turn: int, of_saturation: float, of_value: float) -> tuple[Lanes, ...]:
    """B, G and R as shorts, from what `_to_hsv` left. In between, levels have five bits of fraction."""
    hue, saturation, value = load_pixels(planes, x)
    hue = to_shorts(fma(hue, 30, 0.5 + _NUDGE)) * 364
    hue = hue + (hue >> 12) + turn  # OpenCV's 180 have become 65536
    saturation = at_most(to_shorts(floor(fma(saturation, 255, 0.5 + _NUDGE)) * of_saturation), 255)
    value = at_most(to_shorts(value * of_value), 255)
    top, drop = (value << 5) + 16, high_product(value * (6 << 5), saturation * 257)
    return _channel(hue, 43691, top, drop), _channel(hue, 21845, top, drop), _channel(hue, 0, top, drop)


@helper
def gain_hsv(planes: Array, left: int, right: int, values: Array) -> None:
    _to_hsv(planes, left, right)
    turn, of_saturation, of_value = int(values[0]), values[1], values[2]
    for x in range(left, right, LANES):
        b, g, r = _gained(planes, x, turn, of_saturation, of_value)
        store_pixels(planes, x, from_shorts(b), from_shorts(g), from_shorts(r))


@helper
def gain_hsv_into(address: int, stride: int, planes: Array, width: int, values: Array) -> None:
    """As `gain_hsv` on a whole row, but into three rows of bytes that lie `stride` apart."""
    _to_hsv(planes, 0, width)
    turn, of_saturation, of_value, last = int(values[0]), values[1], values[2], max(width - LANES, 0)
    for start in range(0, width, LANES):
        x = min(start, last)
        b, g, r = _gained(planes, x, turn, of_saturation, of_value)
        store_output(bytes_at(address, width), x, b)
        store_output(bytes_at(address + stride, width), x, g)
        store_output(bytes_at(address + 2 * stride, width), x, r)
