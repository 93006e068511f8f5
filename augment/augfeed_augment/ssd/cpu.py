"""SSD's renderer for the CPU: one output row at a time, so that nothing leaves the first-level cache."""

import numpy as np
from numba import carray

from augfeed_augment.cpu.jit import Array, Record, helper, i32, inlined, kernel, u32, u64
from augfeed_augment.cpu.simd import LANES, absolute, floor, larger, smaller, where
from augfeed_augment.cpu.simd_memory import (
    PIXELS,
    copy_bytes,
    gather_pixels,
    load,
    load_bytes,
    load_inner_bytes,
    load_weights,
    pointer,
    prefetch,
    scratch_rows,
    store,
    store_channels,
    store_output,
)
from augfeed_augment.cpu.vector_math import clamp
from augfeed_augment.ssd.jobs import job_axis, make_jobs
from augfeed_augment.ssd.taps import COVER, FIRST, PADDED, WEIGHTS, fill_table

_WHITE = 255.0
Span = tuple[int, int]  # the first source column that is read, and the end


@inlined
def _blend_rows(image: Array, top: int, stride: int, weights: Array, taps: int, line: Array) -> None:
    """The vertical pass, on interleaved bytes. Its last vector must end within the image."""
    for n in range(0, len(line), LANES):
        prefetch(image, top + (taps + 1) * stride + n)
        prefetch(image, top + (taps + 2) * stride + n)
        total = load_inner_bytes(image, top + n) * weights[0]
        for tap in range(1, taps):
            total = total + load_inner_bytes(image, top + tap * stride + n) * weights[tap]
        store(line, n, total)


@helper
def _blend_last_rows(image: Array, top: int, stride: int, weights: Array, line: Array) -> None:
    """The same, but slower, as it stops at the image's end."""
    for n in range(0, len(line), LANES):
        total = load_bytes(image, top + n) * weights[0]
        for tap in range(1, len(weights)):
            total = total + load_bytes(image, top + tap * stride + n) * weights[tap]
        store(line, n, total)


@inlined
def _level_range(brightness: float, contrast: float) -> tuple[float, float]:
    """Where black and white end up. Clamping to these is clamping before, between and after the two steps."""
    black, white = min(max(brightness, 0.0), _WHITE), min(max(_WHITE + brightness, 0.0), _WHITE)
    return min(black * contrast, _WHITE), min(white * contrast, _WHITE)


@inlined
def _blend_columns(job: Record, line: Array, starts: Array, weights: Array, taps: int, planes: Array) -> None:
    """The horizontal pass, then brightness and contrast."""
    brightness, contrast = job["brightness"], job["contrast_before"]
    low, high = _level_range(brightness, contrast) if job["adjusts_levels"] else (-np.inf, np.inf)
    for x in range(0, len(starts), PIXELS):
        total = gather_pixels(line, 0, starts, x) * load_weights(weights[0], x)
        for tap in range(1, taps):
            total = total + gather_pixels(line, 3 * tap, starts, x) * load_weights(weights[tap], x)
        store_channels(planes, x, clamp(total * contrast + brightness * contrast, low, high))


@helper
def _resample_row(
    job: Record,
    image: Array,
    entry: Array,
    read: Span,
    starts: Array,
    weights: Array,
    line: Array,
    planes: Array,
) -> None:
    """Each common number of taps gets its own unrolled loop."""
    stride, across, down = 3 * job_axis(job, 0).source, job["taps"][0], job["taps"][1]
    top, shares, used = (
        i32(entry[FIRST]) * stride + 3 * read[0],
        entry[WEIGHTS:],
        line[: 3 * (read[1] - read[0])],
    )
    if top + (down - 1) * stride + len(used) + LANES > len(image):
        _blend_last_rows(image, top, stride, shares, used)
    elif down == 1:
        _blend_rows(image, top, stride, shares, i32(1), used)
    elif down == 2:
        _blend_rows(image, top, stride, shares, i32(2), used)
    elif down == 3:
        _blend_rows(image, top, stride, shares, i32(3), used)
    elif down == 4:
        _blend_rows(image, top, stride, shares, i32(4), used)
    elif down == 8:
        _blend_rows(image, top, stride, shares, i32(8), used)
    else:
        _blend_rows(image, top, stride, shares, down, used)
    if across == 1:
        _blend_columns(job, line, starts, weights, i32(1), planes)
    elif across == 2:
        _blend_columns(job, line, starts, weights, i32(2), planes)
    elif across == 3:
        _blend_columns(job, line, starts, weights, i32(3), planes)
    elif across == 4:
        _blend_columns(job, line, starts, weights, i32(4), planes)
    elif across == 8:
        _blend_columns(job, line, starts, weights, i32(8), planes)
    else:
        _blend_columns(job, line, starts, weights, across, planes)


