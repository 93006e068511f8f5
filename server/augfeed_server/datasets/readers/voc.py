"""Pascal VOC: a devkit with its years and splits, or loose folders of images and XML."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..classes import ClassList
from ..disk import IMAGE_SUFFIXES, Disk, stem
from ..problems import Fault, counted, quoted, some
from ..reader import Annotated, Entry, Listing, Reader, Request, attempt
from .finding import Finder, forward_slashes, sample_name
from .parsing import read_xml
from .splits import in_chosen_split, pick_split, split_details
from .voc_xml import read_voc_file, tag_of

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_ID_AND_FLAG = re.compile(r"(.+?)\s+([-+]?\d+)")


@dataclass
class _Part:
    """A year of a devkit, or all of any other layout."""

    name: str
    annotations: Path
    images: Finder
    lists: dict[str, Path]


def recognises(request: Request) -> bool:
    folders = (folder for folder in request.nearby_labels if folder.with_suffix(".xml"))
    return any(
        _is_annotation(request.disk, folder.path / name)
        for folder in folders
        for name in folder.with_suffix(".xml")[:3]
    )


def _is_annotation(disk: Disk, path: Path) -> bool:
    try:
        return tag_of(read_xml(disk, path)) == "annotation"
    except Fault:
        return b"<annotation" in disk.head(path).replace(b"\0", b"")  # reading it will name the cause


def read(request: Request) -> Listing:
    parts = _parts(request)
    several = len(parts) > 1
    parts, request = _chosen_years(parts, request)
    entries: list[Entry] = []
    details = []
    official: list[bool] = []
    for part, split in _chosen_splits(parts, request):
        detail, files = _listed(part, split, request) if split else _unlisted(part, request)
        details.append(f"{part.name} {detail}".strip() if several else detail)
        for file in files:
            name = (f"{part.name}/" if several else "") + sample_name(file, part.annotations)
            entries.append(attempt(name, _entry, name, file, part, request.disk, official))
    classes = _standard_classes(entries) if any(official) else None
    return Listing("detection", entries, list(filter(None, details)), classes)


def _entry(name: str, file: Path, part: _Part, disk: Disk, official: list[bool]) -> Annotated:
    found = read_voc_file(disk, file)
    official.append(found.official)
    image = part.images.by_stem(stem(file.name), file.parent, file)
    if image is None and found.filename:
        image = part.images.by_path(found.filename, file.parent, file)
    if image is None:
        raise Fault(file, f"no image named {quoted(stem(file.name))} under {part.images.root}")
    return Annotated(name, image, found.boxes, file, stem(file.name), found.size)


def _standard_classes(entries: list[Entry]) -> ClassList | None:
    """Any part of the challenge's own data is numbered as SSD numbers it, whichever classes it shows."""
    used = {box[0].lower() for entry in entries if isinstance(entry, Annotated) for box in entry.boxes}
    return ClassList(VOC_CLASSES) if used <= set(VOC_CLASSES) else None


def _parts(request: Request) -> list[_Part]:
    disk = request.disk
    homes = [f.path for f in request.nearby_labels if {"Annotations", "JPEGImages"} <= set(f.folders)]
    if homes and not request.labels and (len(homes) == 1 or all("VOC" in home.name for home in homes)):
        return [_part(disk, home, home) for home in homes]
    return [_part(disk, request.root, request.labels or request.root)]


def _part(disk: Disk, images: Path, labels: Path) -> _Part:
    def inside(folder: Path, *names: str) -> Path:
        return next((folder / name for name in names if disk.is_folder(folder / name)), folder)

    lists = {
        stem(name): folder / name
        for home in (images, labels)
        for folder in [inside(home / "ImageSets", "Main")]
        for name in disk.folder(folder).with_suffix(".txt")
    }
    annotations = inside(labels, "Annotations", "annotations")
    return _Part(labels.name, annotations, Finder(disk, inside(images, "JPEGImages")), lists)


