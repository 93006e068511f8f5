"""Finds the spans of masks at the output's size. A pixel is in a polygon if its centre is."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from augfeed_augment.cpu.jit import Array, Record, helper, kernel, u64
from augfeed_augment.mask_spans import Spans, add_span, byte_counts, resized, to_bits
from augfeed_augment.program import Masks
from augfeed_augment.steps.layers import TINY
from augfeed_augment.steps.mapping import cut_at_horizon, map_rectangle
from augfeed_augment.steps.mask_edges import Window, bound_points, mark_polygon, mark_runs, words_of
from augfeed_augment.steps.mask_outlines import OUTLINE_POINTS, mark_outlined
from augfeed_augment.steps.placing import first_pixel, span


def find_spans(
    boxes: Array, matrices: Array, rows: Array, layers: Array, masks: Masks, *, outlined: bool = False
) -> Spans:
    """Of these rows of `masks`, each under its matrix and cut to its row of the layers.

    A mask of which no pixel shows has a window of zeros. `outlined` adds the pixels that a polygon's outline
    passes, as Ultralytics does.
    """
    return Spans(*_find_spans(boxes, matrices, rows, layers, outlined, *masks))


def fill_windows(
    boxes: Array, matrices: Array, rows: Array, layers: Array, *table: Array
) -> tuple[Array, Array, Array]:
    """As `find_spans`, but gives the windows, where each one's bits start, and the bits."""
    found = find_spans(boxes, matrices, rows, layers, Masks(*table))
    return found.windows, np.append(0, byte_counts(found.windows).cumsum()), to_bits(*found)


@helper
def _find_window(
    m: Array, box: int, table: tuple[Array, ...], layer: Record, margin: int, scratch: Array, no_marks: Array
) -> Window:
    """Around the mask, and within the layer without any edges that it repeats."""
    polygon_offsets, point_offsets, points, run_offsets, runs, run_sizes = table
    own, shown = scratch[:4], scratch[4:]
    own[0], own[1], own[2], own[3] = np.inf, np.inf, -np.inf, -np.inf
    bound_points(
        m, points[point_offsets[polygon_offsets[box]] : point_offsets[polygon_offsets[box + 1]]], own
    )
    mark_runs(m, runs[run_offsets[box] : run_offsets[box + 1]], run_sizes[box], (0, 0, 0, 0), no_marks, own)
    for side in range(4):
        shown[side] = layer["crop"][side] / layer["source_size"][side & 1]
    map_rectangle(m, shown, shown)
    bounds = layer["bounds"]
    return (
        max(first_pixel(own[0]) - margin, bounds[0], first_pixel(shown[0] - TINY)),
        max(first_pixel(own[1]) - margin, bounds[1], first_pixel(shown[1] - TINY)),
        min(first_pixel(own[2]) + margin, bounds[2], first_pixel(shown[2])),
        min(first_pixel(own[3]) + margin, bounds[3], first_pixel(shown[3])),
    )


@helper
def _sweep(layer: Record, window: Window, marks: Array, spans: Array, count: int) -> int:
    """Adds what lies between pairs of marks and shows the layer, and clears the marks. Returns the count."""
    words, at = words_of(window), 0
    for y in range(window[1], window[3]):
        left, right = span(layer, y)
        right, start = min(right, window[2]), -1
        for n in range(words):
            word, marks[u64(at)], at = marks[u64(at)], 0, at + 1
            while word:
                x = window[0] + 64 * n + trailing_zeros(word)
                word &= word - 1
                if start < 0:
                    start = max(x, left)
                else:
                    count, start = add_span(spans, count, y, start, min(x, right)), -1
        if start >= 0:
            count = add_span(spans, count, y, start, right)
    return count


@helper
def _trace(
    m: Array,
    box: int,
    table: tuple[Array, ...],
    layer: Record,
    window: Window,
    room: tuple[Array, ...],
    spans: Array,
    count: int,
) -> int:
    """Adds the spans of each part in turn, so that they unite. Returns the count."""
    polygon_offsets, point_offsets, points, run_offsets, runs, run_sizes = table
    marks, outline, chain, nearer = room
    for part in range(polygon_offsets[box], polygon_offsets[box + 1]):
        corners = points[point_offsets[part] : point_offsets[part + 1]]
        if layer["projective"]:
            corners = nearer[: cut_at_horizon(m, corners, nearer)]
        if len(corners) and len(outline):
            mark_outlined(m, corners, window, marks, outline, chain)
        elif len(corners):
            mark_polygon(m, corners, window, marks)
        count = _sweep(layer, window, marks, spans, count)
    if run_offsets[box] < run_offsets[box + 1]:
        mark_runs(m, runs[run_offsets[box] : run_offsets[box + 1]], run_sizes[box], window, marks, m)
        count = _sweep(layer, window, marks, spans, count)
    return count


@kernel
def _find_spans(
    boxes: Array, matrices: Array, rows: Array, layers: Array, outlined: bool, *table: Array
) -> tuple[Array, Array, Array]:
    windows, counts = np.zeros((len(boxes), 4), np.int32), np.zeros(len(boxes), np.int32)
    scratch, no_marks, largest, heights, corners = np.empty(8), np.zeros(0, np.int64), 0, 0, 0
    for n in range(len(boxes)):
        if rows[n] >= 0:
            window = _find_window(
                matrices[n], boxes[n], table, layers[rows[n]], outlined + 0, scratch, no_marks
            )
            x0, y0, x1, y1 = window
            if x0 < x1 and y0 < y1:
                windows[n, 0], windows[n, 1], windows[n, 2], windows[n, 3] = x0, y0, x1 - x0, y1 - y0
                largest, heights = max(largest, words_of(window) * (y1 - y0)), heights + y1 - y0
                corners = max(corners, table[1][table[0][boxes[n] + 1]] - table[1][table[0][boxes[n]]])
    chain, nearer = (
        np.empty(max(OUTLINE_POINTS, 2 * corners + 1), np.int64),
        np.empty((2 * corners, 2), np.float32),
    )
    room = np.zeros(largest, np.int64), np.zeros(largest * outlined, np.int64), chain, nearer
    spans, count, n = np.empty((2 * heights, 3), np.uint16), 0, 0
    while n < len(boxes):
        x0, y0, end = windows[n, 0] + 0, windows[n, 1] + 0, count
        if windows[n, 2]:
            window = x0, y0, x0 + windows[n, 2], y0 + windows[n, 3]
            end = _trace(matrices[n], boxes[n], table, layers[rows[n]], window, room, spans, count)
        if end > len(spans):  # the box is traced again, with more room
            spans = resized(spans, 2 * end)
            continue
        if end == count:
            windows[n, 0] = windows[n, 1] = windows[n, 2] = windows[n, 3] = 0
        counts[n], count, n = end - count, end, n + 1
    return windows, counts, resized(spans, count)
