"""The values in COCO's JSON, which Caffe's files for single images share."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats.json_pieces import read_pieces
from augfeed_server.datasets.formats.parsing import flag, number
from augfeed_server.datasets.labels.oriented import UNKNOWN_TURN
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
_NOTHING = msgspec.Raw(b"null")
_MARKS = ("iscrowd", "is_crowd", "ignore", "difficult", "rotation")
_LISTS = ("images", "categories", "annotations")
_ITEM = re.compile(r"\$\.(\w+)\[(\d+)\]")


# Fields that are not named here are skipped.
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


class Instance(Annotation, gc=False):
    """Its shapes fill most of a published file, so they stay text until they are wanted."""

    segmentation: msgspec.Raw = _NOTHING
    keypoints: msgspec.Raw = _NOTHING


class CocoImage(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None
    path: Any = None
    split: Any = None
    ignore: Any = None
    width: Any = None
    height: Any = None


class Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    supercategory: Any = None
    keypoints: Any = None


class Piece(msgspec.Struct):
    """A part of a file. A list is None if none of it lies in this part."""

    images: list[CocoImage] | None = None
    categories: list[Category] | None = None
    annotations: list[Instance] | None = None
    bbox_mode: Any = None
    bbox_format: Any = None


class _Outline(msgspec.Struct):
    images: list[CocoImage] | None = None
    categories: list[Category] | None = None


class _Records(msgspec.Struct):
    annotations: list[dict[str, Any]] | None = None


def pieces_of(disk: Disk, file: Path, *, skimming: bool = False) -> Iterator[tuple[Piece, bytes]]:
    """Each with its text. Skimming skips the annotations of all but the first piece that has some."""
    counts = Counter[str]()

    def parse(text: bytes) -> tuple[Piece, bytes]:
        try:
            if skimming and counts["annotations"]:
                outline = _parse(_Outline, text)
                return Piece(outline.images, outline.categories), b""
            return _parse(Piece, text), text
        except msgspec.ValidationError as error:
            cause = _ITEM.sub(lambda item: f"$.{item[1]}[{counts[item[1]] + int(item[2])}]", str(error))
            raise Fault(file, f"not COCO's JSON: {cause}") from None

    for piece, text in read_pieces(disk, file, parse):
        counts.update({key: len(items) for key in _LISTS if (items := getattr(piece, key)) is not None})
        yield piece, text
    if missing := [key for key in ("images", "categories") if key not in counts]:
        raise Fault(file, f"not COCO's JSON: Object missing required field `{missing[0]}`")


def annotations_of(disk: Disk, file: Path) -> Iterator[tuple[int, Instance]]:
    """Each with its position, from 1."""
    return enumerate((each for piece, _ in pieces_of(disk, file) for each in piece.annotations or ()), 1)


def records_of(disk: Disk, file: Path) -> Iterator[dict[str, Any]]:
    """The same annotations, with all of their fields."""
    pieces = read_pieces(disk, file, partial(_parse, _Records))
    return (record for piece in pieces for record in piece.annotations or ())


def _parse(kind: type[Parsed], text: bytes) -> Parsed:
    """Only Python's own parser takes the NaN that Python writes, and gives an error's position."""
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(text, type=kind)
    content = json.loads(text)
    annotations = content.get("annotations") if isinstance(content, dict) else None
    for fields in annotations if isinstance(annotations, list) else ():
        for key in fields.keys() & {"segmentation", "keypoints"} if isinstance(fields, dict) else ():
            fields[key] = msgspec.Raw(msgspec.json.encode(fields[key]))
    return msgspec.convert(content, kind)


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
        rotated = "; write rotated boxes as DOTA's text" if isinstance(bbox, list) and len(bbox) == 5 else ""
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
    return name, x0, y0, x1, y1, coco_mark(annotation, file)


def coco_mark(annotation: Annotation, file: Path) -> int:
    """CROWD, or whether it is difficult."""
    own = annotation.iscrowd or annotation.ignore or annotation.difficult or annotation.is_crowd
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    if not (own or annotation.rotation or annotation.angle or any(map(attributes.get, _MARKS))):
        return False
    if _any_set(annotation, ("rotation", "angle"), file):
        raise Fault(file, UNKNOWN_TURN)
    is_crowd = _any_set(annotation, ("iscrowd", "is_crowd", "ignore"), file)
    return CROWD if is_crowd else _any_set(annotation, ("difficult",), file)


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
