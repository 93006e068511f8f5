"""A box's mask as COCO writes it, in the pixels of its file."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Masks


def segmentation(masks: Masks, box: int, height: int, width: int) -> tuple[Any, float] | None:
    """Polygons or run lengths, and their area. None for a box that has no mask."""
    first, last = masks.polygon_offsets[box : box + 2]
    if first < last:
        bounds = pairwise(masks.point_offsets[first : last + 1].tolist())
        polygons = [masks.points[start:stop].astype(np.float64) * (width, height) for start, stop in bounds]
        return [points.round(3).ravel().tolist() for points in polygons], sum(map(_area, polygons))
    if not len(runs := masks.runs[slice(*masks.run_offsets[box : box + 2])]):
        return None
    if (size := masks.run_sizes[box].tolist()) != [height, width]:
        runs = _resized(runs, size, height, width)
    return {"size": [height, width], "counts": runs.tolist()}, float(runs[1::2].sum())


def _area(points: NDArray[np.float64]) -> float:
    x, y = points.T
    return float(abs(x[:-1] @ y[1:] - x[1:] @ y[:-1] + x[-1] * y[0] - x[0] * y[-1]) / 2)


def _resized(runs: NDArray[Any], size: list[int], height: int, width: int) -> NDArray[Any]:
    """Each pixel takes the value under its centre."""
    rows = ((np.arange(height) + 0.5) * size[0] / height).astype(np.int64)
    columns = ((np.arange(width) + 0.5) * size[1] / width).astype(np.int64)
    inside = runs.cumsum().searchsorted((columns[:, None] * size[0] + rows).ravel(), "right") % 2 == 1
    return np.diff(np.flatnonzero(np.diff(inside, prepend=False)), prepend=0, append=height * width)
