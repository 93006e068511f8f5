"""KITTI's object benchmark, and the tools that write its labels: a text file for each image."""

import re
from functools import partial
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Folder, stem
from augfeed_server.datasets.formats.yolo.config import NAME_FILES
from augfeed_server.datasets.locate.finding import FileQuery, Finder, forward_slashes
from augfeed_server.datasets.locate.splits import in_chosen_split, pick_split, split_details, split_kind
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import (
    CROWD,
    Annotated,
    Box,
    Code,
    Entry,
    Faulty,
    Listing,
    Note,
    Reader,
    Request,
)

from .parsing import fields_of, number

# A class, truncation, occlusion and an angle; the box; seven values of the box in space; perhaps a score.
# The rows of the tracking benchmark start with two more numbers.
_ROW = re.compile(
    rb"(\A|[\r\n])(?!\d+ -?\d+ )[^\r\n:]{0,80}?[^\s\d,;.+-]\d*"
    rb'([" \t,;]++[-+\d.eE]++){14,15}[" \t,;]*([\r\n]|\Z)'
)
_VALUES = 14
_DONT_CARE = "dontcare"
_LEFT_VIEWS = ("image_2", "images", "image")


def _label_folders(request: Request) -> list[Folder]:
    def has_rows(folder: Folder) -> bool:
        heads = (request.disk.head(folder.path / name, 1024) for name in folder.with_suffix(".txt")[:20])
        return any(_ROW.search(head.replace(b"\0", b"")) for head in heads)

    folders = [f for f in request.nearby_labels if f.path.name not in ("calib", "ImageSets") and has_rows(f)]
    return [folder for folder in folders if folder.path.name == "label_2"] or folders


def read(request: Request) -> Listing:
    root = request.labels or request.root
    every = [
        folder.path / name
        for folder in _label_folders(request)
        for name in folder.with_suffix(".txt")
        if name not in NAME_FILES
    ]
    if not every:
        raise Fault(root, "no text files found whose rows are a class and 14 numbers")
    split, files = _listed(every, request) or in_chosen_split(request, every, root)

    images = Finder(request, request.root, lambda: (FileQuery.for_partner(file, root) for file in every))
    entries: list[Entry] = []
    owners: dict[Path, Path] = {}
    contents = request.disk.reads.map("label files", partial(_rows, request), files)
    for file, rows in zip(files, contents, strict=True):
        try:
            if isinstance(rows, Fault):
                raise rows
            image = _image(FileQuery.for_partner(file, root), images)
            if (owner := owners.setdefault(image, file)) != file:
                raise Fault(file, f"labels the same image as {owner}; choose one folder with --labels")
            boxes, notes = _boxes(rows, file)
            entries.append(Annotated(stem(file.name), image, boxes, file, notes=notes, objects=len(rows)))
        except Fault as fault:
            objects = 0 if isinstance(rows, Fault) else len(rows)
            entries.append(Faulty(stem(file.name), fault.with_traceback(None), None, objects, [file]))
    _settle_regions([entry for entry in entries if isinstance(entry, Annotated)], request)
    return Listing("detection", entries, split_details(split))


def _settle_regions(entries: list[Annotated], request: Request) -> None:
    """A detection of any class in a DontCare region is no false alarm, so scoring needs a crowd of each."""
    names: list[str] = []
    if not request.training:
        training = request.training_split()
        own = {box[0] for entry in entries for box in entry.boxes} - {_DONT_CARE}
        known = request.classes or request.label_map
        names = known.names if known else sorted(own.union(training.own_classes().names if training else ()))
    for entry in entries:
        if regions := [box[1:5] for box in entry.boxes if box[0] == _DONT_CARE]:
            crowds = [(name, *corners, CROWD) for corners in regions for name in names]
            entry.boxes = [*(box for box in entry.boxes if box[0] != _DONT_CARE), *crowds]
            if not crowds:
                entry.notes = [
                    *entry.notes,
                    Note(Code.IGNORED_OBJECT, "DontCare regions left unused", len(regions)),
                ]


