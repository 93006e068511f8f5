"""DispNet's renderer for the CPU: one output row at a time, so that nothing leaves the first-level cache."""

import math

import numpy as np

from augfeed_augment.dispnet.coefficients import FOG_AMOUNT, FOG_SIZE, NOISE, SHADOW_STRENGTH
from augfeed_augment.dispnet.cpu_colour import PLANES, chromatic_step, eigen_step
from augfeed_augment.dispnet.cpu_effects import add_fog, shade_and_clamp, store_with_noise
from augfeed_augment.jit import Array, Record, exact, f32, helper, i32, inlined, kernel, u32
from augfeed_augment.simd import LANES, absolute, counting, to_floats, to_words, where
from augfeed_augment.simd_memory import (
    gather,
    load,
    load_bytes,
    load_channels,
    load_pixel,
    prefetch,
    scratch_rows,
    store,
    store_output,
)

_ZERO, _HALF, _ONE = f32(0), f32(0.5), f32(1)


@inlined
def _neighbours(position: float, limit: float, last: int) -> tuple[int, int, float]:
    """The two pixels around a position, and the weight of the second. NaN counts as 0."""
    position = position if position > 0 else _ZERO
    position = position if position < limit else limit
    low = i32(position)
    return low, i32(min(low + 1, last)), position - f32(low)


