"""The crop that looks at a picture's semantic labels, and avoids windows that one class fills."""

import numpy as np

from augfeed_augment.addresses import launch_on, output_address
from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_augment.labels import SEMANTIC
from augfeed_augment.program import LoadedPlanes
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.placing import first_pixel, place
from augfeed_augment.steps.planes import render_plane
from augfeed_augment.steps.randomness import whole_between
from augfeed_augment.steps.step import Bound, Step, kind

# Classes are counted on a grid. These are its points along a window, and the most along a picture.
_WINDOW_POINTS, _MOST_POINTS = 32, 512
_IGNORED = int(SEMANTIC.fill)


def _random_crop_bound(bound: Bound, step: Step) -> Bound:
    return Bound.within(min(bound.width, step.size[0]), min(bound.height, step.size[1]), bound.pixels)


@kind(_random_crop_bound)
def random_crop(draft: Draft, step: Step) -> None:
    settings, sizes = step.settings, np.minimum(draft.sizes, step.size)
    trials = settings.trials if settings.HasField("max_class_share") else 0
    draws = draft.uniform(2 * (trials + 1)).reshape(len(draft), -1, 2)
    corners, picks = whole_between(draws, 0, (draft.sizes - sizes)[:, None]), np.zeros(len(draft), np.int64)
    has_choice = draft.active & (sizes < draft.sizes).any(axis=1)
    # The labels are not there yet when the planner only asks which sources a sample needs.
    if trials and draft.shared.loaded and has_choice.any():
        grids = np.minimum(
            np.ceil(draft.sizes / sizes * _WINDOW_POINTS), np.minimum(draft.sizes, _MOST_POINTS)
        )
        labels, starts = _labels_on(grids, draft.only(has_choice), draft.shared.loaded)
        windows = np.dstack([corners, corners + sizes[:, None]]) * np.tile(grids / draft.sizes, 2)[:, None]
        picks = _first_balanced(labels, starts, grids, windows, settings.max_class_share)
    draft.crop(corners[np.arange(len(draft)), picks], sizes, None)


def _labels_on(grids: Array, draft: Draft, loaded: LoadedPlanes) -> tuple[Array, Array]:
    """The active pictures' labels at these sizes, one after another, and where each starts."""
    draft.resize(grids)
    starts = np.append(0, (grids.prod(axis=1) * draft.active).cumsum()).astype(np.int64)
    labels, sources = np.empty(starts[-1], np.uint8), loaded.addresses(draft.shared.ids.ravel())
    with launch_on(loaded.device) as launch:
        render_plane(
            SEMANTIC, place(draft), sources, output_address(labels, launch) + starts[:-1, None], launch
        )
    return labels, starts


@helper
def _is_balanced(labels: Array, width: int, window: Array, max_share: float, counts: Array) -> bool:
    for value in range(len(counts)):
        counts[value] = 0
    for y in range(first_pixel(window[1]), first_pixel(window[3])):
        for value in labels[y * width + first_pixel(window[0]) : y * width + first_pixel(window[2])]:
            counts[value] += 1
    most, total = 0, 0
    for value in range(_IGNORED):
        most, total = max(most, counts[value]), total + counts[value]
    return most < max_share * total


@kernel(gil=True)
def _first_balanced(labels: Array, starts: Array, grids: Array, windows: Array, max_share: float) -> Array:
    """For each picture, the first of its windows that is balanced, or else the last."""
    picks, counts = np.zeros(len(grids), np.int64), np.empty(_IGNORED + 1, np.int64)
    for n in range(len(grids)):
        own, width = labels[starts[n] : starts[n + 1]], int(grids[n, 0])
        while len(own) and picks[n] < windows.shape[1] - 1:
            if _is_balanced(own, width, windows[n, picks[n]], max_share, counts):
                break
            picks[n] += 1
    return picks
