"""YOLO, in Ultralytics' layout and in Darknet's."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.oriented import note_rotated
from augfeed_server.datasets.locate.finding import RARE_SUFFIXES, folders_below, forward_slashes, sample_name
from augfeed_server.datasets.locate.listed_images import find_listed
from augfeed_server.datasets.locate.lists import first_fields, is_image
from augfeed_server.datasets.locate.no_photos import without_masks
from augfeed_server.datasets.locate.splits import in_chosen_split, pick_split, split_details
from augfeed_server.datasets.problems import Fault, StrPath
from augfeed_server.datasets.reader import Annotated, Code, Entry, Faulty, Listing, Note, Reader, Request

from .config import Config, find_config, read_config
from .given import given_images, given_labels
from .keypoints import settle_keypoints
from .label_finder import LabelFinder
from .rows import FILES_SURVEYED, Rows, Style, choose_style, count_rows, looks_like_rows, read_rows


def recognises(request: Request) -> bool:
    fields = first_fields(request)
    if fields:
        return len(fields) == 1 and is_image(fields[0])
    folders = (folder for folder in request.nearby_labels if "ImageSets" not in folder.path.parts)
    files = [folder.path / name for folder in folders for name in folder.with_suffix(".txt")[:20]]
    return bool(find_config(request)) or _any_has_rows(files, request)


def confirms(request: Request) -> bool:
    """Other datasets come with a YAML of names, or with rows of numbers such as a camera's poses."""
    if any(given and request.disk.is_file(given) for given in (request.path, request.labels)):
        return True
    return has_rows(request)


def has_rows(request: Request) -> bool:
    """Whether some image has a label file."""
    stems = {stem(image.name) for image in request.disk.files(request.root, *IMAGE_SUFFIXES)}
    files = request.disk.files(request.labels or request.root, ".txt")
    return _any_has_rows([file for file in files if stem(file.name) in stems][:2000], request)


def _any_has_rows(files: Sequence[Path], request: Request) -> bool:
    return any(map(looks_like_rows, request.disk.reads.map("text files", request.disk.head, files)))


