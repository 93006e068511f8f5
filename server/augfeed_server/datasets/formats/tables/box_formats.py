"""What a box's four values mean, where its file does not say."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Code, Request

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
USUAL_FORMATS = ("xyxy", "xywh", "cxcywh")

_IMAGES_SURVEYED = 2000
_LARGEST_FRACTION = 1.05
_FULL_PERCENT = 101  # with room for rounding
_OVERSHOOT = 0.01  # of a side; that much past the edge is rounding


def convert_boxes(entries: Sequence[PendingEntry], formats: Sequence[str], request: Request) -> None:
    """Turns the boxes into corners. `formats` are those that the names in the file allow."""
    labelled = [entry for entry in entries if entry.boxes and not entry.fault]
    surveyed = labelled[:: len(labelled) // _IMAGES_SURVEYED + 1]
    chosen = request.options.choice("box_format")
    if chosen == "auto":
        try:
            chosen = _settle(surveyed, formats, request) if labelled and formats[1:] else formats[0]
        except Fault as unclear:  # perhaps only because most rows are wrong
            stops = request.options.choice("faulty_samples") == "error"
            if not request.skimming:
                raise next((entry.fault for entry in entries if entry.fault and stops), unclear) from None
    if request.skimming:
        return
    corners = _CORNERS[chosen]
    for entry in labelled if chosen != "xyxy" else ():
        entry.boxes[:] = [
            (name, *corners(a, b, c, d), difficult) for name, a, b, c, d, difficult in entry.boxes
        ]
    _refuse_percentages(surveyed, request)


def _settle(entries: Sequence[PendingEntry], formats: Sequence[str], request: Request) -> str:
    """The format under which the boxes fit their images and areas, if every other does clearly worse.

    A split whose own boxes do not tell takes the training split's format.
    """
    values = np.array([box[1:5] for entry in entries for box in entry.boxes], float)
    are_fractions, file = values.max() <= _LARGEST_FRACTION, entries[0].label_file
    candidates = [*formats, *["yxyx"] * ("xyxy" in formats)]
    misfits = _misfits(entries, values, candidates, request, are_fractions=are_fractions)
    tally = ", ".join(f"{count:,} as {name}" for name, count in misfits.items())
    evidence = f"of {counted(len(values), 'box')}, these do not fit their image or area: {tally}"
    own, trained = _clearly_best(misfits, len(values)), request.training_guess("box_format")
    if own == "xyxy" and are_fractions:
        own, evidence = None, f"fractions fit as well with y first, as TensorFlow writes them; {evidence}"
    elif own == "xyxy" and trained == "yxyx" and misfits["yxyx"] <= misfits["xyxy"]:
        own = None
    if own and trained and own != trained:
        own, trained, evidence = None, None, f"the training split's is {trained}, but {evidence}"
    if not (chosen := own or (trained if trained in candidates else None)):
        choices = ", ".join(f"{name} ({_MEANINGS[name]})" for name in _CORNERS)
        raise Fault(file, f"the boxes' format is unclear: {evidence}; set the option box_format to {choices}")
    reason = evidence if own else f"as in the training split; {evidence}"
    message = f"boxes read as {chosen} ({_MEANINGS[chosen]}), unless box_format says otherwise: {reason}"
    request.note(file, message, Code.BOX_FORMAT)
    request.guesses["box_format"] = chosen
    return str(chosen)


def _clearly_best(misfits: dict[str, int], boxes: int) -> str | None:
    """Corners have x first by convention, so y first is a rival only where it fits clearly better."""

    def beats(one: str, other: str) -> bool:
        # A corner and a size that overshoot the image often fit as a centre and a size, or with y first.
        return misfits[other] > 4 * misfits[one] + boxes // 1000 + (3 if one in ("cxcywh", "yxyx") else 0)

    passed = "xyxy" if "yxyx" in misfits and beats("yxyx", "xyxy") else "yxyx"
    best, rival, *_ = sorted(misfits.keys() - {passed}, key=lambda name: (misfits[name], name))
    return best if beats(best, rival) else None


def _misfits(
    entries: Sequence[PendingEntry],
    values: NDArray[np.float64],
    formats: Sequence[str],
    request: Request,
    *,
    are_fractions: bool,
) -> dict[str, int]:
    areas = np.array([area for entry in entries for area in entry.areas or [np.nan] * len(entry.boxes)])
    if are_fractions:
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
        return {name: int((_is_outside(boxes[name], sides) | wrong_area[name]).sum()) for name in formats}


def _refuse_percentages(entries: Sequence[PendingEntry], request: Request) -> None:
    """Pixels do not stop just short of 100, along both axes, on images that are all far larger."""
    corners = np.array([box[1:5] for entry in entries for box in entry.boxes], float).reshape(-1, 4)
    if len(corners) < 3 or not all(
        _FULL_PERCENT * 0.85 < end < _FULL_PERCENT for end in corners[:, 2:].max(0)
    ):
        return
    sizes = request.disk.reads.map("samples' headers", partial(_size, request), entries)
    if (corners % 1).any() and all(2 * _FULL_PERCENT < side < np.inf for size in sizes for side in size):
        cause = "the boxes look like percentages, as none reaches past 100; write them in pixels or fractions"
        request.refuse(entries[0].label_file, cause, Code.BOX_FORMAT)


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
