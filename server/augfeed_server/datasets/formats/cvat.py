"""CVAT's own XML, for images and for video."""

import math
import re
from collections import Counter
from pathlib import Path

from lxml import etree

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.formats.tables.fields import FLAGS, roles_of
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.locate.finding import folders_below
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Reader, Request

from .parsing import declared_size, flag, number, read_xml
from .pending import (
    PendingEntry,
    choose_label_file,
    files_on_offer,
    locate_images,
    note_counts,
)

_Element = etree._Element
_ROOT = re.compile(rb"<annotations[\s>]")
_FRAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)
_WHAT = "CVAT file"
_OUTLINES = ("polygon", "mask", "ellipse")


def _files(request: Request) -> list[Path]:
    files = files_on_offer(request, ".xml")
    heads = request.disk.reads.map("XML files", request.disk.head, files)
    return [file for file, head in zip(files, heads, strict=True) if _ROOT.search(head.replace(b"\0", b""))]


def read(request: Request) -> Listing:
    split, file, root, elements = _chosen_split(request)
    counts: Counter[str] = Counter()
    counts["tags left unused"] = sum(element.tag == "tag" for element in elements)
    images = [element for element in elements if element.tag == "image"]
    entries = [_image(element, file, counts) for element in images]
    if tracks := [element for element in elements if element.tag == "track"]:
        frames = {image.get("id", ""): entry for image, entry in zip(images, entries, strict=True)}
        frames = frames or _frames(root, file, split, request)
        _add_tracks(tracks, frames, file, counts)
        entries += list(frames.values())[len(entries) :]
    locate_images(entries, file, split, request)
    note_counts(counts, file, request)
    finished = [entry.finished() for entry in entries]
    return Listing("detection", finished, split_details(split), _classes(root, entries))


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
    if (split := pick_split(request, subsets)) and subsets[""]:
        request.note(file, f"images and tracks of no subset left out: {subsets['']:,}")
    return split, file, root, [element for element in elements if element.get("subset", "") == split]


def _classes(root: _Element, entries: list[PendingEntry]) -> ClassList | None:
    """In the task's order, without the labels that are meant for tags, points or lines."""
    names = [
        (label.findtext("name") or "").strip()
        for label in root.iterfind("meta/*/labels/label")
        if (label.findtext("type") or "any") in ("any", "bbox", "rectangle", *_OUTLINES)
    ]
    used = sorted({box[0] for entry in entries for box in entry.boxes})
    return ClassList(dict.fromkeys(filter(None, names + used))) if names else None


def _image(element: _Element, file: Path, counts: Counter[str]) -> PendingEntry:
    entry = PendingEntry(element.get("name", "").strip(), file, f"line {element.sourceline}")
    with entry.keeping_faults():
        if not entry.image:
            raise Fault(file, "the image has no name")
        entry.size = declared_size(element.get("height"), element.get("width"), file)
    for shape in element:
        _add_shape(shape, shape.get("label"), entry, counts)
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
    return frames


def _add_tracks(
    tracks: list[_Element], frames: dict[str, PendingEntry], file: Path, counts: Counter[str]
) -> None:
    if len({track.get("task_id") for track in tracks}) > 1:
        raise Fault(file, "it holds the tracks of several videos; export it as CVAT for images")
    for track in tracks:
        shapes = [shape for shape in track if "frame" in shape.attrib]
        for shape, following in zip(shapes, [*shapes[1:], None], strict=False):
            if shape.get("outside") == "1":
                continue
            frame = shape.get("frame", "")
            entry = frames.setdefault(
                frame, PendingEntry(f"frame_{frame:0>6}", file, f"line {shape.sourceline}")
            )
            _add_shape(shape, track.get("label"), entry, counts)
            if following is not None and _skips_frames(frame, following.get("frame", ""), frames):
                counts["gaps between a track's key frames left without its box"] += 1


def _skips_frames(first: str, second: str, frames: dict[str, PendingEntry]) -> bool:
    """CVAT writes a track out for every frame, but other tools write only its key frames."""
    after = str(int(first) + 1) if first.isdecimal() and len(first) < 10 else second
    return after != second and after in frames


def _add_shape(shape: _Element, label: str | None, entry: PendingEntry, counts: Counter[str]) -> None:
    if shape.tag not in ("box", *_OUTLINES):
        counts[f"<{shape.tag[:40]}> left unused"] += 1
        return
    with entry.keeping_faults(f"line {shape.sourceline}"):
        if not (name := (label or "").strip()):
            raise Fault(entry.label_file, f"the {shape.tag} has no label")
        marks = (
            FLAGS[role] * flag(attribute.text, entry.label_file, f"its attribute {role}")
            for attribute in shape.iterchildren("attribute")
            for role in roles_of((attribute.get("name", ""),))
            if role in FLAGS
        )
        difficult = max(marks, default=0)
        entry.boxes.append((name, *_corners(shape, Path(entry.label_file)), difficult))
        if shape.tag != "box":
            counts[f"{shape.tag} served as its bounds"] += 1


def _corners(shape: _Element, file: Path) -> tuple[float, float, float, float]:
    def values(*names: str) -> list[float]:
        return [number(shape.get(name), file, f"the {shape.tag}'s {name}") for name in names]

    turn = math.radians(values("rotation")[0] % 180) if shape.get("rotation") else 0
    if shape.tag == "box":
        if turn:
            raise Fault(file, "it is a rotated box; only upright boxes can be served")
        x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
        return x0, y0, x1, y1
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        cos, sin = math.cos(turn), math.sin(turn)
        across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
        return x - across, y - down, x + across, y + down
    points = [number(text, file, "a point") for text in re.findall(r"[^\s,;]+", shape.get("points", ""))]
    if len(points) < 4 or len(points) % 2:
        raise Fault(file, "the polygon's points are not pairs of x and y")
    return min(points[0::2]), min(points[1::2]), max(points[0::2]), max(points[1::2])


READER = Reader("cvat", "CVAT", ("detection",), lambda request: bool(_files(request)), read)
