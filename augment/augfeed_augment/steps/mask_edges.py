"""Marks where a mask's edges cross the rows of its window. A pixel is inside after an odd number of marks.

A window is (x0, y0, x1, y1). Its marks are rows of 64-bit words, with the first pixel in the lowest bit.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, inlined, u64
from augfeed_augment.steps.mapping import before_horizon, include, map_point, margin
from augfeed_augment.steps.placing import first_pixel

Window = tuple[int, int, int, int]


@inlined
def words_of(window: Window) -> int:
    """In each row."""
    return (window[2] - window[0] + 63) >> 6


@inlined
def mark(window: Window, marks: Array, x: int, y: int, crosses: bool) -> None:
    """The row must be one of the window's. `crosses` spares the caller a branch that is hard to predict."""
    x = max(x - window[0], 0)
    if x < window[2] - window[0]:
        marks[u64((y - window[1]) * words_of(window) + (x >> 6))] ^= crosses << (x & 63)


@inlined
def _mark_edge(a: tuple[float, float], b: tuple[float, float], window: Window, marks: Array) -> None:
    """Marks the first pixel whose centre is right of the edge, on each row whose centres it passes."""
    if a[1] > b[1]:
        a, b = b, a
    slope = (b[0] - a[0]) / (b[1] - a[1])
    for y in range(max(first_pixel(a[1]), window[1]), min(first_pixel(b[1]), window[3])):
        mark(window, marks, first_pixel(a[0] + (y + 0.5 - a[1]) * slope), y, True)


@inlined
def corner(m: Array, points: Array, n: int) -> tuple[float, float]:
    return map_point(m, np.float64(points[n, 0]), np.float64(points[n, 1]))


@helper
def bound_points(m: Array, points: Array, bounds: Array) -> None:
    for n in range(len(points)):
        include(bounds, corner(m, points, n))
        if margin(m, (points[n, 0], points[n, 1])) < 0:  # its edges may run off to any side
            bounds[0], bounds[1], bounds[2], bounds[3] = -np.inf, -np.inf, np.inf, np.inf


@helper
def mark_polygon(m: Array, points: Array, window: Window, marks: Array) -> None:
    last = corner(m, points, len(points) - 1)
    for n in range(len(points)):
        point = corner(m, points, n)
        _mark_edge(last, point, window, marks)
        last = point


@helper
def mark_runs(m: Array, runs: Array, size: Array, window: Window, marks: Array, bounds: Array) -> None:
    """Each column's part of a run is a rectangle. They do not overlap, so together they are one polygon.

    Without `marks`, widens the bounds instead.
    """
    height, width, at = size[0], size[1], 0
    for n in range(len(runs) * (height > 0)):
        end = min(at + runs[n], height * width)
        while n & 1 and at < end:
            column = at // height
            stop = min(end, (column + 1) * height)
            x0, x1 = column / width, (column + 1) / width
            y0, y1 = (at - column * height) / height, (stop - column * height) / height
            far = x0 if m[6] > 0 else x1  # the side that is nearer to any horizon
            if max(margin(m, (far, y0)), margin(m, (far, y1))) >= 0:
                y0, y1 = (
                    before_horizon(m, (far, y0), (far, y1))[1],
                    before_horizon(m, (far, y1), (far, y0))[1],
                )
                corners = (
                    map_point(m, x0, y0),
                    map_point(m, x1, y0),
                    map_point(m, x1, y1),
                    map_point(m, x0, y1),
                )
                for k in range(4):
                    if len(marks):
                        _mark_edge(corners[k], corners[(k + 1) & 3], window, marks)
                    else:
                        include(bounds, corners[k])
            at = stop
        at = end
