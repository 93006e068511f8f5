"""What a COCO file holds that is not used, and signs that its boxes are not what COCO defines."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from augfeed_server.datasets.problems import Fault, counted, quoted
from augfeed_server.datasets.reader import Request

from .fields import Annotation, Content

_SURVEYED_BYTES = 1 << 20
_SURVEYED_BOXES = 200
_NUMBERS_UNDER = re.compile(rb'"([\w-]{1,40})"\s*:\s*\[[\s\[]*+-?\d')
_SHAPE = re.compile(rb"box|poly|point|kpt|landmark|obb|rect|quad|mask|contour|line", re.IGNORECASE)
_OPTION = "the option box_format=xyxy says that they are, and box_format=xywh that they are not"


def note_unused(data: bytes, content: Content, file: Path, request: Request) -> None:
    start = max(data.find(b'"annotations"'), 0)
    surveyed = data[start : start + _SURVEYED_BYTES]
    if b'"segments_info"' in surveyed:
        raise Fault(file, "this is COCO's panoptic form; give the file of instances with --labels")
    for key in sorted(set(_NUMBERS_UNDER.findall(surveyed)) - {b"bbox", b"keypoints"}):
        if _SHAPE.search(key):
            count = data.count(b'"%b"' % key)
            request.note(file, f"shapes of another kind left unused: {count:,} under {quoted(key.decode())}")
    if data.count(b'"bbox"') > len(content.annotations or ()):
        _note_other_lists(data, file, request)
    if ignored := sum(image.ignore in (1, "1", "true") for image in content.images):
        request.note(file, f"image marked as ignored served all the same: {counted(ignored, 'image')}")


def _note_other_lists(data: bytes, file: Path, request: Request) -> None:
    with suppress(msgspec.DecodeError):
        for key, value in msgspec.json.decode(data, type=dict[str, msgspec.Raw]).items():
            if key != "annotations" and (boxes := len(re.findall(rb'"bbox"\s*:\s*\[', memoryview(value)))):
                cause = f"{boxes:,} under {quoted(key)}"
                request.note(file, f"boxes outside the annotations left unused: {cause}")


def settle_modes(content: Content, file: Path, request: Request) -> None:
    """Gives each annotation its bbox_mode, where something else than that field tells."""
    annotations, choice = content.annotations or [], request.options.choice("box_format")
    for_all = content.bbox_format if content.bbox_mode is None else content.bbox_mode
    surveyed = annotations[:: len(annotations) // _SURVEYED_BOXES + 1]
    if choice != "auto":
        for each in annotations:
            each.bbox_mode = choice
    elif for_all is not None:
        for each in annotations:
            each.bbox_mode = for_all if each.bbox_mode is None else each.bbox_mode
    elif all(each.bbox_mode is None and each.bbox_format is None for each in surveyed):
        with suppress(TypeError, ValueError, OverflowError):  # reported with the box
            _doubt_sizes(surveyed, content, file, request)


def _doubt_sizes(surveyed: Sequence[Annotation], content: Content, file: Path, request: Request) -> None:
    boxes = [tuple(map(float, each.bbox)) for each in surveyed]
    if not boxes or not all(x0 < x1 and y0 < y1 for x0, y0, x1, y1 in boxes):
        return
    areas = [
        abs(float(each.area or -1) / ((x1 - x0) * (y1 - y0)) - 1) < 1e-3
        for each, (x0, y0, x1, y1) in zip(surveyed, boxes, strict=True)
        if x0 + y0 > 0.01 * (x1 + y1)
    ]
    if len(areas) > 1 and all(areas):
        raise Fault(file, f"by their areas, its bbox are two corners, not x, y, width and height; {_OPTION}")
    sizes = {image.id: (float(image.width), float(image.height)) for image in content.images}
    overshoots = []
    for each, (x0, y0, x1, y1) in zip(surveyed, boxes, strict=True):
        width, height = sizes.get(each.image_id, (0, 0))
        if x1 > width + 1 or y1 > height + 1:
            return
        overshoots.append(x0 + x1 > 1.05 * width or y0 + y1 > 1.05 * height)
    if 4 * sum(overshoots) >= len(boxes):
        request.note(file, f"bbox fit their images better as two corners: {_OPTION}")
