"""A sample's semantic labels or depth as its source has them, for scores at the source's size."""

import numpy as np

from augfeed_augment.addresses import array_at, launch_on
from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import PLANE_OF
from augfeed_augment.program import Annotations, Ragged, TensorSpec, UnfitError


def source_plane_output(annotations: Annotations) -> TensorSpec:
    if not (kind := PLANE_OF.get(annotations.task)):
        raise UnfitError(f"source_labels is for semantic labels and depth, not {annotations.task}: remove it")
    if annotations.stored_sizes is not None and (annotations.stored_sizes != annotations.sizes).any():
        raise UnfitError(
            "source_labels gives labels at their files' size, but max_side shrinks them: drop one"
        )
    return TensorSpec(
        f"source_{kind.name}", "source_plane", np.dtype(kind.dtype), kind.shape, padding=kind.fill
    )


def source_planes(spec: TensorSpec, ids: Array, annotations: Annotations) -> Ragged:
    """The values of these sources, row by row."""
    loaded = annotations.loaded
    assert loaded
    starts = np.append(0, annotations.sizes[ids].prod(axis=1, dtype=np.int64).cumsum())
    values = np.full(starts[-1], spec.padding, spec.dtype)
    with launch_on(loaded.device) as launch:
        for target, address in zip(
            np.split(values, starts[1:-1]), loaded.addresses(ids).tolist(), strict=True
        ):
            if address:
                source = array_at(address, target.shape, spec.dtype, loaded.device)
                (launch.copy if launch else np.copyto)(target, source)
    return Ragged(values, starts)
