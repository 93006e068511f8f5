"""The shapes of one image in CVAT's XML, as objects."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from augfeed_augment.labels import FIELDS, KEYPOINTS, MASKS, ORIENTED_BOXES
from augfeed_server.datasets.labels.fields import Fields
from augfeed_server.datasets.labels.instances import Floats
from augfeed_server.datasets.labels.oriented import Corners, bounds_of, turned
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Box, Code, Note, Request

from .coco.instances import around_keypoints
from .cvat_keypoints import Skeletons, is_outside, keypoints_of
from .cvat_masks import mask_of, numbers_of, points_of
from .parsing import flag
from .pending import PendingEntry
from .tables.fields import FLAGS, roles_of

_Element = etree._Element
OUTLINES = ("polygon", "mask", "ellipse")
_OWN_FIELDS = ("occluded", "z_order", "group_id", "keyframe")


class Shape(NamedTuple):
    element: _Element
    owner: _Element  # has its label and its group: the element itself, or its track

    @property
    def label(self) -> str:
        return self.owner.get("label", "").strip()

    @property
    def group(self) -> str | None:
        group = self.owner.get("group_id", "0")
        return None if group in ("", "0") else group

    @property
    def place(self) -> str:
        return f"line {self.element.sourceline}"


@dataclass
class _Object:
    box: Box
    parts: list[Shape]
    keypoints: Shape | None = None


class Shapes:
    """Reads the images of one file."""

    def __init__(self, file: Path, skeletons: Skeletons, request: Request) -> None:
        self._file, self._skeletons, self._request = file, skeletons, request
        self.kinds: set[str] = set()  # the kinds of label that have come up

    def add(self, shapes: Sequence[Shape], entry: PendingEntry) -> None:
        groups: defaultdict[Hashable, list[tuple[Shape, Box]]] = defaultdict(list)
        of_points: defaultdict[Hashable, list[Shape]] = defaultdict(list)
        for at, shape in enumerate(shapes):
            if (tag := shape.element.tag) in ("box", *OUTLINES):
                with entry.keeping_faults(shape.place):
                    box = self._box(shape, entry)
                    groups[(shape.group, box[0]) if shape.group else at].append((shape, box))
            elif tag in ("skeleton", "points") and not is_outside(shape.element):
                of_points[shape.group or at].append(shape)
            elif tag == "tag":
                entry.note(Note(Code.UNUSED_FIELD, f"<tag> left unused in {entry.image}"))
            else:
                _leave_unused(shape, entry)
        objects = [each for parts in groups.values() for each in _objects_of(parts, entry)]
        by_group: defaultdict[Hashable, list[_Object]] = defaultdict(list)
        for each in objects:
            by_group[each.parts[0].group].append(each)
        for group, own in of_points.items():
            if len(own) == len(by_group[group]) == 1:
                by_group[group][0].keypoints = own[0]
            else:
                objects += filter(None, (self._of_points_alone(shape, entry) for shape in own))
        for each in objects:
            entry.objects += 1
            entry.add(each.box, self._labels(each, entry))

    def _of_points_alone(self, shape: Shape, entry: PendingEntry) -> _Object | None:
        """A skeleton is an object. Other points may be anything, such as the heads in a crowd."""
        if shape.element.tag == "points" or shape.element.find("points") is None:
            _leave_unused(shape, entry)
            return None
        entry.note(Note(Code.BOX_FROM_SHAPE, f"skeleton served as its bounds in {entry.image}"))
        with entry.keeping_faults(shape.place):
            return _Object(self._box(shape, entry), [shape], shape)
        return None

    def _labels(self, each: _Object, entry: PendingEntry) -> dict[str, Any]:
        labels: dict[str, Any] = {}

        def read(kind: str, shape: Shape, parse: Callable[[], Any]) -> None:
            self.kinds.add(kind)
            try:
                if kind in self._request.kinds:
                    labels[kind] = parse()
            except Fault as fault:
                self._request.refuse_label(Fault(self._file, f"{shape.place}: {fault.cause}"))

        if outlines := [part.element for part in each.parts if part.element.tag in OUTLINES]:
            read(MASKS.name, each.parts[0], lambda: mask_of(outlines, entry.size, self._file))
        if points := each.keypoints:
            read(KEYPOINTS.name, points, lambda: self._keypoints(points))
        for box in (part.element for part in each.parts if part.element.tag == "box"):
            if _degrees(box, self._file) % 180:
                labels[ORIENTED_BOXES.name] = _turned(box, self._file)[1]
        if FIELDS.name in self._request.kinds:
            labels[FIELDS.name] = _fields([*each.parts, *filter(None, [points])])
        return labels

    def _keypoints(self, shape: Shape) -> Any:
        return keypoints_of(shape.element, shape.label, self._skeletons, self._file)

    def _box(self, shape: Shape, entry: PendingEntry) -> Box:
        element, file = shape.element, self._file
        if not shape.label:
            raise Fault(file, f"the {element.tag} has no label")
        marks = (
            FLAGS[role] * flag(attribute.text, file, f"its attribute {role}")
            for attribute in element.iterchildren("attribute")
            for role in roles_of((attribute.get("name", ""),))
            if role in FLAGS
        )
        if element.tag != "skeleton":
            return shape.label, *_corners(element, file), max(marks, default=0)
        x0, y0, x1, y1 = around_keypoints(self._keypoints(shape)) or [0.0] * 4
        height, width = entry.size or (y1, x1)
        if x0 < width and y0 < height:  # the margin is ours, so it must not be reported as a clipped box
            x1, y1 = min(x1, width), min(y1, height)
        return shape.label, x0, y0, x1, y1, max(marks, default=0)


def _leave_unused(shape: Shape, entry: PendingEntry) -> None:
    entry.objects += 1
    entry.note(Note(Code.UNUSED_SHAPE, f"<{shape.element.tag[:40]}> left unused in {entry.image}"))


def _objects_of(parts: list[tuple[Shape, Box]], entry: PendingEntry) -> list[_Object]:
    """Outlines of one label and group are the parts of an occluded object, as in CVAT's COCO export.

    Several boxes in a group are objects that belong together.
    """
    if parts[1:] and sum(shape.element.tag == "box" for shape, _ in parts) < 2:
        names, x0, y0, x1, y1, marks = zip(*(box for _, box in parts), strict=True)
        entry.note(
            Note(Code.MERGED, f"{len(parts)} shapes of one group served as one object in {entry.image}")
        )
        box = names[0], min(x0), min(y0), max(x1), max(y1), max(marks)
        return [_Object(box, [shape for shape, _ in parts])]
    for tag in (shape.element.tag for shape, _ in parts if shape.element.tag != "box"):
        entry.note(Note(Code.BOX_FROM_SHAPE, f"{tag} served as its bounds in {entry.image}"))
    return [_Object(box, [shape]) for shape, box in parts]


def _fields(shapes: Sequence[Shape]) -> Fields:
    """The user's own attributes go before what CVAT writes, and a box's before those of its other shapes."""
    attributes, own = dict[str, str | None](), dict[str, str | None]()
    for element, owner in sorted(shapes, key=lambda shape: shape.element.tag != "box"):
        for attribute in (*element.iterchildren("attribute"), *owner.iterchildren("attribute")):
            name = attribute.get("name", "").strip()
            attributes[name] = attributes.get(name) or attribute.text
        for name in _OWN_FIELDS:
            own[name] = own.get(name) or element.get(name) or owner.get(name)
        if owner is not element:
            own.setdefault("track_id", owner.get("id"))
    return own | attributes


def _degrees(shape: _Element, file: Path) -> float:
    return numbers_of(shape, file, "rotation")[0] if shape.get("rotation") else 0


def _turned(box: _Element, file: Path) -> tuple[Corners, "Floats | None"]:
    x0, y0, x1, y1 = numbers_of(box, file, "xtl", "ytl", "xbr", "ybr")
    return turned((x0, y0, x1, y1), _degrees(box, file))


def _corners(shape: _Element, file: Path) -> Corners:
    def values(*names: str) -> list[float]:
        return numbers_of(shape, file, *names)

    turn = math.radians(_degrees(shape, file) % 180)
    if shape.tag == "box":
        return _turned(shape, file)[0]
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        cos, sin = math.cos(turn), math.sin(turn)
        across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
        return x - across, y - down, x + across, y + down
    return bounds_of(points_of(shape, file, 2))
