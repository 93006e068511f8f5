"""What a box's four values mean, where its file does not say."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Request

# Each gives the corners, from numbers or from arrays.
_CORNERS: dict[str, Callable[[Any, Any, Any, Any], tuple[Any, Any, Any, Any]]] = {
    "xyxy": lambda x0, y0, x1, y1: (x0, y0, x1, y1),
    "xywh": lambda x, y, width, height: (x, y, x + width, y + height),
    "cxcywh": lambda x, y, width, height: (x - width / 2, y - height / 2, x + width / 2, y + height / 2),
    "yxyx": lambda y0, x0, y1, x1: (x0, y0, x1, y1),
}
_MEANINGS = {
    "xyxy": "two corners",
    "xywh": "top left corner and size",
    "cxcywh": "centre and size",
    "yxyx": "two corners, y first",
}
# No data can tell yxyx in fractions from xyxy, so only the option selects it.
USUAL_FORMATS = ("xyxy", "xywh", "cxcywh")

_IMAGES_SURVEYED = 2000
_LARGEST_FRACTION = 1.05
_OVERSHOOT = 0.01  # of a side; that much past the edge is rounding


def convert_boxes(entries: Sequence[PendingEntry], formats: Sequence[str], request: Request) -> None:
    """Turns the boxes into corners. `formats` are those that the names in the file allow."""
    if request.skimming:
        return
    labelled = [entry for entry in entries if entry.boxes and not entry.fault]
    chosen = request.options.choice("box_format")
    if chosen == "auto":
        try:
            chosen = _settle(labelled, formats, request) if labelled and formats[1:] else formats[0]
        except Fault as unclear:  # perhaps only because most rows are wrong
            stops = request.options.choice("faulty_samples") == "error"
            raise next((entry.fault for entry in entries if entry.fault and stops), unclear) from None
    corners = _CORNERS[chosen]
    for entry in labelled if chosen != "xyxy" else ():
        entry.boxes = [(name, *corners(a, b, c, d), difficult) for name, a, b, c, d, difficult in entry.boxes]


def _settle(entries: Sequence[PendingEntry], formats: Sequence[str], request: Request) -> str:
    """The format under which the boxes fit their images and areas, if every other does clearly worse."""
    entries = entries[:: len(entries) // _IMAGES_SURVEYED + 1]
    values = np.array([box[1:5] for entry in entries for box in entry.boxes], float)
    areas = np.array([area for entry in entries for area in entry.areas or [np.nan] * len(entry.boxes)])
    if values.max() <= _LARGEST_FRACTION:
        sides, areas = np.ones((len(values), 2)), np.full_like(areas, np.nan)
    else:
        sizes = list(request.disk.reads.map("samples' headers", partial(_size, request), entries))
        sides = np.repeat(sizes, [len(entry.boxes) for entry in entries], axis=0)[:, ::-1]
    with np.errstate(all="ignore"):
        boxes = {name: np.stack(_CORNERS[name](*values.T), axis=1) for name in formats}
        if any(_has_area(own, areas).mean() > 0.9 for own in boxes.values()):
            wrong_area = {name: ~_has_area(own, areas) for name, own in boxes.items()}
        else:  # the area may be that of an outline within the box
            wrong_area = {name: areas > 1.1 * (_sizes(own) + 1).prod(axis=1) for name, own in boxes.items()}
        misfits = {name: int((_is_outside(boxes[name], sides) | wrong_area[name]).sum()) for name in formats}
    best, rival, *_ = sorted(formats, key=misfits.__getitem__)
    # A corner and a size that overshoot the image often fit as a centre and a size, so that needs more proof.
    margin = len(values) // 1000 + (3 if best == "cxcywh" else 0)
    file = entries[0].label_file
    tally = ", ".join(f"{count:,} as {name}" for name, count in misfits.items())
    evidence = f"of {counted(len(values), 'box')}, these do not fit their image or area: {tally}"
    if misfits[rival] <= 4 * misfits[best] + margin:
        choices = ", ".join(f"{name} ({_MEANINGS[name]})" for name in _CORNERS)
        raise Fault(file, f"the boxes' format is unclear: {evidence}; set the option box_format to {choices}")
    request.note(
        file, f"boxes read as {best} ({_MEANINGS[best]}), unless box_format says otherwise: {evidence}"
    )
    return best


def _size(request: Request, entry: PendingEntry) -> tuple[float, float]:
    if entry.size:
        return entry.size
    probe = probe_file(request.disk, entry.image)
    if not isinstance(probe, FileHeader):
        return np.inf, np.inf
    height, width = probe.header.size
    is_turned = probe.header.orientation >= 5 and request.options.choice("exif") == "displayed"
    return (width, height) if is_turned else (height, width)


def _sizes(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    return boxes[:, 2:] - boxes[:, :2]


def _has_area(boxes: NDArray[np.float64], areas: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Within a pixel on each side, as corners are rounded and may be inclusive."""
    least, most = np.maximum(_sizes(boxes) - 1, 0).prod(axis=1), (_sizes(boxes) + 1).prod(axis=1)
    return np.asarray((least <= areas) & (areas <= most))


def _is_outside(boxes: NDArray[np.float64], sides: NDArray[np.float64]) -> NDArray[np.bool_]:
    slack = sides * _OVERSHOOT + (sides > 1)
    return np.asarray(((_sizes(boxes) < 0) | (boxes[:, :2] < -slack) | (boxes[:, 2:] > sides + slack)).any(1))
