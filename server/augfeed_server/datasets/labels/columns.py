"""The columns of per-box labels: one form for each way of moving, and how each is made and joined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import LabelKind
from augfeed_augment.program import Column, Masks, Points, Values

from .instances import flatten_keypoints, flatten_masks, offsets_of

FORMS: dict[str, type[Column]] = {"kept": Values, "points": Points, "corners": Points, "masks": Masks}


def flatten(
    kind: LabelKind, values: Sequence[Any], frames: NDArray[np.float32], flipped: Sequence[int] = ()
) -> Column:
    """From each box's value or None, and the width and height that its coordinates are divided by."""
    if kind.moves == "masks":
        return flatten_masks([mask or () for mask in values], frames)
    if kind.has_sides:
        return flatten_keypoints([b"" if row is None else row for row in values], frames, flipped)
    rows = [row for row, value in enumerate(values) if value is not None]
    array = np.full((len(values), *kind.shape), kind.fill if kind.moves == "kept" else np.nan, kind.dtype)
    array[rows] = np.array([values[row] for row in rows], kind.dtype).reshape(-1, *kind.shape)
    if kind.moves == "kept":
        return Values(array)
    return Points(array / frames[:, None], np.arange(kind.shape[0]))


def blank(kind: LabelKind, boxes: int, like: Column) -> Column:
    """For boxes of which none has the label."""
    flipped = like.flipped.tolist() if isinstance(like, Points) else ()
    return flatten(kind, [None] * boxes, np.ones((boxes, 2), np.float32), flipped)


def labelled(kind: LabelKind, column: Column) -> NDArray[np.bool_]:
    """Whether each box has the label."""
    if isinstance(column, Masks):
        return column.given(np.arange(len(column.run_sizes)))
    if isinstance(column, Values):
        return np.asarray((column.values != kind.fill).any(axis=tuple(range(1, column.values.ndim))))
    points = column.points
    return np.asarray((points[..., 2] if kind.has_sides else ~np.isnan(points[..., 0])).any(axis=1))


def join(parts: Sequence[Column]) -> Column:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Points):  # one part that knows the sides is enough
        return Points(
            np.concatenate([part[0] for part in parts]), np.max([part[-1] for part in parts], axis=0)
        )
    joined: dict[str, Any] = {
        name: offsets_of(np.concatenate([*map(np.diff, own)])) if "offsets" in name else np.concatenate(own)
        for name, own in zip(first._fields, zip(*parts, strict=True), strict=True)
    }
    return type(first)(**joined)
