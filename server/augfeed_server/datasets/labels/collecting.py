"""The masks and keypoints of vetted samples, as columns of their index."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Keypoints, Masks
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.index.vetting import Vetted
from augfeed_server.datasets.problems import DatasetError, counted
from augfeed_server.datasets.reader import Annotated, Entry, Listing, Request

from .boxes import Boxes
from .instances import flatten_keypoints, flatten_masks, has_mask, stray_outlines


def collect_masks(
    entries: Sequence[Entry], samples: Sequence[Vetted], boxes: Boxes, classes: ClassList, request: Request
) -> Masks:
    masks = flatten_masks([mask for sample in samples for mask in sample.masks], _frames(samples, boxes))
    request.account.wholes[Code.MASK_OUTSIDE_BOX] = int(has_mask(masks).sum())
    for rows, what, code in (
        (np.flatnonzero(~has_mask(masks)), "box without a mask gets an empty one", Code.MISSING_LABEL),
        (stray_outlines(masks, boxes), "mask lies far outside its box", Code.MASK_OUTSIDE_BOX),
    ):
        if len(rows):
            entry = entries[int(np.searchsorted(boxes.offsets, rows[0], "right")) - 1]
            assert isinstance(entry, Annotated)
            message = f"{what}: {counted(len(rows), 'box')}, first in {entry.name}"
            request.note(entry.label_file, message, code, len(rows))
    return masks


def collect_keypoints(
    samples: Sequence[Vetted], boxes: Boxes, listing: Listing, request: Request
) -> Keypoints:
    rows = [row for sample in samples for row in sample.keypoints]
    keypoints = flatten_keypoints(rows, _frames(samples, boxes), listing.flipped)
    count = counted(len(keypoints.flipped), "keypoint")
    if given := request.options.swaps("flip_idx"):
        if len(given) != len(keypoints.flipped):
            raise DatasetError(f"option flip_idx has {len(given)} rows, but the dataset has {count}")
        keypoints.flipped[:] = given
    elif (keypoints.flipped < 0).any():
        cause = f"the option flip_idx gives the row that each of the {count} takes, such as 0,2,1"
        request.note(
            request.labels or request.path,
            f"keypoints of unknown sides cannot be flipped: {cause}",
            Code.UNKNOWN_SIDES,
        )
    return keypoints


def _frames(samples: Sequence[Vetted], boxes: Boxes) -> NDArray[np.float32]:
    """For each box, the width and height that its corners were divided by."""
    frames = np.array([sample.frame for sample in samples], np.float32).reshape(-1, 2)
    return np.repeat(frames[:, ::-1], np.diff(boxes.offsets), axis=0)
