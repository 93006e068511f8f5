"""FlowNet's and DispNet's list of `image1 image2 [truth [occlusion]]`."""

from collections.abc import Iterator
from contextlib import suppress

from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.lists import (
    ListRoot,
    first_fields,
    is_image,
    is_number,
    list_rows,
    other_splits,
)
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Code, Entry, Listing, Pair, Reader, Request, attempt

from .sequences import group_by_folder


def recognises(request: Request) -> bool:
    fields = first_fields(request)
    return (
        len(fields) >= 2
        and is_image(fields[0])
        and is_image(fields[1])
        and not any(map(is_number, fields[2:]))
    )


def read(request: Request) -> Listing:
    root = ListRoot(request)
    columns = len(first_fields(request))
    if request.options.choice("truth") == "noc" and columns < 4:
        raise Fault(request.path, "the option truth=noc needs occlusion masks in a fourth column")
    if request.options.choice("truth") == "occ" and columns == 4:
        message = "fourth column left unused: the option truth=noc takes it for occlusion masks"
        request.note(request.path, message, Code.UNUSED_FIELD)

    def entry_of(row: tuple[int, list[str]]) -> Entry:
        return attempt(stem(row[1][0]), _entry, *row, columns, root, request)

    entries = list(request.disk.reads.map("listed samples", entry_of, list(list_rows(request))))
    group_by_folder(entries)
    # The list names all that is served, so the census need not ask for it again as another split.
    request.set_aside += (request.path, *_truth_of_other_splits(request))
    return Listing(_task(entries, request), entries, visible=0)


def _truth_of_other_splits(request: Request) -> Iterator[str]:
    for other in other_splits(request):
        with suppress(Fault):
            yield from (fields[2] for _, fields in list_rows(other) if len(fields) > 2)


def _entry(line: int, fields: list[str], columns: int, root: ListRoot, request: Request) -> Pair:
    if not 2 <= len(fields) <= 4 or (len(fields) != columns and min(len(fields), columns) < 3):
        expected = "two images and a truth file" if columns > 2 else "two images, as on the first line"
        raise Fault(request.path, f"line {line}: expected {expected}, found {len(fields)} fields")
    used = fields if request.options.choice("truth") == "noc" else fields[:3]
    found = (root.find(field, line, is_label=at >= 2) for at, field in enumerate(used))
    first, second, truth, mask = [*found, None, None][:4]
    assert first
    return Pair(stem(first.name if fields[0].startswith("/") else fields[0]), first, second, truth, mask=mask)


def _task(entries: list[Entry], request: Request) -> Task:
    """The first readable truth tells disparity from flow."""
    for entry in entries:
        if isinstance(entry, Pair) and entry.truth:
            probe = probe_file(request.disk, entry.truth)
            if isinstance(probe, FileHeader):
                return "flow" if probe.header.channels > 1 and probe.header.bits > 8 else "stereo"
    return request.pick_task(("stereo", "flow"))


READER = Reader("pair-list", "pair list", ("stereo", "flow"), recognises, read, options=("root", "truth"))
