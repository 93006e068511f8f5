"""The masks and keypoints of a record's objects, which are written as in COCO or as rows of points."""

import json
import re
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from augfeed_server.datasets.formats.coco.instances import parse_keypoints, parse_mask
from augfeed_server.datasets.labels.instances import Floats, Mask

_KEYS = {
    "masks": ("segmentation", "segmentations", "polygons", "polygon", "masks", "mask", "rle"),
    "keypoints": ("keypoints", "keypoint", "landmarks"),
}
_VISIBILITIES = ("v", "visibility", "visible")


class Uneven(NamedTuple):
    """Stands for a list that lies beside the boxes, but has another length."""

    items: int
    boxes: int


def shape_keys(keys: tuple[str, ...]) -> dict[str, list[str]]:
    """The keys that may hold each kind, the most telling first."""
    plain = {re.sub(r"[\W_]+", "", key.lower()): key for key in keys}
    found = {kind: [plain[name] for name in names if name in plain] for kind, names in _KEYS.items()}
    return {kind: own for kind, own in found.items() if own}


def is_shape(value: object) -> bool:
    """Parquet has no column of both polygons and run lengths, so they are often JSON in a string."""
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{"))
    return bool(value) and isinstance(value, list | dict | Uneven)


def has_points(shape: object) -> bool:
    """Tools that draw no shapes write empty lists or zeros."""
    return re.search("[1-9]", str(shape)) is not None


def read_mask(shape: Any, note: Callable[[str], None]) -> Mask:
    """Raises ValueError, TypeError or OverflowError, as does `read_keypoints`."""
    return parse_mask(_plain(shape), note)


def read_keypoints(shape: Any) -> tuple[Floats, int]:
    """With how many numbers each was written: 3, or 2 without a visibility, or 0 if nothing tells."""
    values = _plain(shape)
    if not isinstance(values, list) or not has_points(values):
        return parse_keypoints(values if isinstance(values, dict) else None), 0
    numbers = np.array(values, np.float64)
    width = numbers.shape[-1] if numbers.ndim > 1 and numbers.shape[-1] <= 3 else _width(numbers.ravel())
    if width < 2 or numbers.size % width:
        raise ValueError(f"{numbers.size} numbers are not the x, y and visibility of some points")
    rows = numbers.reshape(-1, width)
    if width == 2:  # tools write 0, 0 or -1, -1 for a point that is not labelled
        rows = np.column_stack([rows, 2 * (rows > 0).any(axis=1)])
    rows[np.isnan(rows).any(axis=1)] = 0
    if (rows[:, 2] > 2).any():
        raise ValueError(f"a point's third number is {rows[:, 2].max():g}, not a visibility from 0 to 2")
    return parse_keypoints(array("f", rows.ravel()).tolist()), width


def _width(numbers: Any) -> int:
    """Of a flat list. Every third number may be COCO's visibility, or a confidence beside pixels."""
    if len(numbers) % 6:
        return 2 if len(numbers) % 3 else 3
    thirds = numbers[2::3]
    return 3 if np.isin(thirds, (0, 1, 2)).all() or (thirds.max() <= 1 and numbers.max() > 2) else 2


def _plain(shape: Any) -> Any:
    if isinstance(shape, Uneven):
        raise ValueError(f"its list has {shape.items:,} items for {shape.boxes:,} boxes")
    return _as_rows(json.loads(shape) if isinstance(shape, str) else shape)


def _as_rows(value: Any) -> Any:
    """Turns points such as {"x": 1, "y": 2} into lists."""
    if isinstance(value, dict) and "x" in value and "y" in value:
        return [value[key] for key in ("x", "y", *_VISIBILITIES) if key in value]
    is_nested = isinstance(value, list) and value and isinstance(value[0], list | dict)
    return [*map(_as_rows, value)] if is_nested else value
