"""Which annotation files of a VOC dataset a split holds: by its years, its lists or its folders."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Disk, stem
from augfeed_server.datasets.locate.finding import FileQuery, Finder, folders_below, forward_slashes
from augfeed_server.datasets.locate.splits import in_chosen_split, pick_split, split_details, split_folder
from augfeed_server.datasets.problems import Fault, counted, quoted, some
from augfeed_server.datasets.reader import Code, Request

_ID_AND_FLAG = re.compile(r"(.+?)[\s,;]+([-+]?\d+)")
_CLASS_LIST = re.compile(r".+_(train|val|trainval|test)", re.IGNORECASE)
_FLAGGED_LINE = re.compile(rb"[^\r\n]+[ \t,;][-+]?[01][ \t]*([\r\n]|$)")


@dataclass
class Part:
    """A year of a devkit, or all of any other layout."""

    name: str
    annotations: Path
    images: Finder
    lists: dict[str, Path]


def find_parts(request: Request) -> list[Part]:
    homes = [f.path for f in request.nearby_labels if {"Annotations", "JPEGImages"} <= set(f.folders)]
    if homes and not request.labels and (len(homes) == 1 or all("VOC" in home.name for home in homes)):
        return [_part(request, home, home) for home in homes]
    return [_part(request, request.root, request.labels or request.root)]


def _part(request: Request, images: Path, labels: Path) -> Part:
    disk = request.disk

    def inside(folder: Path, *names: str) -> Path:
        return next((folder / name for name in names if disk.is_folder(folder / name)), folder)

    lists = {
        stem(name): folder / name
        for home in (images, labels)
        for folder in [inside(home / "ImageSets", "Main")]
        for name in disk.folder(folder).with_suffix(".txt")
    }
    annotations = inside(labels, "Annotations", "annotations")

    def queries() -> Iterator[FileQuery]:
        return (FileQuery.for_partner(file, annotations) for file in disk.files(annotations, ".xml"))

    return Part(labels.name, annotations, Finder(request, inside(images, "JPEGImages"), queries), lists)


def chosen_years(parts: list[Part], request: Request) -> tuple[list[Part], Request]:
    """A split may be "trainval", "2007/trainval" or "2007"."""
    year, slash, split = (request.split or "").partition("/")
    chosen = [part for part in parts if year and part.name.lower() in (year.lower(), f"voc{year}")]
    if chosen:
        return chosen, replace(request, split=split or None)
    if slash:
        raise Fault(request.path, f"no year {quoted(year)}; it has {some(part.name for part in parts)}")
    return parts, request


def chosen_splits(parts: list[Part], request: Request) -> list[tuple[Part, str]]:
    if not any(part.lists for part in parts):
        return [(part, "") for part in parts]
    # VOC2012 lists a test set whose annotations were never published.
    tested = [part for part in parts if "test" in part.lists and _is_annotated(part, request.disk)]
    if request.training:
        natural = ("trainval", "train") if tested else ("train", "trainval")
    else:
        natural = ("test", "val") if tested else ("val", "test")
    split = pick_split(request, _splits_on_offer(parts, request), natural)
    having = tested if split == "test" and tested else [part for part in parts if split in part.lists]
    return [(part, split) for part in having]


def _splits_on_offer(parts: list[Part], request: Request) -> set[str]:
    """The list of a class, such as train_val.txt for trains, is taken only by its name, or if it is all."""
    lists = {name: file for part in parts for name, file in part.lists.items()}
    doubtful = [name for name in _named_as_of_classes(lists) if name.lower() != str(request.split).lower()]
    heads = request.disk.reads.map("lists", request.disk.head, [lists[name] for name in doubtful])
    of_classes = {name for name, head in zip(doubtful, heads, strict=True) if _is_class_list(head)}
    if plain := lists.keys() - of_classes:
        return plain
    if len({name.rpartition("_")[0] for name in lists}) > 1:
        cause = f"has lists of classes only; choose one with --split: {some(sorted(lists), 12)}"
        raise Fault(next(iter(lists.values())).parent, cause)
    return set(lists)


def _named_as_of_classes(lists: Collection[str]) -> list[str]:
    """A class and a split, as in dog_val, or in dog_default beside a split that is named default."""
    endings = tuple(f"_{name}" for name in lists)
    return [name for name in lists if _CLASS_LIST.fullmatch(name) or name.endswith(endings)]


def _is_class_list(head: bytes) -> bool:
    return not head.strip() or bool(_FLAGGED_LINE.match(head.replace(b"\0", b"").strip()))


def _is_annotated(part: Part, disk: Disk) -> bool:
    first = disk.lines(part.lists["test"])[:1]
    return any(disk.is_file(_annotation_of(line, part, disk)[0]) for _, line in first)


def _annotation_of(line: str, part: Part, disk: Disk) -> tuple[Path, bool]:
    """The file that a line of a split names, and whether the line keeps it. An id may hold spaces."""
    line = forward_slashes(line).rstrip(",;") or line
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


def listed_files(part: Part, split: str, request: Request) -> tuple[str, list[Path]]:
    listed = request.disk.lines(part.lists[split])
    lines = list(
        request.disk.reads.map(
            "listed samples", lambda row: _annotation_of(row[1], part, request.disk), listed
        )
    )
    kept = list(dict.fromkeys(file for file, keep in lines if keep))
    if not lines:
        raise Fault(part.lists[split], "lists no samples")
    if kept and not any(map(request.disk.is_file, kept)):
        below = [file for file in request.disk.files(part.annotations, ".xml") if file.name == kept[0].name]
        if below:
            folders = some(str(file.parent) for file in below)
            raise Fault(part.lists[split], f"its XML lies in a folder that --labels must name: {folders}")
    request.set_aside += (file for file, keep in lines if not keep)
    _set_aside_other_lists(part, split, request)
    counts = f", {len(kept):,} of {counted(len(lines), 'line')} kept" if len(kept) < len(lines) else ""
    return f"split {split}{counts}", kept


def _set_aside_other_lists(part: Part, split: str, request: Request) -> None:
    of_classes = _named_as_of_classes(part.lists)
    others = [name for name in part.lists if name not in of_classes] or of_classes
    for name in (name for name in others if name != split):
        with suppress(Fault):
            for _, line in request.disk.lines(part.lists[name]):
                own = forward_slashes(line).rpartition("/")[2]
                request.set_aside += (f"{key}.xml" for key in {own, stem(own), re.split(r"[\s,;]", own)[0]})


def unlisted_files(part: Part, request: Request) -> tuple[str, list[Path]]:
    every = request.disk.files(part.annotations, ".xml")
    tops = {folders[0] for file in every if (folders := folders_below(file, part.annotations))}
    if (
        request.split is None
        and len(tops) > 2
        and [top.lower() for top in tops if split_folder([top])] == ["train"]
    ):
        request.note(
            part.annotations,
            "the folder train taken for a class like those beside it, not for a split",
            Code.SPLIT,
        )
        split, files = pick_split(request, [""]), every
    else:
        split, files = in_chosen_split(
            request, every, part.annotations, partial(_split_of_image, part.images)
        )
    return "".join(split_details(split)), files


def _split_of_image(images: Finder, file: Path) -> str:
    splits = {split_folder(folders_below(image, images.root)) for image in images.with_stem(stem(file.name))}
    return splits.pop() if len(splits) == 1 else ""
