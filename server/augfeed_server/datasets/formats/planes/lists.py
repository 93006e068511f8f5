"""A list of `picture label` lines. Other columns, such as the focal length in BTS's lists, are not read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.formats.pairs.sequences import group_by_folder
from augfeed_server.datasets.locate.lists import ListRoot, first_fields, list_rows, other_splits
from augfeed_server.datasets.locate.no_photos import has_few_colours
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Annotated, Code, Entry, Faulty, Listing, Reader, Request

from .depth_scales import with_known_scale
from .legends import find_legend
from .listing import LOSSY_SUFFIXES, SUFFIXES, entry_of

_NO_LABEL = "None"  # in BTS's list of KITTI's test frames
_OF_LABELS = re.compile(r"mask|label|annot|depth", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line's number, and the files that it names


def recognises(task: Task, request: Request) -> bool:
    """Two views of a stereo pair are listed alike, so the second file must look like labels."""
    if len(_files_among(first_fields(request))) != 2:
        return False
    line, files = next((row for row in _rows(request) if _NO_LABEL not in row[1]), (0, []))
    if len(files) != 2 or list(request.tasks) == [task]:
        return len(files) == 2
    try:
        image, label = _found(line, files, ListRoot(request, _rows(request)))
    except Fault:  # reading it will name the cause
        return task == "depth" and "depth" in files[1].lower()
    picture, plane = (probe_file(request.disk, file) for file in (image, label))
    if not (isinstance(picture, FileHeader) and isinstance(plane, FileHeader)):
        return False
    if task == "semantic":
        return has_few_colours(request, label)
    return plane.header.channels == 1 and plane.header.bits > picture.header.bits


def read(task: Task, request: Request) -> Listing:
    rows = list(_rows(request))
    root = ListRoot(request, rows)
    if first_fields(request)[2:]:
        request.note(request.path, "other columns, such as focal lengths, left unused", Code.UNUSED_FIELD)

    def entry(row: Row) -> Entry:
        line, files = row
        name = stem(files[0].lstrip("/")) if files else f"line {line}"
        try:
            if len(files) != 2:
                cause = f"expected a picture and its label file, found {counted(len(files), 'file')}"
                raise Fault(request.path, f"line {line}: {cause}")
            return entry_of(task, name, *_found(line, files, root))
        except Fault as fault:
            return Faulty(name, fault.with_traceback(None), files=_pictures([row], root))

    unlabelled = _pictures([row for row in rows if _NO_LABEL in row[1]], root)
    request.drop(unlabelled, "pictures without labels left out", Code.IGNORED_IMAGE)
    entries = list(
        request.disk.reads.map("listed samples", entry, [row for row in rows if _NO_LABEL not in row[1]])
    )
    served = [Path(each.label_file) for each in entries if isinstance(each, Annotated)]
    theirs = list(_of_other_splits(root, request))
    request.set_aside += (request.path, *(file for pair in theirs for file in pair))
    listing = Listing(task, entries, label_files=[*served, *(label for _, label in theirs)])
    if task == "semantic":
        listing.legend = find_legend(request, served[:1])
        return listing
    group_by_folder(entries)
    return with_known_scale(listing)


def _rows(request: Request) -> Iterator[Row]:
    return ((line, _files_among(fields)) for line, fields in list_rows(request))


def _files_among(fields: list[str]) -> list[str]:
    """The picture first. A table may have further columns, and its labels may come first."""
    files = [field for field in fields if field.lower().endswith(SUFFIXES) or field == _NO_LABEL]
    is_marked = [
        bool(_OF_LABELS.search(file)) and not file.lower().endswith(LOSSY_SUFFIXES) for file in files
    ]
    return files[::-1] if is_marked == [True, False] and _NO_LABEL not in files else files


def _found(line: int, files: list[str], root: ListRoot) -> tuple[Path, Path]:
    return root.find(files[0], line, is_label=False), root.find(files[1], line, is_label=True)


def _pictures(rows: list[Row], root: ListRoot) -> list[Path]:
    """Those that exist."""
    pictures = []
    for line, files in rows:
        with suppress(Fault):
            pictures += [root.find(file, line, is_label=False) for file in files[:1]]
    return pictures


def _of_other_splits(root: ListRoot, request: Request) -> Iterator[tuple[Path, Path]]:
    for other in other_splits(request):
        with suppress(Fault):
            yield from (_found(*row, root) for row in _rows(other) if row[1][1:] and _NO_LABEL not in row[1])


def _reader(task: Task, title: str) -> Reader:
    return Reader(f"{task}-list", title, (task,), partial(recognises, task), partial(read, task), ("root",))


SEMANTIC_READER, DEPTH_READER = _reader("semantic", "mask list"), _reader("depth", "depth list")
