"""The checks and repairs that the boxes of every format get, and their flat form."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from math import inf

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.entries import CROWD, Annotated, Entry
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault

# Overshoot below this share of a side is the rounding of an export, and is clipped without a word.
_ROUNDING = 1e-5

# A box that ends within this many pixels of the corner was meant in fractions of the image, or is a slip.
_FIRST_PIXEL = 1.5
_LARGEST_FRACTION = 1.05

Row = tuple[int, float, float, float, float, int]  # a box with its label in place of its name
_ROW = struct.Struct("6f")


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


def label_boxes(entry: Annotated, classes: ClassList, *, skip_unknown: bool, repairs: list[str]) -> list[Row]:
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
            repairs.append(f"box of an unknown class left out: {name[:80]}")
        rows.append((label or 0, x0, y0, x1, y1, difficult))
    return rows


def all_fractions(entries: Sequence[Entry]) -> bool:
    """Whether boxes that ought to be in pixels all lie between 0 and 1, and not just on these two."""
    between = False
    for entry in entries:
        for box in entry.boxes if isinstance(entry, Annotated) else ():
            if not max(box[1:5]) <= _LARGEST_FRACTION:
                return False
            between = between or any(0 < corner < 1 for corner in box[1:5])
    return between


def check_pixels(entry: Annotated, repairs: list[str]) -> None:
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
        repairs.append(f"box within the first pixel kept, though it may be in fractions: {entry.name}")


def repair_boxes(
    entry: Annotated, rows: list[Row], frame: tuple[int, int], repairs: list[str]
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
        if x0 == x1 or y0 == y1:
            repairs.append(f"box without area dropped: {where}")
        elif x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
            repairs.append(f"box outside the image dropped: {where}")
        else:
            if max(-x0 / width, -y0 / height, x1 / width - 1, y1 / height - 1) > _ROUNDING:
                repairs.append(f"box clipped to the image: {where}")
            kept[number] = label, max(x0, 0), max(y0, 0), min(x1, width), min(y1, height), difficult
    return kept


def pack_rows(rows: Iterable[Row]) -> bytes:
    return b"".join(starmap(_ROW.pack, rows))


def flatten_boxes(
    rows: Sequence[bytes],
    frames: Sequence[tuple[int, int]],
    numbering: Sequence[tuple[int, int]] = (),
) -> Boxes:
    """From each sample's packed rows and frame. Groups and instances are worked out unless they are given."""
    counts = np.array([len(sample) // _ROW.size for sample in rows], np.int64)
    table = np.frombuffer(b"".join(rows), np.float32).reshape(-1, 6)
    owners = np.repeat(np.arange(len(rows)), counts)
    sides = np.array(frames, np.float32).reshape(-1, 2)[:, [1, 0, 1, 0]]
    labels = table[:, 0].astype(np.int32)
    groups, instances = np.array(numbering, np.int32).T.copy() if numbering else _number(owners, labels)
    offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])
    return Boxes(offsets, table[:, 1:5] / sides[owners], labels, table[:, 5] != 0, groups, instances)


def find_crowds(rows: Sequence[bytes]) -> NDArray[np.bool_]:
    return np.asarray(np.frombuffer(b"".join(rows), np.float32)[5::6] == CROWD)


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
