"""Oriented boxes: as readers give them, and as four corners that go round."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import ORIENTED_BOXES
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import StrPath, counted
from augfeed_server.datasets.reader import Annotated, Entry, Request

from .instances import Floats, Size

Corners = tuple[float, float, float, float]
UNKNOWN_TURN = (
    "it is a rotated box, and tools differ on what its angle means; write its corners as DOTA's text"
)


def turned_box(x: float, y: float, width: float, height: float, radians: float) -> Floats:
    """The corners of a box that is turned clockwise about its centre, from what was its top left one."""
    # A line stays upright, where it has no area, and so is dropped like any such box.
    cos, sin = (math.cos(radians), math.sin(radians)) if width and height else (1, 0)
    offsets = [
        (across * width / 2, down * height / 2) for across, down in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]
    return array("f", [value for u, v in offsets for value in (x + cos * u - sin * v, y + sin * u + cos * v)])


def turned(box: Corners, degrees: float) -> tuple[Corners, "Floats | None"]:
    """The bounds and the corners of CVAT's box. One that ends before it starts is left to be refused."""
    x0, y0, x1, y1 = box
    if not degrees % 180 or x0 > x1 or y0 > y1:
        return box, None
    corners = turned_box((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, math.radians(degrees))
    return bounds_of(corners), corners


def bounds_of(points: Sequence[float]) -> Corners:
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def note_rotated(counts: Mapping[StrPath, int], what: str, request: Request) -> None:
    """From how many each label file has. A job that asks for them does not hear of this."""
    if total := sum(counts.values()):
        where = f"{counted(total, 'box')} in {counted(len(counts), 'file')}"
        way = "without oriented_boxes=True they are served as their bounds, which are upright and larger"
        request.note(next(iter(counts)), f"{what}: {where}; {way}", Code.ROTATED_BOX, total)


def offer_oriented(entries: Sequence[Entry], request: Request) -> list[str]:
    """For entries that hold their oriented boxes, wanted or not. Returns the kind's name if any has one."""
    counts: Counter[StrPath] = Counter()
    for entry in entries:
        if isinstance(entry, Annotated) and any(own := entry.labels.get(ORIENTED_BOXES.name, ())):
            counts[entry.label_file] += sum(map(bool, own))
    note_rotated(counts, "rotated boxes", request)
    return [ORIENTED_BOXES.name] if counts else []


def unclosed(outline: Sequence[float]) -> Sequence[float]:
    """Some tools write the first of four corners again at the end."""
    return outline[:8] if len(outline) == 10 and outline[:2] == outline[8:] else outline


def four_corners(outline: Sequence[float] | None, frame: Size, size: Size) -> Sequence[float] | None:
    """Any other polygon gives the smallest rectangle round it, which is one in the image's pixels."""
    if outline is None or len(outline := unclosed(outline)) == 8:
        return outline
    scale = np.divide(size, frame)[::-1]
    rectangle = cv2.minAreaRect((np.reshape(outline, (-1, 2)) * scale).astype(np.float32))
    return array("f", (cv2.boxPoints(rectangle) / scale).ravel())


def flat_rows(corners: NDArray[np.float32]) -> NDArray[np.intp]:
    """Those whose corners lie on one line, but for rounding."""
    one, other = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    areas = np.abs(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0]) / 2
    return np.flatnonzero(areas < 1e-4 * np.ptp(corners, axis=1).prod(axis=1))


def uncross(corners: NDArray[np.float32]) -> NDArray[np.intp]:
    """Reorders, in place, the corners of those boxes whose sides cross. Returns their rows."""
    sides = np.roll(corners, -1, axis=1) - corners
    following = np.roll(sides, -1, axis=1)
    turns = sides[..., 0] * following[..., 1] - sides[..., 1] * following[..., 0]  # at corners 1, 2, 3 and 0
    (rows,) = np.nonzero(((turns > 0).sum(axis=1) == 2) & ((turns < 0).sum(axis=1) == 2))
    # The outline turns the same way at both ends of a side that crosses no other.
    orders = np.where((turns[rows, :1] > 0) == (turns[rows, 3:] > 0), [0, 1, 3, 2], [0, 2, 1, 3])
    corners[rows] = corners[rows[:, None], orders]
    return rows
