"""The checks and repairs that the boxes of every format get, and their flat form."""

import struct
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import starmap
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.entries import CROWD, Annotated, Entry
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault, Note

# Overshoot below this share of a side comes from writing a float, and is clipped without a word.
_UNSEEN = 1e-5
# Up to this share of a side and a pixel, it comes from rounding, and nothing of the object is lost.
_ROUNDING = 0.01

# A box that ends within this many pixels of the corner was meant in fractions of the image, or is a slip.
_FIRST_PIXEL = 1.5
LARGEST_FRACTION = 1.05

Row = tuple[int, float, float, float, float, int]  # a box with its label in place of its name
_ROW = struct.Struct("6f")
_PAGE_BYTES = 4 << 20


@dataclass(frozen=True)
class Boxes:
    """All boxes, flat and in the files' order: sample i owns rows offsets[i]:offsets[i + 1]."""

    offsets: NDArray[np.int64]  # (samples + 1,)
    corners: NDArray[np.float32]  # (boxes, 4): x0, y0, x1, y1, each float32(pixels) / float32(side)
    labels: NDArray[np.int32]  # index into the classes, where 0 is the background
    difficult: NDArray[np.bool_]
    # Caffe's records group an image's boxes by label, in order of first appearance.
    groups: NDArray[np.int32]  # the box's group within its image
    instances: NDArray[np.int32]  # the box's number within its group


def label_boxes(entry: Annotated, classes: ClassList, *, skip_unknown: bool, notes: list[Note]) -> list[Row]:
    """Label 0 marks a box that is left out, so that rows keep the numbers that they have in the file."""
    if len(entry.boxes) > limits.BOXES_PER_IMAGE:
        cause = f"{len(entry.boxes):,} boxes is over the limit of {limits.BOXES_PER_IMAGE:,} an image"
        raise Fault(entry.label_file, cause)
    rows = []
    for name, x0, y0, x1, y1, difficult in entry.boxes:
        label = classes.labels.get(name) or classes.label_of(name)  # the first spares a million calls
        if label is None:
            if not skip_unknown:
                raise Fault(entry.label_file, classes.why_unknown(name))
            notes.append(unknown_class(name))
        rows.append((label or 0, x0, y0, x1, y1, difficult))
    return rows


def unknown_class(name: str) -> Note:
    return Note(Code.UNKNOWN_CLASS, f"box of an unknown class left out: {name[:80]}")


def all_fractions(entries: Sequence[Entry]) -> bool:
    """Whether boxes that ought to be in pixels all lie between 0 and 1, and not just on these two."""
    between = False
    for entry in entries:
        for box in entry.boxes if isinstance(entry, Annotated) else ():
            if not max(box[1:5]) <= LARGEST_FRACTION:
                return False
            between = between or any(0 < corner < 1 for corner in box[1:5])
    return between


def check_pixels(entry: Annotated, notes: list[Note]) -> None:
    """For a dataset in pixels, finds boxes that are in fractions."""
    if not (tiny := [box for box in entry.boxes if box[3] <= _FIRST_PIXEL and box[4] <= _FIRST_PIXEL]):
        return
    tiny = [box for box in tiny if box[1] < box[3] and box[2] < box[4] and any(side % 1 for side in box[1:5])]
    if tiny and len(tiny) == len(entry.boxes):
        raise Fault(
            entry.label_file,
            f"the boxes of {entry.name} look like fractions of the image, but not all boxes of the dataset "
            "lie between 0 and 1; write them all in pixels",
        )
    if tiny:
        message = f"box within the first pixel kept, though it may be in fractions: {entry.name}"
        notes.append(Note(Code.ODD_BOXES, message, len(tiny)))


