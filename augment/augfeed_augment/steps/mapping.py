"""Points and shapes under a 3 x 3 matrix. In perspective, only what lies before the horizon has an image."""

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, inlined

Point = tuple[float, float]
HORIZON = 1e-4  # the least that perspective divides by


@helper
def is_projective(m: Array) -> bool:
    return bool(m[6] != 0 or m[7] != 0)


@inlined
def map_point(m: Array, x: float, y: float) -> Point:
    """A point beyond the horizon goes far away."""
    w = max(m[6] * x + m[7] * y + m[8], HORIZON)
    return (m[0] * x + m[1] * y + m[2]) / w, (m[3] * x + m[4] * y + m[5]) / w


@inlined
def margin(m: Array, point: Point) -> float:
    """Negative beyond the horizon."""
    return float(m[6] * point[0] + m[7] * point[1] + m[8] - HORIZON)


@inlined
def before_horizon(m: Array, point: Point, other: Point) -> Point:
    """A point beyond the horizon moves up to it, along its edge to another point that is not."""
    own = margin(m, point)
    share = own / (own - margin(m, other)) if own < 0 else 0.0
    return point[0] + share * (other[0] - point[0]), point[1] + share * (other[1] - point[1])


@helper
def cut_at_horizon(m: Array, points: Array, out: Array) -> int:
    """Lists the corners of a polygon's part before the horizon, up to twice as many, and returns how many."""
    count = 0
    for n in range(len(points)):
        a = np.float64(points[n - 1, 0]), np.float64(points[n - 1, 1])
        b = np.float64(points[n, 0]), np.float64(points[n, 1])
        if margin(m, a) < 0 <= margin(m, b):
            out[count, 0], out[count, 1] = before_horizon(m, a, b)
            count += 1
        if max(margin(m, a), margin(m, b)) >= 0:
            out[count, 0], out[count, 1] = before_horizon(m, b, a)
            count += 1
    return count


@inlined
def clear(bounds: Array) -> None:
    bounds[0], bounds[1], bounds[2], bounds[3] = np.inf, np.inf, -np.inf, -np.inf


@inlined
def include(bounds: Array, point: Point) -> None:
    bounds[0], bounds[1] = min(bounds[0], point[0]), min(bounds[1], point[1])
    bounds[2], bounds[3] = max(bounds[2], point[0]), max(bounds[3], point[1])


@helper
def map_rectangle(m: Array, rectangle: Array, out: Array) -> None:
    """The bounds of its image, which may be empty."""
    x0, y0, x1, y1 = rectangle[0], rectangle[1], rectangle[2], rectangle[3]
    if is_projective(m):
        clear(out)
        for x, other_x in ((x0, x1), (x1, x0)):
            for y, other_y in ((y0, y1), (y1, y0)):
                for neighbour in ((other_x, y), (x, other_y)):
                    if max(margin(m, (x, y)), margin(m, neighbour)) >= 0:
                        near = before_horizon(m, (x, y), neighbour)
                        include(out, map_point(m, near[0], near[1]))
        return
    for axis in range(2):
        a, b, shift = m[3 * axis], m[3 * axis + 1], m[3 * axis + 2]
        out[axis] = min(a * x0, a * x1) + min(b * y0, b * y1) + shift
        out[axis + 2] = max(a * x0, a * x1) + max(b * y0, b * y1) + shift
