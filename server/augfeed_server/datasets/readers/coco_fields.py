"""The values in COCO's JSON, which Caffe's files for single images share."""

from pathlib import Path
from typing import Any

from ..problems import Fault, quoted
from ..reader import Box
from .parsing import flag, number


def objects_in(content: object, key: str, file: Path) -> list[dict[str, Any]]:
    found = content.get(key) if isinstance(content, dict) else None
    if not isinstance(found, list) or not all(type(item) is dict for item in found):
        raise Fault(file, f"expected a JSON object with a list of objects under {key!r}")
    return found


def coco_id(value: object, file: Path, what: str) -> str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise Fault(file, f"{what} is missing" if value is None else f"{what} is {quoted(value)}, not an id")


def coco_box(annotation: dict[str, Any], name: str, file: Path) -> Box:
    bbox = annotation.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        rotated = "; rotated boxes cannot be served" if isinstance(bbox, list) and len(bbox) == 5 else ""
        raise Fault(file, f"its bbox is {quoted(bbox)}, not x, y, width and height{rotated}")
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and flag(attributes.get("rotation"), file, "its rotation"):
        raise Fault(file, "it is a rotated box; only upright boxes can be served")
    try:
        x, y, width, height = map(float, bbox)
    except (TypeError, ValueError, OverflowError):
        x, y, width, height = (number(value, file, "a value of its bbox") for value in bbox)
    crowd = annotation.get("iscrowd")
    return name, x, y, x + width, y + height, bool(crowd) and flag(crowd, file, "its iscrowd")
