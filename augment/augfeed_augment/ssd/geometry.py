"""Where a plan puts pixels. The arithmetic is Caffe's, in float32, because it decides truncations."""

import math
from typing import NamedTuple

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel
from augfeed_augment.ssd.settings import FIT_AND_PAD, FIT_SMALL_SIZE, NO_RESIZE, WARP


class Axis(NamedTuple):
    """One axis of the way from source image to output, in pixels."""

    source: int  # the source image's length
    origin: int  # where the sampled crop starts in the source; negative in a zoom-out's fill
    extent: int  # the sampled crop's length
    resized: int
    pad_before: int
    padded: int  # the length with padding on both sides
    shift: int  # where the fixed-size crop starts in that
    output: int
    flip: int


@helper
def canvas_length(plan: Record, axis: int) -> int:
    return int(f32(plan["source_size"][axis]) * plan["expand_ratio"])


@kernel
def crop_span(plan: Record, axis: int) -> tuple[int, int]:
    """The first pixel and the length of the sampled window on the canvas."""
    canvas = canvas_length(plan, axis)
    low, high = plan["window"][axis] * f32(canvas), plan["window"][axis + 2] * f32(canvas)
    first = min(int(low), canvas - 1)
    return first, max(1, min(int(high - low), canvas - first))


@helper
def fitted_length(settings: Record, width: int, height: int, axis: int) -> float:
    """The length that resizing gives an image of this size, before it is floored."""
    mode, target = settings["resize_mode"], settings["size"]
    if mode == NO_RESIZE:
        return f32(height if axis else width)
    if mode == WARP:
        return f32(target[axis])
    aspect, target_aspect = f32(width) / f32(height), f32(target[0]) / f32(target[1])
    width_fits = aspect < target_aspect if mode == FIT_SMALL_SIZE else aspect > target_aspect
    if width_fits:
        return f32(f32(target[0]) / aspect if axis else target[0])
    return f32(target[1] if axis else aspect * f32(target[1]))


@helper
def axis_of(settings: Record, plan: Record, axis: int) -> Axis:
    first, extent = crop_span(plan, axis)
    resized = max(1, math.floor(fitted_length(settings, crop_span(plan, 0)[1], crop_span(plan, 1)[1], axis)))
    padded = int(settings["size"][axis]) if settings["resize_mode"] == FIT_AND_PAD else resized
    if settings["resize_mode"] == FIT_SMALL_SIZE:
        resized = padded = max(resized, settings["size"][axis])  # rounding may lose a pixel of an exact fit
    # Adding 0 widens to Numba's default integer, which keeps every Axis of one type.
    return Axis(
        plan["source_size"][axis] + 0,
        first - plan["expand_offset"][axis],
        extent + 0,
        resized + 0,
        (padded - resized) // 2,
        padded + 0,
        plan["crop_offset"][axis] + 0,
        settings["crop"][axis] + 0 if settings["crop"][axis] else padded + 0,
        1 if axis == 0 and plan["mirror"] else 0,
    )


@kernel
def locate(settings: Array, plans: Array) -> tuple[Array, Array]:
    """Each output's (height, width), and its 2 x 3 map from output to source pixel centres."""
    sizes = np.empty((len(plans), 2), np.int32)
    to_source = np.zeros((len(plans), 2, 3), np.float32)
    for n in range(len(plans)):
        for index in range(2):
            axis = axis_of(settings[0], plans[n], index)
            step = axis.extent / axis.resized
            first = axis.shift - axis.pad_before + (axis.output - 1 if axis.flip else 0)
            sizes[n, 1 - index] = axis.output
            to_source[n, index, index] = -step if axis.flip else step
            to_source[n, index, 2] = (first + 0.5) * step - 0.5 + axis.origin
    return sizes, to_source