def _chosen_years(parts: list[_Part], request: Request) -> tuple[list[_Part], Request]:
    """A split may be "trainval", "2007/trainval" or "2007"."""
    year, slash, split = (request.split or "").partition("/")
    chosen = [part for part in parts if year and part.name.lower() in (year.lower(), f"voc{year}")]
    if chosen:
        return chosen, replace(request, split=split or None)
    if slash:
        raise Fault(request.path, f"no year {quoted(year)}; it has {some(part.name for part in parts)}")
    return parts, request


def _chosen_splits(parts: list[_Part], request: Request) -> list[tuple[_Part, str]]:
    if not any(part.lists for part in parts):
        return [(part, "") for part in parts]
    # VOC2012 lists a test set whose annotations were never published.
    tested = [part for part in parts if "test" in part.lists and _is_annotated(part, request.disk)]
    if request.training:
        natural = ("trainval", "train") if tested else ("train", "trainval")
    else:
        natural = ("test", "val") if tested else ("val", "test")
    split = pick_split(request, {name for part in parts for name in part.lists}, natural)
    having = tested if split == "test" and tested else [part for part in parts if split in part.lists]
    return [(part, split) for part in having]


def _is_annotated(part: _Part, disk: Disk) -> bool:
    first = disk.lines(part.lists["test"])[:1]
    return any(disk.is_file(_annotation_of(line, part, disk)[0]) for _, line in first)


def _annotation_of(line: str, part: _Part, disk: Disk) -> tuple[Path, bool]:
    """The file that a line of a split names, and whether the line keeps it. An id may hold spaces."""
    line = forward_slashes(line)
    if line.lower().endswith((".xml", *IMAGE_SUFFIXES)) and not disk.is_file(
        part.annotations / f"{line}.xml"
    ):
        line = stem(line.rpartition("/")[2])
    for suffix in (".xml", ".XML"):
        if disk.is_file(whole := part.annotations / f"{line}{suffix}"):
            return whole, True
    if match := _ID_AND_FLAG.fullmatch(line):
        return part.annotations / f"{match[1]}.xml", match[2] != "-1"
    return part.annotations / f"{line.split()[0]}.xml", True


def _listed(part: _Part, split: str, request: Request) -> tuple[str, list[Path]]:
    lines = [_annotation_of(line, part, request.disk) for _, line in request.disk.lines(part.lists[split])]
    kept = list(dict.fromkeys(file for file, keep in lines if keep))
    if not lines:
        raise Fault(part.lists[split], "lists no samples")
    counts = f", {len(kept):,} of {counted(len(lines), 'line')} kept" if len(kept) < len(lines) else ""
    return f"split {split}{counts}", kept


def _unlisted(part: _Part, request: Request) -> tuple[str, list[Path]]:
    every = request.disk.files(part.annotations, ".xml")
    split, files = in_chosen_split(request, every, part.annotations)
    labelled = {stem(file.name).casefold() for file in every}
    # Counted only where images outnumber labels, since an image may also be claimed through <filename>.
    if len(part.images.files) > len(every):
        for image in part.images.files:
            if stem(image.name).casefold() not in labelled:
                request.note(image, "image without an annotation of its name left out")
    if len({file.parent for file in files}) > 1:
        _refuse_copies(files, part)
    return "".join(split_details(split)), files


def _refuse_copies(files: list[Path], part: _Part) -> None:
    """Two folders of labels for the same images would serve each image twice."""
    owners: dict[Path, Path] = {}
    for file in files:
        with suppress(Fault):  # met again when the sample is read
            image = part.images.by_stem(stem(file.name), file.parent, file)
            if image and owners.setdefault(image, file) != file:
                break
    else:
        return
    raise Fault(file, f"labels the same image as {owners[image]}; choose one folder with --labels")


READER = Reader("voc", "VOC", ("detection",), recognises, read)
