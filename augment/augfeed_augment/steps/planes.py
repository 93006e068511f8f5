"""Moves planes of labels through the layers of their picture, with the same bytes on either device.

A pixel takes the value of the source pixel under its centre, from the last source that covers it. Colour and
erased rectangles change nothing, but a pasted object does. A mixup has the labels of its heavier picture.
Padding gets the kind's fill, also where the picture repeats its edges. `move_plane` in render.cu repeats the
arithmetic of cpu_planes.py exactly.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import Launch
from augfeed_augment.labels import LabelKind
from augfeed_augment.program import TensorSpec
from augfeed_augment.steps.cpu_planes import render_jobs
from augfeed_augment.steps.layers import SOURCE
from augfeed_augment.steps.placing import JOB, Placed
from augfeed_augment.steps.stencils import address_stencils

# The layout of the struct in render.cu. Values are only copied, so the kernels take them as bits.
PLANE_JOB = np.dtype([*JOB.descr, ("valid_address", "i8"), ("fill", "u4"), ("value_bytes", "i4")], align=True)


def plane_outputs(kind: LabelKind, size: tuple[int, int]) -> list[TensorSpec]:
    shape = (1, *size)
    own = TensorSpec(
        kind.name, "truth" if kind.shape else "map", np.dtype(kind.dtype), shape, padding=kind.fill
    )
    return [own, TensorSpec(kind.valid, "valid", np.dtype(np.bool_), shape)] if kind.valid else [own]


def zooms_of(placed: Placed) -> Array:
    """By how much each of the layers enlarges its source. In perspective, that is taken at its centre."""
    m, bounds = placed.layers["inverse"].T, placed.layers["bounds"].T
    divisors = m[6] * (bounds[0] + bounds[2]) / 2 + m[7] * (bounds[1] + bounds[3]) / 2 + m[8]
    volumes = (m[:3] * np.cross(m[3:6], m[6:], axis=0)).sum(axis=0)
    zooms: Array = np.sqrt(np.abs(divisors * divisors * divisors / volumes))
    return zooms


def render_plane(
    kind: LabelKind,
    placed: Placed,
    sources: Array,
    outputs: Array,
    launch: Launch | None,
    factors: Array | None = None,
) -> None:
    """From each source's address, or 0 if it has none, to those of each sample's `plane_outputs`.

    With `factors`, the float32 values that each layer shows are multiplied by its own.
    """
    fill = np.array([kind.fill], kind.dtype)
    fill = fill.view(f"u{fill.itemsize}")
    pictures, layers = placed.jobs[-1, :, 0], placed.layers.copy()
    layers["image_address"] = sources[layers["source"]]
    if factors is not None:  # a source's values are otherwise 0
        np.copyto(layers["values"][:, 0], factors, where=layers["kind"] == SOURCE)
    jobs = np.zeros(len(pictures), PLANE_JOB)
    for field in ("first", "end", "out_width", "out_height"):
        jobs[field] = pictures[field]
    jobs["output_address"], jobs["valid_address"] = outputs[:, 0], outputs[:, 1] if kind.valid else 0
    jobs["fill"], jobs["value_bytes"] = fill, fill.itemsize
    address_stencils(layers, placed.stencils, launch)
    if launch is None:
        render_jobs(jobs, layers, fill)
    else:
        launch.run("move_plane", jobs, layers)
