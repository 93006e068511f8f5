"""One YOLO label file."""

import re
from pathlib import Path

from .. import limits
from ..classes import ClassList
from ..problems import Fault, quoted
from ..reader import Box, Request
from .parsing import number

_ROW = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-+\d.eE]+){4,}[ \t]*([\r\n]|$)")
# Exports overshoot the image a little. Values beyond this can only be pixels.
_FRACTIONS = (-0.5, 1.5)


def looks_like_rows(head: bytes) -> bool:
    return bool(_ROW.match(head.replace(b"\0", b"")))


def read_rows(
    request: Request, file: Path, names: list[str] | None, *, has_keypoints: bool
) -> tuple[list[Box], list[str]]:
    """The boxes and the repairs. Without `names`, a class is named by its number."""
    boxes: dict[Box, None] = {}
    repairs = []
    for line_number, line in request.disk.lines(file, limits.LABEL_FILE_BYTES):
        where = f"line {line_number}"
        label, *values = (number(field, file, f"{where}: a value") for field in line.split())
        x0, y0, x1, y1 = _corners(values[:4] if has_keypoints else values, file, where)
        if not label.is_integer() or not 0 <= label < limits.CLASSES:
            raise Fault(file, f"{where}: the class is {label:g}, not a whole number from 0")
        if names is not None and label >= len(names):
            if request.options.choice("unknown_classes") != "skip":
                known = ClassList(f"{position} ({name})" for position, name in enumerate(names))
                raise Fault(file, f"{where}: {known.why_unknown(f'{label:g}')}")
            repairs.append(f"box of an unknown class left out: {label:g}")
            continue
        box = (f"{label:g}" if names is None else names[int(label)], x0, y0, x1, y1, False)
        if box in boxes:
            repairs.append(f"repeated row merged: {where}")
        boxes[box] = None
    return list(boxes), repairs


def _corners(values: list[float], file: Path, where: str) -> tuple[float, float, float, float]:
    if len(values) < 4 or len(values) % 2:
        found = f"found {len(values)} values after the class"
        hint = "; rotated boxes and confidences cannot be served" if len(values) == 5 else ""
        raise Fault(
            file, f"{where}: expected centre x, centre y, width and height, or a polygon; {found}{hint}"
        )
    if min(values) < _FRACTIONS[0] or max(values) > _FRACTIONS[1]:
        raise Fault(file, f"{where}: {quoted(values)} look like pixels; YOLO needs fractions of the image")
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
