"""VOC's SegmentationClass, as the challenge has it and as CVAT and LabelMe export it."""

import re
from collections.abc import Collection
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.entries import Legend
from augfeed_server.datasets.formats.voc.reader import VOC_CLASSES
from augfeed_server.datasets.locate.finding import forward_slashes, sample_name
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Entry, Faulty, Listing, Reader, Request

from .legends import find_legend
from .listing import SUFFIXES, entry_of

_MASKS, _IMAGES = "SegmentationClass", "JPEGImages"


def _homes(request: Request) -> list[Path]:
    """With --labels, those may lie in a folder of any name, such as SegmentationClassAug."""
    return [
        folder.path
        for folder in request.nearby
        if {_MASKS, _IMAGES} <= set(folder.folders)
        or (request.labels and _IMAGES in folder.folders and request.disk.is_folder(_lists_in(folder.path)))
    ]


def _lists_in(home: Path) -> Path:
    return home / "ImageSets" / "Segmentation"


def read(request: Request) -> Listing:
    disk, homes = request.disk, _homes(request)
    if len(homes) != 1:
        cause = f"give one of these as the dataset, or join them in a feeds file: {some(map(str, homes))}"
        raise Fault(request.path, cause if homes else f"no {_MASKS} found beside {_IMAGES}")
    (home,) = homes
    images = _by_name(home / _IMAGES, IMAGE_SUFFIXES, request)
    masks = _by_name(request.labels or home / _MASKS, SUFFIXES, request)
    lists = {stem(name): _lists_in(home) / name for name in disk.folder(_lists_in(home)).with_suffix(".txt")}
    named = {split: _names_in(file, request) for split, file in lists.items()}
    # VOC2012 lists a test set whose masks were never published.
    named = {split: own for split, own in named.items() if split == request.split or masks.keys() & own}
    split = pick_split(request, named)
    served = named[split] if named else {name: 0 for name in images if name in masks}
    is_labelled, entries = not masks.keys().isdisjoint(served), list[Entry]()
    for name, line in served.items():
        if name in images and (name in masks or not is_labelled):
            entries.append(entry_of("semantic", name, images[name], masks.get(name)))
        else:
            cause = f"line {line}: no {'mask' if name in images else 'image'} named {quoted(name)}"
            entries.append(
                Faulty(name, Fault(lists[split], cause), files=[images[name]] if name in images else [])
            )
    others = {name for own in named.values() for name in own} - served.keys()
    request.set_aside += (files[name] for name in others for files in (images, masks) if name in files)
    # Most of the challenge's images have boxes only.
    rest = [file for name, file in images.items() if not (name in masks or name in served or name in others)]
    request.drop(rest, "images without a mask left out", Code.OTHER_IMAGE if named else Code.UNLISTED_IMAGE)
    for name in disk.folder(home).folders:
        if name.startswith("Segmentation"):
            request.passed_over.update(map(str, {*disk.files(home / name, *SUFFIXES)} - {*masks.values()}))
    legend = find_legend(request, [home / _MASKS])
    if not legend.names and _is_the_challenges(home, masks, request):
        colours = {_colour_of(value): value for value in (*range(len(VOC_CLASSES) + 1), 255)}
        legend = Legend(["background", *VOC_CLASSES], colours, is_numbered=True)
    selects = bool(request.split and named)
    listing = Listing("semantic", entries, split_details(split), selects="files" if selects else "")
    listing.legend, listing.label_files = legend, list(masks.values())
    return listing


def _is_the_challenges(home: Path, names: Collection[str], request: Request) -> bool:
    """People put sets of their own into a folder named VOC2007, so that alone does not tell."""
    is_whole = home.name.upper() == "VOC2007" and request.disk.is_folder(home / "SegmentationObject")
    pattern = r"\d{6}" if is_whole else r"20(0[789]|1[012])_\d{6}"
    return all(re.fullmatch(pattern, name) for name in names)


def _by_name(folder: Path, suffixes: tuple[str, ...], request: Request) -> dict[str, Path]:
    return {sample_name(file, folder): file for file in request.disk.files(folder, *suffixes)}


def _names_in(file: Path, request: Request) -> dict[str, int]:
    """Each with the number of its line."""
    lines = (
        (number, forward_slashes(line).rstrip(",; \t").strip('"'))
        for number, line in request.disk.lines(file)
    )
    return {stem(line) if line.lower().endswith(SUFFIXES) else line: number for number, line in lines if line}


def _colour_of(value: int) -> int:
    """The challenge deals a value's bits out to red, green and blue, from their highest bits down."""
    return sum((value >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


READER = Reader("voc-semantic", "VOC's masks", ("semantic",), lambda request: bool(_homes(request)), read)
