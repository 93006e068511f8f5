"""DispNet's renderer for the CPU: one output row at a time, so that nothing leaves the first-level cache."""

import math

import numpy as np

from augfeed_augment.dispnet.coefficients import FOG_AMOUNT, FOG_SIZE, NOISE
from augfeed_augment.dispnet.cpu_colour import chromatic_step, eigen_step
from augfeed_augment.dispnet.cpu_effects import add_fog, gaussians, shade_and_clamp
from augfeed_augment.jit import Array, Record, exact, f32, i32, inlined, kernel, u64
from augfeed_augment.simd import add_scaled, load_pixel, scaled, store_pixel
from augfeed_augment.vector_math import clamp, split_channels, whole_vectors

_ZERO, _HALF, _ONE = f32(0), f32(0.5), f32(1)


@inlined
def _neighbours(position: float, limit: float, last: int) -> tuple[int, int, float]:
    """The two pixels around a position, and the weight of the second."""
    position = clamp(position, _ZERO, limit)
    low = i32(position)
    return low, i32(min(low + 1, last)), position - f32(low)


@kernel
def _sample_upright(
    view: Record, rows: Array, y: int, starts: Array, weights: Array, line: Array, pixels: Array
) -> None:
    """Bilinear sampling without rotation: blend two source rows once, then their neighbouring pixels."""
    matrix = view["to_source"]
    top, bottom, down = _neighbours(matrix[4] * f32(y) + matrix[5], view["limit"][1], view["height"] - 1)
    first, end = min(starts[0], starts[-1]), min(max(starts[0], starts[-1]) + 6, rows.shape[1])
    upper, lower, blended = rows[top, first:end], rows[bottom, first:end], line[first:end]
    for n in range(len(blended)):
        blended[n] = f32(upper[n]) + down * (f32(lower[n]) - f32(upper[n]))
    for x in range(len(starts)):
        left = scaled(load_pixel(line, starts[x]), _ONE - weights[x])
        store_pixel(pixels, 4 * x, add_scaled(left, load_pixel(line, starts[x] + 3), weights[x]))


