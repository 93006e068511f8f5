"""CVAT's own XML, for images and for video."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.keypoint_flips import name_keypoints
from augfeed_server.datasets.labels.oriented import offer_oriented
from augfeed_server.datasets.locate.finding import folders_below
from augfeed_server.datasets.locate.label_files import choose_label_file, files_on_offer
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Code, Listing, Reader, Request

from .cvat_keypoints import is_outside, skeletons_in
from .cvat_shapes import OUTLINES, Shape, Shapes
from .parsing import declared_size, read_xml
from .pending import PendingEntry, locate_images, note_counts

_Element = etree._Element
_ROOT = re.compile(rb"<annotations[\s>]")
_FRAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)
_WHAT = "CVAT file"


def _files(request: Request) -> list[Path]:
    files = files_on_offer(request, ".xml")
    heads = request.disk.reads.map("XML files", request.disk.head, files)
    return [file for file, head in zip(files, heads, strict=True) if _ROOT.search(head.replace(b"\0", b""))]


def read(request: Request) -> Listing:
    split, file, root, elements = _chosen_split(request)
    counts: Counter[tuple[Code, str]] = Counter()
    counts[Code.UNUSED_FIELD, "tags left unused"] = sum(element.tag == "tag" for element in elements)
    images = [element for element in elements if element.tag == "image"]
    entries = [_image(element, file) for element in images]
    shapes = {
        id(entry): [Shape(each, each) for each in image] for entry, image in zip(entries, images, strict=True)
    }
    if tracks := [element for element in elements if element.tag == "track"]:
        frames = {image.get("id", ""): entry for image, entry in zip(images, entries, strict=True)}
        frames = frames or _frames(root, file, split, request)
        for entry, shape, track in _tracked(tracks, frames, file, counts):
            shapes.setdefault(id(entry), []).append(Shape(shape, track))
        entries += list(frames.values())[len(entries) :]
        for entry in entries:
            entry.group = f"video {root.findtext('meta//name', '')}"
    reading = Shapes(file, skeletons := skeletons_in(root), request)
    for entry in entries:
        reading.add(shapes.get(id(entry), []), entry)
    locate_images(entries, file, split, request)
    note_counts(counts, file, request)
    finished = [entry.finished() for entry in entries]
    classes, kinds = _classes(root, entries), sorted([*reading.kinds, *offer_oriented(finished, request)])
    listing = Listing("detection", finished, split_details(split), classes, kinds=kinds)
    listing.keypoint_names, listing.flipped = name_keypoints(skeletons.values())
    return listing


def _chosen_split(request: Request) -> tuple[str, Path, _Element, list[_Element]]:
    """A project's export has all its subsets in one file. Other tools write a file for each."""
    files = _files(request)
    file = files[0] if len(files) == 1 else choose_label_file(request, files, _WHAT)[1]
    root = read_xml(request.disk, file, limits.LIST_FILE_BYTES)
    elements = list(root.iterchildren("image", "track", "tag"))
    subsets = Counter(element.get("subset", "") for element in elements)
    if files[1:] or not any(subsets):
        split = request.splits[0] if files[1:] else choose_label_file(request, files, _WHAT)[0]
        return split, file, root, elements
    split = pick_split(request, subsets)
    return split, file, root, [element for element in elements if element.get("subset", "") == split]


def _classes(root: _Element, entries: list[PendingEntry]) -> ClassList | None:
    """In the task's order, without the labels that are meant for tags, points or lines."""
    used = sorted({box[0] for entry in entries for box in entry.boxes})
    labels = (
        ((label.findtext("name") or "").strip(), label.findtext("type") or "any")
        for label in root.iterfind("meta/*/labels/label")
    )
    names = [
        name
        for name, shape in labels
        if shape in ("any", "bbox", "rectangle", *OUTLINES) or (shape == "skeleton" and name in used)
    ]
    return ClassList(dict.fromkeys(filter(None, names + used))) if names else None


