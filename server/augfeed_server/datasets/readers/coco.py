"""COCO's JSON, as published and as labelling tools export it."""

from pathlib import Path
from typing import Any

from .. import limits
from ..classes import ClassList
from ..disk import stem
from ..problems import Fault, quoted, some
from ..reader import Annotated, Box, Entry, Faulty, Listing, Reader, Request
from .coco_fields import coco_box, coco_id, objects_in
from .coco_packing import boxes_by_image, parse_packed, unpack
from .finding import Finder, forward_slashes
from .parsing import declared_size, read_json
from .splits import pick_split, split_details, split_folder, split_kind

_KEYS = (b'"images"', b'"annotations"', b'"categories"', b'"licenses"')


def _files(request: Request) -> list[Path]:
    given = request.labels or request.path
    if request.disk.is_file(given):
        return [given] if given.suffix.lower() == ".json" else []
    # A folder of very many holds one for each image, which is another format.
    files = [f.path / name for f in request.nearby_labels for name in f.with_suffix(".json")[:50]]
    files = [file for file in files if _looks_like_coco(request.disk.head(file, 1 << 16))]
    # The published download has captions, keypoints and more beside the boxes.
    return [file for file in files if file.name.startswith("instances")] or files


def _looks_like_coco(head: bytes) -> bool:
    head = head.replace(b"\0", b"")
    return any(key in head for key in _KEYS)


def _choose_file(request: Request) -> tuple[str, Path]:
    files = _files(request)
    if not files:
        raise Fault(request.labels or request.path, "no COCO JSON file found")
    splits = [_split_name(file) for file in files]
    if len(set(splits)) < len(files):
        raise Fault(request.path, f"choose one annotation file with --labels: {some(map(str, files), 4)}")
    split = pick_split(request, splits)
    return split, files[splits.index(split)]


def _split_name(file: Path) -> str:
    name = stem(file.name).removeprefix("instances_")
    return name if split_kind(name) else split_folder([file.parent.name]) or name


def read(request: Request) -> Listing:
    split, file = _choose_file(request)
    content = read_json(request.disk, file, limits.COCO_FILE_BYTES, parse_packed)
    images = objects_in(content, "images", file)
    names = _category_names(objects_in(content, "categories", file), file)
    places = _Images(request, file, split, images)
    entries: dict[str, Entry] = {}
    for image in images:
        source_id = coco_id(image.get("id"), file, "an image's id")
        if source_id in entries:
            raise Fault(file, f"the image id {quoted(source_id)} is repeated")
        entries[source_id] = _entry(image, source_id, file, places)
    if "annotations" not in content:
        request.note(file, "images served without boxes, as there is no list of annotations")
    annotations, strays = content.get("annotations", []), []
    if not isinstance(annotations, list):
        raise Fault(file, "expected a list of objects under 'annotations'")
    if not _attach_at_once(annotations, entries, names):
        unpacked = objects_in({"annotations": list(map(unpack, annotations))}, "annotations", file)
        strays = _attach(unpacked, entries, names, file, request)
    details = split_details(split) if split_kind(split) else [file.name]
    return Listing(
        "detection", [*entries.values(), *strays], details, ClassList.distinct(names.values(), names)
    )


def _category_names(categories: list[dict[str, Any]], file: Path) -> dict[str, str]:
    """By id, in the ids' order, so that files that list them differently still number them alike."""
    names = {}
    for category in categories:
        source_id = coco_id(category.get("id"), file, "a category's id")
        if source_id in names:
            raise Fault(file, f"the category id {quoted(source_id)} is repeated")
        name = category.get("name")  # a set of digits may have the number 0 here
        names[source_id] = ("" if name is None else str(name).strip()) or source_id
    return dict(sorted(names.items(), key=lambda item: (not item[0].startswith("-"), len(item[0]), item[0])))


def _entry(image: dict[str, Any], source_id: str, file: Path, places: "_Images") -> Entry:
    listed = image.get("file_name") or image.get("coco_url")
    if not isinstance(listed, str):
        return Faulty(source_id, Fault(file, f"image {quoted(source_id)} has no file_name"))
    listed = forward_slashes(listed.strip())
    name = stem(listed.rpartition("/")[2])
    try:
        size = declared_size(image.get("height"), image.get("width"), file)
        return Annotated(name, places.find(listed), [], file, source_id, size)
    except Fault as fault:
        return Faulty(name, Fault(fault.file, f"image {source_id}: {fault.cause}"), source_id)


def _attach_at_once(annotations: list[Any], entries: dict[str, Entry], names: dict[str, str]) -> bool:
    """Does nothing, and says so, if an annotation needs a closer look."""
    boxes = boxes_by_image(annotations, names)
    if boxes is None or not boxes.keys() <= entries.keys():
        return False
    for image_id, its_boxes in boxes.items():
        if isinstance(entry := entries[image_id], Annotated):
            entry.boxes = its_boxes
    return True


def _attach(
    annotations: list[dict[str, Any]],
    entries: dict[str, Entry],
    names: dict[str, str],
    file: Path,
    request: Request,
) -> list[Faulty]:
    """Gives each image its boxes, or its fault. Returns the annotations that belong to no image."""
    strays = []
    for position, annotation in enumerate(annotations, 1):
        entry = None
        try:
            image_id = coco_id(annotation.get("image_id"), file, "its image_id")
            entry = entries.get(image_id)
            if entry is None:
                raise Fault(file, f"its image_id {quoted(image_id)} is not among the images")
            if isinstance(entry, Annotated) and (box := _named_box(annotation, names, file, request)):
                entry.boxes.append(box)
        except Fault as fault:
            located = Fault(file, f"annotation {position} (id {quoted(annotation.get('id'))}): {fault.cause}")
            if entry is None:
                strays.append(Faulty(f"annotation {position}", located))
            else:
                entries[image_id] = Faulty(entry.name, located, image_id)
    return strays


def _named_box(annotation: dict[str, Any], names: dict[str, str], file: Path, request: Request) -> Box | None:
    category = coco_id(annotation.get("category_id"), file, "its category_id")
    if category in names:
        return coco_box(annotation, names[category], file)
    if request.options.choice("unknown_classes") != "skip":
        raise Fault(file, ClassList(f"{id_} ({name})" for id_, name in names.items()).why_unknown(category))
    request.note(file, f"box of an unknown class left out: {quoted(category)}")
    return None


class _Images:
    """Where a JSON's images are: the first usual place that has some, or else wherever their names occur."""

    def __init__(self, request: Request, file: Path, split: str, images: list[dict[str, Any]]) -> None:
        root = request.root
        if request.path == file and root.name.lower() == "annotations":
            root = root.parent
        usual = [root / split, root / "images" / split, file.parent, root / "images", root / "data", root]
        first = [forward_slashes(str(image.get("file_name"))) for image in images[:20]]
        having = (place for place in usual if any(request.disk.is_file(place / name) for name in first))
        self._folder = str(next(having, root))
        self._near = file.parent / split
        self._finder = Finder(request.disk, root)
        self._disk = request.disk
        self._file = file

    def find(self, listed: str) -> str | Path:
        path = listed if listed.startswith("/") else f"{self._folder}/{listed}"
        if self._disk.is_file(path):
            return path
        if found := self._finder.by_path(listed, self._near, self._file):
            return found
        raise Fault(self._file, f"no file {quoted(listed)} under {self._finder.root}")


READER = Reader("coco", "COCO", ("detection",), lambda request: bool(_files(request)), read)
