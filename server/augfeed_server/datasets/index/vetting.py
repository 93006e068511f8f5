"""Holds one entry of a listing against its files' headers. The faults that formats share are met here."""

import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from augfeed_augment.labels import LabelKind
from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.headers import (
    FileHeader,
    FormatError,
    Header,
    probe_file,
    request_header,
    size_text,
)
from augfeed_server.datasets.decode.truth import TruthRules
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.labels.boxes import Row, check_pixels, label_boxes, repair_boxes
from augfeed_server.datasets.labels.instances import Mask, Runs, Size
from augfeed_server.datasets.labels.oriented import four_corners
from augfeed_server.datasets.problems import Fault, Note
from augfeed_server.datasets.reader import Annotated, Entry, Faulty, Listing, Pair, Request

from .classes import ClassList
from .index import FIRST, RIGHT_TRUTH, TRUTH

_HEADERS_AHEAD = 64


@dataclass(slots=True)
class Vetted:
    """A sample that goes into the index."""

    files: list[str]
    size: tuple[int, int] | None = None  # unknown if its image is unreadable
    orientation: int = 1
    checksum: int = 0
    unreadable: Fault | None = None
    rows: Collection[Row] = ()  # its boxes
    notes: Sequence[Note] = ()
    frame: tuple[int, int] = (1, 1)  # what the rows' corners are divided by
    numbering: Sequence[tuple[int, int]] = ()
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # by kind, a value or None for each row
    stamps: Sequence[int] = ()  # each file's length and checksum in turn; none if it is unreadable
    plain_jpeg: bool = False
    deep: bool = False  # its first image has 16 bits


# For each of an entry's files its probe, or why it is unreadable; or the Fault of a file that is missing.
Probes = list[FileHeader | Fault] | Fault


def probe_entries(disk: Disk, entries: Sequence[Entry], planes: Sequence[str] = ()) -> Iterator[Probes]:
    """All that vetting needs from storage. The files of the kinds in `planes` come last."""

    def probe(at: int) -> Probes:
        for later in () if disk.reads.overlapping else entries[at + _HEADERS_AHEAD : at + _HEADERS_AHEAD + 1]:
            if not isinstance(later, Faulty) and later.probe is None:
                for file in filter(None, later.files):
                    request_header(disk, file)
        return _probe_entry(disk, entries[at], planes)

    return disk.reads.map("samples' headers", probe, range(len(entries)))


def _probe_entry(disk: Disk, entry: Entry, planes: Sequence[str]) -> Probes:
    if isinstance(entry, Faulty):
        return entry.fault
    probes = []
    for file in filter(None, entry.files):
        if not entry.probe and not disk.is_file(file):
            return Fault(file, "no such file")
        probes.append(entry.probe or probe_file(disk, file))
    if planes and isinstance(entry, Annotated):
        probes += [probe_file(disk, path) for name in planes if (path := entry.labels.get(name))]
    return probes


def vet_annotated(
    entry: Annotated,
    probes: Sequence[FileHeader | Fault],
    listing: Listing,
    classes: ClassList,
    kinds: Sequence[LabelKind],
    request: Request,
) -> Vetted:
    """Raises a Fault for wrong labels."""
    notes = [*entry.notes, *_unexplained(entry)]
    skip_unknown = request.options.choice("unknown_classes") == "skip"
    rows = label_boxes(entry, classes, skip_unknown=skip_unknown, notes=notes)
    sample, probe = Vetted([os.fspath(entry.image)], notes=notes), probes[0]
    if not listing.fractions:
        check_pixels(entry, notes)
    if isinstance(probe, Fault):
        sample.unreadable = probe
        declared = entry.declared_size
        sample.size = declared if declared and declared[0] * declared[1] <= limits.IMAGE_PIXELS else None
    else:
        sample.checksum, sample.deep = probe.checksum, probe.header.bits == 16
        sample.orientation = _orientation(entry, probe.header, listing, request)
        sample.stamps = probe.length, probe.checksum
        sample.plain_jpeg = probe.header.plain_jpeg and sample.orientation == 1 and not listing.database
        height, width = probe.header.size
        sample.size = (width, height) if sample.orientation >= 5 else (height, width)
    if sample.size:
        turned = isinstance(probe, FileHeader) and probe.header.orientation >= 5
        sample.frame = (1, 1) if listing.fractions else _frame(entry, sample.size, turned, request, notes)
        kept = repair_boxes(entry, rows, sample.frame, sample.size, classes.names, notes)
        sample.rows = kept.values()
        if entry.numbering:
            sample.numbering = [entry.numbering[number - 1] for number in kept]
        if kinds:
            sample.labels = {
                kind.name: _box_labels(kind, entry, kept, sample.frame, sample.size, request)
                for kind in kinds
                if kind.per == "box"
            }
    further = iter(probes[1:])
    for kind in kinds:
        if kind.per == "pixel":
            _add_plane(sample, kind, entry, further, kind.name in listing.kinds, request)
    return sample


