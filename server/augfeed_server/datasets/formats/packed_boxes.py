"""Boxes in a sixth of the memory that tuples take, for label files that have millions."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from augfeed_server.datasets.entries import Box

ROW = struct.Struct("=4dI")  # a box's four values, and the number of its tag
Tag = tuple[Any, int]  # a class and a mark, which many boxes share


class Tags(dict[Tag, int]):
    """Numbers each tag when it is first looked up. Changing one in `listed` changes all boxes with it."""

    def __init__(self) -> None:
        self.listed: list[Tag] = []

    def __missing__(self, tag: Tag) -> int:
        self[tag] = len(self.listed)
        self.listed.append(tag)
        return self[tag]


class PackedBoxes(Sequence[Box]):
    """One image's boxes. They are added and replaced as in a list."""

    __slots__ = ("_rows", "_tags")

    def __init__(self, tags: Tags, rows: bytearray | None = None) -> None:
        self._tags, self._rows = tags, rows or bytearray()

    def __len__(self) -> int:
        return len(self._rows) // ROW.size

    def __iter__(self) -> Iterator[Box]:
        listed = self._tags.listed
        for a, b, c, d, number in ROW.iter_unpack(self._rows):
            name, mark = listed[number]
            yield name, a, b, c, d, mark

    @overload
    def __getitem__(self, index: int) -> Box: ...
    @overload
    def __getitem__(self, index: slice) -> list[Box]: ...
    def __getitem__(self, index: int | slice) -> Box | list[Box]:
        return list(self)[index]

    def __setitem__(self, index: slice, boxes: Iterable[Box]) -> None:
        changed = list(self)
        changed[index] = boxes
        self._rows = bytearray(self._packed(changed))

    def extend(self, boxes: Iterable[Box]) -> None:
        self._rows += self._packed(boxes)

    def _packed(self, boxes: Iterable[Box]) -> bytes:
        return b"".join([ROW.pack(a, b, c, d, self._tags[name, mark]) for name, a, b, c, d, mark in boxes])
