"""Pascal VOC: a devkit with its years and splits, or loose folders of images and XML."""

import re
from array import array
from contextlib import suppress
from functools import partial
from pathlib import Path

from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Disk, stem
from augfeed_server.datasets.formats.parsing import read_xml
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.oriented import offer_oriented
from augfeed_server.datasets.locate.finding import FileQuery, sample_name
from augfeed_server.datasets.problems import Fault, StrPath, folded, quoted
from augfeed_server.datasets.reader import Annotated, Code, Entry, Faulty, Listing, Reader, Request, attempt

from .annotation import NoAnnotation, VocFile, count_boxes, is_annotation, read_voc_file
from .splits import Part, chosen_splits, chosen_years, find_parts, listed_files, unlisted_files

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def recognises(request: Request) -> bool:
    folders = (folder for folder in request.nearby_labels if folder.with_suffix(".xml"))
    return any(
        _is_annotation(request.disk, folder.path / name)
        for folder in folders
        for name in folder.with_suffix(".xml")[:3]
    )


def _is_annotation(disk: Disk, path: Path) -> bool:
    try:
        return is_annotation(read_xml(disk, path))
    except Fault:
        # Reading it will name the cause. <annotations> is CVAT's.
        return bool(re.search(rb"<annotation(?!s)", disk.head(path).replace(b"\0", b"")))


def read(request: Request) -> Listing:
    parts = find_parts(request)
    several, every = len(parts) > 1, parts
    parts, request = chosen_years(parts, request)
    chosen = chosen_splits(parts, request)
    for part in (part for part in every if not any(part is own for own, _ in chosen)):
        request.set_aside += (*part.images.files, *request.disk.files(part.annotations, ".xml"))
    entries: list[Entry] = []
    details = []
    official = False
    for part, split in chosen:
        detail, files = listed_files(part, split, request) if split else unlisted_files(part, request)
        details.append(f"{part.name} {detail}".strip() if several else detail)
        prefix = f"{part.name}/" if several else ""
        found = request.disk.reads.map("label files", partial(_read_or_fault, request.disk), files)
        own = []
        for file, content in zip(files, found, strict=True):
            if isinstance(content, NoAnnotation) and not split and not part.images.with_stem(stem(file.name)):
                request.note(file, "XML that is no annotation left out", Code.UNUSED_FIELD)
                continue
            name = prefix + sample_name(file, part.annotations)
            own.append(entry := attempt(name, _entry, name, file, content, part, request))
            if isinstance(entry, Faulty):
                entry.files, entry.objects = [file], len(content.boxes) if isinstance(content, VocFile) else 0
            official = official or (isinstance(content, VocFile) and content.official)
        _refuse_copies(own)
        entries += own
    is_chosen = bool(request.split) and all(split for _, split in chosen)
    classes = _standard_classes(entries) if official else None
    listing = Listing("detection", entries, list(filter(None, details)), classes)
    listing.selects, listing.kinds = "files" if is_chosen else "", offer_oriented(entries, request)
    return listing


def _read_or_fault(disk: Disk, file: Path) -> VocFile | Fault:
    try:
        return read_voc_file(disk, file)
    except Fault as fault:
        return fault.with_traceback(None)


def _entry(name: str, file: Path, found: VocFile | Fault, part: Part, request: Request) -> Annotated:
    if isinstance(found, Fault):
        raise found
    image = _image(file, found, part, request)
    boxes, oriented = found.boxes, found.oriented
    if request.options.choice("first_pixel") == "1":  # the last pixel's number is then already the far edge
        boxes = [(label, x0 - 1, y0 - 1, x1, y1, mark) for label, x0, y0, x1, y1, mark in boxes]
        oriented = [own and array("f", [value - 0.5 for value in own]) for own in oriented]
    entry = Annotated(name, image, boxes, file, stem(file.name), found.size, found.notes)
    if any(oriented):
        entry.labels = {"oriented_boxes": oriented}
    return entry


