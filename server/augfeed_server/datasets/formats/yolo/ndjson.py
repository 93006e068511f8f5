"""The Ultralytics platform's export: a line about the dataset, then a line of YOLO's rows for each image."""

import re
from pathlib import Path
from typing import Any

from augfeed_server.datasets.formats.parsing import declared_size
from augfeed_server.datasets.formats.pending import (
    PendingEntry,
    in_recorded_split,
    json_lines,
    locate_images,
    parsed_line,
)
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.oriented import note_rotated
from augfeed_server.datasets.locate.label_files import files_on_offer, only_file
from augfeed_server.datasets.locate.splits import split_details
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Annotated, Listing, Reader, Request

from .config import Config, class_names, kpt_shape_in
from .keypoints import settle_keypoints
from .rows import Rows, parse_rows

_DATASET_LINE = re.compile(rb'[^\n]*"type"\s*:\s*"dataset"')
_ROW_KEYS = ("pose", "segments", "obb", "boxes")  # of an image with several, the first says the most


def is_ultralytics(head: bytes) -> bool:
    return bool(_DATASET_LINE.match(head.replace(b"\0", b"").lstrip()))


def _files(request: Request) -> list[Path]:
    files = files_on_offer(request, ".ndjson", ".jsonl")
    return [file for file in files if is_ultralytics(request.disk.head(file, 1 << 16))]


def read(request: Request) -> Listing:
    if not (files := _files(request)):
        raise Fault(request.labels or request.path, "no NDJSON file starts with a line of the type dataset")
    file = only_file(files, request)
    (_, first), *lines = json_lines(file, request)
    if not isinstance(about := parsed_line(first, file), dict) or about.get("task") == "classify":
        raise Fault(file, "this export of Ultralytics has no boxes")
    names = class_names(about.get("class_names"), file)
    rows: dict[int, Rows] = {}
    entries = [_entry(file, *line, names, rows, request) for line in lines]
    split, entries = in_recorded_split(entries, "", request)
    locate_images(entries, file, split, request)
    classes = ClassList.distinct(names, map(str, range(len(names))))
    finished, kinds = [entry.finished() for entry in entries], set[str]()
    for pending, entry in zip(entries, finished, strict=True):
        if isinstance(entry, Annotated):
            kinds.update((own := rows[id(pending)]).labels)
            entry.labels = own.wanted(request.kinds)
    if "oriented_boxes" in kinds:
        note_rotated({file: sum(len(entry.boxes) for entry in entries)}, "rotated boxes", request)
    listing = Listing(
        "detection", finished, split_details(split), classes, fractions=True, kinds=sorted(kinds)
    )
    if "keypoints" in kinds and "keypoints" in request.kinds:
        config = Config(file, kpt_shape=kpt_shape_in(about), flip_idx=about.get("flip_idx"))
        settle_keypoints(listing, config, request)
    return listing


def _entry(
    file: Path, number: int, line: str, names: list[str], rows: dict[int, Rows], request: Request
) -> PendingEntry:
    """Adds its rows to `rows`, under its identity."""
    entry = PendingEntry("", file, f"line {number}")
    with entry.keeping_faults():
        record = parsed_line(line, file)
        if not isinstance(record, dict) or not isinstance(record.get("file"), str) or not record["file"]:
            raise Fault(file, f"expected an image with a file, found {quoted(line)}")
        entry.image, entry.split = record["file"], str(record.get("split") or "")
        entry.size = declared_size(record.get("height"), record.get("width"), file)
        key, written = _written_rows(record.get("annotations") or {}, file)
        entry.objects = len(written)
        places = [(f"object {at}", row) for at, row in enumerate(written, 1)]
        own = parse_rows(places, file, names, "keypoints" if key == "pose" else "polygons", request)
        if key == "obb":
            own = own._replace(labels={**own.labels, **own.wanted(["oriented_boxes"])})
        rows[id(entry)] = own
        entry.boxes, entry.notes = own.boxes, own.notes
    return entry


def _written_rows(annotations: Any, file: Path) -> tuple[str, list[list[Any]]]:
    if not isinstance(annotations, dict) or any(annotations[key] for key in annotations.keys() - _ROW_KEYS):
        raise Fault(file, f"expected annotations under {' or '.join(_ROW_KEYS)}, found {quoted(annotations)}")
    key = next((key for key in _ROW_KEYS if annotations.get(key)), "")
    rows = annotations.get(key) or []
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise Fault(file, f"its {key} are {quoted(rows)}, not rows of a class and numbers")
    return key, rows


READER = Reader(
    "ultralytics", "Ultralytics export", ("detection",), lambda request: bool(_files(request)), read
)
