"""The steps that paste objects through their masks.

The picture that they come from, the donor, is painted one deeper, and each object is a stencil over it.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, kernel
from augfeed_augment.program import Masks
from augfeed_augment.steps.composing import partner_of
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.geometry import mirror
from augfeed_augment.steps.layers import STENCIL, TINY
from augfeed_augment.steps.step import Step, kind
from augfeed_augment.steps.tables import joined

_MARGIN = 2  # pixels of the donor around a box, for the filter and for a mask that sticks out


@kind()
def copy_paste(draft: Draft, step: Step) -> None:
    if (masks := draft.shared.masks) is not None:
        _paste_objects(draft, partner_of(draft, step), masks, step)


@kind()
def mirror_paste(draft: Draft, step: Step) -> None:
    if (masks := draft.shared.masks) is not None:
        donor = draft.only(draft.active)
        donor.layers["tile"] += draft.tiles
        donor.boxes["tile"] += draft.tiles
        donor.tiles *= 2
        mirror(donor, 0)
        _paste_objects(draft, donor, masks, step)


def _paste_objects(draft: Draft, donor: Draft, masks: Masks, step: Step) -> None:
    own = draft.boxes.compress(draft.boxes["kept"])
    offered = donor.boxes.compress(donor.boxes["kept"] & masks.given(donor.boxes["row"]))
    covers = _covers(offered, own, _starts(own, draft))
    eligible = covers < step.settings.max_cover
    offered, covers = offered.compress(eligible), covers[eligible]
    offered = offered[np.lexsort((covers, offered["owner"]))]
    starts, owners = _starts(offered, draft), offered["owner"]
    wanted = np.rint(step.settings.share * np.diff(starts))
    donor.boxes = offered.compress(np.arange(len(offered)) - starts[owners] < wanted[owners])

    _narrow(donor.layers, donor.boxes, _starts(donor.boxes, draft))
    stencils = donor.layers[donor.source_layers(donor.boxes)]
    stencils["kind"], stencils["box"], stencils["depth"] = STENCIL, donor.boxes["row"], 0
    donor.layers["depth"] += 1
    donor.layers = joined(donor.layers, stencils)
    draft.paste(donor.only(wanted > 0))


def _starts(boxes: Array, draft: Draft) -> Array:
    """Where each sample's boxes start, and the last one's end."""
    starts: Array = boxes["owner"].searchsorted(np.arange(len(draft) + 1))
    return starts


@helper
def _overlap(one: Array, other: Array) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    return float(max(width, 0.0) * max(min(one[3], other[3]) - max(one[1], other[1]), 0.0))


@kernel
def _covers(offered: Array, own: Array, starts: Array) -> Array:
    """The largest share of a picture's own box that each offered one covers, or 1 if it has no box."""
    covers = np.zeros(len(offered))
    for index in range(len(offered)):
        n, corners = offered[index]["owner"], offered[index]["corners"]
        covers[index] = starts[n] == starts[n + 1]
        for row in range(starts[n], starts[n + 1]):
            box = own[row]["corners"]
            covers[index] = max(covers[index], _overlap(corners, box) / max(_overlap(box, box), TINY))
    return covers


@kernel
def _narrow(layers: Array, boxes: Array, starts: Array) -> None:
    """Cuts each layer to the bounds of the boxes on it, so that little is read or painted in vain."""
    bounds = np.empty(4)
    for index in range(len(layers)):
        n, clip = layers[index]["owner"], layers[index]["clip"]
        bounds[0], bounds[1], bounds[2], bounds[3] = clip[2], clip[3], clip[0], clip[1]
        for row in range(starts[n], starts[n + 1]):
            box = boxes[row]["corners"]
            if _overlap(box, clip) > TINY:
                for axis in range(2):
                    bounds[axis] = min(bounds[axis], box[axis] - _MARGIN)
                    bounds[axis + 2] = max(bounds[axis + 2], box[axis + 2] + _MARGIN)
        for axis in range(2):
            clip[axis], clip[axis + 2] = max(clip[axis], bounds[axis]), min(clip[axis + 2], bounds[axis + 2])
