"""The shapes of one image in CVAT's XML, as boxes."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from lxml import etree

from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Box, Code, Note

from .parsing import flag, number
from .pending import PendingEntry
from .tables.fields import FLAGS, roles_of

_Element = etree._Element
OUTLINES = ("polygon", "mask", "ellipse")


def add_shapes(shapes: Sequence[tuple[_Element, _Element]], entry: PendingEntry) -> None:
    """Each shape comes with the element that has its label and its group: itself, or its track."""
    groups: defaultdict[Hashable, list[tuple[str, Box]]] = defaultdict(list)
    for at, (shape, owner) in enumerate(shapes):
        if shape.tag in ("box", *OUTLINES):
            group = owner.get("group_id", "0")
            with entry.keeping_faults(f"line {shape.sourceline}"):
                box = _box(shape, owner.get("label"), Path(entry.label_file))
                groups[at if group in ("", "0") else (group, box[0])].append((shape.tag, box))
        elif shape.tag == "tag":
            entry.note(Note(Code.UNUSED_FIELD, f"<tag> left unused in {entry.image}"))
        else:
            entry.objects += 1
            entry.note(Note(Code.UNUSED_SHAPE, f"<{shape.tag[:40]}> left unused in {entry.image}"))
    for parts in groups.values():
        _add_group(parts, entry)


def _add_group(parts: list[tuple[str, Box]], entry: PendingEntry) -> None:
    """Outlines of one label and group are the parts of an occluded object, as in CVAT's COCO export.

    Several boxes in a group are objects that belong together.
    """
    if parts[1:] and sum(tag == "box" for tag, _ in parts) < 2:
        names, x0, y0, x1, y1, marks = zip(*(box for _, box in parts), strict=True)
        entry.note(
            Note(Code.MERGED, f"{len(parts)} shapes of one group served as one object in {entry.image}")
        )
        parts = [("box", (names[0], min(x0), min(y0), max(x1), max(y1), max(marks)))]
    for tag, box in parts:
        entry.objects += 1
        entry.boxes.append(box)
        if tag != "box":
            entry.note(Note(Code.BOX_FROM_SHAPE, f"{tag} served as its bounds in {entry.image}"))


def _box(shape: _Element, label: str | None, file: Path) -> Box:
    if not (name := (label or "").strip()):
        raise Fault(file, f"the {shape.tag} has no label")
    marks = (
        FLAGS[role] * flag(attribute.text, file, f"its attribute {role}")
        for attribute in shape.iterchildren("attribute")
        for role in roles_of((attribute.get("name", ""),))
        if role in FLAGS
    )
    return name, *_corners(shape, file), max(marks, default=0)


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
