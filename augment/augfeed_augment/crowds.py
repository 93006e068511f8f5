"""Tells a trainer which of its difficult boxes are crowds, since COCO's scoring treats only those apart."""

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Annotations, TensorSpec

CROWDS = TensorSpec("coco.crowds", "label", np.dtype(np.bool_), per_box=True)


def distinct_crowds(annotations: Annotations) -> NDArray[np.bool_] | None:
    """Whether each box is a crowd. None where `difficult` says that already, as it does for COCO."""
    crowds = annotations.crowds
    return None if crowds is None or np.array_equal(crowds, annotations.boxes.difficult) else crowds
