"""A CSV's rows, gathered by their image. Their boxes are packed, as Open Images has millions."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple, cast

from augfeed_augment.labels import FIELDS
from augfeed_server.datasets.formats.packed_boxes import BoxRows
from augfeed_server.datasets.formats.parsing import declared_size, flag
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.labels.fields import Fields
from augfeed_server.datasets.labels.oriented import UNKNOWN_TURN
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.lists import is_image
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Box, Code

from .box_formats import USUAL_FORMATS
from .class_numbers import NO_CLASS
from .csv_table import Table
from .fields import (
    FLAGS,
    PERCENTAGES,
    are_percentages,
    box_roles,
    from_percentages,
    roles_of,
    size_roles,
    split_named,
    unknown_among,
)

COLUMNS_OPTION = "the option columns names them in order, such as image,class,xmin,ymin,xmax,ymax"
_EMPTY = frozenset({"", "nan", "NaN", "NA", "N/A", "null", "NULL", "None", "[]", "no_box"})
_VALUE = re.compile(r"[^\s,;()\[\]]+")
_BETWEEN_BOXES = re.compile(r"[;|]|[)\]]\s*,?\s*[(\[]")
_WHOLE = re.compile(r"(\d+)[.,]0*")
_REMEMBERED = 1 << 14

_SURVEYED_ROWS = 100_000  # a table may be sorted by its class
_CLASS = re.compile(r"\d{1,3}(\.0)?|(?!(?i:true|false|yes|no)$)[^\W\d_][\w &'()/,-]{0,60}|/m/\w+")
_ABOUT_SOMETHING_ELSE = re.compile(
    r"^$|^(is|has|num)(_| |(?-i:[A-Z]))|unnamed|index|count|frame|track|fold|occlu|trunc|visib|blur|pose|"
    r"view|depict|inside|light|weather|camera|video|scene|seq|annotator|author|user|licen|depth|channel|size|"
    r"domain|site|location|country",
    re.IGNORECASE,
)


class _Tag(NamedTuple):
    name: str
    mark: int
    has_score: bool


class RowParser:
    def __init__(self, table: Table, *, with_fields: bool) -> None:
        self._table, self._file, self._names = table, table.file, table.heading.names
        self._roles = roles = roles_of(self._names)
        box, formats = box_roles(roles)
        self.formats = USUAL_FORMATS if table.heading.is_made_up else formats
        self.counts: Counter[tuple[Code, str]] = Counter()
        self._box = [roles[role] for role in box]
        self._box_names = [self._names[at] for at in self._box]
        self._size = [roles[role] for role in size_roles(roles)]
        self._is_percent = are_percentages(roles)
        if self._is_percent:
            self.formats, self._size = ("xywh",), [roles["percent height"], roles["percent width"]]
            self.counts[Code.BOX_FORMAT, PERCENTAGES] += 1
        self._of_tag = {role: roles[role] for role in ("angle", "score", *FLAGS) if role in roles}
        self._packed = BoxRows()
        others = (
            at for at, name in enumerate(self._names) if name and at not in (roles["image"], *self._box)
        )
        self._of_fields = list(others) if with_fields else []
        self._labels = lru_cache(_REMEMBERED)(self._read_labels)
        # Most rows repeat the class, the marks and the size of an earlier one.
        self._tag, self._declared = (
            lru_cache(_REMEMBERED)(self._read_tag),
            lru_cache(_REMEMBERED)(self._read_size),
        )
        if repeated := [self._names[at] for at in roles.values() if self._names.count(self._names[at]) > 1]:
            raise Fault(self._file, f"the column {quoted(repeated[0])} is there twice; {COLUMNS_OPTION}")

    def entries(self, has_splits: bool) -> dict[str, list[PendingEntry]]:
        """By split. Call it once."""
        entries: list[PendingEntry] = []
        numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by split and image
        for line, cells in self._table.rows():
            cells += [""] * (len(self._names) - len(cells))
            image = forward_slashes(cells[self._roles["image"]])
            own = numbers[self._split_of(cells) if has_splits else ""]
            if (number := own.get(image)) is None:
                number = own[image or f"line {line}"] = len(entries)
                entries.append(PendingEntry(image, self._file, f"line {line}"))
            try:
                self._add(cells, entries[number], number)
            except Fault as fault:
                entries[number].refuse(fault, f"line {line}")
                entries[number].objects += 1
        for entry, boxes in zip(entries, self._packed.by_image(len(entries)), strict=True):
            entry.boxes = cast(list[Box], boxes)
        return {split: [entries[number] for number in own.values()] for split, own in numbers.items()}

    def _split_of(self, cells: list[str]) -> str:
        at = self._roles["split"]
        return split_named(self._names[at], cells[at])

    def _add(self, cells: list[str], entry: PendingEntry, number: int) -> None:
        if any(cells[len(self._names) :]):
            raise Fault(self._file, f"it has {len(cells)} cells for {len(self._names)} columns")
        if not entry.image:
            raise Fault(self._file, "it names no image")
        if self._size and (size := self._declared(cells[self._size[0]], cells[self._size[1]])):
            if entry.size not in (None, size):
                raise Fault(self._file, "the image's width and height differ from those on an earlier line")
            entry.size = size
        name = cells[self._roles["class"]] if "class" in self._roles else NO_CLASS
        written = [cells[at] for at in self._box]
        if _EMPTY.issuperset(written):
            has_class = "class" in self._roles and name not in _EMPTY
            self.counts[Code.ODD_BOXES, "rows with a class but no box"] += has_class
            return
        boxes = [self._table.numbers(written, self._box_names)] if written[1:] else self._in_cell(written[0])
        if boxes[1:] and (name.startswith(("[", "(")) or re.search("[;|]", name)):
            raise Fault(self._file, "it has several boxes and several classes; give each box its own row")
        if self._is_percent and (size := entry.size):
            boxes = [list(from_percentages(box, size)) for box in boxes]
        name, mark, has_score = self._tag(name, *[cells[at] for at in self._of_tag.values()])
        if "area" in self._roles:
            area = None if boxes[1:] else self._optional(cells[self._roles["area"]], self._roles["area"])
            if self.formats[1:]:  # areas only serve to choose among them
                entry.areas += [area or float("nan")] * len(boxes)
        if has_score:
            self.counts[Code.ODD_BOXES, "boxes with a score, which may be predictions, served as labels"] += 1
        for a, b, c, d in boxes:
            self._packed.add(number, (name, a, b, c, d, mark))
        if self._of_fields:
            entry.labels = entry.labels or []
            entry.labels += [self._labels(*[cells[at] for at in self._of_fields])] * len(boxes)
        entry.objects += len(boxes)

    def _read_labels(self, *cells: str) -> dict[str, Fields]:
        fields: dict[str, str] = {}
        for at, cell in zip(self._of_fields, map(self._table.field, cells, self._of_fields), strict=True):
            # Two columns of one name that disagree give a text, and so no number.
            first = fields.setdefault(self._names[at], cell)
            fields[self._names[at]] = cell if cell == first else f"{first} in one column, {cell} in another"
        return {FIELDS.name: fields}

    def _read_size(self, *cells: str) -> tuple[int, int] | None:
        height, width = map(self._optional, cells, self._size)
        return declared_size(height, width, self._file)

    def _read_tag(self, name: str, *others: str) -> _Tag:
        cells, roles = dict(zip(self._of_tag, others, strict=True)), self._roles
        if not name:
            raise Fault(self._file, "its class is missing")
        if "angle" in cells and self._optional(cells["angle"], roles["angle"]):
            raise Fault(self._file, UNKNOWN_TURN)
        has_score = "score" in cells and self._optional(cells["score"], roles["score"]) not in (None, 1)
        marks = [
            mark for role, mark in FLAGS.items() if role in cells and self._is_set(cells[role], roles[role])
        ]
        whole = _WHOLE.fullmatch(name)  # pandas writes 3.0 in a column that has a gap
        return _Tag(whole[1] if whole else name, max(marks, default=0), has_score)

    def _is_set(self, cell: str, at: int) -> bool:
        """Open Images writes -1 where it is not known."""
        cell = cell.replace(",", ".")
        return cell not in _EMPTY and not cell.startswith("-1") and flag(cell, self._file, self._names[at])

    def _in_cell(self, cell: str) -> list[list[float]]:
        """The values of each box. One cell may hold all of an image's."""
        parts = [cell] if len(_VALUE.findall(cell)) <= 4 else _BETWEEN_BOXES.split(cell.rstrip(";|"))
        boxes = [_VALUE.findall(part) for part in parts]
        if any(len(values) != 4 for values in boxes):
            raise Fault(self._file, f"{self._box_names[0]} is {quoted(cell)}, not four numbers")
        return [self._table.numbers(values, self._box_names * 4) for values in boxes]

    def _optional(self, cell: str, at: int) -> float | None:
        return None if cell in _EMPTY else self._table.number(cell, self._names[at])


def class_like_column(table: Table) -> str | None:
    """The first column of no known role in which the boxes have a few different words or small numbers."""
    names = table.heading.names
    columns = [name for name in unknown_among(names) if not _ABOUT_SOMETHING_ELSE.search(name)]
    if not columns:
        return None
    roles, places = roles_of(names), [names.index(name) for name in columns]
    box = roles[box_roles(roles)[0][0]]
    rows = (cells + [""] * len(names) for _, cells in islice(table.rows(), _SURVEYED_ROWS))
    values = [[cells[at] for at in places] for cells in rows if cells[box] not in _EMPTY]
    return next((name for at, name in enumerate(columns) if _are_classes([row[at] for row in values])), None)


def _are_classes(cells: list[str]) -> bool:
    distinct = set(cells) - _EMPTY
    if not 2 <= len(distinct) <= max(20, len(cells) // 2) or 2 * sum(map(_EMPTY.__contains__, cells)) > len(
        cells
    ):
        return False
    counts_rows = cells[3:] and all(a.isdecimal() and b == str(int(a[:9]) + 1) for a, b in pairwise(cells))
    return not counts_rows and all(_CLASS.fullmatch(cell) and not is_image(cell) for cell in distinct)
