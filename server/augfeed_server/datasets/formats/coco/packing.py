"""Ordinary COCO annotations sorted by image in one go, which is much quicker than one by one."""

import struct
from collections.abc import Collection, Mapping

import numpy as np

from augfeed_server.datasets.reader import CROWD, Box

from .fields import Annotation

_ROW = struct.Struct("=qq4dB")
_ROWS = np.dtype([("image", "i8"), ("category", "i8"), ("bbox", "f8", 4), ("crowd", "u1")])


def boxes_by_image(
    annotations: list[Annotation], names: Mapping[str, str], images: Collection[str]
) -> dict[str, list[Box]] | None:
    """By image id, in the file's order; the list is emptied. None if an annotation needs a closer look."""
    packed = bytearray()
    try:
        for each in annotations:
            is_marked = each.ignore or each.difficult or each.attributes or each.rotation or each.angle
            if is_marked or each.is_crowd or each.bbox_mode is not None or each.bbox_format is not None:
                return None
            packed += _ROW.pack(each.image_id, each.category_id, *each.bbox, each.iscrowd or 0)
    except (TypeError, OverflowError, struct.error):
        return None
    rows = np.frombuffer(packed, _ROWS)
    rows = rows[np.argsort(rows["image"], kind="stable")]
    class_names = {number: names.get(str(number), "") for number in np.unique(rows["category"]).tolist()}
    numbers, starts = np.unique(rows["image"], return_index=True)
    ids = list(map(str, numbers.tolist()))
    if not ids or not all(class_names.values()) or not all(image in images for image in ids):
        return None
    annotations.clear()  # its memory is wanted for the boxes
    with np.errstate(invalid="ignore", over="ignore"):  # corners that are not finite are reported later
        corners = np.hstack([rows["bbox"][:, :2], rows["bbox"][:, :2] + rows["bbox"][:, 2:]])
    box_names = map(class_names.__getitem__, rows["category"].tolist())
    marks = np.where(rows["crowd"], CROWD, 0).tolist()
    boxes: list[Box] = list(zip(box_names, *corners.T.tolist(), marks, strict=True))
    spans = zip(ids, starts.tolist(), [*starts[1:].tolist(), len(boxes)], strict=True)
    return {image: boxes[start:stop] for image, start, stop in spans}
