"""The steps that crop, and those that refit and drop boxes."""

from typing import Any

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_augment.draws import uniform
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.randomness import whole_between
from augfeed_augment.steps.step import Bound, Step, kind, own_size
from augfeed_protos.v1.steps_pb2 import FixedCropStep

THRESHOLDS = (0, 0.1, 0.3, 0.5, 0.7, 0.9)
# Boxes are stored as float32 shares of their image, which moves their edges by this many pixels at most.
BOX_ROUNDING = 1e-3
_PLACES = {FixedCropStep.CENTRE: (0.5, 0.5), FixedCropStep.BOTTOM: (0.5, 1)}  # as shares of the room


@helper
def _holds_centre(window: Array, box: Array) -> bool:
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return bool(window[0] < x < window[2] and window[1] < y < window[3])


@helper
def _overlaps_enough(window: Array, boxes: Array, threshold: float) -> bool:
    for index in range(len(boxes)):
        box = boxes[index]["corners"]
        if boxes[index]["kept"] and _holds_centre(window, box):
            width = min(box[2], window[2]) - max(box[0], window[0])
            common = width * (min(box[3], window[3]) - max(box[1], window[1]))
            areas = (box[2] - box[0]) * (box[3] - box[1]) + (window[2] - window[0]) * (window[3] - window[1])
            if common >= threshold * (areas - common):
                return True
    return False


@helper
def _find_window(state: Array, size: Array, boxes: Array, settings: Array, window: Array) -> bool:
    """False if it draws to leave the picture whole."""
    low, high, aspect, trials, thresholds = settings[0], settings[1], settings[2], settings[3], settings[4:]
    while True:
        pick = int(uniform(state, 0.0, len(thresholds) + 1.0))
        if pick == len(thresholds):
            return False
        for _ in range(int(trials)):
            width = float(int(size[0] * uniform(state, low, high)))
            height = float(int(size[1] * uniform(state, low, high)))
            if width == 0 or width > aspect * height or height > aspect * width:
                continue
            window[0] = int(uniform(state, 0.0, size[0] - width))
            window[1] = int(uniform(state, 0.0, size[1] - height))
            window[2], window[3] = window[0] + width, window[1] + height
            if _overlaps_enough(window, boxes, thresholds[pick]):
                return True


@kernel
def _iou_windows(states: Array, active: Array, sizes: Array, boxes: Array, settings: Array) -> Array:
    """Also drops the boxes whose centres they leave out."""
    windows, end = np.zeros((len(sizes), 4)), 0
    for n in range(len(sizes)):
        start, has_boxes, window = end, False, windows[n]
        while end < len(boxes) and boxes[end]["owner"] == n:
            has_boxes |= boxes[end]["kept"]
            end += 1
        if active[n] and has_boxes and _find_window(states[n:], sizes[n], boxes[start:end], settings, window):
            for index in range(start, end):
                boxes[index]["kept"] &= _holds_centre(window, boxes[index]["corners"])
        else:
            window[0], window[1], window[2], window[3] = 0.0, 0.0, sizes[n, 0], sizes[n, 1]
    return windows


@kind(lambda bound, step: bound._replace(aspect=max(bound.aspect, step.settings.max_aspect_ratio)))
def iou_crop(draft: Draft, step: Step) -> None:
    given = step.settings
    settings = np.array(
        [given.low, given.high, given.max_aspect_ratio, given.trials, *(given.thresholds or THRESHOLDS)]
    )
    windows = _iou_windows(draft.states, draft.active, draft.sizes, draft.boxes, settings)
    draft.crop(windows[:, :2], windows[:, 2:] - windows[:, :2], None)


def _size_crop_bound(bound: Bound, step: Step) -> Bound:
    return Bound.within(
        min(bound.width, step.settings.high), min(bound.height, step.settings.high), bound.pixels
    )


@kind(_size_crop_bound)
def size_crop(draft: Draft, step: Step) -> None:
    settings, draws = step.settings, draft.uniform(4)
    most = draft.sizes.min(axis=1, keepdims=True) if settings.square else draft.sizes
    low, high = np.minimum(most, settings.low), np.minimum(most, settings.high)
    sizes = whole_between(draws[:, : most.shape[1]], low, high)
    draft.crop(whole_between(draws[:, 2:], 0, draft.sizes - sizes), sizes, None)


@kind(own_size)
def fixed_crop(draft: Draft, step: Step) -> None:
    place, room = step.settings.place, np.maximum(draft.sizes - step.size, 0)
    shares = _PLACES.get(place) or draft.uniform(1 if place == FixedCropStep.DIAGONAL else 2)
    draft.crop(np.floor(room * shares), step.size, step.fill)


@kind(lambda bound, _: Bound.within(*bound[:3]))
def trim(draft: Draft, step: Step) -> None:
    settings = step.settings
    corners = np.minimum(np.rint(draft.sizes * [settings.left, settings.top]), draft.sizes - 1)
    draft.crop(
        corners, draft.sizes - corners - np.rint(draft.sizes * [settings.right, settings.bottom]), None
    )


@kind()
def refit(draft: Draft, step: Step) -> None:
    if draft.shared.masks is not None and draft.shared.oriented is None:
        draft.refit(draft.shared.masks)


def areas(corners: Array) -> Array:
    result: Array = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    return result


def barely_visible(boxes: Array, whole_areas: Array, settings: Any) -> Array:
    """Which boxes have less of those areas than a step's `min_visibility` or `min_refit_visibility`."""
    least = settings.min_visibility
    if settings.HasField("min_refit_visibility"):
        least = np.where(boxes["refitted"], settings.min_refit_visibility, least)
    result: Array = areas(boxes["corners"]) + BOX_ROUNDING < least * whole_areas
    return result


@kind()
def sanitize(draft: Draft, step: Step) -> None:
    settings, corners = step.settings, draft.boxes["corners"]
    widths, heights = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    short = np.minimum(widths, heights)
    dropped = short < settings.min_side - BOX_ROUNDING
    if settings.max_aspect_ratio:
        dropped |= np.maximum(widths, heights) - BOX_ROUNDING > settings.max_aspect_ratio * short
    if settings.min_visibility or settings.min_refit_visibility:
        dropped |= barely_visible(draft.boxes, draft.boxes["whole_area"], settings)
    draft.drop_boxes(dropped)
