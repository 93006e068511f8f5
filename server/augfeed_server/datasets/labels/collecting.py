"""Gathers the per-box labels of vetted samples into the columns of their index."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import FIELDS, LabelKind
from augfeed_augment.program import Column, Masks, Points
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.index.vetting import Vetted
from augfeed_server.datasets.problems import DatasetError, counted
from augfeed_server.datasets.reader import Annotated, Entry, Listing, Request

from .boxes import Boxes
from .columns import flatten, labelled
from .fields import FieldColumn, field_columns
from .oriented import flat_rows, uncross
from .strays import stray_masks


class LabelColumns:
    """Until it is finished, it only refers to the values that the reader has made."""

    def __init__(self, kinds: Sequence[LabelKind]) -> None:
        self._values: dict[LabelKind, list[Any]] = {kind: [] for kind in kinds if kind.per == "box"}
        self._frames = array("f")

    def add(self, sample: Vetted) -> None:
        self._frames.extend(sample.frame)
        for kind, values in self._values.items():
            values += sample.labels.get(kind.name, ())

    def finish(
        self, entries: Sequence[Entry], boxes: Boxes, listing: Listing, request: Request
    ) -> dict[str, Column]:
        columns, sizes = {}, np.frombuffer(self._frames, np.float32).reshape(-1, 2)
        for kind, values in self._values.items():
            if kind == FIELDS:
                continue
            frames = np.repeat(sizes[:, ::-1], np.diff(boxes.offsets), axis=0)
            columns[kind.name] = column = flatten(kind, values, frames, listing.flipped)
            if isinstance(column, Masks):
                _check_masks(kind, column, entries, boxes, request)
            elif isinstance(column, Points) and kind.has_sides:
                _settle_sides(column, request)
            elif isinstance(column, Points) and kind.moves == "corners":
                _settle_corners(column, entries, boxes, request)
        return columns

    def fields(self, entries: Sequence[Entry], boxes: Boxes, request: Request) -> dict[str, FieldColumn]:
        def place_of(row: int) -> str:
            at = int(np.searchsorted(boxes.offsets, row, "right")) - 1
            entry = entries[at]
            assert isinstance(entry, Annotated)
            return f"{entry.label_file}: box {row - boxes.offsets[at] + 1} of {entry.name}"

        skips_text = request.options.choice("faulty_samples") == "skip"
        return field_columns(self._values.get(FIELDS, ()), place_of, skips_text=skips_text)


def _check_masks(
    kind: LabelKind, masks: Masks, entries: Sequence[Entry], boxes: Boxes, request: Request
) -> None:
    has_mask = labelled(kind, masks)
    request.account.wholes[Code.MASK_OUTSIDE_BOX] = int(has_mask.sum())
    for rows, what, code in (
        (np.flatnonzero(~has_mask), "box without a mask gets an empty one", Code.MISSING_LABEL),
        (stray_masks(masks, boxes), "mask lies far outside its box", Code.MASK_OUTSIDE_BOX),
    ):
        _note_rows(rows, what, code, entries, boxes, request)


def _settle_corners(oriented: Points, entries: Sequence[Entry], boxes: Boxes, request: Request) -> None:
    for find, what, code in (
        (uncross, "corners of an oriented box put in order, as its sides crossed", Code.BOX_FORMAT),
        (flat_rows, "oriented box without area kept", Code.ODD_BOXES),
    ):
        _note_rows(find(oriented.points), what, code, entries, boxes, request)


def _note_rows(
    rows: NDArray[np.intp], what: str, code: Code, entries: Sequence[Entry], boxes: Boxes, request: Request
) -> None:
    if len(rows):
        entry = entries[int(np.searchsorted(boxes.offsets, rows[0], "right")) - 1]
        assert isinstance(entry, Annotated)
        message = f"{what}: {counted(len(rows), 'box')}, first in {entry.name}"
        request.note(entry.label_file, message, code, len(rows))


def _settle_sides(keypoints: Points, request: Request) -> None:
    count = counted(len(keypoints.flipped), "keypoint")
    if given := request.options.swaps("flip_idx"):
        if len(given) != len(keypoints.flipped):
            raise DatasetError(f"option flip_idx has {len(given)} rows, but the dataset has {count}")
        keypoints.flipped[:] = given
    elif (keypoints.flipped < 0).any():
        cause = f"the option flip_idx gives the row that each of the {count} takes, such as 0,2,1"
        request.note(
            request.labels or request.path,
            f"keypoints of unknown sides cannot be flipped: {cause}",
            Code.UNKNOWN_SIDES,
        )
