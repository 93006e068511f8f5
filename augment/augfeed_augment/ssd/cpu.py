"""SSD's renderer for the CPU: one output row at a time, so that nothing leaves the first-level cache."""

import numpy as np

from augfeed_augment.jit import Array, Record, f32, i32, inlined, kernel, u64
from augfeed_augment.simd import add_scaled, load_pixel, scaled, store_pixel
from augfeed_augment.ssd.jobs import table_of
from augfeed_augment.ssd.taps import COVER, FIRST, PADDED, WEIGHTS
from augfeed_augment.vector_math import clamp, larger, smaller, split_channels, whole_vectors

_ZERO, _ONE, _WHITE = f32(0), f32(1), f32(255)


@kernel
def _blend_rows(image: Array, entry: Array, start: int, blended: Array) -> None:
    """The vertical pass, on interleaved bytes from column byte `start` on; two taps for each sweep."""
    top, taps, start = u64(entry[FIRST]), len(entry) - WEIGHTS, u64(start)
    odd = taps % 2
    upper, lower = entry[WEIGHTS], entry[WEIGHTS + 1 - odd]
    if odd:
        for n in range(len(blended)):
            blended[n] = upper * f32(image[top, start + u64(n)])
    else:
        for n in range(len(blended)):
            at = start + u64(n)
            blended[n] = upper * f32(image[top, at]) + lower * f32(image[top + u64(1), at])
    for tap in range(2 - odd, taps, 2):
        row, upper, lower = top + u64(tap), entry[WEIGHTS + tap], entry[WEIGHTS + tap + 1]
        for n in range(len(blended)):
            at = start + u64(n)
            blended[n] = blended[n] + upper * f32(image[row, at]) + lower * f32(image[row + u64(1), at])


@inlined
def _sum_taps(blended: Array, starts: Array, table: Array, taps: int, pixels: Array) -> None:
    for x in range(len(starts)):
        start = starts[x]
        total = scaled(load_pixel(blended, start), table[x, WEIGHTS])
        for tap in range(1, taps):
            total = add_scaled(total, load_pixel(blended, start + 3 * tap), table[x, u64(WEIGHTS + tap)])
        store_pixel(pixels, 4 * x, total)


@kernel
def _blend_columns(blended: Array, starts: Array, table: Array, pixels: Array) -> None:
    """The horizontal pass. Each common number of taps gets its own unrolled loop."""
    taps = table.shape[1] - WEIGHTS
    if taps == 1:
        _sum_taps(blended, starts, table, i32(1), pixels)
    elif taps == 2:
        _sum_taps(blended, starts, table, i32(2), pixels)
    elif taps == 4:
        _sum_taps(blended, starts, table, i32(4), pixels)
    elif taps == 8:
        _sum_taps(blended, starts, table, i32(8), pixels)
    else:
        _sum_taps(blended, starts, table, i32(taps), pixels)


@kernel
def _adjust_levels(values: Array, brightness: float, contrast: float) -> None:
    for n in range(len(values)):
        brightened = clamp(clamp(values[n], _ZERO, _WHITE) + brightness, _ZERO, _WHITE)
        values[n] = smaller(brightened * contrast, _WHITE)


@inlined
def _dip(hue: float, channel_hue: float) -> float:
    """How far a channel lies below the brightest, as a share of the chroma. Hues are in sixths of a turn."""
    distance = abs(hue - channel_hue)
    return clamp(smaller(distance, f32(6) - distance) - _ONE, _ZERO, _ONE)


@kernel
def _adjust_hsv(
    blue: Array, green: Array, red: Array, saturation: float, turn: float, contrast: float
) -> None:
    for x in range(len(blue)):
        b, g, r = blue[x], green[x], red[x]
        value = larger(larger(b, g), r)
        chroma = value - smaller(smaller(b, g), r)
        rise = g - b if value == r else b - r if value == g else r - g
        sector = _ZERO if value == r else f32(2) if value == g else f32(4)
        hue = sector + rise / larger(chroma, f32(1e-6)) + turn
        hue -= f32(6) * np.floor(hue * f32(1 / 6))
        chroma = smaller(chroma * saturation, value)
        blue[x] = smaller((value - chroma * _dip(hue, f32(4))) * contrast, _WHITE)
        green[x] = smaller((value - chroma * _dip(hue, f32(2))) * contrast, _WHITE)
        red[x] = smaller((value - chroma * _dip(hue, _ZERO)) * contrast, _WHITE)


@kernel
def _store(values: Array, covers: Array, row_cover: float, background: Array, out: Array) -> None:
    for x in range(len(out)):
        blend = background[x] + covers[x] * row_cover * (values[x] - background[x])
        out[x] = i32(clamp(blend, _ZERO, _WHITE) + f32(0.5))


@kernel
def _fill_background(job: Record, columns: Array, rows: Array, out: Array) -> None:
    """Paints the fill and the padding, everywhere."""
    width = out.shape[2]
    line = np.empty(width, np.uint8)
    for channel in range(len(out)):
        fill, pad = np.uint8(job["fill"][channel]), np.uint8(job["pad"][channel])
        for x in range(width):
            line[x] = pad if columns[x, PADDED] else fill
        for y in range(len(rows)):
            padded = rows[y, PADDED] != 0
            for x in range(width):
                out[channel, y, x] = pad if padded else line[x]


@kernel
def render_image(image: Array, jobs: Array, index: int, tables: Array, out: Array) -> None:
    """Renders jobs[index] from an (H, W, 3) image into `out`, uint8 (C, h, w)."""
    job = jobs[index]
    columns, rows = table_of(job, tables, u64(0)), table_of(job, tables, u64(1))
    _fill_background(job, columns, rows, out)
    left, right = 0, len(columns)
    while left < right and columns[left, COVER] == 0:
        left += 1
    while left < right and columns[right - 1, COVER] == 0:
        right -= 1
    count, columns = right - left, columns[left:right]
    if count == 0:
        return

    first = job["first"][0]
    starts, covers = np.empty(count, np.int32), np.empty(count, np.float32)
    fills = np.empty((3, count), np.float32)
    for x in range(count):
        starts[x], covers[x] = 3 * max(i32(columns[x, FIRST]) - first, 0), columns[x, COVER]
        for channel in range(3):
            fills[channel, x] = job["fill"][channel]
    # The last pixel's load takes one float more.
    blended = np.zeros(3 * (job["end"][0] - first) + 1, np.float32)[:-1]
    padded = whole_vectors(count)
    pixels, values = np.zeros(4 * padded, np.float32), np.empty(3 * padded, np.float32)
    planes, source = values.reshape(3, padded), image.reshape(image.shape[0], 3 * image.shape[1])

    for y in range(len(rows)):
        if rows[y, COVER] == 0:
            continue
        _blend_rows(source, rows[y], 3 * first, blended)
        _blend_columns(blended, starts, columns, pixels)
        split_channels(pixels, planes[0], planes[1], planes[2])
        if job["adjusts_levels"]:
            _adjust_levels(values, job["brightness"], job["contrast_before"])
        if job["adjusts_hsv"]:
            _adjust_hsv(planes[0], planes[1], planes[2], job["saturation"], job["hue"], job["contrast_after"])
        for channel in range(len(out)):
            plane = planes[job["channel_order"][channel]]
            _store(plane, covers, rows[y, COVER], fills[channel], out[channel, y, left:right])
