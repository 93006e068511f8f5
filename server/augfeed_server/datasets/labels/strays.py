"""Masks that lie far outside their boxes, as when the two are in different units or orders."""

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import BoxTable, Masks

# Of a box's side: an outline that reaches further past the box is not that of its object.
_OUTLINE_SLACK = 0.5
# Run lengths are judged by the share of their pixels that lie well outside the box, since masks that a model
# has drawn often have a few specks far away.
_PIXEL_SLACK, _MOST_STRAY_PIXELS = 0.1, 1 / 3
_BOXES_AT_ONCE = 1024


def stray_masks(masks: Masks, boxes: BoxTable) -> NDArray[np.intp]:
    """The rows of their boxes, in order."""
    (encoded,) = np.nonzero(np.diff(masks.run_offsets))
    chunks = (encoded[at : at + _BOXES_AT_ONCE] for at in range(0, len(encoded), _BOXES_AT_ONCE))
    strays = [_stray_outlines(masks, boxes), *(_stray_runs(masks, boxes, rows) for rows in chunks)]
    return np.sort(np.concatenate(strays))


def _widened(corners: NDArray[np.float32], share: float) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    slack = share * (corners[:, 2:] - corners[:, :2]) + 0.01
    return corners[:, :2] - slack, corners[:, 2:] + slack


def _stray_outlines(masks: Masks, boxes: BoxTable) -> NDArray[np.intp]:
    (rows,) = np.nonzero(np.diff(masks.polygon_offsets))
    if not len(rows):
        return rows
    starts = masks.point_offsets[masks.polygon_offsets[rows]]
    low, high = (ufunc.reduceat(masks.points, starts).clip(0, 1) for ufunc in (np.minimum, np.maximum))
    first, last = _widened(boxes.corners[rows], _OUTLINE_SLACK)
    return np.asarray(rows[((low < first) | (high > last) | (high < boxes.corners[rows, :2])).any(axis=1)])


def _stray_runs(masks: Masks, boxes: BoxTable, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Counts pixels from the ends of the runs alone. No box between these rows has any runs."""
    offsets = masks.run_offsets[np.append(rows, rows[-1] + 1)]
    runs, offsets = masks.runs[offsets[0] : offsets[-1]].astype(np.int64), offsets - offsets[0]
    owners, totals = np.arange(len(rows)).repeat(np.diff(offsets)), np.append(0, runs.cumsum())
    (filled,) = np.nonzero((np.arange(len(runs)) - offsets[owners]) & 1)
    owners, sides = owners[filled], masks.run_sizes[rows, ::-1]
    first, last = _widened(boxes.corners[rows], _PIXEL_SLACK)
    (x0, y0), (x1, y1) = (
        np.floor(first.clip(0, 1) * sides)[owners].T,
        np.ceil(last.clip(0, 1) * sides)[owners].T,
    )
    # For the start and the end of each run: how many pixels of the widened box come before it.
    x, y = np.divmod(totals[np.stack([filled, filled + 1])] - totals[offsets[owners]], sides[owners, 1])
    before = (x.clip(x0, x1) - x0) * (y1 - y0) + ((x0 <= x) & (x < x1)) * (y.clip(y0, y1) - y0)
    inside, area = (np.bincount(owners, each, len(rows)) for each in (before[1] - before[0], runs[filled]))
    return np.asarray(rows[area - inside > _MOST_STRAY_PIXELS * area])