def _box_labels(
    kind: LabelKind, entry: Annotated, numbers: Collection[int], frame: Size, size: Size, request: Request
) -> list[Any]:
    """Those of the boxes with these numbers, which count from 1."""
    if not len(given := entry.labels.get(kind.name, ())):
        return [None] * len(numbers)
    values = [given[number - 1] for number in numbers]
    if kind.moves == "corners":
        return [four_corners(outline, frame, size) for outline in values]
    return [_fitting(mask, entry, size, request) for mask in values] if kind.moves == "masks" else values


def _add_plane(
    sample: Vetted,
    kind: LabelKind,
    entry: Annotated,
    probes: Iterator[FileHeader | Fault],
    is_expected: bool,
    request: Request,
) -> None:
    """Without a file that fits the image as it is served, all of the plane is the kind's fill."""
    file, stamps = os.fspath(entry.labels.get(kind.name) or ""), (0, 0)
    if not file:
        request.note(
            entry.label_file, f"{entry.name} has no {kind.name}", Code.MISSING_LABEL, int(is_expected)
        )
    elif isinstance(probe := next(probes), Fault):
        request.refuse_label(probe)
    elif sample.size and probe.header.size != sample.size:
        sizes = f"{size_text(probe.header.size)}, but {entry.image} is {size_text(sample.size)}"
        request.refuse_label(Fault(file, f"its size is {sizes}"))
    else:
        stamps = probe.length, probe.checksum
    sample.files.append(file if stamps[0] else "")
    sample.stamps = (*(sample.stamps or (0, 0)), *stamps)


def _unexplained(entry: Annotated) -> list[Note]:
    """The objects that the reader has counted, and then neither listed nor reported."""
    missing = (entry.objects or 0) - len(entry.boxes) - dropped_objects(entry.notes)
    message = f"objects of {entry.name} left out for no known reason: {missing:,}"
    return [Note(Code.UNEXPLAINED, message, missing)] if missing > 0 else []


def dropped_objects(notes: Sequence[Note]) -> int:
    return sum(note.amount for note in notes if (note.code.outcome, note.code.unit) == ("dropped", "object"))


def _fitting(mask: Mask, entry: Annotated, size: tuple[int, int], request: Request) -> Mask:
    """Run lengths may be of the picture at another scale, but not of another shape."""
    if not isinstance(mask, Runs) or mask.size == entry.declared_size != size[::-1]:
        return mask
    (height, width), (own_height, own_width) = size, mask.size
    if abs(own_height * width - own_width * height) <= max(*size, *mask.size):
        return mask
    cause = f"a mask of {entry.name} is {size_text(mask.size)}, but its image is {size_text(size)}"
    request.refuse_label(Fault(entry.label_file, cause))
    return ()


def _orientation(entry: Annotated, header: Header, listing: Listing, request: Request) -> int:
    if header.orientation == 1:
        return 1
    asked = request.options.choice("exif") == "displayed" if "exif" in request.options.given else None
    sizes_tell = header.orientation >= 5 and header.height != header.width
    declared = {header.size: False, header.size[::-1]: True}.get(entry.declared_size or (0, 0))
    if sizes_tell and declared is not None and asked is None and _only_fit_turned(entry, listing, request):
        displayed, reason = not declared, "since the boxes lie outside the declared size"
    elif (
        sizes_tell
        and declared is not None
        and (asked in (None, declared) or not _option_wins(entry, listing, request))
    ):
        displayed, reason = declared, "to match the declared size"
    elif listing.database and asked is None:
        displayed, reason = False, "as Caffe ignores it"
    else:
        displayed, reason = asked is not False, "as the option exif says"
    request.note(entry.image, f"EXIF turn {'applied' if displayed else 'ignored'}, {reason}", Code.EXIF_TURN)
    return header.orientation if displayed else 1


def _only_fit_turned(entry: Annotated, listing: Listing, request: Request) -> bool:
    """Some tools declare the stored size of a photo that they show turned."""
    assert entry.declared_size
    if listing.fractions or request.options.choice("boxes_refer_to") == "declared":
        return False
    height, width = entry.declared_size
    is_lost = any(x0 + x1 > 2 * width or y0 + y1 > 2 * height for _, x0, y0, x1, y1, _ in entry.boxes)
    return is_lost and all(box[3] <= height + 1 and box[4] <= width + 1 for box in entry.boxes)


