"""A sample's source as it is stored, and as it is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_server.storage.store import Buffer


@dataclass(frozen=True)
class DecodedSource:
    """Decoded pixels. Arrays are C-contiguous and have the size in `Dataset.decoded_sizes`."""

    # (H, W, 3) BGR: one image for detection, two for stereo and flow.
    images: tuple[NDArray[np.uint8], ...]
    # (1, H, W) positive disparity or (2, H, W) flow, NaN where unknown. None if there is no truth.
    truth: NDArray[np.float32] | None = None
    # The right view's positive disparity, if it was asked for.
    right_truth: NDArray[np.float32] | None = None


class Stored(NamedTuple):
    """A sample's bytes as they were read."""

    files: Sequence[Buffer]  # as from `Dataset.read`
    digests: list[int]  # a hash of each, which is not 0 for the first
