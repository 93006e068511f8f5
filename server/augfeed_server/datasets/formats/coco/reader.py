"""COCO's JSON, as published and as labelling tools export it."""

from collections import Counter
from functools import lru_cache
from pathlib import Path

from augfeed_augment.labels import FIELDS
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.formats.parsing import declared_size
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.keypoint_flips import name_keypoints
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.splits import among_recorded, split_details, split_kind
from augfeed_server.datasets.problems import Fault, Problem, StrPath, counted, quoted, some
from augfeed_server.datasets.reader import Annotated, Code, Entry, Faulty, Listing, Reader, Request

from .attaching import attach_boxes
from .content import Content
from .fields import Category, CocoImage, coco_id
from .files import choose_file, coco_files, confirms, find_images
from .guesses import settle_box_format, settle_crowd_marks
from .instances import attach_instances

_IGNORED = (1, "1", "true", "True")


def read(request: Request) -> Listing:
    split, file = choose_file(request)
    content = _read_content(file, request, skimming=request.skimming)
    names = _category_names(content.categories, file)
    single_marks = settle_crowd_marks(content, request)
    if content.is_skimmed and _boxes_decide(names, request):
        request.guesses.clear()
        content = _read_content(file, request, skimming=False)
        single_marks = settle_crowd_marks(content, request)
    content.report(request)
    recorded = {
        coco_id(image.id, file, "an image's id"): str(image.split) for image in content.images if image.split
    }
    entries = _entries(content, split, request)
    if len(set(recorded.values())) > 1:
        split, _, others = among_recorded(set(recorded.values()), split, request)
        for source_id in (
            source_id for source_id in entries.keys() & recorded if recorded[source_id] in others
        ):
            request.set_aside += filter(None, entries.pop(source_id).files)
            request.account.other_splits["object"] += len(content.boxes.pop(source_id, ()))
    strays = [] if content.is_skimmed else attach_boxes(content, entries, names, single_marks, request)
    details = split_details(split) if split_kind(split) else [file.name]
    classes = ClassList.distinct(names.values(), names)
    listing = Listing("detection", [*entries.values(), *strays], details, classes, kinds=content.kinds)
    listing.is_labelled = content.has_annotations
    if wanted := {kind for kind in (*content.kinds, FIELDS.name) if kind in request.kinds}:
        attach_instances(file, entries, names, wanted, lambda each: content.box(each)[2], request)
    if "keypoints" in wanted:
        _name_keypoints(content.categories, listing)
    _note_empty_parents(content.categories, listing, file, request)
    return listing


def _read_content(file: Path, request: Request, *, skimming: bool) -> Content:
    """What a bbox means may only show at the file's end. If that is unusual, the file is read again."""
    content = Content(file, request, skimming=skimming)
    if (mode := settle_box_format(content, request)) is None:
        return content
    del content  # its memory is wanted
    return Content(file, request, mode, skimming=skimming)


def _boxes_decide(names: dict[str, str], request: Request) -> bool:
    """Whether the first annotations are too few to skim the classes and the guesses from."""
    has_background = len(ClassList(names.values()).without_background(()).names) < len(names)
    return (
        has_background
        or request.guesses.get("box_format") == "xyxy"
        or bool(request.guesses.get("crowd_marks"))
    )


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
    listing.keypoint_names, listing.flipped = name_keypoints(map(str, names) for names in lists)


def _note_empty_parents(categories: list[Category], listing: Listing, file: Path, request: Request) -> None:
    """Roboflow lists the project itself as the first category."""
    assert listing.classes
    parents = {str(each.supercategory).strip() for each in categories if each.supercategory != each.name}
    empty = [name for name in listing.classes.names if name in parents]
    for entry in listing.entries:
        if not empty:
            break
        used = {box[0] for box in entry.boxes} if isinstance(entry, Annotated) else ()
        empty = [name for name in empty if name not in used]
    if empty and not (request.classes or request.label_map):
        others = ",".join(name for name in listing.classes.names if name not in empty)
        way = f"--classes {others}" if len(others) < 200 else "--classes with the others"
        message = f"class without boxes is only the parent of others: {some(empty)}; {way} leaves it out"
        request.note(file, message, Code.ODD_CLASSES)


def _entries(content: Content, split: str, request: Request) -> dict[str, Entry]:
    """By id, and without boxes. The content's images are used up."""
    file, images, paths = content.file, content.images, _paths(content.images)
    listed = [forward_slashes(path.strip()) for path in paths if isinstance(path, str)]
    places = zip(listed, find_images(listed, file, split, request), strict=True)
    entries: dict[str, Entry] = {}
    ignored = []
    images.reverse()
    for path in paths:
        image = images.pop()  # each entry takes the memory of its image
        source_id = coco_id(image.id, file, "an image's id")
        if source_id in entries:
            raise Fault(file, f"the image id {quoted(source_id)} is repeated")
        if isinstance(path, str):
            entries[source_id] = _entry(image, source_id, file, *next(places))
        else:
            entries[source_id] = Faulty(source_id, Fault(file, f"image {quoted(source_id)} has no file_name"))
        if image.ignore in _IGNORED:
            ignored.append(source_id)
    if ignored:
        _leave_out(ignored, entries, content, request)
    return entries


def _leave_out(ignored: list[str], entries: dict[str, Entry], content: Content, request: Request) -> None:
    message = f"images marked as ignored left out: {counted(len(ignored), 'image')}, such as"
    fault = Fault(content.file, f"{message} {entries[ignored[0]].name}")
    objects = sum(len(content.boxes.pop(source_id, ())) for source_id in ignored)
    problem = Problem(fault.file, fault.cause, Code.IGNORED_IMAGE, len(ignored))
    request.account.add(problem, with_it={"object": objects})
    for source_id in ignored:
        entry = entries.pop(source_id)
        files = list(filter(None, entry.files))
        request.passed_over.update(map(str, files))
        if request.skimming:  # another split's census must know that the file is this split's
            entries[source_id] = Faulty(entry.name, fault, source_id, files=files)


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
        return Annotated(
            name, found, (), file, source_id, _shared(declared_size(image.height, image.width, file))
        )
    except Fault as fault:
        located = Fault(fault.file, f"image {source_id}: {fault.cause}")
        return Faulty(name, located, source_id, files=() if isinstance(found, Fault) else (found,))


@lru_cache(1 << 14)
def _shared(size: tuple[int, int] | None) -> tuple[int, int] | None:
    """Millions of images have few sizes."""
    return size


READER = Reader(
    "coco", "COCO", ("detection",), lambda request: bool(coco_files(request)), read, ("box_format",), confirms
)