def _image(file: Path, found: VocFile, part: Part, request: Request) -> Path:
    """By the XML's stem, as <filename> is often stale. That chooses among the images of the stem."""
    own = FileQuery.for_partner(file, part.annotations)._replace(hints=tuple(found.folders))
    named = FileQuery.listed(found.filename or "", file.parent, file)
    agree = folded(named.stem) == folded(own.stem)
    if agree:
        own = own._replace(name=named.name, hints=named.own[-1:] or own.hints)
    if not part.images.with_stem(own.stem) and own.stem.lower().endswith(IMAGE_SUFFIXES):  # a.jpg.xml
        own = own._replace(stem=stem(own.stem), name=own.stem)
        agree = folded(named.stem) == folded(own.stem)
    named = named._replace(own=own.own + named.own, hints=own.hints)
    has_rival = not agree and bool(part.images.with_stem(named.stem))
    if image := part.images.find(own):
        return _own_or_named(file, found, image, named, part, request) if has_rival else image
    if has_rival and (image := part.images.find(named)):
        if not request.disk.is_file(other := file.with_name(stem(image.name) + file.suffix)):
            return image
        raise Fault(file, f"no image named {quoted(own.stem)}; its <filename> is the image of {other}")
    raise Fault(file, f"no image named {quoted(own.stem)} {part.images.why_none(own)}")


def _own_or_named(
    file: Path, found: VocFile, own: Path, named: FileQuery, part: Part, request: Request
) -> Path:
    """Where <filename> names another image that is there too. Only the size, or that one's XML, can tell."""
    rival, other = None, file.with_name(named.stem + file.suffix)
    with suppress(Fault):
        rival = part.images.find(named)
    if rival is None or rival.name != named.name or not _fits(rival, found, request):
        image, is_clear = own, True
    elif request.disk.is_file(other):
        theirs = _read_or_fault(request.disk, other)
        image, is_clear = own, isinstance(theirs, VocFile) and theirs.filename in (None, found.filename)
    else:
        image, is_clear = rival, not _fits(own, found, request)
    if image == own:
        message = f"image guessed: {own} taken, though <filename> is {quoted(found.filename)}"
    else:
        message = f"image guessed: {rival} taken, as <filename> says, and not {own}"
    if is_clear:
        request.note(file, message, Code.IMAGE_MATCH)
    else:
        request.refuse(file, f"{message}; either may be meant, so rename one", Code.IMAGE_MATCH)
    return image


def _fits(image: Path, found: VocFile, request: Request) -> bool:
    probe = probe_file(request.disk, image)
    return isinstance(probe, FileHeader) and found.size in (None, probe.header.size, probe.header.size[::-1])


def _standard_classes(entries: list[Entry]) -> ClassList | None:
    """Any part of the challenge's own data is numbered as SSD numbers it, whichever classes it shows."""
    used = {box[0].lower() for entry in entries if isinstance(entry, Annotated) for box in entry.boxes}
    return ClassList(VOC_CLASSES) if used <= set(VOC_CLASSES) else None


def _refuse_copies(entries: list[Entry]) -> None:
    """Two labels for one image would serve it twice, and one of them may be another image's."""
    owners: dict[StrPath, Annotated] = {}
    for at, entry in enumerate(entries):
        if isinstance(entry, Annotated) and (owner := owners.setdefault(entry.image, entry)) is not entry:
            cause = f"labels the same image as {owner.label_file}"
            if owner.source_id == entry.source_id:
                raise Fault(entry.label_file, f"{cause}; choose one folder with --labels")
            entries[at] = Faulty(
                entry.name,
                Fault(entry.label_file, f"{cause}: {entry.image}"),
                None,
                len(entry.boxes),
                [entry.label_file],
            )


READER = Reader("voc", "VOC", ("detection",), recognises, read, ("first_pixel",), count_objects=count_boxes)
