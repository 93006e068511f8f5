"""Where a plan puts boxes. A box is (x0, y0, x1, y1) in fractions of the current image, in float32."""

from typing import TypeAlias

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel
from augfeed_augment.ssd.geometry import axis_of, canvas_length, fitted_length
from augfeed_augment.ssd.settings import (
    EMIT_CENTER,
    EMIT_MIN_OVERLAP,
    FIT_AND_PAD,
    JACCARD,
    SAMPLE_COVERAGE,
)

Box: TypeAlias = tuple[float, float, float, float]

_ZERO, _ONE, _TWO = f32(0), f32(1), f32(2)
_DROPPED = (_ZERO, _ZERO, _ZERO, _ZERO)


@helper
def as_box(row: Array) -> Box:
    return row[0], row[1], row[2], row[3]


@helper
def area(box: Box) -> float:
    return max(box[2] - box[0], _ZERO) * max(box[3] - box[1], _ZERO)


@helper
def _intersection(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


@kernel
def overlap(measure: int, window: Box, box: Box) -> float:
    """The Jaccard overlap, sample coverage or object coverage of a box and a window."""
    shared = _intersection(window, box)
    if shared <= 0:
        return _ZERO
    if measure == JACCARD:
        return shared / (area(window) + area(box) - shared)
    return shared / area(window if measure == SAMPLE_COVERAGE else box)


@helper
def _fraction(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), _ZERO), _ONE)


@helper
def _project(settings: Record, box: Box, window: Box) -> Box:
    """The box as the window sees it. A dropped box has no area, and so stays dropped."""
    shared = _intersection(window, box)
    if shared <= 0:
        return _DROPPED
    left, top, right, bottom = window
    if settings["emit"] == EMIT_CENTER:
        if not (left <= (box[0] + box[2]) / _TWO <= right and top <= (box[1] + box[3]) / _TWO <= bottom):
            return _DROPPED
    elif settings["emit"] == EMIT_MIN_OVERLAP and shared / area(box) <= settings["emit_overlap"]:
        return _DROPPED
    return (
        _fraction(box[0], left, right),
        _fraction(box[1], top, bottom),
        _fraction(box[2], left, right),
        _fraction(box[3], top, bottom),
    )


@helper
def on_canvas(settings: Record, plan: Record, box: Box) -> Box:
    """The box after the zoom-out, if there is one."""
    if plan["expand_ratio"] == 1:
        return box
    width, height = f32(plan["source_size"][0]), f32(plan["source_size"][1])
    left, top = f32(plan["expand_offset"][0]), f32(plan["expand_offset"][1])
    right, bottom = f32(canvas_length(plan, 0)) - left, f32(canvas_length(plan, 1)) - top
    return _project(settings, box, (-left / width, -top / height, right / width, bottom / height))


@helper
def _resized_span(settings: Record, low: float, high: float, fitted: float, axis: int) -> tuple[float, float]:
    low, high = max(low, _ZERO), min(high, _ONE)
    if settings["resize_mode"] != FIT_AND_PAD:
        return low, high
    side = f32(settings["size"][axis])
    margin = (side - fitted) / _TWO
    return (margin + low * fitted) / side, (margin + high * fitted) / side


@kernel
def follow_boxes(
    settings_array: Array, plans: Array, corners: Array, spans: Array
) -> tuple[Array, Array, Array]:
    """The boxes that each plan keeps of rows spans[n, 0]:spans[n, 1] of `corners`.

    Returns their corners in the output, their rows in `corners` and the index of their plan.
    """
    settings = settings_array[0]
    most = 0
    for n in range(len(plans)):
        most += spans[n, 1] - spans[n, 0]
    kept, rows, owners = np.empty((most, 4), np.float32), np.empty(most, np.int64), np.empty(most, np.int64)
    count = 0
    for n in range(len(plans)):
        for row in range(spans[n, 0], spans[n, 1]):
            box = _follow(settings, plans[n], as_box(corners[row]))
            if area(box) > 0:
                kept[count, 0], kept[count, 1], kept[count, 2], kept[count, 3] = box
                rows[count], owners[count] = row, n
                count += 1
    return kept[:count], rows[:count], owners[:count]


@helper
def _follow(settings: Record, plan: Record, box: Box) -> Box:
    box = on_canvas(settings, plan, box)
    if plan["sampler"] >= 0:
        box = _project(settings, box, as_box(plan["window"]))
    x, y = axis_of(settings, plan, 0), axis_of(settings, plan, 1)
    width = fitted_length(settings, x.extent, y.extent, 0)
    height = fitted_length(settings, x.extent, y.extent, 1)
    x0, x1 = _resized_span(settings, box[0], box[2], width, 0)
    y0, y1 = _resized_span(settings, box[1], box[3], height, 1)
    left, right = f32(x.shift) / f32(x.padded), f32(x.shift + x.output) / f32(x.padded)
    top, bottom = f32(y.shift) / f32(y.padded), f32(y.shift + y.output) / f32(y.padded)
    x0, y0, x1, y1 = _project(settings, (x0, y0, x1, y1), (left, top, right, bottom))
    if plan["mirror"]:
        x0, x1 = _ONE - x1, _ONE - x0
    if settings["box_scale"][0]:
        across = width * (right - left) / f32(settings["box_scale"][0])
        down = height * (bottom - top) / f32(settings["box_scale"][1])
        return x0 * across, y0 * down, x1 * across, y1 * down
    return x0, y0, x1, y1
