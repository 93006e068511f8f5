"""The values in COCO's JSON, which Caffe's files for single images share."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from augfeed_server.datasets.formats.parsing import flag, number
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import CROWD, Box

Parsed = TypeVar("Parsed")

# Detectron2's BoxMode, by number and by name, and other tools' words. Fractions show in the values.
_FORMATS = {
    **dict.fromkeys(("xyxy", "0", "2", "ltrb", "pascal", "voc"), "xyxy"),
    **dict.fromkeys(("xywh", "1", "3", "ltwh", "coco"), "xywh"),
    **dict.fromkeys(("cxcywh", "yolo"), "cxcywh"),
    "yxyx": "yxyx",
}


# Fields that are not named here, such as the polygons that fill most of a published file, are skipped.
class Annotation(msgspec.Struct, gc=False):
    id: Any = None
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    bbox_mode: Any = None
    bbox_format: Any = None
    area: Any = None
    iscrowd: Any = None
    is_crowd: Any = None
    ignore: Any = None
    difficult: Any = None
    rotation: Any = None
    angle: Any = None
    attributes: Any = None


class CocoImage(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None
    path: Any = None
    ignore: Any = None
    width: Any = None
    height: Any = None


class Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    supercategory: Any = None
    keypoints: Any = None


class Outline(msgspec.Struct):
    images: list[CocoImage]
    categories: list[Category]


class Content(Outline):
    annotations: list[Annotation] | None = None
    bbox_mode: Any = None
    bbox_format: Any = None


def parse(kind: type[Parsed], file: Path, data: bytes) -> Parsed:
    """Only Python's own parser takes UTF-16 and the NaN that Python writes, and gives an error's line."""
    try:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(data, type=kind)
        return msgspec.convert(json.loads(data, object_hook=_without_outline), kind)
    except msgspec.ValidationError as error:
        raise Fault(file, f"not COCO's JSON: {error}") from None


def _without_outline(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("segmentation", None)
    return fields


def coco_id(value: object, file: Path, what: str) -> str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise Fault(file, f"{what} is missing" if value is None else f"{what} is {quoted(value)}, not an id")


def coco_box(annotation: Annotation, name: str, file: Path) -> Box:
    bbox = annotation.bbox
    if type(bbox) is not list or len(bbox) != 4:
        rotated = "; rotated boxes cannot be served" if isinstance(bbox, list) and len(bbox) == 5 else ""
        raise Fault(file, f"its bbox is {quoted(bbox)}, not x, y, width and height{rotated}")
    try:
        x0, y0, x1, y1 = map(float, bbox)
    except (TypeError, ValueError, OverflowError):
        x0, y0, x1, y1 = (number(value, file, "a value of its bbox") for value in bbox)
    mode = annotation.bbox_format if annotation.bbox_mode is None else annotation.bbox_mode
    match "xywh" if mode is None else _format(mode, file):
        case "xywh":
            x1, y1 = x0 + x1, y0 + y1
        case "cxcywh":
            x0, y0, x1, y1 = x0 - x1 / 2, y0 - y1 / 2, x0 + x1 / 2, y0 + y1 / 2
        case "yxyx":
            x0, y0, x1, y1 = y0, x0, y1, x1
    is_marked = annotation.iscrowd or annotation.ignore or annotation.difficult or annotation.attributes
    if not (is_marked or annotation.is_crowd or annotation.rotation or annotation.angle):
        return name, x0, y0, x1, y1, False
    if _any_set(annotation, ("rotation", "angle"), file):
        raise Fault(file, "it is a rotated box; only upright boxes can be served")
    is_crowd = _any_set(annotation, ("iscrowd", "is_crowd", "ignore"), file)
    return name, x0, y0, x1, y1, CROWD if is_crowd else _any_set(annotation, ("difficult",), file)


def _format(mode: object, file: Path) -> str:
    word = coco_id(mode, file, "its bbox_mode").lower().removeprefix("boxmode.").partition("_")[0]
    if word not in _FORMATS:
        rule = "use 0 for corners, or 1 for x, y, width and height, or set the option box_format"
        raise Fault(file, f"its bbox_mode is {quoted(mode)}; {rule}")
    return _FORMATS[word]


def _any_set(annotation: Annotation, fields: tuple[str, ...], file: Path) -> bool:
    """CVAT keeps such fields under `attributes`, among others that its users name freely."""
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    for field in fields:
        values = getattr(annotation, field), None if field == "angle" else attributes.get(field)
        if any(value and flag(value, file, f"its {field}") for value in values):
            return True
    return False
