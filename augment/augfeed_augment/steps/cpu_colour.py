"""The layers that are not sources, on the CPU. Each changes part of one row, and leaves whole levels.

They may write up to a vector past the end of that part. The roundings are those of Pillow and OpenCV.
"""

import math

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import Array, Record, f32, helper, inlined, u32
from augfeed_augment.cpu.simd import (
    LANES,
    Lanes,
    counting,
    floor,
    larger,
    smaller,
    to_floats,
    where,
)
from augfeed_augment.cpu.simd_memory import load, load_pixels, store, store_pixels
from augfeed_augment.cpu.vector_math import NEAR_ZERO, clamp, exp2, hash32, log2
from augfeed_augment.steps import layers
from augfeed_augment.steps.cpu_hsv import gain_hsv, shift_hsv
from augfeed_augment.steps.stencils import copy_through

# Noise is the sum of a hash's four bytes, whose mean and deviation these are.
_NOISE_MEAN, _NOISE_DEVIATION = 510, math.sqrt(4 * (256**2 - 1) / 12)


@inlined
def _level(value: Lanes) -> Lanes:
    return floor(clamp(value, NEAR_ZERO, 255.0))


@helper
def _saturate(planes: Array, left: int, right: int, factor: float) -> None:
    for x in range(left, right, LANES):
        b, g, r = load_pixels(planes, x)
        start = floor(fma(r, 19595 / 65536, fma(g, 38470 / 65536, fma(b, 7471 / 65536, 0.5))))
        b, g, r = start + (b - start) * factor, start + (g - start) * factor, start + (r - start) * factor
        store_pixels(planes, x, _level(b), _level(g), _level(r))


@helper
def _shuffle(planes: Array, left: int, right: int, values: Array) -> None:
    length = planes.shape[1]
    b, g, r = int(values[0]) * length, int(values[1]) * length, int(values[2]) * length
    for x in range(left, right, LANES):
        store_pixels(planes, x, load(planes, b + x), load(planes, g + x), load(planes, r + x))


@helper
def _change_channel(layer: Record, channel: int, y: int, left: int, right: int, planes: Array) -> None:
    kind, values, row = layer["kind"], layer["values"], planes[channel]
    first, second = values[0], values[1]
    if kind == layers.BRIGHTNESS:
        for x in range(left, right, LANES):
            store(row, x, floor(smaller(load(row, x) * first, 255)))
    elif kind == layers.CONTRAST:
        for x in range(left, right, LANES):
            store(row, x, _level(second + (load(row, x) - second) * first))
    elif kind == layers.LINEAR:
        for x in range(left, right, LANES):
            store(row, x, _level(fma(load(row, x), first, second)))
    elif kind == layers.MIX:
        other = planes[channel + 3]
        for x in range(left, right, LANES):
            store(row, x, floor(load(row, x) + (load(other, x) - load(row, x)) * first))
    elif kind == layers.GAMMA:
        white = f32(255.999) * values[1 + channel]
        for x in range(left, right, LANES):
            power = exp2(log2(load(row, x) * (1 / 255), first))
            store(row, x, where(load(row, x) > 0, _level(power * white), 0))
    elif kind == layers.NOISE:
        start = u32(second) + (((layer["view"] * 3 + channel) << 14) + y) * 0x8003
        key, scale = u32(values[2]), first * f32(1 / _NOISE_DEVIATION)
        for x in range(left, right, LANES):
            word = hash32(hash32(counting(start + x)) ^ key)
            word = (word & 0x00FF00FF) + (word >> 8 & 0x00FF00FF)
            draw = to_floats((word & 0xFFFF) + (word >> 16)) - _NOISE_MEAN
            store(row, x, _level(load(row, x) + draw * scale + 0.5))
    else:
        level = larger(values[channel], 0)
        for x in range(left, right, LANES):
            store(row, x, level)


@helper
def take_means(layer: Record, means: Array) -> None:
    """Puts what a layer's probes measured into its values."""
    values, kind, first, end = layer["values"], layer["kind"], layer["first_mean"], layer["end_mean"]
    if kind != layers.CONTRAST and kind != layers.MEAN_FILL:
        return
    b, g, r, count = f32(0), f32(0), f32(0), f32(end - first)
    for probe in range(first, end):
        b, g, r = b + means[probe, 0], g + means[probe, 1], r + means[probe, 2]
    if kind == layers.CONTRAST:
        values[1] = int((r * f32(0.299) + g * f32(0.587) + b * f32(0.114)) / count + f32(0.5))
    else:
        values[0], values[1], values[2] = int(b / count), int(g / count), int(r / count)


@helper
def change(layer: Record, y: int, left: int, right: int, planes: Array) -> None:
    """`planes` starts at the layer's depth."""
    kind, values = layer["kind"], layer["values"]
    if kind == layers.SATURATION:
        _saturate(planes, left, right, values[0])
    elif kind == layers.HSV:
        shift_hsv(planes, left, right, values)
    elif kind == layers.HSV_GAIN:
        gain_hsv(planes, left, right, values)
    elif kind == layers.STENCIL:
        for channel in range(3):
            copy_through(layer, y, planes[channel + 3], planes[channel])
    elif kind == layers.SHUFFLE:
        _shuffle(planes, left, right, values)
    else:
        for channel in range(3):
            _change_channel(layer, channel, y, left, right, planes)