def _option_wins(entry: Annotated, listing: Listing, request: Request) -> bool:
    """Where the option exif asks for one turn, and the declared size for the other."""
    assert entry.declared_size
    if (choice := request.options.choice("boxes_refer_to")) != "both":
        return choice == "image"
    if listing.fractions or not entry.boxes:
        return True
    height, width = entry.declared_size
    right, bottom = max(box[3] for box in entry.boxes) - 1, max(box[4] for box in entry.boxes) - 1
    fit_declared, fit_asked = right <= width and bottom <= height, right <= height and bottom <= width
    if fit_declared == fit_asked:
        raise Fault(
            entry.label_file,
            f"{entry.name} is declared as {size_text(entry.declared_size)}, but the option exif makes it "
            f"{size_text((width, height))}; set the option boxes_refer_to to declared or image",
        )
    return fit_asked


def _frame(
    entry: Annotated, size: tuple[int, int], turned: bool, request: Request, notes: list[Note]
) -> tuple[int, int]:
    """The size that the boxes' pixels refer to. An EXIF turn explains sides that are swapped."""
    if entry.declared_size in (None, size) or (turned and entry.declared_size == size[::-1]):
        return size
    assert entry.declared_size
    sizes = (
        f"{entry.name} is declared as {size_text(entry.declared_size)}, but its image is {size_text(size)}"
    )
    choice = request.options.choice("boxes_refer_to")
    if choice == "both":
        raise Fault(entry.label_file, f"{sizes}; set the option boxes_refer_to to declared or image")
    notes.append(Note(Code.DECLARED_SIZE, f"boxes taken to refer to the {choice} size: {sizes}"))
    return entry.declared_size if choice == "declared" else size


def vet_with_plane(
    entry: Annotated, probes: Sequence[FileHeader | Fault], listing: Listing, request: Request
) -> Vetted:
    """A picture and its semantic labels or its depth. Raises a Fault if their sizes differ."""
    picture, plane = [*probes, None][:2]
    if isinstance(plane, FileHeader) and isinstance(picture, FileHeader):
        # The labels' size tells whether they were made for the turned picture.
        is_alike = plane.header.orientation == picture.header.orientation
        probes = [picture._replace(header=picture.header._replace(orientation=1)) if is_alike else picture]
        if plane.header.size not in (picture.header.size, picture.header.size[::-1]):
            raise _misfit(entry, plane.header.size, picture.header.size)
        if plane.header.size != picture.header.size and (is_alike or picture.header.orientation < 5):
            raise _misfit(entry, plane.header.size, picture.header.size)
        entry = replace(entry, declared_size=plane.header.size)
    sample = vet_annotated(entry, probes[:1], listing, ClassList([]), (), request)
    sample.files.append(os.fspath(entry.label_file) if plane else "")
    stamps = (plane.length, plane.checksum) if isinstance(plane, FileHeader) else (0, 0)
    sample.stamps = (*(sample.stamps or (0, 0)), *stamps)
    sample.checksum = zlib.crc32(stamps[1].to_bytes(4), sample.checksum)
    if isinstance(plane, Fault):
        sample.unreadable = sample.unreadable or plane
    elif plane and not sample.unreadable and plane.header.size != sample.size:
        raise _misfit(entry, plane.header.size, sample.size or (0, 0))
    return sample


def _misfit(entry: Annotated, size: tuple[int, int], picture: tuple[int, int]) -> Fault:
    cause = f"its size is {size_text(size)}, but {entry.image} is {size_text(picture)}"
    return Fault(entry.label_file, f"{cause}; save both at one size, or skip them with faulty_samples=skip")


def vet_pair(
    entry: Pair, probes: Sequence[FileHeader | Fault], rules: TruthRules, request: Request
) -> Vetted:
    """Raises a Fault for truth of a kind that the rules cannot read."""
    sample = Vetted([os.fspath(file) if file else "" for file in entry.files])
    sample.stamps = stamps = [0, 0] * len(sample.files)
    present = [(role, file) for role, file in enumerate(sample.files) if file]
    for (role, file), probe in zip(present, probes, strict=True):
        if isinstance(probe, Fault):
            sample.unreadable = sample.unreadable or probe
            continue
        sample.checksum = zlib.crc32(probe.checksum.to_bytes(4), sample.checksum)
        stamps[2 * role : 2 * role + 2] = probe.length, probe.checksum
        sample.deep |= role == FIRST and probe.header.bits == 16
        if probe.header.orientation != 1:
            request.note(file, "EXIF turn ignored, as truth refers to the stored pixels", Code.EXIF_TURN)
        sample.size = sample.size or probe.header.size
        if probe.header.size != sample.size and not sample.unreadable:
            sizes = f"{size_text(probe.header.size)}, but {sample.files[0]} is {size_text(sample.size)}"
            sample.unreadable = Fault(file, f"its size is {sizes}")
        if role in (TRUTH, RIGHT_TRUTH):
            try:
                rules.check(probe.header)
            except FormatError as error:
                raise Fault(file, str(error)) from None
    return sample
