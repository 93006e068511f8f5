"""Names for classes that a table gives as numbers or as codes."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.boxes import unknown_class
from augfeed_server.datasets.problems import Fault, StrPath, quoted
from augfeed_server.datasets.reader import Code, Request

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
            entry.boxes[:] = [(unicodedata.normalize("NFC", box[0]), *box[1:]) for box in entry.boxes]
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
                entry.notes = [*entry.notes, *map(unknown_class, unknown)]
            else:
                entry.refuse(Fault(entry.label_file, known.why_unknown(unknown[0])))
        entry.objects = max(entry.objects, len(entry.boxes))
        if entry.labels:
            entry.labels = [
                own for own, box in zip(entry.labels, entry.boxes, strict=True) if box[0] in by_id
            ]
        entry.boxes[:] = [(by_id[box[0]], *box[1:]) for box in entry.boxes if box[0] in by_id]
    return ClassList.distinct(classes.names, classes.source_ids)


def _numbered(
    used: set[str], first: PendingEntry, home: Path, request: Request, names: Sequence[str] | None
) -> ClassList | None:
    given = request.options.choice("first_class")
    start = int(given == "1")  # a dataset's own names are Hugging Face's, which counts from 0
    if not names:
        fixed = request.classes or request.label_map
        if fixed and (request.label_map or any(map(fixed.label_of, used))):
            return None  # the numbers are that list's own names or ids
        if file := next(_beside(home, request, ("classes.txt", ".names")), None):
            names = [line for _, line in request.disk.lines(file, limits.LABEL_FILE_BYTES)]
        elif fixed:
            names = fixed.names
        else:
            message = "classes named by their numbers, as no classes.txt names them"
            request.note(first.label_file, message, Code.CLASS_NUMBERS)
            return ClassList(sorted(used, key=int))
        if given == "auto":
            start, reason = _first_number(set(map(int, used)), names, first.label_file, request)
            message = f"class numbers counted from {start}: in {file or '--classes'}, {reason}"
            request.note(first.label_file, message, Code.CLASS_NUMBERS)
            request.guesses["first_class"] = start
    return ClassList(names, map(str, range(start, start + len(names))))


def _first_number(used: set[int], names: Sequence[str], file: StrPath, request: Request) -> tuple[int, str]:
    """A table does not say whether its first class is 0 or 1. Only a box at either end of the list does."""
    if (trained := request.training_guess("first_class")) is not None:
        return trained, "as in the training split"
    if 0 in used:
        return 0, "as a box has that number"
    if ClassList(names).without_background(()).names != list(names):
        return 0, "which starts with the background"
    # With unknown classes left out, a number past the list may well be one of those.
    if max(used) == len(names) and request.options.choice("unknown_classes") == "error":
        return 1, f"as no box has 0 and one has {len(names)}"
    if max(used) > len(names) and request.options.choice("unknown_classes") == "error":
        return 0, "though some are past its end"  # and these are refused
    example = f"class 1 is {quoted(names[0])}" + (f" or {quoted(names[1])}" if names[1:] else "")
    cause = f"class numbers may count from 0 or from 1, as no box has 0, so {example}"
    raise Fault(file, f"{cause}; set the option first_class to 0 or 1")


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
