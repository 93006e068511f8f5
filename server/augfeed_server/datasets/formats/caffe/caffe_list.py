"""Caffe SSD's list of `image label-file`, with labels as VOC XML, JSON or rows of text."""

import json
from pathlib import Path

import msgspec

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.formats.coco.fields import Annotation, coco_box, coco_id
from augfeed_server.datasets.formats.parsing import declared_size, fields_of, number, read_json
from augfeed_server.datasets.formats.voc.annotation import count_boxes, read_voc_file
from augfeed_server.datasets.locate.lists import ListRoot, first_fields, is_image, list_rows
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import (
    Annotated,
    Box,
    Entry,
    Faulty,
    Listing,
    Note,
    Reader,
    Request,
    attempt,
)

from .labels import class_name, classes_of, label_map_for


def recognises(request: Request) -> bool:
    fields = first_fields(request)
    return len(fields) == 2 and is_image(fields[0]) and fields[1].lower().endswith((".xml", ".json", ".txt"))


def read(request: Request) -> Listing:
    root = ListRoot(request)
    request.label_map = label_map_for(request, request.root)
    rows = list(list_rows(request))

    def entry_of(row: tuple[int, list[str]]) -> Entry:
        return attempt(stem(row[1][0]), _entry, *row, root, request)

    entries = list(request.disk.reads.map("label files", entry_of, rows))
    numbered = all(fields[-1].lower().endswith(".txt") for _, fields in rows)
    return Listing("detection", entries, classes=classes_of(entries, request) if numbered else None)


def _entry(line: int, fields: list[str], root: ListRoot, request: Request) -> Entry:
    if len(fields) != 2:
        raise Fault(
            request.path, f"line {line}: expected an image and a label file, found {len(fields)} fields"
        )
    file = root.find(fields[1], line, is_label=True)
    size, notes = None, list[Note]()
    if file.suffix.lower() == ".xml":
        found = read_voc_file(request.disk, file)
        boxes, size, notes = found.boxes, found.size, found.notes
    elif file.suffix.lower() == ".json":
        boxes, size = _from_json(file, request)
    else:
        boxes = _from_text(file, request)
    try:
        image = root.find(fields[0], line, is_label=False)
    except Fault as fault:
        return Faulty(stem(fields[0]), fault.with_traceback(None), None, len(boxes), [file])
    name = stem(image.name if fields[0].startswith("/") else fields[0])
    return Annotated(name, image, boxes, file, stem(image.name), size, notes)


def _from_json(file: Path, request: Request) -> tuple[list[Box], tuple[int, int] | None]:
    content = read_json(request.disk, file, json.loads)
    if not isinstance(content, dict):
        raise Fault(file, "expected a JSON object with image and annotation")
    key = next((key for key in ("annotation", "annotations") if key in content), None)
    lists = [name for name, value in content.items() if isinstance(value, list) and dict in map(type, value)]
    if lists and key is None:
        raise Fault(file, f"expected its boxes under 'annotation', found a list under {quoted(lists[0])}")
    try:
        annotations = msgspec.convert(content.get(key, []), list[Annotation])
    except msgspec.ValidationError:
        raise Fault(file, f"expected a list of objects under {key!r}") from None
    boxes = [coco_box(item, _category_name(item.category_id, file, request), file) for item in annotations]
    image = content.get("image")
    if not isinstance(image, dict):
        return boxes, None
    return boxes, declared_size(image.get("height"), image.get("width"), file)


def _category_name(category: object, file: Path, request: Request) -> str:
    """The id is the name, unless a label map translates it."""
    name = coco_id(category, file, "a category_id")
    if request.label_map and (label := request.label_map.label_of_id(name)):
        return request.label_map.names[label - 1]
    return name


def _from_text(file: Path, request: Request) -> list[Box]:
    boxes: list[Box] = []
    for line_number, line in request.disk.lines(file, limits.LABEL_FILE_BYTES):
        values = [number(field, file, f"line {line_number}: a value") for field in fields_of(line)]
        if len(values) != 5 or not values[0].is_integer():
            raise Fault(file, f"line {line_number}: expected a whole label, xmin, ymin, xmax and ymax")
        label, x0, y0, x1, y1 = values
        boxes.append((class_name(int(label), request, file), x0, y0, x1, y1, False))
    return boxes


READER = Reader(
    "caffe-list", "Caffe list", ("detection",), recognises, read, options=("root",), count_objects=count_boxes
)
