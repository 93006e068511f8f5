"""Which JSON files are COCO's, and where the images that one lists are."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Disk, stem
from augfeed_server.datasets.locate.finding import folders_below, forward_slashes
from augfeed_server.datasets.locate.listed_images import find_listed
from augfeed_server.datasets.locate.no_photos import holds_no_photos
from augfeed_server.datasets.locate.splits import pick_split, split_folder, split_kind
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Request

from .fields import pieces_of

_HEAD_BYTES = 1 << 16
_IMAGES = re.compile(rb'"images"\s*:\s*\[\s*+[^"]')
_OTHER_LISTS = re.compile(rb'"(annotations|categories)"\s*:\s*[\[{]')
_ANY_KEY = re.compile(rb'"(annotations|categories|licenses|info)"\s*:')
_PUBLISHED = ("instances", "person_keypoints")
_WITHOUT_OBJECTS = ("captions", "image_info")
_SMALL_BYTES = 64 * limits.MIB


def coco_files(request: Request) -> list[Path]:
    given = request.labels or request.path
    if request.disk.is_file(given):
        return [given] if given.suffix.lower() == ".json" else []
    # A folder of very many holds one for each image, which is another format.
    files = [f.path / name for f in request.nearby_labels for name in f.with_suffix(".json")[:50]]
    verdicts = list(request.disk.reads.map("JSON files", partial(_looks_like_coco, request.disk), files))
    return [file for file, is_coco in zip(files, verdicts, strict=True) if is_coco]


def confirms(request: Request) -> bool:
    heads = (request.disk.head(file, _HEAD_BYTES).replace(b"\0", b"") for file in coco_files(request))
    return any(b"file_name" in head or b"coco_url" in head or not _IMAGES.search(head) for head in heads)


def _of_boxes(files: list[Path]) -> list[Path]:
    """The published download has captions, keypoints and more beside the boxes."""
    named = ([file for file in files if file.name.startswith(start)] for start in _PUBLISHED)
    return next(filter(None, named), files)


def _looks_like_coco(disk: Disk, file: Path) -> bool:
    """Other files have one or two of its keys too, such as Label Studio's notes and Kaggle's metadata."""
    head = disk.head(file, _HEAD_BYTES)
    is_long, head = len(head) == _HEAD_BYTES, head.replace(b"\0", b"")
    if not head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{"):
        return False
    if _IMAGES.search(head):
        is_cut_short = not head.rstrip().endswith(b"}")
        return is_long or is_cut_short or bool(_OTHER_LISTS.search(head))
    if not is_long or not _ANY_KEY.search(head):
        return False
    start = disk.head(file, _SMALL_BYTES)
    return len(start) == _SMALL_BYTES or bool(_IMAGES.search(start.replace(b"\0", b"")))


def choose_file(request: Request) -> tuple[str, Path]:
    files = _of_boxes(every := coco_files(request))
    if not files:
        raise Fault(request.labels or request.path, "no COCO JSON file found")
    splits = [_split_name(file) for file in files]
    if len(set(splits)) < len(files):
        raise Fault(request.path, f"choose one annotation file with --labels: {some(map(str, files), 4)}")
    split = pick_split(request, splits)
    chosen = files[splits.index(split)]
    for file in every:
        if file != chosen and not file.name.startswith(_WITHOUT_OBJECTS):
            _book_unused(file, split, file in files, request)
    return split, chosen


def _book_unused(file: Path, split: str, is_on_offer: bool, request: Request) -> None:
    """A file is another split's only if its name says so, or if the user has chosen among the names."""
    kind = split_kind(_split_name(file))
    if kind not in (None, split_kind(split)) or (is_on_offer and request.split is not None):
        request.account.other_splits["label file"] += 1
    else:
        request.note(file, "annotation file left unused: --labels takes it", Code.OTHER_LABEL_FILE)


def _split_name(file: Path) -> str:
    name = stem(file.name).removeprefix("instances_").removeprefix("person_keypoints_")
    return name if split_kind(name) else split_folder([file.parent.name]) or name


def find_images(listed: list[str], file: Path, split: str, request: Request) -> list[str | Fault]:
    """In the first usual place that has some, or else wherever their names occur."""
    root, disk = request.root, request.disk
    if request.path == file and root.name.lower() == "annotations":
        root = root.parent
    usual = [root / split, root / "images" / split, file.parent, root / "images", root / "data", root]
    usual.sort(key=lambda place: place != root and holds_no_photos(place.name))  # masks lie beside the JSON
    folder = next((place for place in usual if any(disk.is_file(place / path) for path in listed[:20])), root)
    names_in = cache(lambda below: set(disk.folder(folder / below).files))
    only_jpegs = cache(lambda: None if names_in("") & {*listed[:20]} else _only_jpegs(root, split, disk))
    prefix = f"{folder}/"

    def there(path: str) -> str | None:
        below, _, name = path.rpartition("/")
        whole = path if path.startswith("/") else prefix + path
        if "." not in path and not below and (home := only_jpegs()) and f"{name}.jpg" in home[1]:
            return f"{home[0]}/{name}.jpg"
        if name in names_in(below) or disk.is_file(whole):
            return whole
        # Tools that run in a browser write "my%20cat.jpg".
        return f"{folder / below}/{unquote(name)}" if unquote(name) in names_in(below) else None

    is_spare = partial(_is_spare, cache(lambda: _names_in_other_files(file, request)))
    return find_listed(request, file, file.parent / split, root, listed, list(map(there, listed)), is_spare)


def _only_jpegs(root: Path, split: str, disk: Disk) -> tuple[str, set[str]] | None:
    """The folder and its names, if all images that may be this split's are .jpg files in one folder.

    Open Images leaves the suffix out, and a search for each of its millions takes minutes and gigabytes.
    """
    homes = []
    for folder in disk.walk(root):
        kind = split_kind(split_folder(folders_below(folder.path / "file", root)))
        is_another_splits = None not in (kind, split_kind(split)) and kind != split_kind(split)
        if not is_another_splits and (names := folder.with_suffix(*IMAGE_SUFFIXES)):
            homes.append((str(folder.path), set(names)))
    return homes[0] if len(homes) == 1 and all(name.endswith(".jpg") for name in homes[0][1]) else None


def _is_spare(others: Callable[[], set[str] | None], image: Path) -> bool:
    """After one file is split in two, the pictures of both often stay in train/."""
    names = others()
    return names is not None and image.name not in names


def _names_in_other_files(file: Path, request: Request) -> set[str] | None:
    beside = (file.parent / name for name in request.disk.folder(file.parent).with_suffix(".json")[:50])
    files = {
        *_of_boxes(coco_files(request)),
        *(other for other in beside if _looks_like_coco(request.disk, other)),
    }
    names = None
    for other in files:
        if split_kind(_split_name(other)) not in (None, split_kind(_split_name(file))):
            with suppress(Fault):
                pieces = pieces_of(request.disk, other, skimming=True)
                images = (image for piece, _ in pieces for image in piece.images or ())
                listed = {forward_slashes(str(image.file_name)).rpartition("/")[2] for image in images}
                names = listed | (names or set())
    return names
