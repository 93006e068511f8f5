"""Ultralytics' YAML for semantic labels and for depth. Their folder takes the place of `images` in a path."""

from functools import partial
from pathlib import Path

from augfeed_augment.labels import SEMANTIC
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.entries import Legend, Task
from augfeed_server.datasets.formats.parsing import number
from augfeed_server.datasets.formats.yolo.config import Config, find_config, read_config
from augfeed_server.datasets.formats.yolo.reader import image_name, split_images
from augfeed_server.datasets.locate.splits import split_details
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Code, Entry, Faulty, Listing, Reader, Request

from .listing import entry_of

_KEYS = {"semantic": "masks_dir", "depth": "depth_scale"}
_SUFFIXES = {"semantic": (".png", ".bmp", ".tif", ".tiff"), "depth": (".png", ".npy")}
_DEPTH_SCALE = 1000


def recognises(task: Task, request: Request) -> bool:
    if not ("yaml" in request.options.given or find_config(request)):
        return False
    config = read_config(request.afresh())
    if not config.splits or _KEYS[task] in config.content:
        return bool(config.splits)
    place = config.locate(next(iter(config.splits.values()))[0], request)
    if request.disk.is_file(place):
        place = place.parent / "images"
    return any(map(request.disk.is_folder, _swapped(place, _folder_name(task, config))[:1]))


def read(task: Task, request: Request) -> Listing:
    config, disk = read_config(request), request.disk
    split, images = split_images(request, config)
    name = _folder_name(task, config)
    places = {image.parent: _swapped(image.parent, name) for image in images if isinstance(image, Path)}
    # Of two files with one stem, the one whose suffix comes first counts.
    by_stem = {
        folder: {
            stem(file): own[1] / file
            for suffix in reversed(_SUFFIXES[task])
            for file in disk.folder(own[1]).with_suffix(suffix)
        }
        for folder, own in places.items()
        if own
    }
    entries: list[Entry] = []
    lacking = []
    for image in images:
        if isinstance(image, Faulty):
            entries.append(image)
        elif label := by_stem.get(image.parent, {}).get(stem(image.name)):
            entries.append(entry_of(task, image_name(image, config, request), image, label))
        else:
            lacking.append(image)
    if lacking and not entries:
        raise Fault(lacking[0], f"no picture has a file of its name with {quoted(name)} in place of 'images'")
    request.drop(lacking, f"images without a file in {name} left out", Code.UNLISTED_IMAGE)
    tops = sorted({own[0] for own in places.values() if own})
    listing = Listing(task, entries, split_details(split))
    listing.label_files = [file for top in tops for file in disk.files(top, *_SUFFIXES[task])]
    listing.selects = (
        "files" if any(path.endswith(".txt") for path in config.splits.get(split, ())) else "folders"
    )
    if task == "semantic":
        listing.legend = _legend(config)
    else:
        listing.depth_scale = number(
            config.content.get("depth_scale", _DEPTH_SCALE), config.file, "depth_scale"
        )
        if listing.depth_scale <= 0:
            raise Fault(config.file, f"depth_scale is {listing.depth_scale:g}; use a positive number")
    return listing


def _folder_name(task: Task, config: Config) -> str:
    return "depth" if task == "depth" else str(config.content.get("masks_dir") or "masks")


def _swapped(folder: Path, name: str) -> list[Path]:
    """The labels' top folder, and the one for this folder of images. Neither if that is not in `images`."""
    top = next((each for each in (folder, *folder.parents) if each.name == "images"), None)
    return [top.parent / name, top.parent / name / folder.relative_to(top)] if top else []


def _legend(config: Config) -> Legend:
    written, mapping = config.content.get("label_mapping") or {}, {}
    try:
        for stored, label in ({} if written in ("null", "~") else written).items():
            mapping[int(stored)] = int(SEMANTIC.fill) if label in ("ignore_label", "-1") else int(label)
    except (AttributeError, TypeError, ValueError):
        raise Fault(
            config.file, "label_mapping must give each stored value a class's number, or ignore_label"
        ) from None
    names = config.names or config.numbers or []
    if wrong := [
        label for label in mapping.values() if label not in (*range(max(len(names), 2)), SEMANTIC.fill)
    ]:
        raise Fault(config.file, f"label_mapping gives the class {wrong[0]}, which names and nc do not have")
    # Ultralytics' own validation reads the same files, so under its trainer nothing is guessed.
    values = "stored" if config.is_given or mapping else "auto"
    names = ["background", *names] if len(names) == 1 else names
    return Legend(names, is_numbered=True, values=values, mapping=mapping, palette="grey")


def _reader(task: Task, title: str) -> Reader:
    return Reader(f"{task}-yaml", title, (task,), partial(recognises, task), partial(read, task), ("yaml",))


SEMANTIC_READER, DEPTH_READER = (
    _reader("semantic", "Ultralytics' masks"),
    _reader("depth", "Ultralytics' depth"),
)
