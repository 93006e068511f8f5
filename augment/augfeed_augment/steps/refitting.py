"""Fits boxes to the parts of their polygons that show.

What shows of a source is convex: it lies within eight lines, the sides of its layer's crop and clip. The
bounds of a polygon's part there are those of its edges' parts, and of the corners that lie inside it. All of
that is found in the source's own 0..1, where perspective needs no care.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, inlined, kernel
from augfeed_augment.steps.layers import TINY
from augfeed_augment.steps.mapping import clear, include, map_point

LINES = 8


@helper
def set_view(layer: Record, height: float, width: float, m: Array, lines: Array) -> None:
    """The matrix from the source's 0..1, and lines (a, b, c) such that a x + b y + c >= 0 where it shows."""
    for row in range(0, 9, 3):
        own = layer["matrix"][row:]
        m[row], m[row + 1], m[row + 2] = own[0] * width, own[1] * height, own[2]
    for side in range(4):
        axis, sign = side & 1, 1 - (side & 2)
        lines[side, 0], lines[side, 1] = sign * width * (1 - axis), sign * height * axis
        lines[side, 2] = -sign * layer["crop"][side]
        for k in range(3):
            lines[4 + side, k] = sign * (m[3 * axis + k] - layer["clip"][side] * m[6 + k])


@inlined
def distance(lines: Array, line: int, x: float, y: float) -> float:
    return float(lines[line, 0] * x + lines[line, 1] * y + lines[line, 2])


@inlined
def _outside(lines: Array, x: float, y: float) -> int:
    """A bit for each line that the point lies beyond."""
    bits = 0
    for line in range(LINES):
        bits |= (distance(lines, line, x, y) < -TINY) << line
    return bits


@helper
def _include_edge(m: Array, lines: Array, x0: float, y0: float, x1: float, y1: float, bounds: Array) -> None:
    """For an edge whose ends do not both lie beyond one line."""
    first, last = 0.0, 1.0
    for line in range(LINES):
        start, end = distance(lines, line, x0, y0), distance(lines, line, x1, y1)
        if start < -TINY:
            first = max(first, min(start / (start - end), 1.0))
        elif end < -TINY:
            last = min(last, max(start / (start - end), 0.0))
    if first <= last:
        include(bounds, map_point(m, x0 + first * (x1 - x0), y0 + first * (y1 - y0)))
        include(bounds, map_point(m, x0 + last * (x1 - x0), y0 + last * (y1 - y0)))


@helper
def _holds(points: Array, x: float, y: float) -> bool:
    inside = False
    for n in range(len(points)):
        x0, y0, x1, y1 = points[n - 1, 0], points[n - 1, 1], points[n, 0], points[n, 1]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
    return inside


@helper
def _include_corners(m: Array, lines: Array, crossed: int, points: Array, bounds: Array) -> None:
    """A polygon that holds a corner reaches beyond both of its lines, which are thus among the `crossed`."""
    for one in range(LINES):
        for other in range(one * (crossed >> one & 1)):
            a, b = lines[one], lines[other]
            scale = a[0] * b[1] - a[1] * b[0]
            if crossed >> other & 1 and scale != 0:
                x, y = (a[1] * b[2] - a[2] * b[1]) / scale, (a[2] * b[0] - a[0] * b[2]) / scale
                if not _outside(lines, x, y) and _holds(points, x, y):
                    include(bounds, map_point(m, x, y))


@helper
def include_polygon(m: Array, lines: Array, points: Array, bounds: Array) -> None:
    if not len(points):
        return
    x0, y0 = np.float64(points[-1, 0]), np.float64(points[-1, 1])
    before, crossed = _outside(lines, x0, y0), 0
    for n in range(len(points)):
        x1, y1 = np.float64(points[n, 0]), np.float64(points[n, 1])
        beyond = _outside(lines, x1, y1)
        if not before | beyond:
            include(bounds, map_point(m, x1, y1))
        elif not before & beyond:
            _include_edge(m, lines, x0, y0, x1, y1, bounds)
        x0, y0, before, crossed = x1, y1, beyond, crossed | beyond
    if crossed:
        _include_corners(m, lines, crossed, points, bounds)


@kernel
def fit_boxes(
    boxes: Array,
    active: Array,
    layers: Array,
    rows: Array,
    sizes: Array,
    polygon_offsets: Array,
    point_offsets: Array,
    points: Array,
) -> None:
    m, lines, bounds = np.empty(9), np.empty((LINES, 3)), np.empty(4)
    for index in range(len(boxes)):
        box, layer = boxes[index], layers[rows[index]]
        first, end, clip = polygon_offsets[box["row"]], polygon_offsets[box["row"] + 1], layer["clip"]
        if first == end or not box["kept"] or not active[box["owner"]]:
            continue
        set_view(layer, sizes[index, 0], sizes[index, 1], m, lines)
        clear(bounds)
        for part in range(first, end):
            include_polygon(m, lines, points[point_offsets[part] : point_offsets[part + 1]], bounds)
        own = box["corners"]
        for side in range(4):
            own[side] = min(max(bounds[side], clip[side & 1]), clip[2 + (side & 1)])
        box["kept"], box["refitted"] = min(own[2] - own[0], own[3] - own[1]) >= TINY, True
