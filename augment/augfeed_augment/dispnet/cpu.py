"""DispNet's renderer for the CPU: one output row at a time, so that nothing leaves the first-level cache."""

import numpy as np
from numba import carray

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import Array, Record, helper, i32, kernel, u32, u64
from augfeed_augment.cpu.simd import LANES
from augfeed_augment.cpu.simd_memory import (
    load,
    pointer,
    scratch_rows,
    store,
    store_output,
)
from augfeed_augment.dispnet import statistics
from augfeed_augment.dispnet.coefficients import FOG_AMOUNT, FOG_SIZE, NOISE, SHADOW_STRENGTH
from augfeed_augment.dispnet.cpu_colour import PLANES, chromatic_step, eigen_step
from augfeed_augment.dispnet.cpu_effects import add_fog, shade_and_clamp, store_with_noise
from augfeed_augment.dispnet.cpu_sampling import CORNER_ROWS, locate_upright, sample_anywhere, sample_upright
from augfeed_augment.dispnet.cpu_truth import render_truth


@helper
def _scale(view: Record, planes: Array, count: int) -> None:
    for channel in range(3):
        for x in range(0, count, LANES):
            store(planes[channel], x, fma(load(planes[channel], x), view["scale"], view["offset"][channel]))


@helper
def _render_rows(view: Record, image: Array, scratch: tuple[Array, ...], out: Array) -> None:
    (starts, weights, line, corners, planes), (_, height, width) = scratch, out.shape
    matrix, plain = view["to_source"], view["plain"]
    upright = matrix[1] == 0 and matrix[3] == 0 and view["blur_steps"] == 1
    foggy = plain[FOG_AMOUNT] != 0 and plain[FOG_SIZE] != 0
    # A colour step ends with the clamp that the effects end with.
    settled = (view["eigen"] or view["chromatic"]) and not foggy and plain[SHADOW_STRENGTH] == 0
    locate_upright(view, u64(0), width, u64(3), starts[0], weights[0])
    locate_upright(view, u64(1), height, u64(1), starts[1], weights[1])

    for y in range(height):
        if upright:
            top, down = starts[1, y] + 0, weights[1, y]
            sample_upright(view, image, top, down, starts[0, :width], weights[0], line[0], planes)
        else:
            sample_anywhere(view, image, y, corners, planes)
        if view["eigen"]:
            eigen_step(view, planes, width)
        else:
            _scale(view, planes, width)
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


@kernel
def render_jobs(views: Array, truths: Array, kept: Array) -> None:
    for n in range(len(views)):
        view = views[n]
        if statistics.is_missing(view):
            image = carray(pointer(view["source_address"]), (view["height"], view["width"], i32(3)), np.uint8)
            statistics.measure(image, views[n : n + 1])
    statistics.pool(views, kept)
    for n in range(len(views)):
        view = views[n]
        height, width = view["out_height"], view["out_width"]
        scratch = (
            np.empty((2, max(height, width) + LANES), np.uint32),
            scratch_rows(u32(2), max(height, width) + 0),
            scratch_rows(u32(1), 3 * view["width"]),
            np.empty((CORNER_ROWS, (width // LANES + 1) * LANES), np.uint32),
            scratch_rows(u32(PLANES), width + 0),
        )
        pixels = carray(pointer(view["source_address"]), 3 * view["height"] * view["width"], np.uint8)
        out = carray(pointer(view["output_address"]), (i32(3), height, width), np.float32)
        _render_rows(view, pixels, scratch, out)
    for n in range(len(truths)):
        truth = truths[n]
        channels, height, width = truth["channels"], truth["out_height"], truth["out_width"]
        render_truth(
            truth,
            carray(
                pointer(truth["source_address"]), (channels + 0, truth["height"] * truth["width"]), np.float32
            ),
            np.zeros(width + LANES, np.uint32),
            scratch_rows(u32(2), width + 0),
            carray(pointer(truth["output_address"]), (channels, height, width), np.float32),
            carray(pointer(truth["valid_address"]), (i32(1), height, width), np.bool_),
        )