def read(request: Request) -> Listing:
    config = read_config(request)
    split, images = split_images(request, config)
    names = config.names or (request.classes.names if request.classes else config.numbers)
    found = [image for image in images if isinstance(image, Path)]
    entries: list[Entry] = [image for image in images if isinstance(image, Faulty)]
    style: Style = "polygons"
    kinds: set[str] = set()
    if request.skimming and names:
        entries += (Annotated(image_name(image, config, request), image, [], image) for image in found)
        with suppress(Fault):  # the other splits follow what a few files show
            few = _with_labels(found[:: len(found) // FILES_SURVEYED + 1], request)
            _style_of(few, config, request)
    else:
        labelled = _with_labels(found, request)
        style = _style_of(labelled, config, request)
        entries += _entries(labelled, config, names, style, kinds, request)
    if style == "dota":
        classes = ClassList(dict.fromkeys(config.names)) if config.names else None
        return Listing("detection", entries, split_details(split), classes, kinds=sorted(kinds))
    if names is None:
        used = (int(box[0]) for entry in entries if isinstance(entry, Annotated) for box in entry.boxes)
        names = [str(number) for number in range(max(used, default=-1) + 1)]
    if not (config.names or config.is_given or request.classes):
        request.note(
            request.root,
            "classes named by their numbers, as no YAML, .names or classes.txt names them",
            Code.CLASS_NUMBERS,
        )
    classes = ClassList.distinct(names, map(str, range(len(names))))
    listing = Listing(
        "detection", entries, split_details(split), classes, fractions=True, kinds=sorted(kinds)
    )
    if written := config.splits.get(split):
        listing.selects = "files" if any(path.endswith(".txt") for path in written) else "folders"
    if "keypoints" in kinds and "keypoints" in request.kinds:
        settle_keypoints(listing, config, request)
    return listing


def _style_of(labelled: list[tuple[Path, Path | Fault | None]], config: Config, request: Request) -> Style:
    files = [label for _, label in labelled if isinstance(label, Path)]
    return choose_style(request, files, has_kpt_shape=config.kpt_shape is not None)


def image_name(image: Path, config: Config, request: Request) -> str:
    return str(image) if config.is_given else sample_name(image, request.root).removeprefix("images/")


def _with_labels(images: list[Path], request: Request) -> list[tuple[Path, Path | Fault | None]]:
    if request.options.given.get("yaml"):
        return given_labels(images, request)
    labels = LabelFinder(request, images)
    labelled: list[tuple[Path, Path | Fault | None]] = []
    for image in images:
        try:
            label = labels.of(image)
        except Fault as fault:
            labelled.append((image, fault.with_traceback(None)))
            continue
        if not image.name.lower().endswith(RARE_SUFFIXES):
            labelled.append((image, label))
        elif label:
            request.note(
                image,
                "file of an unusual suffix taken for an image, as it has a label file",
                Code.IMAGE_MATCH,
            )
            labelled.append((image, label))
    if images and not labels.any_found:
        cause = f"neither this nor any other image has a label file under {request.labels or request.root}"
        raise Fault(images[0], f"{cause}; --labels says where they are")
    return labelled


def _entries(
    labelled: list[tuple[Path, Path | Fault | None]],
    config: Config,
    names: list[str] | None,
    style: Style,
    kinds: set[str],
    request: Request,
) -> list[Entry]:
    """Adds to `kinds` what the files hold."""

    def rows_of(label: Path | Fault | None) -> Rows | Fault:
        try:
            if isinstance(label, Path):
                return read_rows(request, label, names, style)
            return label or Rows([], [Note(Code.MISSING_LABEL_FILE, "no label file, so no boxes")])
        except Fault as fault:
            return fault.with_traceback(None)

    entries: list[Entry] = []
    every = request.disk.reads.map("label files", rows_of, [label for _, label in labelled])
    are_oriented = request.options.choice("long_rows") == "oriented"
    outlines, rotated = 0, dict[StrPath, int]()
    for (image, label), rows in zip(labelled, every, strict=True):
        name, file = image_name(image, config, request), label if isinstance(label, Path) else image
        if isinstance(rows, Fault):
            objects = count_rows(request.disk.head(file, limits.LABEL_FILE_BYTES)) if file is label else 0
            entries.append(Faulty(name, rows, None, objects, list({image, file})))
            continue
        entry = Annotated(name, image, rows.boxes, file, stem(image.name), None, rows.notes)
        entry.objects = rows.objects
        if labels := rows.wanted(request.kinds):
            entry.labels = labels
        entries.append(entry)
        kinds.update(rows.labels)
        corners = rows.corner_counts()
        outlines += len(corners)
        if count := len(corners) if are_oriented else corners.count(4):
            rotated[file] = count
    # Outlines that are drawn by hand seldom have just four corners.
    if are_oriented or (rotated and sum(rotated.values()) >= 0.9 * outlines):
        kinds.add("oriented_boxes")
        what = "DOTA's rotated boxes" if style == "dota" else "rows of four corners, as of rotated boxes"
        note_rotated(rotated, "polygons" if are_oriented else what, request)
    return entries


def split_images(request: Request, config: Config) -> tuple[str, list[Path | Faulty]]:
    """From the list that was given, the configuration's split, or the folders."""
    if first_fields(request):
        return "", _listed(request.path, request)
    if not config.splits:
        split, files = in_chosen_split(request, _in_folder(request.root, request), request.root)
        return split, list(files)
    split = pick_split(request, config.splits)
    if config.is_given:
        return split, given_images(split, config, request)
    images: list[Path | Faulty] = []
    for written in config.splits[split]:
        place = config.locate(written, request)
        images += _listed(place, request) if request.disk.is_file(place) else _in_folder(place, request)
    once = {image.fault if isinstance(image, Faulty) else image: image for image in images}
    return split, list(once.values())


def _in_folder(root: Path, request: Request) -> list[Path]:
    """Without the masks and thumbnails of the images, and their copies under a rare suffix."""
    files = request.disk.files(root, *IMAGE_SUFFIXES, *RARE_SUFFIXES)
    if {"runs", "labels"} <= set(request.disk.folder(root).folders):  # the plots of a training run
        files = [file for file in files if folders_below(file, root)[:1] != ("runs",)]
    usual = {stem(file.name) for file in files if not file.name.lower().endswith(RARE_SUFFIXES)}
    files = [f for f in files if not (f.name.lower().endswith(RARE_SUFFIXES) and stem(f.name) in usual)]
    return without_masks(files, root, request)


def _listed(file: Path, request: Request) -> list[Path | Faulty]:
    lines = request.disk.lines(file)
    if not lines:
        raise Fault(file, "lists no samples")
    listed = [forward_slashes(line).rstrip(",; \t").strip('"') for _, line in lines]

    def there(path: str) -> str | None:
        found = request.disk.first_file([file.parent / path, request.root / path])
        return str(found) if found else None

    at_once = list(request.disk.reads.map("listed images", there, listed))
    found = find_listed(request, file, file.parent, request.root, listed, at_once)
    return [
        Faulty(stem(path.rpartition("/")[2]), Fault(file, f"line {number}: {image.cause}"))
        if isinstance(image, Fault)
        else Path(image)
        for (number, _), path, image in zip(lines, listed, found, strict=True)
    ]


_OPTIONS = ("long_rows", "first_class", "yaml")
READER = Reader("yolo", "YOLO", ("detection",), recognises, read, _OPTIONS, confirms, count_rows)
