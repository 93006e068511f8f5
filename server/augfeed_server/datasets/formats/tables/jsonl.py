"""Hugging Face's image folders: a metadata.jsonl beside the images, with a record in each line."""

import re
from itertools import groupby
from pathlib import Path

from augfeed_server.datasets.formats.pending import (
    PendingEntry,
    in_recorded_split,
    json_lines,
    locate_images,
    parsed_line,
)
from augfeed_server.datasets.formats.yolo.ndjson import is_ultralytics
from augfeed_server.datasets.locate.label_files import choose_label_files, files_on_offer, only_file
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Listing, Reader, Request

from .dataset_card import class_label_on_card
from .objects import OPTIONS, Objects, by_role

_BOXES = re.compile(rb'"(bbox|bboxes|box|boxes|x_?min|topx|objects)"\s*:', re.IGNORECASE)


def _files(request: Request) -> list[Path]:
    files = [
        file
        for file in files_on_offer(request, ".jsonl", ".ndjson")
        if file.suffix.lower() in (".jsonl", ".ndjson")
    ]
    heads = {file: request.disk.head(file, 1 << 16).replace(b"\0", b"") for file in files}
    return [file for file, head in heads.items() if _BOXES.search(head) and not is_ultralytics(head)]


def read(request: Request) -> Listing:
    split, files = choose_label_files(request, _files(request), "JSON Lines file of objects")
    # A split may have a metadata.jsonl in each of several folders.
    if any(file.name != "metadata.jsonl" for file in files):
        only_file(files, request)
    home = files[0].parent
    objects = Objects(request, class_label_on_card(home, request))
    by_file = [
        objects.gathered([_entry(f, *line, objects) for line in json_lines(f, request)]) for f in files
    ]
    split, entries = in_recorded_split([entry for own in by_file for entry in own], split, request)
    for file, own in groupby(entries, lambda entry: entry.label_file):
        locate_images(list(own), Path(file), split, request)
    return objects.listing(entries, files[0], split, home)


def _entry(file: Path, number: int, line: str, objects: Objects) -> PendingEntry:
    entry = PendingEntry("", file, f"line {number}")
    with entry.keeping_faults():
        record = parsed_line(line, file)
        image = by_role(record).get("image") if isinstance(record, dict) else None
        if not isinstance(image, str) or not image.strip():
            raise Fault(file, f"expected an object with a file_name, found {quoted(line)}")
        entry.image = image.strip()
        objects.fill(entry, record)
    return entry


READER = Reader(
    "jsonl",
    "Hugging Face folder",
    ("detection",),
    lambda request: bool(_files(request)),
    read,
    OPTIONS,
)
