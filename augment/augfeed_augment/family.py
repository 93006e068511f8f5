"""What the programs of all families share."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.program import Ragged, TensorSpec, UnfitError
from augfeed_protos.v1.recipe_pb2 import PairRecipe

TO_SOURCE = TensorSpec("to_source", "label", np.dtype(np.float32), (2, 3))
PAIR_TASKS: dict[int, str] = {PairRecipe.DISPARITY: "stereo", PairRecipe.FLOW: "flow"}
VIEWS = {"stereo": ("left", "right"), "flow": ("first", "second")}  # the names of a pair's images


def digest(*parts: bytes) -> str:
    """Saved states hold fingerprints that are made of this, so it cannot change."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def own_sources(ids: NDArray[np.int64]) -> Ragged:
    """Each sample is made from one source."""
    return Ragged(ids, np.arange(len(ids) + 1))


def require_crop_fits(crop: Array, sizes: Array, names: Sequence[str]) -> None:
    """Refuses a crop of (height, width) that is larger than any of the images that it would be cut from."""
    small = np.flatnonzero((sizes < crop).any(axis=1))
    if len(small):
        height, width = sizes[small[0]].astype(int)
        others = f" and {len(small) - 1} more" if len(small) > 1 else ""
        raise UnfitError(
            f"the recipe's crop of {crop[1]}x{crop[0]} is larger than sample {names[int(small[0])]!r} "
            f"({width}x{height}){others}: use a recipe with a smaller crop"
        )


def require_sizes(found: Array, planned: Array, role: str) -> None:
    """Kernels address raw memory, so other sizes than the planned ones must stop here."""
    if found.shape != planned.shape or found.tobytes() != planned.astype(found.dtype).tobytes():
        raise ValueError(f"the {role} do not have the sizes that were planned")
