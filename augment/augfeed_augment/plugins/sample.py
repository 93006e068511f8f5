"""What a pixel step edits."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from augfeed_augment.plugins.picture import as_index

_PER_BOX = ("boxes", "labels", "difficult", "box_source", "masks", "keypoints")


@dataclass(slots=True)
class Sample:
    """One finished picture. Change its arrays in place, or replace them."""

    image: NDArray[np.uint8]  # (H, W, 3), in the recipe's order of channels
    boxes: NDArray[np.float64]  # (M, 4): x0, y0, x1, y1 in pixels
    labels: NDArray[np.int64]  # (M,)
    difficult: NDArray[np.bool_]  # (M,)
    box_source: NDArray[np.int64]  # (M,)
    masks: NDArray[np.bool_] | None  # (M, H, W), if the job asked for them
    keypoints: NDArray[np.float64] | None  # (M, K, 3): x and y in pixels, and visibility; likewise
    flipped_keypoints: NDArray[np.int64] | None  # (K,): the row that each takes in a mirror image, if known
    epoch: int
    has_mask: NDArray[np.bool_] | None = None  # (M,), with `masks`: false where the dataset has none
    # The job's other kinds of label, by name. Points are in pixels, and planes have the image's size.
    box_labels: dict[str, NDArray[Any]] = field(default_factory=dict)
    pixel_labels: dict[str, NDArray[Any]] = field(default_factory=dict)
    fields: dict[str, NDArray[Any]] = field(default_factory=dict)  # each (M,): those that the job asked for
    box_index: NDArray[np.int64] | None = None  # (M,)

    def keep(self, chosen: ArrayLike) -> Self:
        """Drops all other boxes, with all that belongs to them. Takes a bool for each box, or indices."""
        index = as_index(chosen)
        for name in ("has_mask", "box_index"):  # a step that adds boxes need not know of these
            if (array := getattr(self, name)) is not None:
                setattr(self, name, array[index] if len(array) == len(self.labels) else None)
        for name in _PER_BOX:
            if (array := getattr(self, name)) is not None:
                setattr(self, name, array[index])
        self.box_labels = {name: array[index] for name, array in self.box_labels.items()}
        self.fields = {name: array[index] for name, array in self.fields.items()}
        return self
