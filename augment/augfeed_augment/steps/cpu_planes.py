"""The CPU's renderer of planes of labels. planes.py says what it does."""

import math

import numpy as np
from numba import carray

from augfeed_augment.cpu.jit import Array, Record, helper, kernel, u64
from augfeed_augment.cpu.simd_memory import WINDOW, pick_bytes, pointer
from augfeed_augment.steps.layers import MIX, PADDING, SOURCE, STENCIL, TINY
from augfeed_augment.steps.placing import span
from augfeed_augment.steps.stencils import copy_through


@helper
def _paint(layer: Record, source: Array, out: Array, fill: int) -> None:
    m, crop, projective = layer["inverse"], layer["crop"], layer["projective"]
    x0, y0, x1, y1, across, down = crop[0] + 0, crop[1] + 0, crop[2] + 0, crop[3] + 0, m[0], m[3]
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        # TINY settles a centre that lies on the edge between two source pixels.
        first_u, first_v = m[1] * (y + 0.5) + m[2] + TINY, m[4] * (y + 0.5) + m[5] + TINY
        first_divisor = m[7] * (y + 0.5) + m[8]
        left, right = span(layer, y)
        row = out[y]
        for x in range(left, right):
            u, v = across * (x + 0.5) + first_u, down * (x + 0.5) + first_v
            if projective:
                divisor = m[6] * (x + 0.5) + first_divisor
                u, v = u / divisor, v / divisor
            if x0 <= u <= x1 + 2 * TINY and y0 <= v <= y1 + 2 * TINY:
                row[u64(x)] = source[u64(min(math.floor(v), y1 - 1)), u64(min(math.floor(u), x1 - 1))]
            else:
                row[u64(x)] = fill


@helper
def _find_windows(columns: Array, width: int, windows: Array, picks: Array) -> tuple[int, int]:
    """Cuts a row of bytes into stretches that each pick from one window of the source's row.

    A row of `windows` is where a stretch starts, and where its window does. Returns their count and end.
    """
    count, x = 0, 0
    while width >= WINDOW and x + WINDOW <= len(columns):
        start = min(max(columns[x] - (WINDOW - 1) * (columns[-1] < columns[0]), 0), width - WINDOW)
        windows[count, 0], windows[count, 1], length = x, start, 0
        for n in range(WINDOW):
            pick = columns[x + n] - start
            picks[count * WINDOW + n] = pick % WINDOW
            length += 0 <= pick < WINDOW
        count, x = count + 1, x + length
    return count, x


@helper
def _paint_upright(layer: Record, source: Array, out: Array, fill: int, tables: tuple[Array, ...]) -> None:
    """As `_paint`, for a layer in which all rows take the same columns, as after a resize, crop or flip."""
    m, crop, bounds, (columns, windows, picks) = layer["inverse"], layer["crop"], layer["bounds"], tables
    left, right = bounds[2] + 0, bounds[0] + 0
    for x in range(bounds[0], bounds[2]):
        u = m[0] * (x + 0.5) + (m[2] + TINY)
        if crop[0] <= u <= crop[2] + 2 * TINY:
            columns[x], left, right = min(math.floor(u), crop[2] - 1), min(left, x), x + 1
    _clear(layer, out, fill)
    taken = columns[left:right]
    count, rest = _find_windows(taken, source.shape[1], windows, picks) if out.itemsize == 1 else (0, 0)
    for y in range(bounds[1], bounds[3]):
        v = m[4] * (y + 0.5) + m[5] + TINY
        if crop[1] <= v <= crop[3] + 2 * TINY:
            line, row = source[min(math.floor(v), crop[3] - 1)], out[y, left:right]
            for n in range(count):
                pick_bytes(line, windows[n, 1], picks, n * WINDOW, row, windows[n, 0])
            for x in range(rest, len(row)):
                row[u64(x)] = line[u64(taken[u64(x)])]


@helper
def _copy(source: Array, target: Array) -> None:
    for x in range(len(target)):
        target[x] = source[x]


@helper
def _multiply(layer: Record, out: Array) -> None:
    factor = layer["values"][0]
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        for x in range(left, right):
            out[y, u64(x)] *= factor


@helper
def _shows_deeper(layer: Record) -> bool:
    return bool(layer["kind"] == STENCIL or (layer["kind"] == MIX and layer["values"][0] > 0.5))


@helper
def _show_deeper(layer: Record, deeper: Array, out: Array) -> None:
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        if layer["kind"] == STENCIL:
            copy_through(layer, y, deeper[y], out[y])
        elif left < right:
            _copy(deeper[y, left:right], out[y, left:right])


@helper
def _clear(layer: Record, out: Array, fill: int) -> None:
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        row = out[y, left : max(left, right)]
        for x in range(len(row)):
            row[x] = fill


@kernel
def render_jobs(jobs: Array, all_layers: Array, fill: Array) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        size = job["out_height"] + 0, job["out_width"] + 0
        out = carray(pointer(job["output_address"]), size, fill.dtype)
        out.reshape(-1)[:] = fill[0]
        tables = (
            np.empty(size[1], np.int64),
            np.empty((size[1], 2), np.int64),
            np.empty(size[1] * WINDOW, np.uint8),
        )
        layers, deepest = all_layers[job["first"] : job["end"]], 0
        for index in range(len(layers)):
            if _shows_deeper(layers[index]):
                deepest = max(deepest, layers[index]["depth"] + 1)
        deeper = np.full((deepest, size[0], size[1]), fill[0], fill.dtype)
        for index in range(len(layers)):
            layer = layers[index]
            kind, depth = layer["kind"], layer["depth"]
            if depth > deepest:
                continue
            plane = deeper[depth - 1] if depth else out
            if kind == SOURCE and layer["image_address"]:
                source_size = layer["source_size"][1] + 0, layer["source_size"][0] + 0
                source = carray(pointer(layer["image_address"]), source_size, fill.dtype)
                if layer["rotated"] or layer["inverse"][0] == 0:
                    _paint(layer, source, plane, fill[0])
                else:
                    _paint_upright(layer, source, plane, fill[0], tables)
                if layer["values"][0]:
                    _multiply(layer, carray(pointer(np.int64(plane.ctypes.data)), size, np.float32))
            elif _shows_deeper(layer):
                _show_deeper(layer, deeper[depth], plane)
            elif kind in (SOURCE, PADDING):
                _clear(layer, plane, fill[0])
        if job["valid_address"]:
            valid = carray(pointer(job["valid_address"]), size, np.bool_)
            for y in range(size[0]):
                for x in range(size[1]):
                    valid[y, x] = out[y, x] != fill[0]
