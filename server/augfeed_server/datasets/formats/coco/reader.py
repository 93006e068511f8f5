"""COCO's JSON, as published and as labelling tools export it."""

from collections import Counter
from pathlib import Path
from typing import cast

from augfeed_augment.program import Extra
from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.formats.parsing import declared_size, read_json
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.keypoint_flips import common_swaps
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.splits import split_details, split_kind
from augfeed_server.datasets.problems import Fault, StrPath, quoted, some
from augfeed_server.datasets.reader import Annotated, Box, Entry, Faulty, Listing, Reader, Request

from .fields import Annotation, Category, CocoImage, Content, Outline, coco_box, coco_id, parse
from .files import choose_file, coco_files, confirms, find_images
from .instances import attach_instances, bound_masks, extras_in
from .packing import boxes_by_image
from .warnings import note_unused, settle_modes


def read(request: Request) -> Listing:
    split, file = choose_file(request)
    content, extras = _read_content(request, file)
    names = _category_names(content.categories, file)
    classes = ClassList.distinct(names.values(), names)
    entries = _entries(content.images, file, split, request)
    strays = []
    if isinstance(content, Content):
        if content.annotations is None:
            request.note(file, "images served without boxes, as there is no list of annotations")
        strays = _attach(content.annotations or [], entries, names, file, request)
    details = split_details(split) if split_kind(split) else [file.name]
    listing = Listing("detection", [*entries.values(), *strays], details, classes, kinds=extras)
    if wanted := {extra for extra in extras if extra in request.kinds}:
        attach_instances(file, entries, names, wanted, request)
    if "keypoints" in wanted:
        _name_keypoints(content.categories, listing)
    listing.is_labelled = getattr(content, "annotations", None) is not None
    _note_empty_parents(content.categories, listing, file, request)
    return listing


def _read_content(request: Request, file: Path) -> tuple[Outline, list[Extra]]:
    def parse_noting_others(data: bytes) -> tuple[Outline, list[Extra]]:
        if request.skimming:
            outline = parse(Outline, file, data)
            names = _category_names(outline.categories, file).values()
            if ClassList(names).without_background(()).names == list(names):  # else its boxes decide
                return outline, []
        content = parse(Content, file, data)
        note_unused(data, content, file, request)
        settle_modes(content, file, request)
        extras = extras_in(data)
        if "masks" in extras and not all(each.bbox for each in content.annotations or ()):
            bound_masks(data, content.annotations or [], file, request)
        return content, extras

    return read_json(request.disk, file, parse_noting_others, limits.COCO_FILE_BYTES)


def _category_names(categories: list[Category], file: Path) -> dict[str, str]:
    """By id, in the ids' order, so that files that list them differently still number them alike."""
    names = {}
    for category in categories:
        source_id = coco_id(category.id, file, "a category's id")
        if source_id in names:
            raise Fault(file, f"the category id {quoted(source_id)} is repeated")
        # A set of digits may have the number 0 as a name.
        names[source_id] = ("" if category.name is None else str(category.name).strip()) or source_id
    return dict(sorted(names.items(), key=lambda item: (not item[0].startswith("-"), len(item[0]), item[0])))


def _name_keypoints(categories: list[Category], listing: Listing) -> None:
    lists = [each.keypoints for each in categories if each.keypoints and isinstance(each.keypoints, list)]
    skeletons = {tuple(map(str, names)) for names in lists}
    listing.flipped = common_swaps(skeletons)
    listing.keypoint_names = skeletons.pop() if len(skeletons) == 1 else ()


def _note_empty_parents(categories: list[Category], listing: Listing, file: Path, request: Request) -> None:
    """Roboflow lists the project itself as the first category."""
    assert listing.classes
    parents = {str(each.supercategory).strip() for each in categories if each.supercategory != each.name}
    empty = [name for name in listing.classes.names if name in parents]
    for entry in listing.entries:
        if isinstance(entry, Annotated) and not (
            empty := [n for n in empty if all(b[0] != n for b in entry.boxes)]
        ):
            break
    if empty and not (request.classes or request.label_map):
        others = ",".join(name for name in listing.classes.names if name not in empty)
        way = f"--classes {others}" if len(others) < 200 else "--classes with the others"
        request.note(
            file, f"class without boxes is only the parent of others: {some(empty)}; {way} leaves it out"
        )


def _entries(images: list[CocoImage], file: Path, split: str, request: Request) -> dict[str, Entry]:
    paths = _paths(images)
    listed = [forward_slashes(path.strip()) for path in paths if isinstance(path, str)]
    found = find_images(listed, file, split, request)
    places = zip(listed, found, strict=True)
    entries: dict[str, Entry] = {}
    for image, path in zip(images, paths, strict=True):
        source_id = coco_id(image.id, file, "an image's id")
        if source_id in entries:
            raise Fault(file, f"the image id {quoted(source_id)} is repeated")
        if isinstance(path, str):
            entries[source_id] = _entry(image, source_id, file, *next(places))
        else:
            entries[source_id] = Faulty(source_id, Fault(file, f"image {quoted(source_id)} has no file_name"))
    return entries


def _paths(images: list[CocoImage]) -> list[object]:
    """Some tools leave the folders out of file_name, which then repeats, and write a path beside it."""
    names = [image.file_name or image.coco_url for image in images]
    if not any(image.path for image in images):
        return names
    counts = Counter(map(str, names))
    return [
        image.path if counts[str(name)] > 1 and str(image.path).endswith(str(name)) else name
        for image, name in zip(images, names, strict=True)
    ]


def _entry(image: CocoImage, source_id: str, file: Path, listed: str, found: StrPath | Fault) -> Entry:
    name = stem(listed.rpartition("/")[2])
    try:
        if isinstance(found, Fault):
            raise found
        return Annotated(name, found, [], file, source_id, declared_size(image.height, image.width, file))
    except Fault as fault:
        return Faulty(name, Fault(fault.file, f"image {source_id}: {fault.cause}"), source_id)


def _attach(
    annotations: list[Annotation],
    entries: dict[str, Entry],
    names: dict[str, str],
    file: Path,
    request: Request,
) -> list[Faulty]:
    """Gives each image its boxes, or its fault. Returns the annotations that belong to no image."""
    for image_id, boxes in (boxes_by_image(annotations, names, entries) or {}).items():
        if isinstance(listed := entries[image_id], Annotated):
            listed.boxes = boxes
    strays = []
    for position, annotation in enumerate(annotations, 1):
        entry = None
        try:
            image_id = coco_id(annotation.image_id, file, "its image_id")
            entry = entries.get(image_id)
            if entry is None:
                raise Fault(file, f"its image_id {quoted(image_id)} is not among the images")
            if not isinstance(entry, Annotated):
                continue
            category = coco_id(annotation.category_id, file, "its category_id")
            if name := names.get(category):
                cast(list[Box], entry.boxes).append(coco_box(annotation, name, file))
            elif request.options.choice("unknown_classes") == "skip":
                request.note(file, f"box of an unknown class left out: {quoted(category)}")
            else:
                raise Fault(
                    file, ClassList(f"{id_} ({name})" for id_, name in names.items()).why_unknown(category)
                )
        except Fault as fault:
            located = Fault(file, f"annotation {position} (id {quoted(annotation.id)}): {fault.cause}")
            if entry is None:
                strays.append(Faulty(f"annotation {position}", located))
            else:
                entries[image_id] = Faulty(entry.name, located, image_id)
    return strays


READER = Reader(
    "coco", "COCO", ("detection",), lambda request: bool(coco_files(request)), read, ("box_format",), confirms
)