@kernel
def _sample_upright(
    view: Record, image: Array, y: int, starts: Array, weights: Array, line: Array, pixels: Array
) -> None:
    """Bilinear sampling without rotation: blend two source rows once, then their neighbouring pixels."""
    matrix, stride = view["to_source"], 3 * view["width"]
    top, bottom, down = _neighbours(matrix[4] * f32(y) + matrix[5], view["limit"][1], view["height"] - 1)
    first, end = min(starts[0], starts[-1]), min(max(starts[0], starts[-1]) + 6, stride)
    for n in range(first // LANES * LANES, end, LANES):
        prefetch(image, (bottom + 1) * stride + n)
        upper = load_bytes(image, top * stride + n)
        store(line, n, upper + down * (load_bytes(image, bottom * stride + n) - upper))
    for x in range(len(starts)):
        left = load_pixel(line, starts[x])
        store(pixels, 4 * x, left + weights[x] * (load_pixel(line, starts[x] + 3) - left))


@kernel
def _sample_anywhere(view: Record, image: Array, y: int, pixels: Array) -> None:
    """Bilinear sampling under any geometry, averaged along the line of the motion blur."""
    matrix, steps, stride = view["to_source"], view["blur_steps"], 3 * view["width"]
    step_x, step_y, share = matrix[0], matrix[3], _ONE / f32(steps)
    limit_x, limit_y = view["limit"][0], view["limit"][1]
    last_x, last_y = view["width"] - 1, view["height"] - 1
    for n in range(len(pixels)):
        pixels[n] = 0
    for step in range(steps):
        along = f32(step) - _HALF * f32(steps - 1)
        start_x = matrix[1] * f32(y) + matrix[2] + along * view["blur_step"][0]
        start_y = matrix[4] * f32(y) + matrix[5] + along * view["blur_step"][1]
        for x in range(view["out_width"]):
            left, right, across = _neighbours(step_x * f32(x) + start_x, limit_x, last_x)
            top, bottom, down = _neighbours(step_y * f32(x) + start_y, limit_y, last_y)
            upper, lower = (
                load_pixel(image, top * stride + 3 * left),
                load_pixel(image, bottom * stride + 3 * left),
            )
            upper = upper + across * (load_pixel(image, top * stride + 3 * right) - upper)
            lower = lower + across * (load_pixel(image, bottom * stride + 3 * right) - lower)
            store(pixels, 4 * x, load_pixel(pixels, 4 * x) + share * (upper + down * (lower - upper)))


@kernel
def _split_and_scale(view: Record, pixels: Array, planes: Array, count: int) -> None:
    scale, offset = view["scale"], view["offset"]
    for x in range(0, count, LANES):
        b, g, r = load_channels(pixels, 4 * x)
        store(planes[0], x, b * scale + offset[0])
        store(planes[1], x, g * scale + offset[1])
        store(planes[2], x, r * scale + offset[2])


@kernel
def _render_rows(view: Record, image: Array, scratch: tuple[Array, ...], out: Array) -> None:
    (starts, weights, line, pixels, planes), (_, height, width) = scratch, out.shape
    matrix, plain = view["to_source"], view["plain"]
    upright = matrix[1] == 0 and matrix[3] == 0 and view["blur_steps"] == 1
    foggy = plain[FOG_AMOUNT] != 0 and plain[FOG_SIZE] != 0
    # A colour step ends with the clamp that the effects end with.
    settled = (view["eigen"] or view["chromatic"]) and not foggy and plain[SHADOW_STRENGTH] == 0
    for x in range(width):
        left, _, weights[0, x] = _neighbours(
            matrix[0] * f32(x) + matrix[2], view["limit"][0], view["width"] - 1
        )
        starts[x] = 3 * left

    for y in range(height):
        if upright:
            _sample_upright(view, image, y, starts, weights[0], line[0], pixels[0])
        else:
            _sample_anywhere(view, image, y, pixels[0])
        if view["eigen"]:
            eigen_step(view, pixels[0], planes, width)
        else:
            _split_and_scale(view, pixels[0], planes, width)
        if view["chromatic"]:
            chromatic_step(view, planes, width)
        if foggy:
            add_fog(view, planes, width, y)
        if view["effects"] and not settled:
            shade_and_clamp(view, planes, width, y)
        for channel in range(3):
            if plain[NOISE] > 0:
                store_with_noise(view, planes, channel, y, out[channel, y])
            else:
                for x in range(0, width, LANES):
                    store_output(out[channel, y], x, load(planes[channel], x) - view["mean"][channel])


@exact
def render_view(image: Array, views: Array, out: Array) -> None:
    """Renders views[0] from a uint8 (H, W, 3) image into `out`, float32 (3, h, w)."""
    width = out.shape[2]
    scratch = (
        np.empty(width, np.int32),
        scratch_rows(u32(1), width),
        scratch_rows(u32(1), 3 * image.shape[1]),
        scratch_rows(u32(1), 4 * (width + LANES)),
        scratch_rows(u32(PLANES), width),
    )
    _render_rows(views[0], image, scratch, out)


@helper
def _truth_row(truth: Record, source: Array, y: int, out: Array, valid: Array) -> None:
    """Takes the nearest source pixel. `source` must not be empty."""
    matrix, width, height = truth["to_source"], truth["width"], truth["height"]
    start_x, start_y = matrix[1] * f32(y) + matrix[2], matrix[4] * f32(y) + matrix[5]
    ahead = i32(start_y + 2) * width + i32(start_x)
    for x in range(0, len(valid), LANES):
        at = to_floats(counting(x))
        column, row = matrix[0] * at + start_x + 0.5, matrix[3] * at + start_y + 0.5
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        places = to_words(where(inside, row, 0)) * width + to_words(where(inside, column, 0))
        prefetch(source, ahead + i32(matrix[0] * f32(x)))
        prefetch(out, (y + 1) * len(valid) + x)
        first = where(inside, gather(source[0], places), math.nan)
        second = gather(source[1], places) if len(source) == 2 else at * 0
        known = absolute(first) + absolute(second) < math.inf
        for channel in range(len(source)):
            mix = truth["mixing"][channel]
            value = mix[0] * at + (mix[1] * f32(y) + mix[2]) + mix[3] * first + mix[4] * second
            store_output(out[channel, y], x, where(absolute(first) + absolute(second) < math.inf, value, 0))
        store_output(valid, x, known)


@exact
def render_truth(source: Array, truths: Array, out: Array, valid: Array) -> None:
    """Renders truths[0] from float32 (C, H, W) into `out`, (C, h, w), and `valid`, (1, h, w)."""
    # Places outside the source read its first pixel, so it needs one.
    readable = source if source.size else np.empty((len(source), 1, 1), np.float32)
    for y in range(out.shape[1]):
        _truth_row(truths[0], readable, y, out, valid[0, y])
