"""Hugging Face's image folders: a metadata.jsonl beside the images, with a record in each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.formats.pending import (
    PendingEntry,
    choose_label_files,
    files_on_offer,
    locate_images,
    only_file,
)
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Listing, Reader, Request

from .dataset_card import names_on_card
from .objects import Objects, by_role

_BOXES = re.compile(rb'"(bbox|bboxes|box|boxes|x_?min|topx|objects)"\s*:', re.IGNORECASE)


def _files(request: Request) -> list[Path]:
    files = [
        file for file in files_on_offer(request, ".jsonl") if file.suffix.lower() in (".jsonl", ".ndjson")
    ]
    return [file for file in files if _BOXES.search(request.disk.head(file, 1 << 16).replace(b"\0", b""))]


def read(request: Request) -> Listing:
    split, files = choose_label_files(request, _files(request), "JSON Lines file of objects")
    # A split may have a metadata.jsonl in each of several folders.
    if any(file.name != "metadata.jsonl" for file in files):
        only_file(files, request)
    objects, entries = Objects(request), []
    for file in files:
        own = objects.gathered([_entry(file, *line, objects) for line in _lines(file, request)])
        locate_images(own, file, split, request)
        entries += own
    home = files[0].parent
    return objects.listing(entries, files[0], split, home, names_on_card(home, request))


def _lines(file: Path, request: Request) -> Iterator[tuple[int, str]]:
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    lines = re.split(r"\r\n?|\n", request.disk.text(file, limits.LIST_FILE_BYTES))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _entry(file: Path, number: int, line: str, objects: Objects) -> PendingEntry:
    entry = PendingEntry("", file, f"line {number}")
    with entry.keeping_faults():
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise Fault(file, f"not valid JSON: {getattr(error, 'msg', error)}") from None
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
    ("box_format",),
)