def _image(element: _Element, file: Path) -> PendingEntry:
    entry = PendingEntry(element.get("name", "").strip(), file, f"line {element.sourceline}")
    with entry.keeping_faults():
        if not entry.image:
            raise Fault(file, "the image has no name")
        entry.size = declared_size(element.get("height"), element.get("width"), file)
    return entry


def _frames(root: _Element, file: Path, split: str, request: Request) -> dict[str, PendingEntry]:
    """A video's frames, by their numbers."""
    height, width = (root.findtext(f"meta//original_size/{side}") for side in ("height", "width"))
    declared = declared_size(height, width, file)
    images = request.disk.files(request.root, *IMAGE_SUFFIXES)
    frames: dict[str, PendingEntry] = {}
    for image in [image for image in images if split in folders_below(image, request.root)] or images:
        if match := _FRAME.fullmatch(stem(image.name)):
            entry = PendingEntry(str(image), file, size=declared)
            if (other := frames.setdefault(str(int(match[1])), entry)) is not entry:
                raise Fault(file, f"two images fit one frame: {other.image} and {image}")
    if not frames:
        cause = f"it labels a video, but no frame such as frame_000000.png lies under {request.root}"
        raise Fault(file, f"{cause}; export it with its images")
    return _by_position(frames, root, file, request)


def _by_position(
    frames: dict[str, PendingEntry], root: _Element, file: Path, request: Request
) -> dict[str, PendingEntry]:
    """CVAT numbers frames by their place in the task. The files' own numbers may start elsewhere, as at 1."""
    first, last = (root.findtext(f"meta//{end}_frame", "").strip() for end in ("start", "stop"))
    step = re.search(r"step=([1-9]\d{0,8})", root.findtext("meta//frame_filter") or "")
    if not all(re.fullmatch(r"\d{1,9}", end) for end in (first, last)):
        return frames
    numbers = range(int(first), int(last) + 1, int(step[1]) if step else 1)
    own = sorted(map(int, frames))
    if all(number in numbers for number in own) or all(str(number) in frames for number in numbers):
        return frames
    cause = f"the task has the frames {first} to {last}, but the files are numbered {own[0]} to {own[-1]}"
    if len(own) != len(numbers):
        raise Fault(file, f"{cause}, and are not as many; export it with its images")
    request.note(file, f"frames matched to the images in their order, as {cause}", Code.IMAGE_MATCH, len(own))
    return {str(number): frames[str(named)] for number, named in zip(numbers, own, strict=True)}


def _tracked(
    tracks: list[_Element], frames: dict[str, PendingEntry], file: Path, counts: Counter[tuple[Code, str]]
) -> Iterator[tuple[PendingEntry, _Element, _Element]]:
    """Each shape that shows, with its frame and its track."""
    if len({track.get("task_id") for track in tracks}) > 1:
        raise Fault(file, "it holds the tracks of several videos; export it as CVAT for images")
    for track in tracks:
        shapes = [shape for shape in track if "frame" in shape.attrib]
        for shape, following in zip(shapes, [*shapes[1:], None], strict=False):
            if is_outside(shape):
                continue
            frame = shape.get("frame", "")
            entry = frames.setdefault(
                frame, PendingEntry(f"frame_{frame:0>6}", file, f"line {shape.sourceline}")
            )
            yield entry, shape, track
            if following is not None and _skips_frames(frame, following.get("frame", ""), frames):
                counts[Code.ODD_BOXES, "gaps between a track's key frames left without its box"] += 1


def _skips_frames(first: str, second: str, frames: dict[str, PendingEntry]) -> bool:
    """CVAT writes a track out for every frame, but other tools write only its key frames."""
    after = str(int(first) + 1) if first.isdecimal() and len(first) < 10 else second
    return after != second and after in frames


READER = Reader("cvat", "CVAT", ("detection",), lambda request: bool(_files(request)), read)
