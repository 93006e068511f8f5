"""A CSV with a box in each row, as Roboflow, Kaggle and Open Images have them."""

import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.formats.parsing import declared_size, flag
from augfeed_server.datasets.formats.pending import (
    PendingEntry,
    locate_images,
    note_counts,
)
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.label_files import choose_label_file, files_on_offer
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Listing, Reader, Request

from .box_formats import USUAL_FORMATS, convert_boxes
from .class_numbers import NO_CLASS, name_classes
from .csv_table import Heading, Table, find_heading, names_boxes
from .fields import FLAGS, box_roles, roles_of, size_roles, unused_labels

_HEAD_BYTES = 1 << 14
_EMPTY = frozenset({"", "nan", "NaN", "NA", "N/A", "null", "NULL", "None", "[]", "no_box"})
_VALUE = re.compile(r"[^\s,;()\[\]]+")
_BETWEEN_BOXES = re.compile(r"[;|]|[)\]]\s*,?\s*[(\[]")
_WHOLE = re.compile(r"(\d+)[.,]0*")
_COLUMNS = "the option columns names them in order, such as image,class,xmin,ymin,xmax,ymax"


def _given_columns(request: Request) -> tuple[str, ...]:
    given = request.options.given.get("columns", [])
    names = tuple(str(name).strip() for name in (given if isinstance(given, list) else str(given).split(",")))
    if names and not names_boxes(names):
        raise Fault(request.path, f"the columns {quoted(given)} lack the image or the box; {_COLUMNS}")
    return names


def _headings(request: Request) -> dict[Path, Heading]:
    given, files = _given_columns(request), files_on_offer(request, ".csv", ".tsv")

    def heading_of(file: Path) -> Heading | None:
        head = request.disk.head(file, _HEAD_BYTES)
        return find_heading(head.decode(json.detect_encoding(head), "replace"), given)

    found = zip(files, request.disk.reads.map("CSV files", heading_of, files), strict=True)
    headings = {file: heading for file, heading in found if heading}
    # Open Images repeats some of its boxes in the table of its masks.
    return {file: own for file, own in headings.items() if "MaskPath" not in own.names} or headings


def read(request: Request) -> Listing:
    headings = _headings(request)
    if not headings:
        raise Fault(request.labels or request.path, f"no CSV has columns for an image and a box; {_COLUMNS}")
    split, file = "", next(iter(headings))
    has_splits = len(headings) == 1 and "split" in roles_of(headings[file].names)
    if not has_splits:
        split, file = choose_label_file(request, list(headings), "CSV of boxes")
    rows = _Rows(Table(file, request.disk.read(file, limits.COCO_FILE_BYTES), headings[file]))
    by_split = rows.entries(has_splits)
    if has_splits:
        split = pick_split(request, by_split)
    entries = list(by_split[split if has_splits else ""].values())
    locate_images(entries, file, split, request)
    convert_boxes(entries, USUAL_FORMATS if headings[file].is_made_up else rows.formats, request)
    classes = name_classes(entries, file.parent, request)
    note_counts(rows.counts, file, request)
    if unused := unused_labels(headings[file].names):
        request.note(file, f"columns left unused: {some(unused)}")
    if "class" not in rows.roles:
        cause = f"no column is named class or label: it has {some(headings[file].names, 12)}; {_COLUMNS}"
        request.note(file, f"all boxes given the class {NO_CLASS}, as {cause}")
    return Listing("detection", [entry.finished() for entry in entries], split_details(split), classes)


