"""What a plan step edits."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from augfeed_augment.labels import KEYPOINTS, LabelKind

# What every box has beside its corners and its class.
DIFFICULT, SOURCE, INDEX = _OWN = [
    LabelKind(name, "box", "kept") for name in ("difficult", "source", "index")
]
_MOST_MOVES = 16
_MOST_SIDE = 32_768


class WrongResultError(Exception):
    """The message goes on from "the step"."""


class Move(NamedTuple):
    matrix: tuple[float, ...]  # 2 x 3, from the old picture's pixels to the new one's
    size: tuple[int, int]


class Edits(NamedTuple):
    moves: list[Move]
    kept: NDArray[np.int64]  # of the boxes that the step got


class Picture:
    """A sample before it has pixels. Each method changes it in place, and returns it.

    Attributes:
        width, height: in pixels.
        boxes: (M, 4), x0, y0, x1, y1 in pixels. Read-only, like `labels`. Masks and keypoints follow them.
        labels, difficult, box_source, box_index: (M,), as a Sample has them.
        keypoints, box_labels, fields: those that the job asked for, likewise. Points are in pixels.
        epoch: the epoch that the sample is for.
    """

    def __init__(
        self,
        size: tuple[int, int],
        boxes: NDArray[np.float64],
        labels: NDArray[Any],
        epoch: int,
        others: Mapping[LabelKind, NDArray[Any]] = MappingProxyType({}),
        flipped_keypoints: NDArray[np.int64] | None = None,
    ) -> None:
        self._others, self._flipped = dict(others), flipped_keypoints
        self._size, self._boxes, self._labels, self.epoch = size, boxes, labels, epoch
        self._rows = np.arange(len(boxes))
        self._moves: list[Move] = []

    @property
    def width(self) -> int:
        return self._size[0]

    @property
    def height(self) -> int:
        return self._size[1]

    @property
    def boxes(self) -> NDArray[np.float64]:
        return _read_only(self._boxes[self._rows])

    @property
    def labels(self) -> NDArray[Any]:
        return _read_only(self._labels[self._rows])

    @property
    def difficult(self) -> NDArray[np.bool_]:
        return self._of(DIFFICULT)

    @property
    def box_source(self) -> NDArray[np.int64]:
        return self._of(SOURCE)

    @property
    def box_index(self) -> NDArray[np.int64]:
        return self._of(INDEX)

    @property
    def keypoints(self) -> NDArray[np.float64] | None:
        return self._of(KEYPOINTS) if KEYPOINTS in self._others else None

    @property
    def box_labels(self) -> dict[str, NDArray[Any]]:
        kinds = (kind for kind in self._others if kind not in (*_OWN, KEYPOINTS) and not kind.field)
        return {kind.name: self._of(kind) for kind in kinds}

    @property
    def fields(self) -> dict[str, NDArray[Any]]:
        return {kind.field: self._of(kind) for kind in self._others if kind.field}

    def _of(self, kind: LabelKind) -> NDArray[Any]:
        return _read_only(self._others[kind][self._rows])

    def crop(self, x: float, y: float, width: float, height: float) -> Self:
        """Cuts out a window, rounded to pixels. Any part outside the picture gets the step's `fill`."""
        if not max(abs(x), abs(y)) <= _MOST_SIDE:
            raise ValueError(f"a crop cannot start at {x}, {y}")
        return self._move((1, 0, -round(x), 0, 1, -round(y)), _size(width, height))

    def resize(self, width: float, height: float) -> Self:
        size = _size(width, height)
        return self._move((size[0] / self.width, 0, 0, 0, size[1] / self.height, 0), size)

    def flip(self) -> Self:
        """Swaps left and right, also among keypoints."""
        return self._move((-1, 0, self.width, 0, 1, 0), self._size)

    def keep(self, chosen: ArrayLike) -> Self:
        """Drops all other boxes. `chosen` has a bool for each box, or is a list of indices."""
        self._rows = np.unique(self._rows[as_index(chosen)])
        return self

    def _move(self, matrix: tuple[float, ...], size: tuple[int, int]) -> Self:
        if len(self._moves) == _MOST_MOVES:
            raise ValueError(f"a step may crop, resize and flip up to {_MOST_MOVES} times")
        self._moves.append(Move(matrix, size))
        corners = np.sort(self._boxes.reshape(-1, 2, 2) * matrix[::4] + matrix[2::3], axis=1).clip(0, size)
        self._size, self._boxes = size, corners.reshape(-1, 4)
        for kind in (kind for kind in self._others if kind.moves != "kept"):
            points = self._others[kind] = self._others[kind].copy()
            points[..., :2] = points[..., :2] * matrix[::4] + matrix[2::3]
            if kind.has_sides:
                points[(points[..., 2] <= 0) | (points[..., :2].clip(0, size) != points[..., :2]).any(-1)] = 0
                if matrix[0] < 0 and self._flipped is not None:
                    self._others[kind] = points[:, self._flipped]
        return self.keep((corners[self._rows, 1] > corners[self._rows, 0]).all(axis=1))


def edits_of(result: object, given: Picture, largest: tuple[int, int]) -> Edits:
    if result is not given:
        raise WrongResultError(f"returned {type(result).__name__}, not the picture that it got")
    if given.width > largest[0] or given.height > largest[1]:
        raise WrongResultError(
            f"returned a picture of {given.width}x{given.height}, larger than {largest[0]}x{largest[1]}: "
            "give the step a max_size that holds it"
        )
    return Edits(given._moves, given._rows)


def as_index(chosen: ArrayLike) -> NDArray[Any]:
    """Indices may be floats, as an empty list is and as Albumentations gives them back."""
    array = np.asarray(chosen)
    return array if array.dtype == np.bool_ else array.astype(np.int64)


def _size(width: float, height: float) -> tuple[int, int]:
    if not all(math.isfinite(side) and 1 <= round(side) <= _MOST_SIDE for side in (width, height)):
        raise ValueError(f"a picture cannot be {width}x{height}: use sides of 1 to {_MOST_SIDE}")
    return round(width), round(height)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