def repair_boxes(
    entry: Annotated,
    rows: list[Row],
    frame: tuple[int, int],
    size: tuple[int, int],
    class_names: Sequence[str],
    notes: list[Note],
) -> dict[int, Row]:
    """Clips boxes to the frame (height, width) and drops those with nothing left. Keys count from 1."""
    height, width = frame
    kept = {}
    for number, row in enumerate(rows, 1):
        label, x0, y0, x1, y1, difficult = row
        if not label:
            continue
        if 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height:
            kept[number] = row
            continue
        where = f"box {number} of {entry.name} ({x0:g}, {y0:g}, {x1:g}, {y1:g})"
        if not all(-inf < corner < inf for corner in row[1:5]):
            raise Fault(entry.label_file, f"{where} has a corner that is not a finite number")
        if x0 > x1 or y0 > y1:
            cause = "either its corners are swapped, or a width and height stand in the wrong place"
            raise Fault(entry.label_file, f"{where} ends before it starts: {cause}")
        name = class_names[label - 1]
        if x0 == x1 or y0 == y1:
            notes.append(Note(Code.BOX_WITHOUT_AREA, f"box without area dropped: {where}", 1, name))
        elif x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
            notes.append(Note(Code.BOX_OUTSIDE, f"box outside the image dropped: {where}", 1, name))
        else:
            past = max(-x0, x1 - width) / width, max(-y0, y1 - height) / height
            if max(past) > _UNSEEN:
                is_rounding = all(
                    share <= _ROUNDING + 1 / side for share, side in zip(past, size[::-1], strict=True)
                )
                code = Code.BOX_ROUNDED if is_rounding else Code.BOX_CLIPPED
                notes.append(Note(code, f"box clipped to the image: {where}", 1, name))
            kept[number] = label, max(x0, 0), max(y0, 0), min(x1, width), min(y1, height), difficult
    return kept


class BoxColumns:
    """Gathers the boxes of one sample after another. Millions of them take little more than their arrays."""

    def __init__(self) -> None:
        self._rows, self._counts = bytearray(), list[int]()
        self._frames, self._numbering = list[tuple[int, int]](), list[tuple[int, int]]()
        self._columns: defaultdict[str, bytearray] = defaultdict(bytearray)

    def add(
        self, rows: Collection[Row], frame: tuple[int, int], numbering: Sequence[tuple[int, int]]
    ) -> None:
        """Groups and instances are worked out, unless `numbering` gives them for all samples."""
        self._rows += b"".join(starmap(_ROW.pack, rows))
        self._counts.append(len(rows))
        self._frames.append(frame)
        self._numbering += numbering
        if len(self._rows) > _PAGE_BYTES:
            self._flush()

    def finish(self) -> tuple[Boxes, NDArray[np.bool_]]:
        """The boxes, and which of them are crowds."""
        self._flush()

        def column(name: str, dtype: type) -> NDArray[Any]:
            return np.frombuffer(self._columns[name], dtype)

        boxes = Boxes(
            offsets=np.concatenate([np.zeros(1, np.int64), column("counts", np.int64).cumsum()]),
            corners=column("corners", np.float32).reshape(-1, 4),
            labels=column("labels", np.int32),
            difficult=column("difficult", np.bool_),
            groups=column("groups", np.int32),
            instances=column("instances", np.int32),
        )
        return boxes, column("crowds", np.bool_)

    def _flush(self) -> None:
        table, counts = np.frombuffer(self._rows, np.float32).reshape(-1, 6), np.array(self._counts, np.int64)
        owners, labels = np.repeat(np.arange(len(counts)), counts), table[:, 0].astype(np.int32)
        sides = np.array(self._frames, np.float32).reshape(-1, 2)[:, [1, 0, 1, 0]]
        numbers = np.array(self._numbering, np.int32).T if self._numbering else _number(owners, labels)
        page = {"counts": counts, "corners": table[:, 1:5] / sides[owners], "labels": labels}
        page |= {"difficult": table[:, 5] != 0, "crowds": table[:, 5] == CROWD}
        for name, values in (page | {"groups": numbers[0], "instances": numbers[1]}).items():
            self._columns[name] += values.tobytes()
        self._rows, self._counts, self._frames, self._numbering = bytearray(), [], [], []


def _number(owners: NDArray[np.int64], labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Each box's group and instance, as Caffe's converter gives them."""
    keys = owners * (limits.CLASSES + 1) + labels
    order = np.argsort(keys, kind="stable")
    group_starts = np.searchsorted(keys[order], keys[order])
    numbers = np.empty((2, len(keys)), np.int32)
    numbers[1, order] = np.arange(len(keys)) - group_starts
    groups_begun = np.cumsum(numbers[1] == 0)
    numbers[0, order] = groups_begun[order[group_starts]]
    numbers[0] -= groups_begun[np.searchsorted(owners, owners)]
    return numbers


def join_boxes(parts: Sequence[Boxes], labels: Sequence[NDArray[np.int32]]) -> Boxes:
    """The parts one after another, each with new labels."""
    counts = [np.zeros(1, np.int64), *(np.diff(part.offsets) for part in parts)]
    return Boxes(
        offsets=np.cumsum(np.concatenate(counts)),
        corners=np.concatenate([part.corners for part in parts]),
        labels=np.concatenate(labels),
        difficult=np.concatenate([part.difficult for part in parts]),
        groups=np.concatenate([part.groups for part in parts]),
        instances=np.concatenate([part.instances for part in parts]),
    )
