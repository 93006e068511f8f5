"""Boxes in a sixth of the memory that tuples take, for label files that have millions."""

import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np

from augfeed_server.datasets.entries import Box

ROW = struct.Struct("=4dI")  # a box's four values, and the number of its tag
Tag = tuple[Any, int]  # a class and a mark, which many boxes share
# A page goes back to the system once its images are indexed. The C library may keep a smaller one.
_PAGE_ROWS = 1 << 20


class Tags(dict[Tag, int]):
    """Numbers each tag when it is first looked up."""

    def __init__(self) -> None:
        self.listed: list[Tag] = []

    def __missing__(self, tag: Tag) -> int:
        self[tag] = len(self.listed)
        self.listed.append(tag)
        return self[tag]

    def change(self, changed: Callable[[Any, int], Tag]) -> None:
        """Changes the class and the mark of all boxes at once."""
        self.listed = [changed(*tag) for tag in self.listed]
        self.clear()
        self.update((tag, number) for number, tag in enumerate(self.listed))


class BoxRows:
    """A file's boxes in its own order, each with the number of its image."""

    def __init__(self) -> None:
        self.rows, self.images, self.tags = bytearray(), array("I"), Tags()

    def add(self, image: int, box: Box) -> None:
        name, a, b, c, d, mark = box
        self.rows += ROW.pack(a, b, c, d, self.tags[name, mark])
        self.images.append(image)

    def by_image(self, count: int) -> "list[PackedBoxes]":
        """For images 0 to count - 1. Call it once, when all boxes are added."""
        images = np.frombuffer(self.images, np.uintc)
        starts = np.concatenate([[0], np.bincount(images, minlength=count).cumsum()])
        rows, order = np.frombuffer(self.rows, f"V{ROW.size}"), images.argsort(kind="stable")
        self.rows, self.images = bytearray(), array("I")
        boxes: list[PackedBoxes] = []
        while len(boxes) < count:
            first = starts[len(boxes)]
            page = starts[len(boxes) : np.searchsorted(starts, first + _PAGE_ROWS) + 1]
            data = rows.take(order[first : page[-1]]).view(np.uint8).data
            spans = pairwise(((page - first) * ROW.size).tolist())
            boxes += [PackedBoxes(self.tags, data, *span) for span in spans]
        return boxes


class PackedBoxes(Sequence[Box]):
    """One image's boxes. As in a list, a slice can be assigned to, though not with more boxes."""

    __slots__ = ("_data", "_start", "_stop", "_tags")

    def __init__(self, tags: Tags, data: memoryview, start: int, stop: int) -> None:
        self._tags, self._data, self._start, self._stop = tags, data, start, stop

    def __len__(self) -> int:
        return (self._stop - self._start) // ROW.size

    def __iter__(self) -> Iterator[Box]:
        tags, rows = self._tags.listed, ROW.iter_unpack(self._data[self._start : self._stop])
        return iter([(tags[tag][0], a, b, c, d, tags[tag][1]) for a, b, c, d, tag in rows])

    @overload
    def __getitem__(self, index: int) -> Box: ...
    @overload
    def __getitem__(self, index: slice) -> list[Box]: ...
    def __getitem__(self, index: int | slice) -> Box | list[Box]:
        return list(self)[index]

    def __setitem__(self, index: slice, boxes: Iterable[Box]) -> None:
        changed = list(self)
        changed[index] = boxes
        rows = b"".join([ROW.pack(a, b, c, d, self._tags[name, mark]) for name, a, b, c, d, mark in changed])
        self._data[self._start : self._stop][: len(rows)] = rows
        self._stop = self._start + len(rows)
