"""Fills a polygon as Ultralytics does: the pixels under many points along it are joined by lines, and what
that outline passes or encloses is inside.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, f32, helper, i32, inlined, u64
from augfeed_augment.steps.mask_edges import Window, corner, mark, words_of

OUTLINE_POINTS = 1000  # the corners are among them, and the first one counts twice
_FAR = 1 << 28  # pixels; the product of two distances fits 64 bits


@inlined
def _floor(value: float) -> int:
    """Datasets hold float32, so what is a whole number in float32 counts as that number."""
    return i32(np.floor(min(max(f32(value), f32(-_FAR)), f32(_FAR))))


@inlined
def _pixel(x: float, y: float) -> int:
    """As one number, so that two are compared at once."""
    return (_floor(y) << 32) + _floor(x) + _FAR


@inlined
def _unpacked(pixel: int) -> tuple[int, int]:
    return (pixel & 0xFFFFFFFF) - _FAR, pixel >> 32


@helper
def _follow(m: Array, points: Array, chain: Array) -> int:
    """Lists the pixels under the points, without repeats. Every edge has an equal share of the points."""
    edges, start = len(points), corner(m, points, 0)
    gaps, first, count = max(OUTLINE_POINTS - edges - 2, 1), 1, 1
    chain[0], step = _pixel(start[0], start[1]), edges / gaps
    for n in range(edges):
        end, stop = corner(m, points, n + 1 if n + 1 < edges else 0), ((n + 1) * gaps + edges - 1) // edges
        across, down, own = end[0] - start[0], end[1] - start[1], chain[count:]
        for k in range(u64(stop - first)):
            share = i32(first + i32(k)) * step - n
            own[k] = _pixel(start[0] + share * across, start[1] + share * down)
        own[stop - first] = _pixel(end[0], end[1])
        start, first, count = end, stop, count + stop - first + 1
    kept, last = 1, chain[0]
    for k in range(u64(1), u64(count)):
        pixel = chain[u64(kept)] = chain[k]
        kept, last = kept + (pixel != last), pixel
    return kept


@inlined
def _set(window: Window, outline: Array, x: int, y: int) -> None:
    if window[0] <= x < window[2] and window[1] <= y < window[3]:
        x -= window[0]
        outline[u64((y - window[1]) * words_of(window) + (x >> 6))] |= 1 << (x & 63)


@helper
def _add_line(a: tuple[int, int], b: tuple[int, int], window: Window, marks: Array, outline: Array) -> None:
    """Bresenham's line, drawn from left to right as OpenCV does, and its marks."""
    (x0, y0), (x1, y1) = (a, b) if a[0] <= b[0] else (b, a)
    across, down, sign = x1 - x0, abs(y1 - y0), 1 if y1 > y0 else -1
    if across >= down:
        for x in range(max(x0, window[0]), min(x1 + 1, window[2])):
            _set(window, outline, x, y0 + sign * ((2 * (x - x0) * down + across - 1) // (2 * across)))
    for y in range(max(min(y0, y1), window[1]), min(max(y0, y1) + 1, window[3])):
        if down > across:
            _set(window, outline, x0 + (2 * abs(y - y0) * across + down - 1) // (2 * down), y)
        if down:
            mark(window, marks, x0 + (abs(y - y0) * across + down - 1) // down, y, y < max(y0, y1))


@helper
def _unite(window: Window, marks: Array, outline: Array) -> None:
    """Moves the marks so that they also enclose the outline, which is cleared."""
    words = words_of(window)
    for row in range(window[3] - window[1]):
        inside, before = 0, 0
        for at in range(u64(row * words), u64((row + 1) * words)):
            word = marks[at]
            for shift in (1, 2, 4, 8, 16, 32):
                word ^= word << shift
            word ^= inside
            inside = word >> 63
            word |= outline[at]
            marks[at], outline[at], before = word ^ (word << 1 | before), 0, word >> 63 & 1


@helper
def mark_outlined(
    m: Array, points: Array, window: Window, marks: Array, outline: Array, chain: Array
) -> None:
    """`outline` is clear, and the size of `marks`. `chain` holds OUTLINE_POINTS, or all corners."""
    count = _follow(m, points, chain)
    last = chain[0]
    for pixel in chain[:count]:
        a, b = _unpacked(last), _unpacked(pixel)
        if (abs(b[0] - a[0]) | abs(b[1] - a[1])) > 1:
            _add_line(a, b, window, marks, outline)
        else:
            _set(window, outline, b[0], b[1])
            x, y = _unpacked(min(last, pixel))  # the upper one
            if window[1] <= y < window[3]:
                mark(window, marks, x, y, a[1] != b[1])
        last = pixel
    _unite(window, marks, outline)
