"""One Pascal VOC annotation file."""

from pathlib import Path
from typing import NamedTuple

from lxml import etree

from ..disk import Disk
from ..problems import Fault, quoted
from ..reader import Box
from .parsing import declared_size, flag, number, read_xml

_Children = dict[str, etree._Element]


class VocFile(NamedTuple):
    boxes: list[Box]
    size: tuple[int, int] | None
    filename: str | None
    official: bool  # it names the VOC challenge as its source


def tag_of(element: etree._Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def read_voc_file(disk: Disk, path: Path) -> VocFile:
    root = read_xml(disk, path)
    if tag_of(root) != "annotation":
        raise Fault(path, f"expected the root element 'annotation', found {quoted(tag_of(root))}")
    top = _children(root)
    size = _children(top.get("size"))
    return VocFile(
        boxes=[_box(child, path) for child in root if tag_of(child) == "object"],
        size=declared_size(_text(size, "height"), _text(size, "width"), path),
        filename=_text(top, "filename"),
        official="VOC" in (_text(_children(top.get("source")), "database") or ""),
    )


def _children(element: etree._Element | None) -> _Children:
    """Direct children only: the name and box of a <part> are not its object's."""
    return {} if element is None else {tag_of(child): child for child in element}


def _text(children: _Children, tag: str) -> str | None:
    return (children[tag].text or "").strip() if tag in children else None


def _box(element: etree._Element, path: Path) -> Box:
    where = f"line {element.sourceline}: the object"
    fields = _children(element)
    corners = _children(fields.get("bndbox"))
    name = _text(fields, "name")
    if not name:
        raise Fault(path, f"{where} has no name")
    if "robndbox" in fields or "cx" in corners or _rotation(fields, corners, path):
        raise Fault(path, f"{where} is a rotated box; only upright boxes can be served")
    x0, y0, x1, y1 = (
        number(_text(corners, tag), path, f"{where}'s {tag}") for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    return name, x0, y0, x1, y1, flag(_text(fields, "difficult"), path, f"{where}'s difficult")


def _rotation(fields: _Children, corners: _Children, path: Path) -> float:
    """CVAT writes the box before its turn, and the angle as an attribute."""
    angle = _text(corners, "angle")
    for attribute in map(_children, fields.get("attributes", ())):
        if _text(attribute, "name") == "rotation":
            angle = _text(attribute, "value")
    return number(angle, path, "an angle") if angle else 0
