"""Fills masks at the output's size, as rows of bits. A pixel is in a polygon if its centre is."""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, exact, helper, inlined
from augfeed_augment.steps.layers import TINY, map_point, map_rectangle
from augfeed_augment.steps.placing import first_pixel, span


@helper
def _add_edge(m: Array, x0: float, y0: float, x1: float, y1: float, window: Array, marks: Array) -> None:
    """Toggles the first pixel right of the edge on each row that it crosses.

    Without `marks`, widens the window to the edge instead. Here a window is x0, y0, x1, y1.
    """
    (ax, ay), (bx, by) = map_point(m, x0, y0), map_point(m, x1, y1)
    if ay > by:
        ax, ay, bx, by = bx, by, ax, ay
    top, bottom = first_pixel(ay), first_pixel(by)
    if not len(marks):
        window[0], window[1] = min(window[0], first_pixel(min(ax, bx))), min(window[1], top)
        window[2], window[3] = max(window[2], first_pixel(max(ax, bx))), max(window[3], bottom)
        return
    slope, width = (bx - ax) / (by - ay), window[2] - window[0]
    for y in range(max(top, window[1]), min(bottom, window[3])):
        x = max(first_pixel(ax + (y + 0.5 - ay) * slope) - window[0], 0)
        if x < width:
            marks[(y - window[1]) * ((width + 7) >> 3) + (x >> 3)] ^= 0x80 >> (x & 7)


@helper
def _add_polygon(m: Array, points: Array, window: Array, marks: Array) -> None:
    for n in range(len(points)):
        last, point = points[n - 1], points[n]
        _add_edge(m, float(last[0]), float(last[1]), float(point[0]), float(point[1]), window, marks)


@helper
def _add_runs(m: Array, runs: Array, size: Array, window: Array, marks: Array) -> None:
    """Each column's part of a run is a rectangle. They do not overlap, so together they are one polygon."""
    height, width, at = size[0], size[1], 0
    for n in range(len(runs) * (height > 0)):
        end = min(at + runs[n], height * width)
        while n & 1 and at < end:
            column = at // height
            stop = min(end, (column + 1) * height)
            x0, x1 = column / width, (column + 1) / width
            y0, y1 = (at - column * height) / height, (stop - column * height) / height
            _add_edge(m, x0, y0, x1, y0, window, marks)
            _add_edge(m, x1, y0, x1, y1, window, marks)
            _add_edge(m, x0, y1, x1, y1, window, marks)
            _add_edge(m, x0, y0, x0, y1, window, marks)
            at = stop
        at = end


@inlined
def _from_bit(first: int) -> int:
    """The bits of a byte from this one on, counted from the highest."""
    return 0xFF >> min(max(first, 0), 8)


@helper
def _sweep(layer: Record, window: Array, marks: Array, bits: Array) -> None:
    """Sets the bits that have an odd number of marks up to them and show the layer, and clears the marks."""
    length = (window[2] - window[0] + 7) >> 3
    for row in range(window[3] - window[1]):
        left, right = span(layer, window[1] + row)
        left, right, inside = left - window[0], min(right, window[2]) - window[0], 0
        marked, out = marks[row * length :], bits[row * length :]
        for n in range(length):
            byte = marked[n] + 0
            byte ^= byte >> 1
            byte ^= byte >> 2
            byte ^= (byte >> 4) ^ inside
            inside, marked[n] = -(byte & 1) & 0xFF, 0
            if 8 * n < left or 8 * n + 8 > right:
                byte &= _from_bit(left - 8 * n) & ~_from_bit(right - 8 * n)
            out[n] |= byte


@helper
def _trace(
    m: Array, box: int, table: tuple[Array, ...], layer: Record, window: Array, marks: Array, bits: Array
) -> None:
    """Sets the bits of each part in turn, so that they unite. Without `marks`, only finds the window."""
    polygon_offsets, point_offsets, points, run_offsets, runs, run_sizes = table
    for part in range(polygon_offsets[box], polygon_offsets[box + 1]):
        _add_polygon(m, points[point_offsets[part] : point_offsets[part + 1]], window, marks)
        if len(marks):
            _sweep(layer, window, marks, bits)
    if run_offsets[box] < run_offsets[box + 1]:
        _add_runs(m, runs[run_offsets[box] : run_offsets[box + 1]], run_sizes[box], window, marks)
        if len(marks):
            _sweep(layer, window, marks, bits)


@helper
def _cut_window(m: Array, layer: Record, window: Array, shown: Array) -> int:
    """To the layer, without any edges that it repeats. Returns the window's bytes."""
    for side in range(4):
        shown[side] = layer["crop"][side] / layer["source_size"][side & 1]
    map_rectangle(m, shown, shown)
    for axis in range(2):
        window[axis] = max(window[axis], layer["bounds"][axis], first_pixel(shown[axis] - TINY))
        window[axis + 2] = min(window[axis + 2], layer["bounds"][axis + 2], first_pixel(shown[axis + 2]))
    if window[2] <= window[0] or window[3] <= window[1]:
        window[0] = window[1] = window[2] = window[3] = 0
    return int(((window[2] - window[0] + 7) >> 3) * (window[3] - window[1]))


@helper
def _is_blank(bits: Array) -> bool:
    at = 0
    while at < len(bits) and not bits[at]:
        at += 1
    return at == len(bits)


@exact
def fill_windows(
    boxes: Array, matrices: Array, rows: Array, layers: Array, *table: Array
) -> tuple[Array, Array, Array]:
    """Each box's window as x, y, width and height; where its bits start; the bits. `table` is a `Masks`.

    A mask of which no pixel shows has a window of zeros.
    """
    windows, starts = np.zeros((len(boxes), 4), np.int32), np.zeros(len(boxes) + 1, np.int64)
    nothing, scratch, largest = np.zeros(0, np.uint8), np.empty(4), 0
    for n in range(len(boxes)):
        size, window = 0, windows[n]
        if rows[n] >= 0:
            window[0] = window[1] = 1 << 30
            _trace(matrices[n], boxes[n], table, layers[rows[n]], window, nothing, nothing)
            size = _cut_window(matrices[n], layers[rows[n]], window, scratch)
        starts[n + 1], largest = starts[n] + size, max(largest, size)
    marks, bits = np.zeros(largest, np.uint8), np.zeros(starts[-1], np.uint8)
    for n in range(len(boxes)):
        window, start = windows[n], starts[n]
        size = ((window[2] - window[0] + 7) >> 3) * (window[3] - window[1])
        if size:
            _trace(matrices[n], boxes[n], table, layers[rows[n]], window, marks, bits[start:])
        if _is_blank(bits[start : start + size]):
            size = window[0] = window[1] = window[2] = window[3] = 0
        starts[n + 1], window[2], window[3] = start + size, window[2] - window[0], window[3] - window[1]
    return windows, starts, bits[: starts[-1]]
