"""A CSV with a box in each row, as Roboflow, Kaggle and Open Images have them."""

import json
from pathlib import Path

from augfeed_augment.labels import FIELDS
from augfeed_server.datasets.formats.pending import (
    book_unserved,
    locate_images,
    note_counts,
)
from augfeed_server.datasets.locate.label_files import choose_label_file, files_on_offer
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Listing, Reader, Request

from .box_formats import convert_boxes
from .class_numbers import NO_CLASS, name_classes
from .csv_rows import COLUMNS_OPTION, RowParser, class_like_column
from .csv_table import Heading, Table, find_heading, names_boxes
from .fields import roles_of, unused_labels

_HEAD_BYTES = 1 << 14


def _given_columns(request: Request) -> tuple[str, ...]:
    given = request.options.given.get("columns", [])
    names = tuple(str(name).strip() for name in (given if isinstance(given, list) else str(given).split(",")))
    if names and not names_boxes(names):
        raise Fault(request.path, f"the columns {quoted(given)} lack the image or the box; {COLUMNS_OPTION}")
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
        raise Fault(
            request.labels or request.path, f"no CSV has columns for an image and a box; {COLUMNS_OPTION}"
        )
    split, file = "", next(iter(headings))
    has_splits = len(headings) == 1 and "split" in roles_of(headings[file].names)
    if not has_splits:
        split, file = choose_label_file(request, list(headings), "CSV of boxes")
    table = Table(request.disk, file, headings[file])
    names, has_class = table.heading.names, "class" in roles_of(table.heading.names)
    if not has_class and not _given_columns(request) and (column := class_like_column(table)):
        cause = f"no column is named class or label, but {quoted(column)} seems to hold one"
        raise Fault(file, f"{cause}; {COLUMNS_OPTION}, where any other name leaves a column unused")
    rows = RowParser(table, with_fields=FIELDS.name in request.kinds)
    by_split = rows.entries(has_splits)
    if has_splits:
        split = pick_split(request, by_split)
    entries = by_split.pop(split if has_splits else "", [])
    for name, others in by_split.items():
        book_unserved(others, request, is_split=bool(name))
    locate_images(entries, file, split, request)
    convert_boxes(entries, rows.formats, request)
    classes = name_classes(entries, file.parent, request)
    note_counts(rows.counts, file, request)
    if unused := unused_labels(names):
        request.note(file, f"columns left unused: {some(unused)}", Code.UNUSED_FIELD)
    if not has_class:
        cause = f"no column is named class or label: it has {some(names, 12)}; {COLUMNS_OPTION}"
        request.note(file, f"all boxes given the class {NO_CLASS}, as {cause}", Code.ODD_CLASSES)
    entries.reverse()
    finished = [entries.pop().finished() for _ in range(len(entries))]  # each frees the memory for the next
    return Listing("detection", finished, split_details(split), classes)


READER = Reader(
    "csv",
    "CSV",
    ("detection",),
    lambda request: bool(_headings(request)),
    read,
    ("box_format", "columns", "first_class"),
)
