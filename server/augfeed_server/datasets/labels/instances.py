"""The masks and keypoints of boxes: as readers give them, and flat."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Masks, Points

Floats: TypeAlias = "array[float]"  # of type "f"; a list of floats takes eight times the memory
Size = tuple[int, int]


class Runs(NamedTuple):
    lengths: NDArray[np.uint32]  # down the columns, starting with the background
    size: Size


# Polygons of x, y, x, y and so on, in the units of the box's corners; or run lengths. Empty if there is none.
Mask: TypeAlias = "Sequence[Floats] | Runs"


def flatten_masks(masks: Sequence[Mask], frames: NDArray[np.float32]) -> Masks:
    """From each box's mask, and the width and height that its polygons are divided by."""
    outlines = [() if isinstance(mask, Runs) else mask for mask in masks]
    polygon_offsets = offsets_of(list(map(len, outlines)))
    point_offsets = offsets_of([len(polygon) // 2 for polygon in chain.from_iterable(outlines)])
    points = np.frombuffer(bytearray().join(chain.from_iterable(outlines)), np.float32).reshape(-1, 2)
    points /= np.repeat(frames, np.diff(point_offsets[polygon_offsets]), axis=0)
    encoded = {box: mask for box, mask in enumerate(masks) if isinstance(mask, Runs)}
    run_counts, run_sizes = np.zeros(len(masks), np.int64), np.zeros((len(masks), 2), np.int32)
    for box, mask in encoded.items():
        run_counts[box], run_sizes[box] = len(mask.lengths), mask.size
    runs = np.concatenate([np.zeros(0, np.uint32), *(mask.lengths for mask in encoded.values())])
    return Masks(polygon_offsets, point_offsets, points, offsets_of(run_counts), runs, run_sizes)


def flatten_keypoints(
    rows: Sequence["Floats | bytes"], frames: NDArray[np.float32], flipped: Sequence[int]
) -> Points:
    """From each box's x, y and visibility in turn. Shorter rows are filled with unlabelled points."""
    count = max(len(flipped), max(map(len, rows), default=0) // 3)
    points = np.zeros((len(rows), count * 3), np.float32)
    is_given = np.arange(count * 3) < np.array(list(map(len, rows)), np.int64)[:, None]
    points[is_given] = np.frombuffer(b"".join(rows), np.float32)
    triples = points.reshape(len(rows), count, 3)
    triples[..., :2] /= frames[:, None]
    triples[triples[..., 2] <= 0] = 0
    return Points(triples, np.array(flipped if len(flipped) == count else [-1] * count, np.int64))


def offsets_of(counts: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])