@helper
def _adjust_hsv(job: Record, planes: Array, count: int) -> None:
    """Hues are in sixths of a turn. The planes carry hue, chroma and value from one loop to the next."""
    blue, green, red = planes[0], planes[1], planes[2]
    saturation, turn, contrast = job["saturation"], job["hue"], job["contrast_after"]
    for x in range(0, count, LANES):
        b, g, r = load(blue, x), load(green, x), load(red, x)
        value = larger(larger(b, g), r)
        chroma = value - smaller(smaller(b, g), r)
        rise = where(value == r, g - b, where(value == g, b - r, r - g))
        sector = where(value == r, turn, where(value == g, turn + 2, turn + 4))
        store(blue, x, sector + rise / larger(chroma, 1e-6))
        store(green, x, smaller(chroma * saturation, value) * contrast)
        store(red, x, value * contrast)
    for x in range(0, count, LANES):
        hue, chroma, value = load(blue, x), load(green, x), load(red, x)
        hue = hue - 6 * floor(hue * (1 / 6))
        # Each clamp is how far a channel lies below the brightest, as a share of the chroma.
        store(blue, x, smaller(value - chroma * clamp(absolute(hue - 4) - 1, 0.0, 1.0), _WHITE))
        store(green, x, smaller(value - chroma * clamp(absolute(hue - 2) - 1, 0.0, 1.0), _WHITE))
        store(red, x, smaller(value - chroma * clamp(2 - absolute(hue - 3), 0.0, 1.0), _WHITE))


@helper
def _store_over_fill(values: Array, covers: Array, row_cover: float, fill: float, out: Array) -> None:
    last = max(len(out) - LANES, 0)  # to store some pixels twice is faster than to store part of a vector
    for start in range(0, len(out), LANES):
        x = min(start, last)
        store_output(out, x, (fill + 0.5) + load(covers, x) * row_cover * (load(values, x) - fill))


@helper
def _paint_background(
    job: Record, columns: Array, rows: Array, narrower: bool, lines: Array, out: Array
) -> None:
    """The fill and the padding, on all rows that the image does not span."""
    for channel in range(len(out)):
        for x in range(len(columns)):
            lines[0, x] = job["pad"][channel] if columns[x, PADDED] else job["fill"][channel]
            lines[1, x] = job["pad"][channel]
        for y in range(len(rows)):
            if narrower or rows[y, COVER] == 0:
                copy_bytes(lines[1 if rows[y, PADDED] else 0], out[channel, y])


@helper
def _render_image(
    job: Record, image: Array, columns: Array, rows: Array, read: Span, scratch: tuple[Array, ...], out: Array
) -> None:
    starts, lines, line, weights, planes = scratch
    left, right = 0, len(columns)
    while left < right and columns[left, COVER] == 0:
        left += 1
    while left < right and columns[right - 1, COVER] == 0:
        right -= 1
    _paint_background(job, columns, rows, right - left < len(columns), lines, out)
    count, columns, covers = right - left, columns[left:right], planes[3]
    for x in range(count):
        starts[x], covers[x] = 3 * max(i32(columns[x, FIRST]) - read[0], 0), columns[x, COVER]
        for tap in range(len(weights)):
            weights[tap, x] = columns[x, u64(WEIGHTS + tap)]

    for y in range(len(rows)):
        if count == 0 or rows[y, COVER] == 0:
            continue
        _resample_row(job, image, rows[y], read, starts[:count], weights, line[0], planes)
        if job["adjusts_hsv"]:
            _adjust_hsv(job, planes, count)
        for channel in range(len(out)):
            values, fill = planes[job["channel_order"][channel]], job["fill"][channel]
            _store_over_fill(values, covers, rows[y, COVER], fill, out[channel, y, left:right])


@kernel
def render_plans(settings: Array, plans: Array, images: Array, outputs: Array) -> None:
    # A record does not keep its array alive, but this loop does.
    for job in make_jobs(settings, plans, images, outputs)[0]:
        x, y = job_axis(job, 0), job_axis(job, 1)
        columns = np.zeros((x.output, WEIGHTS + job["taps"][0]), np.float32)
        rows = np.zeros((y.output, WEIGHTS + job["taps"][1]), np.float32)
        read = fill_table(columns, job["filter"], x, job["pad_mode"], np.empty(job["filter_taps"][0]))
        fill_table(rows, job["filter"], y, job["pad_mode"], np.empty(job["filter_taps"][1]))
        scratch = (
            np.zeros(x.output + PIXELS, np.uint32),
            np.empty((2, x.output), np.uint8),
            scratch_rows(u32(1), 3 * (read[1] - read[0])),
            scratch_rows(u32(job["taps"][0]), x.output),
            scratch_rows(u32(4), x.output),
        )
        image = carray(pointer(job["image_address"]), 3 * x.source * y.source, np.uint8)
        out = carray(pointer(job["output_address"]), (job["channels"] + 0, y.output, x.output), np.uint8)
        _render_image(job, image, columns, rows, read, scratch, out)