class _Rows:
    """Gathers a table's rows by their image."""

    def __init__(self, table: Table) -> None:
        self._table, self._file, self._names = table, table.file, table.heading.names
        self.roles = roles = roles_of(self._names)
        box, self.formats = box_roles(roles)
        self._box = [roles[role] for role in box]
        self._size = [roles[role] for role in size_roles(roles)]
        self._flags = {roles[role]: mark for role, mark in FLAGS.items() if role in roles}
        self.counts: Counter[tuple[Code, str]] = Counter()
        if repeated := [self._names[at] for at in roles.values() if self._names.count(self._names[at]) > 1]:
            raise Fault(self._file, f"the column {quoted(repeated[0])} is there twice; {_COLUMNS}")

    def entries(self, has_splits: bool) -> defaultdict[str, dict[str, PendingEntry]]:
        by_split: defaultdict[str, dict[str, PendingEntry]] = defaultdict(dict)
        for line, cells in self._table.rows():
            cells += [""] * (len(self._names) - len(cells))
            image = forward_slashes(cells[self.roles["image"]])
            entries = by_split[cells[self.roles["split"]] if has_splits else ""]
            entry = entries.get(image)
            if entry is None:
                entry = entries[image or f"line {line}"] = PendingEntry(image, self._file, f"line {line}")
            try:
                self._add(cells, entry)
            except Fault as fault:
                entry.refuse(fault, f"line {line}")
        return by_split

    def _add(self, cells: list[str], entry: PendingEntry) -> None:
        if any(cells[len(self._names) :]):
            raise Fault(self._file, f"it has {len(cells)} cells for {len(self._names)} columns")
        if not entry.image:
            raise Fault(self._file, "it names no image")
        if self._size:
            height, width = (self._optional(cells, at) for at in self._size)
            size = declared_size(height, width, self._file)
            if size and entry.size not in (None, size):
                raise Fault(self._file, "the image's width and height differ from those on an earlier line")
            entry.size = size or entry.size
        name = cells[self.roles["class"]] if "class" in self.roles else NO_CLASS
        if all(cells[at] in _EMPTY for at in self._box):
            self.counts[Code.ODD_BOXES, "rows with a class but no box"] += (
                "class" in self.roles and name not in _EMPTY
            )
            return
        boxes = self._values(cells)
        if boxes[1:] and (name.startswith(("[", "(")) or re.search("[;|]", name)):
            raise Fault(self._file, "it has several boxes and several classes; give each box its own row")
        if not name:
            raise Fault(self._file, "its class is missing")
        if self._optional(cells, self.roles.get("angle")):
            raise Fault(self._file, "it is a rotated box; only upright boxes can be served")
        if self._optional(cells, self.roles.get("score")) not in (None, 1):
            self.counts[Code.ODD_BOXES, "boxes with a score, which may be predictions, served as labels"] += 1
        difficult = max((mark for at, mark in self._flags.items() if self._is_set(cells, at)), default=0)
        if whole := _WHOLE.fullmatch(name):  # pandas writes 3.0 in a column that has a gap
            name = whole[1]
        entry.boxes += [(sys.intern(name), a, b, c, d, difficult) for a, b, c, d in boxes]
        if "area" in self.roles:
            area = None if boxes[1:] else self._optional(cells, self.roles["area"])
            entry.areas += [area or float("nan")] * len(boxes)

    def _is_set(self, cells: list[str], at: int) -> bool:
        """Open Images writes -1 where it is not known."""
        cell = cells[at].replace(",", ".")
        return cell not in _EMPTY and not cell.startswith("-1") and flag(cell, self._file, self._names[at])

    def _values(self, cells: list[str]) -> list[list[float]]:
        """Of each box. One cell may hold all of an image's."""
        if self._box[1:]:
            return [[self._table.number(cells[at], self._names[at]) for at in self._box]]
        cell, what = cells[self._box[0]], self._names[self._box[0]]
        parts = [cell] if len(_VALUE.findall(cell)) <= 4 else _BETWEEN_BOXES.split(cell.rstrip(";|"))
        boxes = [_VALUE.findall(part) for part in parts]
        if any(len(values) != 4 for values in boxes):
            raise Fault(self._file, f"{what} is {quoted(cell)}, not four numbers")
        return [[self._table.number(value, what) for value in values] for values in boxes]

    def _optional(self, cells: list[str], at: int | None) -> float | None:
        return None if at is None or cells[at] in _EMPTY else self._table.number(cells[at], self._names[at])


READER = Reader(
    "csv",
    "CSV",
    ("detection",),
    lambda request: bool(_headings(request)),
    read,
    ("box_format", "columns", "first_class"),
)