def _image(query: FileQuery, images: Finder) -> Path:
    """The labels are those of the left colour view. testing/ has none, and counts from 0 again."""
    home = (query.asker.parent.parent.name, "image_2")
    views = [image for image in images.with_stem(query.stem) if image.parts[-3:-1] == home]
    if image := views[0] if len(views) == 1 else images.find(query._replace(hints=_LEFT_VIEWS)):
        return image
    raise Fault(query.asker, f"no image named {quoted(query.stem)} {images.why_none(query)}")


def _listed(files: list[Path], request: Request) -> tuple[str, list[Path]] | None:
    """The usual division of the training set is a list of ids for each part."""
    folders = (folder for folder in request.nearby if folder.path.name == "ImageSets")
    lists = {stem(name): folder.path / name for folder in folders for name in folder.with_suffix(".txt")}
    # The ids in test.txt are those of testing/, which has no labels and counts from 0 again.
    if any("training" in file.parts for file in files[:1]):
        lists = {name: file for name, file in lists.items() if split_kind(name) != "test"}
    by_id = {stem(file.name): file for file in files}
    if not lists or len(by_id) < len(files):
        return None
    split = pick_split(request, lists)
    ids = {name: _ids(file, request) for name, file in lists.items()}
    if absent := [id_ for id_ in ids[split] if id_ not in by_id]:
        raise Fault(
            lists[split], f"lists ids that have no label file in {files[0].parent}: {some(absent, 3)}"
        )
    request.set_aside += (f"{id_}.txt" for name, own in ids.items() if name != split for id_ in own)
    return split, [by_id[id_] for id_ in ids[split]]


def _ids(file: Path, request: Request) -> list[str]:
    lines = (forward_slashes(line).rpartition("/")[2] for _, line in request.disk.lines(file))
    return list(dict.fromkeys(re.sub(r"\.(png|jpe?g|txt)$", "", line) for line in lines))


def _rows(request: Request, file: Path) -> list[tuple[int, str]] | Fault:
    try:
        return request.disk.lines(file, limits.LABEL_FILE_BYTES)
    except Fault as fault:
        return fault.with_traceback(None)


def _boxes(rows: list[tuple[int, str]], file: Path) -> tuple[list[Box], list[Note]]:
    boxes, notes = list[Box](), list[Note]()
    for line, row in rows:
        fields = [field.strip('"') for field in fields_of(row)]
        # A name may hold spaces. If its last word is a number, the row is as long as one with a score.
        first = next((at for at, field in enumerate(fields) if at and _is_number(field)), len(fields))
        name, values = " ".join(fields[:first]), fields[first:]
        if len(values) not in (_VALUES, _VALUES + 1) or (values[_VALUES:] and not _starts_right(values)):
            cause = f"expected a class and {_VALUES} numbers, found {quoted(name)} and {len(values)}"
            raise Fault(file, f"line {line}: {cause}")
        x0, y0, x1, y1 = (number(value, file, f"line {line}: a corner") for value in values[3:7])
        if values[_VALUES:] and number(values[_VALUES], file, f"line {line}: the score") not in (0, 1):
            notes.append(
                Note(Code.ODD_BOXES, f"box with a score, which may be a prediction, served: line {line}")
            )
        boxes.append((_DONT_CARE if name.lower() == _DONT_CARE else name, x0, y0, x1, y1, False))
    return boxes, notes


def _count_rows(data: bytes) -> int:
    return sum(bool(_ROW.search(line)) for line in data.splitlines())


def _is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.][-+\d.,eE]*", field))


def _starts_right(values: list[str]) -> bool:
    """Whether the first value can be a truncation, and the second an occlusion as these are written."""
    return bool(re.fullmatch(r"-?[01](\.\d*)? (-1|[0-3])", " ".join(values[:2])) or values[0] == values[1])


READER = Reader(
    "kitti-object",
    "KITTI objects",
    ("detection",),
    lambda request: bool(_label_folders(request)),
    read,
    count_objects=_count_rows,
)
