"""Names for the numbers that Caffe's lists and LMDBs label boxes with."""

from collections.abc import Sequence
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.index.classes import ClassList, read_label_map
from augfeed_server.datasets.problems import Fault, StrPath
from augfeed_server.datasets.reader import Annotated, Entry, Request


def label_map_for(request: Request, folder: Path) -> ClassList | None:
    """The one that was given, or else the folder's only labelmap*.prototxt."""
    names = [name for name in request.disk.folder(folder).with_suffix(".prototxt") if "labelmap" in name]
    if request.label_map or len(names) != 1:
        return request.label_map
    return read_label_map(request.disk, folder / names[0])


def class_name(label: int, request: Request, file: StrPath) -> str:
    """From the label map, or else the feed's classes. A label that they lack is named by its number."""
    if not 1 <= label <= limits.CLASSES:
        raise Fault(file, f"a box has label {label}; use 1 to {limits.CLASSES:,}, as 0 is the background")
    known = request.label_map or request.classes
    if known is None:
        return str(label)
    return known.names[label - 1] if label <= len(known.names) else f"label {label}"


def classes_of(entries: Sequence[Entry], request: Request) -> ClassList:
    boxes = (box for entry in entries if isinstance(entry, Annotated) for box in entry.boxes)
    return request.label_map or request.classes or ClassList.numbered(int(box[0]) for box in boxes)