@kernel
def _sample_anywhere(view: Record, rows: Array, y: int, pixels: Array) -> None:
    """Bilinear sampling under any geometry, averaged along the line of the motion blur."""
    matrix, steps, stride = view["to_source"], view["blur_steps"], rows.shape[1]
    step_x, step_y, share = matrix[0], matrix[3], _ONE / f32(steps)
    limit_x, limit_y, last_x, last_y = (
        view["limit"][0],
        view["limit"][1],
        view["width"] - 1,
        view["height"] - 1,
    )
    for n in range(len(pixels)):
        pixels[n] = 0
    for step in range(steps):
        along = f32(step) - _HALF * f32(steps - 1)
        start_x = matrix[1] * f32(y) + matrix[2] + along * view["blur_step"][0]
        start_y = matrix[4] * f32(y) + matrix[5] + along * view["blur_step"][1]
        for x in range(len(pixels) // 4):
            left, right, across = _neighbours(step_x * f32(i32(x)) + start_x, limit_x, last_x)
            top, bottom, down = _neighbours(step_y * f32(i32(x)) + start_y, limit_y, last_y)
            upper = scaled(load_pixel(rows, top * stride + 3 * left), _ONE - across)
            upper = add_scaled(upper, load_pixel(rows, top * stride + 3 * right), across)
            lower = scaled(load_pixel(rows, bottom * stride + 3 * left), _ONE - across)
            lower = add_scaled(lower, load_pixel(rows, bottom * stride + 3 * right), across)
            total = add_scaled(load_pixel(pixels, 4 * x), upper, (_ONE - down) * share)
            store_pixel(pixels, 4 * x, add_scaled(total, lower, down * share))


@kernel
def _rescale(values: Array, scale: float, offset: float) -> None:
    for x in range(len(values)):
        values[x] = values[x] * scale + offset


@kernel
def _store(values: Array, normals: Array, noise: float, mean: float, out: Array) -> None:
    for x in range(len(out)):
        out[x] = values[x] + noise * normals[x] - mean


@kernel
def render_view(image: Array, views: Array, out: Array) -> None:
    """Renders views[0] from a uint8 (H, W, 3) image into `out`, float32 (3, h, w)."""
    view, (_, height, width) = views[0], out.shape
    rows, matrix, plain = image.reshape(image.shape[0], 3 * image.shape[1]), view["to_source"], view["plain"]
    upright = matrix[1] == 0 and matrix[3] == 0 and view["blur_steps"] == 1
    starts, weights = np.empty(width, np.int32), np.empty(width, np.float32)
    for x in range(width):
        left, _, weights[x] = _neighbours(matrix[0] * f32(x) + matrix[2], view["limit"][0], view["width"] - 1)
        starts[x] = 3 * left
    line = np.zeros(rows.shape[1] + 4, np.float32)  # the last pixel's neighbour is loaded, at weight 0
    padded = whole_vectors(width)
    pixels = np.zeros(4 * padded, np.float32)
    planes, scratch = np.empty((3, padded), np.float32), np.empty((3, padded), np.float32)
    words, normals = np.empty(width + width % 2, np.uint32), np.zeros(width + width % 2, np.float32)

    for y in range(height):
        if upright:
            _sample_upright(view, rows, y, starts, weights, line, pixels)
        else:
            _sample_anywhere(view, rows, y, pixels)
        split_channels(pixels, planes[0], planes[1], planes[2])
        for channel in range(3):
            _rescale(planes[channel], view["scale"], view["offset"][channel])
        if view["eigen"]:
            eigen_step(view, planes, scratch)
        if view["chromatic"]:
            chromatic_step(view, planes, scratch)
        if plain[FOG_AMOUNT] != 0 and plain[FOG_SIZE] != 0:
            add_fog(view, planes, y)
        for channel in range(3):
            if view["effects"]:
                shade_and_clamp(view, planes[channel], y)
            if plain[NOISE] > 0:
                gaussians(view, channel * height + y, words, normals)
            _store(planes[channel], normals, plain[NOISE], view["mean"][channel], out[channel, y])


@exact
def _nearest_pixels(truth: Record, y: int, places: Array) -> None:
    """The flat index of the source pixel under each output pixel of a row, or -1 outside the source."""
    matrix, width, height = truth["to_source"], truth["width"], truth["height"]
    step_x, step_y = matrix[0], matrix[3]
    start_x, start_y = matrix[1] * f32(y) + matrix[2], matrix[4] * f32(y) + matrix[5]
    for x in range(len(places)):
        column, row = step_x * f32(i32(x)) + start_x + _HALF, step_y * f32(i32(x)) + start_y + _HALF
        inside = (column >= 0) & (column < f32(width)) & (row >= 0) & (row < f32(height))
        places[x] = i32(row) * width + i32(column) if inside else -1


@exact
def _mix(mixing: Array, y: int, first: Array, second: Array, valid: Array, out: Array) -> None:
    from_x, start, from_first, from_second = mixing[0], mixing[1] * f32(y) + mixing[2], mixing[3], mixing[4]
    for x in range(len(out)):
        value = from_x * f32(i32(x)) + start + from_first * first[x] + from_second * second[x]
        out[x] = value if valid[x] else _ZERO


@exact
def render_truth(source: Array, truths: Array, out: Array, valid: Array) -> None:
    """Renders truths[0] from float32 (C, H, W) into `out`, (C, h, w), and `valid`, (1, h, w)."""
    truth, (channels, height, width) = truths[0], out.shape
    planes = source.reshape(channels, source.shape[1] * source.shape[2])
    places, values = np.empty(width, np.int32), np.zeros((2, width), np.float32)
    first, second = values[0], values[1]
    for y in range(height):
        _nearest_pixels(truth, y, places)
        for channel in range(channels):
            for x in range(width):
                values[channel, x] = planes[channel, u64(places[x])] if places[x] >= 0 else f32(math.nan)
        known = valid[0, y]
        for x in range(width):
            known[x] = abs(first[x]) + abs(second[x]) < f32(math.inf)
        for channel in range(channels):
            _mix(truth["mixing"][channel], y, first, second, known, out[channel, y])
