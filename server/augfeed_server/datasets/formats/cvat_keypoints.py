"""The keypoints in CVAT's XML: skeletons, and rows of points that are grouped with an object."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from lxml import etree

from augfeed_server.datasets.labels.instances import Floats

from .cvat_masks import points_of

_Element = etree._Element
Skeletons = Mapping[str, Mapping[str, int]]  # by a skeleton's label, the row of each of its points


def skeletons_in(root: _Element) -> Skeletons:
    """In the order of the task's labels, since each object lists its points in an order of its own."""
    rows = defaultdict[str, dict[str, int]](dict)

    def add(skeleton: str | None, point: str | None) -> None:
        own = rows[(skeleton or "").strip()]
        own.setdefault((point or "").strip(), len(own))

    for label in root.iterfind("meta/*/labels/label[parent]"):
        if label.findtext("parent"):
            add(label.findtext("parent"), label.findtext("name"))
    used = {}
    for skeleton in root.iterfind("*/skeleton"):
        parent = skeleton.getparent()
        name = (parent if parent is not None and parent.tag == "track" else skeleton).get("label", "").strip()
        used[name] = rows[name]
        for point in skeleton.iterchildren("points"):
            add(name, point.get("label"))
    return used


def keypoints_of(shape: _Element, label: str, skeletons: Skeletons, file: Path) -> Floats:
    """x, y and COCO's visibility in turn."""
    if shape.tag == "points":
        points = points_of(shape, file, 1)
        pairs = zip(points[0::2], points[1::2], strict=True)
        return array("f", [value for pair in pairs for value in (*pair, _visibility(shape))])
    rows = skeletons.get(label, {})
    keypoints = array("f", [0] * 3 * len(rows))
    for point in filter(_visibility, shape.iterchildren("points")):
        at = 3 * rows[point.get("label", "").strip()]
        keypoints[at : at + 3] = array("f", [*points_of(point, file, 1)[:2], _visibility(point)])
    return keypoints


def is_outside(shape: _Element) -> bool:
    """A track's last shape marks where it has left the picture. A skeleton marks each of its points so."""
    if shape.tag == "skeleton" and len(points := shape.findall("points")):
        return shape.get("outside") == "1" or not any(map(_visibility, points))
    return shape.get("outside") == "1"


def _visibility(point: _Element) -> int:
    return 0 if point.get("outside") == "1" else 1 if point.get("occluded") == "1" else 2
