"""One YOLO label file, and what its rows of more than four values are."""

import re
from array import array
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats.parsing import fields_of, number
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.boxes import unknown_class
from augfeed_server.datasets.labels.oriented import bounds_of, unclosed
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Box, Code, Note, Request

from .dota import DOTA_ROW, dota_objects
from .keypoints import are_keypoints, has_marks

# What a row that is longer than a box is: an outline, a box and its keypoints, or DOTA's corners and name.
Style = Literal["polygons", "keypoints", "dota"]

_ROW = re.compile(rb"\W*\d+(\.0*)?([ \t,;]+[-+\d.eE]+){4,}[ \t,;]*([\r\n]|$)")
# Exports overshoot the image a little. Values beyond this can only be pixels.
_FRACTIONS = (-0.5, 1.5)
FILES_SURVEYED = 200
_SAME_BOX = 0.002


class Rows(NamedTuple):
    boxes: list[Box]
    notes: list[Note]
    objects: int = 0  # how many rows the file has
    labels: Mapping[str, Sequence[Any]] = {}  # of the kinds that the file holds; keypoints are as written

    def wanted(self, kinds: Collection[str]) -> dict[str, Sequence[Any]]:
        """Only the whole dataset tells whether its polygons are oriented boxes, so any may be asked to be."""
        labels = {kind: own for kind, own in self.labels.items() if kind in kinds}
        if "oriented_boxes" in kinds and "masks" in self.labels:
            labels["oriented_boxes"] = [own[0] if own else None for own in self.labels["masks"]]
        return labels

    def corner_counts(self) -> list[int]:
        """Of each row that is an outline."""
        polygons = (polygon for own in self.labels.get("masks", ()) for polygon in own)
        return [len(unclosed(each)) // 2 for each in self.labels.get("oriented_boxes", polygons)]


def looks_like_rows(head: bytes) -> bool:
    head = head.replace(b"\0", b"").replace(b"\r", b"\n")
    return bool(_ROW.match(head) or DOTA_ROW.search(head))


def choose_style(request: Request, files: Sequence[Path], *, has_kpt_shape: bool) -> Style:
    """From files all over the dataset, since one row seldom tells."""
    choice = request.options.choice("long_rows")
    if choice in ("polygons", "keypoints") or (has_kpt_shape and choice == "auto"):
        return "polygons" if choice == "polygons" else "keypoints"
    surveyed = files[:: len(files) // FILES_SURVEYED + 1]
    rows = [
        row
        for own in request.disk.reads.map("label files", partial(_long_rows, request.disk), surveyed)
        for row in own
    ]
    if not rows:
        return "polygons"
    style: Style
    if 2 * rows.count(None) >= len(rows):
        style = "dota"
    elif choice == "oriented":
        style = "polygons"
    elif (trained := request.training_guess("long_rows")) in ("polygons", "keypoints"):
        style = trained
    elif (verdict := are_keypoints([row for row in rows if row])) is None:
        way = "set the option long_rows to polygons or keypoints, or give kpt_shape in the YAML"
        raise Fault(surveyed[0], f"its rows may be polygons, or boxes and their keypoints; {way}")
    else:
        style = "keypoints" if verdict else "polygons"
    request.guesses["long_rows"] = style
    return style


def _long_rows(disk: Disk, file: Path) -> list[list[float] | None]:
    """The values after the class; None for a row of DOTA's."""
    rows: list[list[float] | None] = []
    with suppress(Fault, ValueError):  # met again when the file is read
        for _, line in disk.lines(file, limits.LABEL_FILE_BYTES)[:100]:
            if DOTA_ROW.match(line.encode()):
                rows.append(None)
            elif len(fields := fields_of(line)) > 6:
                rows.append([float(field) for field in fields[1:]])
    return rows


def read_rows(request: Request, file: Path, names: list[str] | None, style: Style) -> Rows:
    """Without `names`, a class is named by its number."""
    lines = request.disk.lines(file, limits.LABEL_FILE_BYTES)
    if style == "dota":
        read = list(dota_objects(lines, file))
        return Rows([box for box, _ in read], [], len(read), {"oriented_boxes": [own for _, own in read]})
    fields = [(f"line {at}", fields_of(line)) for at, line in lines]
    return parse_rows(fields, file, names, style, request)


def parse_rows(
    rows: Sequence[tuple[str, Sequence[object]]],
    file: Path,
    names: list[str] | None,
    style: Style,
    request: Request,
) -> Rows:
    """From each row's place in the file, and its class and values."""
    first = int(request.options.choice("first_class") == "1")
    # Two polygons, or two sets of keypoints, may have the same box and still be two objects.
    objects: dict[tuple[Box, tuple[float, ...], tuple[float, ...]], None] = {}
    notes: list[Note] = []
    for where, fields in rows:
        label, *values = (number(field, file, f"{where}: a value") for field in fields or [None])
        points: list[float] = []
        if len(values) > 4 and (style == "keypoints" or has_marks(values)):
            values, points = values[:4], values[4:]
        elif _starts_with_its_box(values):
            values = values[4:]
        x0, y0, x1, y1 = _corners(values, file, where)
        if not label.is_integer() or not first <= label < limits.CLASSES:
            raise Fault(file, f"{where}: the class is {label:g}, not a whole number from {first}")
        if names is not None and label - first >= len(names):
            if request.options.choice("unknown_classes") != "skip":
                raise Fault(file, f"{where}: {_why_unknown(int(label), names, first)}")
            notes.append(unknown_class(f"{label:g}"))
            continue
        name = str(int(label) - first) if names is None else names[int(label) - first]
        key = (name, x0, y0, x1, y1, False), tuple(values) if values[4:] else (), tuple(points)
        if key in objects:
            notes.append(Note(Code.REPEATED_OBJECT, f"repeated row merged: {where}"))
        objects[key] = None
    labels: dict[str, Sequence[Any]] = {}
    if any(polygon for _, polygon, _ in objects):
        labels["masks"] = [[array("f", polygon)] if polygon else [] for _, polygon, _ in objects]
    if any(keypoints for _, _, keypoints in objects):
        labels["keypoints"] = [array("f", keypoints) for _, _, keypoints in objects]
    return Rows([box for box, _, _ in objects], notes, len(rows), labels)


def count_rows(data: bytes) -> int:
    return sum(map(looks_like_rows, data.splitlines())) if looks_like_rows(data[:4096]) else 0


def _why_unknown(label: int, names: list[str], first: int) -> str:
    known = ClassList(f"{position} ({name})" for position, name in enumerate(names, first))
    from_one = "; if the numbers count from 1, set first_class=1" if label == len(names) and not first else ""
    return known.why_unknown(str(label)) + from_one


def _starts_with_its_box(values: list[float]) -> bool:
    """Some converters write the box before the polygon, where it would pass for two more corners."""
    if len(values) < 10 or len(values) % 2:
        return False
    xs, ys = values[4::2], values[5::2]
    box = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)
    return all(abs(own - written) < _SAME_BOX for own, written in zip(box, values, strict=False))


def _corners(values: list[float], file: Path, where: str) -> tuple[float, float, float, float]:
    starts_in_pixels = max(values[:2], default=0) > _FRACTIONS[1]
    keypoints = ""
    if values[5:] and not starts_in_pixels:
        keypoints = "; if a box and its keypoints are meant, set the option long_rows=keypoints"
    if len(values) < 4 or (len(values) % 2 and not starts_in_pixels):
        found = f"found {len(values)} values after the class"
        hint = (
            "; a rotated box needs its four corners, and confidences and track ids cannot be served"
            if len(values) == 5
            else keypoints
        )
        raise Fault(
            file, f"{where}: expected centre x, centre y, width and height, or a polygon; {found}{hint}"
        )
    if min(values) < _FRACTIONS[0] or max(values) > _FRACTIONS[1]:
        cause = f"{quoted(values)} look like pixels; YOLO needs fractions of the image"
        raise Fault(file, f"{where}: {cause}{keypoints}")
    if len(values) > 4:
        return bounds_of(values)
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
