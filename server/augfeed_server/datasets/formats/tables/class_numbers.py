"""Names for classes that a table gives as numbers or as codes."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Request

NO_CLASS = "object"  # for boxes that come without one
_NUMBER = re.compile(r"-?[0-9]{1,18}")  # Hugging Face writes -1 for no class
_CODE = re.compile(r"(?<![\w/])(/\w+/\w+)")


def name_classes(
    entries: Sequence[PendingEntry], home: Path, request: Request, names: Sequence[str] | None = None
) -> ClassList | None:
    """Renames the boxes. `names` are the dataset's own, from 0; other lists are sought near `home`."""
    used = {box[0] for entry in entries for box in entry.boxes}
    if not all(unicodedata.is_normalized("NFC", name) for name in used):  # as text from macOS may be
        for entry in entries:
            entry.boxes = [(unicodedata.normalize("NFC", box[0]), *box[1:]) for box in entry.boxes]
        return name_classes(
            entries, home, request, names and [unicodedata.normalize("NFC", n) for n in names]
        )
    if used and all(name.startswith("/") for name in used):
        classes = _descriptions(home, request)
    elif used and all(_NUMBER.fullmatch(name) for name in used):
        classes = _numbered(used, entries[0], home, request, names)
    else:
        return ClassList(dict.fromkeys(names)) if names and used <= set(names) else None
    if classes is None:
        return None
    by_id = dict(zip(classes.source_ids, classes.names, strict=True))
    for entry in entries:
        if unknown := [box[0] for box in entry.boxes if box[0] not in by_id]:
            known = ClassList(f"{id_} ({name})" for id_, name in list(by_id.items())[:100])
            if request.options.choice("unknown_classes") == "skip":
                request.note(entry.label_file, f"box of an unknown class left out: {quoted(unknown[0])}")
            else:
                entry.refuse(Fault(entry.label_file, known.why_unknown(unknown[0])))
        entry.boxes = [(by_id[box[0]], *box[1:]) for box in entry.boxes if box[0] in by_id]
    return ClassList.distinct(classes.names, classes.source_ids)


def _numbered(
    used: set[str], first: PendingEntry, home: Path, request: Request, names: Sequence[str] | None
) -> ClassList | None:
    if not names:
        fixed = request.classes or request.label_map
        if fixed and (request.label_map or any(map(fixed.label_of, used))):
            return None  # the numbers are that list's own names or ids
        if file := next(_beside(home, request, ("classes.txt", ".names")), None):
            names = [line for _, line in request.disk.lines(file, limits.LABEL_FILE_BYTES)]
        elif fixed:
            names = fixed.names
        else:
            request.note(first.label_file, "classes named by their numbers, as no classes.txt names them")
            return ClassList(sorted(used, key=int))
        request.note(first.label_file, f"class numbers counted from 0: in {file or '--classes'}")
    return ClassList(names, map(str, range(len(names))))


def _descriptions(home: Path, request: Request) -> ClassList | None:
    """Open Images writes codes such as /m/01yrx, and has their names in a file of its own."""
    endings = ("class-descriptions-boxable.csv", "class-descriptions.csv", "classes.csv")
    file = next(_beside(home, request, endings), None)
    if file is None or (request.classes and request.classes.names[0].startswith("/")):
        return None
    names = {}
    for _, line in request.disk.lines(file, limits.LABEL_FILE_BYTES):
        if code := _CODE.search(line):
            separator = next(
                (mark for mark in "\t;" if mark in line and "," not in line.partition(mark)[0]), ","
            )
            cells = (cell.strip() for cell in next(csv.reader([line[:4096]], delimiter=separator)))
            names[code[1]] = next((cell for cell in cells if cell not in ("", code[1])), code[1])
    if not names:
        raise Fault(file, "expected a code such as /m/01yrx and a name in each row")
    return ClassList(names.values(), names)


def _beside(home: Path, request: Request, endings: Sequence[str]) -> Iterator[Path]:
    folders = [home, request.root, home.parent / "metadata"]
    if home.parent.is_relative_to(request.root):
        folders.append(home.parent)
    for ending in endings:
        for folder in folders:
            yield from (folder / name for name in request.disk.folder(folder).with_suffix(ending))
