"""A dataset's masks and keypoints, which are read only when a job first asks for them."""

import logging
import threading
from collections.abc import Callable, Sequence

import numpy as np

from augfeed_augment.program import Extra, Keypoints, Masks
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.problems import DatasetError, counted, some

from .instances import join_masks, no_masks

logger = logging.getLogger(__name__)

# Gives an index of the same samples and boxes that also holds these extras.
Reopen = Callable[[Extra], Index]


class Extras:
    def __init__(self, indexes: Sequence[Index], reopeners: Sequence[Reopen]) -> None:
        self._indexes, self._reopeners = indexes, reopeners
        self.offered = {extra for index in indexes for extra in index.extras}
        self._lock = threading.Lock()
        self._masks: Masks | None = None
        self._keypoints: Keypoints | None = None

    def masks(self) -> Masks:
        with self._lock:
            if self._masks is None:
                parts = self._parts("masks")
                self._masks = join_masks([part.masks or no_masks(len(part.crowds)) for part in parts])
            return self._masks

    def keypoints(self) -> Keypoints:
        with self._lock:
            if self._keypoints is None:
                self._keypoints = _joined_keypoints(self._parts("keypoints"))
            return self._keypoints

    def _parts(self, extra: Extra) -> list[Index]:
        if extra not in self.offered:
            raise DatasetError(f"{' + '.join(index.title for index in self._indexes)} has no {extra}")
        parts = list(self._indexes)
        for at, index in enumerate(self._indexes):
            if extra in index.extras:
                parts[at] = self._reopeners[at](extra)
            elif boxes := len(index.crowds):
                message = "%s has no %s, so those of its %s are served empty"
                logger.warning(message, index.title, extra, counted(boxes, "box"))
        return parts


def _joined_keypoints(parts: Sequence[Index]) -> Keypoints:
    own = [(part, part.keypoints) for part in parts if part.keypoints]
    counts = {len(keypoints.flipped) for _, keypoints in own}
    namings = {tuple(part.keypoint_names) for part, _ in own if part.keypoint_names}
    swaps = {tuple(keypoints.flipped) for _, keypoints in own if (keypoints.flipped >= 0).all()}
    if len(counts) > 1 or len(namings) > 1 or len(swaps) > 1:
        kinds = (
            f"{part.title} has {some(part.keypoint_names, 4) or len(each.flipped)}" for part, each in own
        )
        raise DatasetError(f"cannot join keypoints that differ in number, names or sides: {'; '.join(kinds)}")
    (count,) = counts
    points = [
        part.keypoints.points if part.keypoints else np.zeros((len(part.crowds), count, 3), np.float32)
        for part in parts
    ]
    return Keypoints(np.concatenate(points), np.array(swaps.pop() if swaps else [-1] * count, np.int64))
