"""A sample's source as it is stored, and as it is decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import DISPARITY, FLOW
from augfeed_server.storage.store import Buffer


@dataclass(frozen=True, slots=True)
class DecodedSource:
    """Decoded pixels. Arrays are C-contiguous and have the size in `Dataset.decoded_sizes`."""

    # (H, W, 3) BGR: one image for detection, two for stereo and flow.
    images: tuple[NDArray[np.uint8], ...]
    # (channels, H, W) for each per-pixel kind that was read and that the sample has. Disparity is positive,
    # and truth is NaN where it is unknown.
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return *self.images, *self.labels.values()

    @property
    def truth(self) -> NDArray[np.float32] | None:
        """A pair's disparity or flow, for its first view."""
        return self.labels.get(DISPARITY.name, self.labels.get(FLOW.name))


class Stored(NamedTuple):
    """A sample's bytes as they were read."""

    files: Sequence[Buffer]  # as from `Dataset.read`
    digests: list[int]  # a hash of each, which is not 0 for the first
    address: int  # of the first, for compiled code
