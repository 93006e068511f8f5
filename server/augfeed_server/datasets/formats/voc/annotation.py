"""One Pascal VOC annotation file, and the dialects that labelling tools and other challenges write."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats.parsing import declared_size, flag, number, read_xml
from augfeed_server.datasets.labels.instances import Floats
from augfeed_server.datasets.labels.oriented import bounds_of, turned, turned_box
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Box, Code, Note

_Element = etree._Element
_Children = dict[str, _Element]
_Corners = tuple[float, float, float, float]
_Object = tuple[Box, "Floats | None"]  # with its oriented box, if it has one

_OBJECTS = ("object", "obj", "item")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_OUTLINES = ("polygon", "points")
_SHAPES = frozenset({"bndbox", "robndbox", "bbox", "box", "xmin", *_OUTLINES})
_NO_ANNOTATION = ("filename", "folder", "path", "size", "source", "owner", "segmented")
_PLACE = re.compile(r"(m?box_?)?(x_?min|min_?x|left|xtl|cx|x_?center|x\d*)")
_COORDINATE = re.compile(r"([xy])\d*")


class VocFile(NamedTuple):
    boxes: list[Box]
    oriented: list["Floats | None"]  # one for each box
    size: tuple[int, int] | None
    filename: str | None
    official: bool  # it names the VOC challenge as its source
    folders: list[str]  # where it says the image was
    notes: list[Note]


class NoAnnotation(Fault):
    """XML of another kind."""


def is_annotation(root: _Element) -> bool:
    """Some tools have a root of their own."""
    return tag_of(root) == "annotation" or next(root.iter("bndbox", "robndbox"), None) is not None


def count_boxes(data: bytes) -> int:
    return len(re.findall(rb"<(?:ro)?bndbox[\s>]", data))


def tag_of(element: _Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def read_voc_file(disk: Disk, path: Path) -> VocFile:
    root = read_xml(disk, path)
    if not is_annotation(root):
        raise NoAnnotation(path, f"expected the root element 'annotation', found {quoted(tag_of(root))}")
    top = _children(root)
    size = _children(top.get("size"))
    counts: Counter[tuple[Code, str]] = Counter()
    was_at = re.split(r"[/\\]", _text(top, "path") or "")[-2:-1]
    objects = list(_boxes_among(root, path, counts))
    return VocFile(
        boxes=[box for box, _ in objects],
        oriented=[corners for _, corners in objects],
        size=declared_size(_text(size, "height"), _text(size, "width"), path),
        filename=_text(top, "filename"),
        official="VOC" in (_text(_children(top.get("source")), "database") or ""),
        folders=[*was_at, *filter(None, [_text(top, "folder")])],
        notes=[Note(code, f"{what}: {count:,}", count) for (code, what), count in counts.items()],
    )


def _children(element: _Element | None) -> _Children:
    """Direct children only: the name and box of a <part> are not its object's."""
    return {} if element is None else {tag_of(child): child for child in element}


def _text(children: _Children, tag: str) -> str | None:
    return (children[tag].text or "").strip() if tag in children else None


def _boxes_among(
    elements: Iterable[_Element], path: Path, counts: Counter[tuple[Code, str]]
) -> Iterator[_Object]:
    """Objects may be wrapped in other elements. Any other shape is counted as unused."""
    for child in elements:
        tag = tag_of(child)
        if tag in _OBJECTS:
            yield from _object(child, path, counts)
        elif tag in _SHAPES:
            parent = next(child.iterancestors())
            message = f"box in <{tag_of(parent)[:40]}> left unused, as it is not an object's own"
            counts[_code_of_unused(child), message] += 1
        elif tag not in _NO_ANNOTATION and _holds_a_place(child):
            counts[_code_of_unused(child), f"shape in <{tag[:40]}> left unused"] += 1
        elif len(child) and tag not in _NO_ANNOTATION:
            yield from _boxes_among(child, path, counts)


def _code_of_unused(shape: _Element) -> Code:
    """A <part> belongs to an object that is served. A shape outside all objects is one that is not."""
    is_part = any(tag_of(above) in _OBJECTS for above in shape.iterancestors())
    return Code.UNUSED_FIELD if is_part else Code.UNUSED_SHAPE


def _holds_a_place(element: _Element) -> bool:
    names = [*map(tag_of, element), *(str(name).lower() for name in element.attrib)]
    return "xmin" not in map(tag_of, element) and any(map(_PLACE.fullmatch, names))


def _object(element: _Element, path: Path, counts: Counter[tuple[Code, str]]) -> Iterator[_Object]:
    where = f"line {element.sourceline}: the object"
    tagged = [(tag_of(child), child) for child in element]
    fields = dict(tagged)
    if "deleted" in fields and flag(_text(fields, "deleted"), path, f"{where}'s deleted"):
        counts[Code.IGNORED_OBJECT, "object marked as deleted left out"] += 1
        return
    if _SHAPES.isdisjoint(fields):
        if not (boxes := list(_boxes_among(element, path, counts))) and tag_of(element) == "object":
            held = some([*fields, *map(str, element.attrib)]) or "text"
            raise Fault(path, f"{where} has no <bndbox> or <polygon>, only {held}")
        yield from boxes
        return
    shapes = _shapes(element, tagged, path, where, counts)
    names = _names(tagged, path, where)
    if len(names) != len(shapes) and len(set(names)) > 1:
        raise Fault(path, f"{where} has {len(names)} names for {len(shapes)} <bndbox>")
    marks = [tag for tag in ("difficult", "ignore", "iscrowd") if tag in fields]
    difficult = any(flag(_text(fields, tag), path, f"{where}'s {tag}") for tag in marks)
    for at, (corners, oriented) in enumerate(shapes):
        yield (names[min(at, len(names) - 1)], *corners, difficult), oriented
    others = (child for tag, child in tagged if (len(child) or child.attrib) and tag not in _SHAPES)
    yield from _boxes_among(others, path, counts)


