"""Ordinary COCO annotations as packed rows, which costs a fraction of the time and memory of dicts."""

import json
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..reader import Box

# `re` skips over "anything but one character" much faster than over a set.
_POLYGONS = re.compile(rb'"segmentation":\s*\[\s*\[[^"]*\]\s*\]')
_ROW = struct.Struct("=qqq4dB")
_ROWS = np.dtype([("id", "i8"), ("image", "i8"), ("category", "i8"), ("bbox", "f8", 4), ("crowd", "u1")])


def parse_packed(data: bytes) -> Any:
    """Polygons are most of a published file, and cutting them out is far quicker than parsing them."""
    with suppress(ValueError):  # raised again below, with the positions of the whole file
        return json.loads(_POLYGONS.sub(b'"segmentation":0', data), object_hook=_pack)
    return json.loads(data, object_hook=_pack)


def _pack(fields: dict[str, Any]) -> bytes | dict[str, Any]:
    """Anything unusual stays a dict."""
    if "bbox" in fields and "attributes" not in fields:
        try:
            return _ROW.pack(
                fields["id"],
                fields["image_id"],
                fields["category_id"],
                *fields["bbox"],
                fields.get("iscrowd", 0),
            )
        except (KeyError, TypeError, struct.error):
            pass
    fields.pop("segmentation", None)
    return fields


def unpack(annotation: object) -> object:
    if not isinstance(annotation, bytes):
        return annotation
    number, image, category, *bbox, crowd = _ROW.unpack(annotation)
    return {"id": number, "image_id": image, "category_id": category, "bbox": bbox, "iscrowd": crowd}


def boxes_by_image(annotations: list[Any], names: Mapping[str, str]) -> dict[str, list[Box]] | None:
    """By image id, in the file's order. None unless every annotation is packed and of a known category."""
    if set(map(type, annotations)) != {bytes}:
        return None
    rows = np.frombuffer(b"".join(annotations), _ROWS)
    rows = rows[np.argsort(rows["image"], kind="stable")]
    class_names = {
        category: names.get(str(category), "") for category in np.unique(rows["category"]).tolist()
    }
    if not all(class_names.values()):
        return None
    images, starts = np.unique(rows["image"], return_index=True)
    with np.errstate(invalid="ignore", over="ignore"):  # corners that are not finite are reported later
        corners = np.hstack([rows["bbox"][:, :2], rows["bbox"][:, :2] + rows["bbox"][:, 2:]])
    box_names = map(class_names.__getitem__, rows["category"].tolist())
    boxes: list[Box] = list(zip(box_names, *corners.T.tolist(), (rows["crowd"] != 0).tolist(), strict=True))
    spans = zip(images.tolist(), starts.tolist(), [*starts[1:].tolist(), len(boxes)], strict=True)
    return {str(image): boxes[start:stop] for image, start, stop in spans}
