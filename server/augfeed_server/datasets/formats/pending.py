"""What the readers share whose files list many images: a sample in the making, and its way to an entry."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.formats.coco.files import find_images
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.splits import among_recorded
from augfeed_server.datasets.problems import Fault, Problem, StrPath
from augfeed_server.datasets.reader import Annotated, Box, Code, Entry, Faulty, Note, Request


@dataclass(slots=True)
class PendingEntry:
    """An image and its boxes as they are written. A box's four values need not be its corners yet."""

    image: str  # the path as it is written, until `locate_images` has found the file
    label_file: StrPath
    place: str = ""  # where in the label file it starts, such as "line 7"
    name: str = ""
    source_id: str | None = None
    size: tuple[int, int] | None = None
    # Change them with `boxes[:] =`, as a CSV has PackedBoxes here, which then stay packed.
    boxes: list[Box] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)  # one for each box, or none
    # For each box, its other labels by the names of their kinds. None as long as no box has any.
    labels: list[Mapping[str, Any]] | None = None
    fault: Fault | None = None
    notes: Sequence[Note] = ()
    objects: int = 0  # how many its labels hold, counted before any is judged
    group: str | None = None
    split: str = ""  # if its record names one
    has_own_file: bool = False  # its label file is about no other image

    def add(self, box: Box, labels: Mapping[str, Any]) -> None:
        if labels and self.labels is None:
            self.labels = [{}] * len(self.boxes)
        if self.labels is not None:
            self.labels.append(labels)
        self.boxes.append(box)

    def refuse(self, fault: Fault, place: str = "") -> None:
        """Keeps the first fault, so that the rest of the file is still read."""
        cause = ": ".join(filter(None, (place or self.place, fault.cause)))
        self.fault = self.fault or Fault(fault.file, cause)

    def note(self, note: Note) -> None:
        self.notes = [*self.notes, note]

    @contextmanager
    def keeping_faults(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.refuse(fault, place)

    def finished(self) -> Entry:
        name = self.name or self.place
        if self.fault:
            files = [*[self.image] * self.image.startswith("/"), *[self.label_file] * self.has_own_file]
            return Faulty(name, self.fault, self.source_id, max(self.objects, len(self.boxes)), files)
        entry = Annotated(
            name, self.image, self.boxes, self.label_file, self.source_id, self.size, self.notes
        )
        entry.objects, entry.group = self.objects, self.group
        if self.labels:
            kinds = {kind for own in self.labels for kind in own}
            entry.labels = {kind: [own.get(kind) for own in self.labels] for kind in kinds}
        return entry


def locate_images(entries: Sequence[PendingEntry], file: Path, split: str, request: Request) -> None:
    """Finds each image, and names its sample after it."""
    entries = [entry for entry in entries if entry.image]
    listed = [forward_slashes(entry.image) for entry in entries]
    paths = [stem(path) if path.lower().endswith(IMAGE_SUFFIXES) else path for path in listed]
    stems = [path.rpartition("/")[2] for path in paths]
    are_distinct = len(set(stems)) == len(set(paths))
    found = find_images(listed, file, split, request)
    for entry, path, own, image in zip(entries, paths, stems, found, strict=True):
        entry.name = own if are_distinct or path.startswith("/") else path
        entry.source_id = entry.source_id or own
        if isinstance(image, Fault):
            entry.refuse(image)
        else:
            entry.image = image


def json_lines(file: Path, request: Request) -> Iterator[tuple[int, str]]:
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    lines = re.split(r"\r\n?|\n", request.disk.text(file, limits.LIST_FILE_BYTES))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def parsed_line(line: str, file: Path) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise Fault(file, f"not valid JSON: {getattr(error, 'msg', error)}") from None


def note_counts(counts: Counter[tuple[Code, str]], file: StrPath, request: Request) -> None:
    for (code, what), count in counts.items():
        request.note(file, f"{what}: {count:,}", code, count)


def in_recorded_split(
    entries: list[PendingEntry], split: str, request: Request
) -> tuple[str, list[PendingEntry]]:
    """Records may name their split. `split` is that of their files, which is not picked if it is alone."""
    split, kept, others = among_recorded({entry.split for entry in entries}, split, request)
    served, left = list[PendingEntry](), list[PendingEntry]()
    for entry in entries:
        # A record that cannot be read may be of any split.
        (served if entry.split in kept or (entry.fault and not entry.split) else left).append(entry)
    book_unserved([entry for entry in left if entry.split in others], request, is_split=True)
    book_unserved([entry for entry in left if entry.split not in others], request, is_split=False)
    return split, served


def book_unserved(entries: Sequence[PendingEntry], request: Request, *, is_split: bool) -> None:
    """For the records of other splits, or of none. The census counts the images that are not found yet."""
    objects = sum(entry.objects for entry in entries)
    if is_split:
        request.set_aside += (entry.image for entry in entries)
        request.account.other_splits["object"] += objects
    elif entries:
        request.passed_over.update(found := [entry.image for entry in entries if entry.image.startswith("/")])
        message = f"records of no split left out: {len(entries):,}"
        problem = Problem(str(entries[0].label_file), message, Code.UNLISTED_IMAGE, len(found))
        request.account.add(problem, with_it={"object": objects})
