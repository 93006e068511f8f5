"""The steps that hold other steps: a choice, a plug-in, and those that bring in partners."""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import PLANE_OF
from augfeed_augment.plugins.registry import find_step
from augfeed_augment.steps.crops import areas, barely_visible
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.geometry import fit
from augfeed_augment.steps.layers import KEEP_CUT_BOXES
from augfeed_augment.steps.randomness import between, symmetric_beta, whole_between
from augfeed_augment.steps.step import Bound, Partner, Step, bound_after, kind, run

# Whether each tile of a mosaic lies left of the centre, and whether above it.
_QUADRANTS = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
_CUTMIX_TRIALS = 3


def _draft_of(partner: Partner, draft: Draft) -> Draft:
    other = Draft(draft.shared, partner.slot, draft.active)
    run(other, partner.steps)
    return other


def partner_of(draft: Draft, step: Step) -> Draft:
    """The step's only partner, at the picture's size."""
    other = _draft_of(step.partners[0], draft)
    other.resize(draft.sizes)
    return other


@kind(lambda bound, step: Bound.union(*(bound_after(bound, steps) for steps in step.lists)))
def one_of(draft: Draft, step: Step) -> None:
    limits = np.cumsum([choice.weight for choice in step.settings.choices])
    picks, active = limits.searchsorted(draft.uniform(1)[:, 0] * limits[-1], side="right"), draft.active
    for index, steps in enumerate(step.lists):
        draft.active = active & (picks == index)
        run(draft, steps)


@kind(lambda _, step: bound_after(Bound.exactly(*2 * step.size), step.lists[0]))
def mosaic(draft: Draft, step: Step) -> None:
    centres = np.floor(between(draft.uniform(2), 0.5, 1.5) * step.size)
    flags = KEEP_CUT_BOXES * step.settings.keep_cut_boxes
    if step.settings.fit:
        fit(draft, step)
    draft.crop(draft.sizes - centres, 2 * step.size, step.fill, flags)
    for partner, quadrant in zip(step.partners, _QUADRANTS[1:], strict=True):
        tile = _draft_of(partner, draft)
        if step.settings.fit:
            fit(tile, step)
        tile.crop(tile.sizes * quadrant - centres, 2 * step.size, None, flags)
        draft.paste(tile)
    if step.settings.reset_visibility:
        boxes = draft.boxes
        np.copyto(boxes["whole_area"], areas(boxes["corners"]), where=draft.active[boxes["owner"]])
    run(draft, step.lists[0])


def _plugin_bound(bound: Bound, step: Step) -> Bound:
    most = step.settings.max_size
    if not most and find_step(step.settings.use).step.edits_pixels:
        return bound
    width, height = (most[0], most[-1]) if most else (0, 0)
    return Bound.within(
        max(bound.width, width), max(bound.height, height), math.inf if most else bound.pixels
    )


@kind(_plugin_bound)
def plugin(draft: Draft, step: Step) -> None:
    if draft.shared.run_plugin:
        draft.shared.run_plugin(draft, step)


@kind()
def mixup(draft: Draft, step: Step) -> None:
    settings = step.settings
    shares = draft.uniform(1) if settings.beta == 1 else symmetric_beta(draft.uniform(2), settings.beta)
    draft.blend(partner_of(draft, step), between(shares, settings.low, settings.high))


def _free_rectangles(draft: Draft) -> tuple[Array, Array]:
    """For each picture, the first of a few rectangles that overlaps no box, and whether there is one."""
    draws, sizes = draft.uniform(3 * _CUTMIX_TRIALS).reshape(-1, _CUTMIX_TRIALS, 3), draft.sizes[:, None]
    reach = np.floor(sizes * np.sqrt(1 - draws[..., :1])) // 2
    centres = whole_between(draws[..., 1:], 0, sizes - 1)
    starts, ends = np.maximum(centres - reach, 0), np.minimum(centres + reach, sizes)
    boxes = draft.boxes.compress(draft.boxes["kept"])
    owners, corners = boxes["owner"], boxes["corners"][:, None]
    overlaps = np.minimum(ends[owners], corners[..., 2:]) > np.maximum(starts[owners], corners[..., :2])
    free = (starts < ends).all(axis=2)
    rows, trials = overlaps.all(axis=2).nonzero()
    free[owners[rows], trials] = False
    return np.dstack([starts, ends])[np.arange(len(draft)), free.argmax(axis=1)], free.any(axis=1)


@kind()
def cutmix(draft: Draft, step: Step) -> None:
    rectangles, found = _free_rectangles(draft)
    other, corners = partner_of(draft, step), rectangles[:, :2]
    whole_areas = areas(other.boxes["corners"])
    other.crop(corners, rectangles[:, 2:] - corners, None)
    other.crop(-corners, draft.sizes, None)
    other.drop_boxes(barely_visible(other.boxes, whole_areas, step.settings))
    if draft.shared.annotations.task not in PLANE_OF:  # there, any rectangle brings labels
        found &= np.bincount(other.boxes["owner"][other.boxes["kept"]], minlength=len(draft)) > 0
    draft.paste(other.only(found & draft.active))
