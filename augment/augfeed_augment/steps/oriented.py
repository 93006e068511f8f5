"""Moves oriented boxes. While steps run, each is the outline that its upright box is fitted to.

One that shows whole is its four corners, moved. One that is cut becomes the smallest rectangle of the same
direction round the part that shows, which may reach past the cut.
"""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_augment.program import BoxTable, Masks, Points
from augfeed_augment.steps.layers import LAYER, TINY
from augfeed_augment.steps.mapping import clear, include, map_point
from augfeed_augment.steps.refitting import LINES, distance, include_polygon, set_view

_SLACK = 0.01  # pixels, for a corner that was rounded to just past an edge
_CLOCKWISE = [0, 1, 2, 1, 2, 3, 0, 3]  # of x0, y0, x1, y1


def outlines_of(column: Points, boxes: BoxTable) -> Masks:
    """A polygon for each box. A box that has no oriented one is its own."""
    count, upright = len(column.points), np.isnan(column.points[:, 0, 0])
    corners = column.points.copy()
    corners[upright] = boxes.corners[upright][:, _CLOCKWISE].reshape(-1, 4, 2)
    offsets = np.arange(count + 1, dtype=np.int64)
    no_runs = np.zeros_like(offsets), np.zeros(0, np.uint32), np.zeros((count, 2), np.int32)
    return Masks(offsets, 4 * offsets, corners.reshape(-1, 2), *no_runs)


def move_oriented(outlines: Masks, rows: Array, layers: Array, source_sizes: Array) -> Array:
    """Those of these rows in the picture's pixels, from the layer and the source's size of each."""
    return _moved(outlines.points.reshape(-1, 4, 2)[rows], layers, source_sizes)[0]


def cut_oriented(corners: Array, windows: Array) -> tuple[Array, Array]:
    """Cuts each to an upright window, all in pixels. Also gives the bounds of what shows, or an empty box."""
    layers = np.zeros(len(corners), LAYER)
    layers["matrix"][:, ::4], layers["crop"], layers["clip"] = 1, windows, windows
    return _moved(np.ascontiguousarray(corners, np.float32), layers, np.ones((len(corners), 2)))


@helper
def _is_cut(lines: Array, corners: Array) -> bool:
    for corner in range(4):
        for line in range(LINES):
            if distance(lines, line, corners[corner, 0], corners[corner, 1]) < -_SLACK:
                return True
    return False


@helper
def _direction(corners: Array, bounds: Array) -> tuple[int, float, float]:
    """The side along which the smallest rectangle round them lies, and its cosine and sine."""
    least, first, best_cos, best_sin = np.inf, 0, 1.0, 0.0
    x, y = corners[:, 0], corners[:, 1]
    for side in range(4):
        across, down = x[(side + 1) & 3] - x[side], y[(side + 1) & 3] - y[side]
        length = math.sqrt(across * across + down * down)
        if length >= TINY:
            cos, sin = across / length, down / length
            clear(bounds)
            for k in range(4):
                include(bounds, (cos * x[k] + sin * y[k], cos * y[k] - sin * x[k]))
            area = (bounds[2] - bounds[0]) * (bounds[3] - bounds[1])
            if area < least:
                least, first, best_cos, best_sin = area, side, cos, sin
    return first, best_cos, best_sin


@helper
def _enclose(m: Array, lines: Array, points: Array, corners: Array, bounds: Array) -> None:
    """Replaces the moved corners of these points. Each keeps its number. `m` is used up."""
    first, cos, sin = _direction(corners, bounds)
    for k in range(3):
        m[k], m[3 + k] = cos * m[k] + sin * m[3 + k], cos * m[3 + k] - sin * m[k]
    clear(bounds)
    include_polygon(m, lines, points, bounds)
    if bounds[0] > bounds[2]:
        return
    x, y = corners[:, 0], corners[:, 1]
    is_clockwise = (x[2] - x[0]) * (y[3] - y[1]) >= (y[2] - y[0]) * (x[3] - x[1])
    for k in range(4):
        along = bounds[2] if 0 < k < 3 else bounds[0]
        across = bounds[1] if (k < 2) == is_clockwise else bounds[3]
        corners[(first + k) & 3, 0] = cos * along - sin * across
        corners[(first + k) & 3, 1] = sin * along + cos * across


@kernel
def _moved(points: Array, layers: Array, sizes: Array) -> tuple[Array, Array]:
    moved, shown = np.empty((len(points), 4, 2)), np.empty((len(points), 4))
    m, lines, bounds = np.empty(9), np.empty((LINES, 3)), np.empty(4)
    for box in range(len(points)):
        own, corners = points[box], moved[box]
        set_view(layers[box], sizes[box, 0], sizes[box, 1], m, lines)
        for k in range(4):
            corners[k, 0], corners[k, 1] = map_point(m, np.float64(own[k, 0]), np.float64(own[k, 1]))
        clear(shown[box])
        include_polygon(m, lines, own, shown[box])
        if _is_cut(lines, own):
            _enclose(m, lines, own, corners, bounds)
    return moved, shown