def _names(tagged: list[tuple[str, _Element]], path: Path, where: str) -> list[str]:
    for tags in (("name",), ("class", "label", "possibleresult")):
        named = (_children(child).get("name", child) for tag, child in tagged if tag in tags)
        if names := [name for child in named if (name := (child.text or "").strip())]:
            return names
    raise Fault(path, f"{where} has no name")


def _shapes(
    element: _Element,
    tagged: list[tuple[str, _Element]],
    path: Path,
    where: str,
    counts: Counter[tuple[Code, str]],
) -> list[tuple[_Corners, "Floats | None"]]:
    """Every box of the object; failing that, the bounds of its outlines."""
    fields = dict(tagged)
    boxes = [child for tag, child in tagged if tag in ("bndbox", "bbox", "box")]
    boxes = boxes or ([element] if "xmin" in fields else [])
    values = [_values(box, path, where) for box in boxes]
    if "robndbox" in fields:  # a <bndbox> beside it holds its bounds
        rotated = [
            _rotated(_values(box, path, where), path, where) for tag, box in tagged if tag == "robndbox"
        ]
        return [(bounds_of(corners), corners) for corners in rotated]
    if any("cx" in own or number(own.get("angle") or 0, path, "an angle") for own in values):
        way = "write it as roLabelImg's <robndbox>, in radians"
        raise Fault(path, f"{where} is a rotated box, whose angle may be in any unit or direction; {way}")
    outlines = [child for tag, child in tagged if tag in _OUTLINES]
    if boxes and not ("x1" in values[0] and "xmin" not in values[0]):
        if outlines:
            counts[Code.UNUSED_FIELD, "polygon left unused, as its object has a box"] += len(outlines)
        return [turned(_corners(own, path, where), _rotation(fields, path)) for own in values]
    counts[Code.BOX_FROM_SHAPE, "polygon served as its bounds"] += len(boxes or outlines)
    return [(_bounds(outline, path, where), None) for outline in boxes or outlines]


def _values(box: _Element, path: Path, where: str) -> dict[str, str]:
    values = {tag_of(child): (child.text or "").strip() for child in box}
    if len(values) < len(box) and sum(tag_of(child) == "xmin" for child in box) > 1:
        raise Fault(path, f"{where} has several xmin in one <bndbox>; give each box its own")
    return values or {str(name).lower(): str(value) for name, value in box.items()}


def _corners(values: dict[str, str], path: Path, where: str) -> _Corners:
    if values and values.keys().isdisjoint(_CORNERS):
        raise Fault(path, f"{where}'s box needs xmin, ymin, xmax and ymax, but has {some(values)}")
    x0, y0, x1, y1 = (number(values.get(tag), path, f"{where}'s {tag}") for tag in _CORNERS)
    return x0, y0, x1, y1


def _rotated(values: dict[str, str], path: Path, where: str) -> Floats:
    """roLabelImg's box."""
    if not values.keys() >= {*_ROTATED}:
        raise Fault(
            path, f"{where}'s rotated box needs cx, cy, w, h and angle, but has {some(values) or 'none'}"
        )
    x, y, width, height, angle = (number(values[tag], path, f"{where}'s {tag}") for tag in _ROTATED)
    if abs(angle) > math.tau + 0.01:
        raise Fault(path, f"{where}'s angle is {angle:g}, which looks like degrees; <robndbox> needs radians")
    if min(width, height) < 0:
        raise Fault(path, f"{where}'s rotated box has a negative w or h")
    return turned_box(x, y, width, height, angle)


def _bounds(outline: _Element, path: Path, where: str) -> _Corners:
    """Of <x1> and <y1>, of <x> and <y> within points, or of "x,y" as text."""
    along: dict[str, list[float]] = {"x": [], "y": []}
    for element in outline.iter():
        texts = re.findall(r"[^\s,;]+", element.text or "")
        match = _COORDINATE.fullmatch(tag_of(element))
        for at, text in enumerate(texts if match or len(texts) > 1 else ()):
            along[match[1] if match else "xy"[at % 2]].append(number(text, path, f"{where}'s point"))
    if len(along["x"]) != len(along["y"]) or len(along["x"]) < 2:
        raise Fault(path, f"{where} has no <bndbox>, and its <{tag_of(outline)}> is no polygon of x and y")
    return min(along["x"]), min(along["y"]), max(along["x"]), max(along["y"])


def _rotation(fields: _Children, path: Path) -> float:
    """CVAT writes the box before its turn, and the degrees as an attribute."""
    angle = None
    for attribute in map(_children, fields.get("attributes", ())):
        if _text(attribute, "name") == "rotation":
            angle = _text(attribute, "value")
    return number(angle, path, "an angle") if angle else 0
