"""Moves planes of labels through the layers of their picture, with the same bytes on either device.

A pixel takes the value of the source pixel under its centre, from the last source that covers it. Colour,
erased rectangles and a mixup's partner change nothing, but a pasted object does. Padding gets the kind's
fill, also where the picture repeats its edges. `move_plane` in render.cu repeats the arithmetic exactly.
"""

import math

import numpy as np
from numba import carray

from augfeed_augment.addresses import launch_on
from augfeed_augment.cpu.jit import Array, Record, exact, helper, u64
from augfeed_augment.cpu.simd_memory import pointer
from augfeed_augment.gpu import Gpu
from augfeed_augment.labels import LabelKind
from augfeed_augment.program import TensorSpec
from augfeed_augment.steps.layers import PADDING, SOURCE, STENCIL, TINY
from augfeed_augment.steps.placing import JOB, Placed, span
from augfeed_augment.steps.stencils import address_stencils, copy_through

# The layout of the struct in render.cu. Values are only copied, so the kernels take them as bits.
PLANE_JOB = np.dtype([*JOB.descr, ("valid_address", "i8"), ("fill", "u4"), ("value_bytes", "i4")], align=True)


def plane_outputs(kind: LabelKind, size: tuple[int, int]) -> list[TensorSpec]:
    shape = (1, *size)
    own = TensorSpec(
        kind.name, "truth" if kind.shape else "map", np.dtype(kind.dtype), shape, padding=kind.fill
    )
    return [own, TensorSpec(kind.valid, "valid", np.dtype(np.bool_), shape)] if kind.valid else [own]


def render_plane(kind: LabelKind, placed: Placed, sources: Array, outputs: Array, device: Gpu | None) -> None:
    """From each source's address, or 0 if it has none, to those of each sample's `plane_outputs`."""
    fill = np.array([kind.fill], kind.dtype)
    fill = fill.view(f"u{fill.itemsize}")
    pictures, layers = placed.jobs[-1, :, 0], placed.layers.copy()
    layers["image_address"] = sources[layers["source"]]
    jobs = np.zeros(len(pictures), PLANE_JOB)
    for field in ("first", "end", "out_width", "out_height"):
        jobs[field] = pictures[field]
    jobs["output_address"], jobs["valid_address"] = outputs[:, 0], outputs[:, 1] if kind.valid else 0
    jobs["fill"], jobs["value_bytes"] = fill, fill.itemsize
    with launch_on(device) as launch:
        address_stencils(layers, placed.stencils, launch)
        if launch is None:
            _render_jobs(jobs, layers, fill)
        else:
            launch.run("move_plane", jobs, layers)


@helper
def _paint(layer: Record, source: Array, out: Array, fill: int) -> None:
    m, crop, projective = layer["inverse"], layer["crop"], layer["projective"]
    x0, y0, x1, y1, across, down = crop[0] + 0, crop[1] + 0, crop[2] + 0, crop[3] + 0, m[0], m[3]
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        # TINY settles a centre that lies on the edge between two source pixels.
        first_u, first_v = m[1] * (y + 0.5) + m[2] + TINY, m[4] * (y + 0.5) + m[5] + TINY
        first_divisor = m[7] * (y + 0.5) + m[8]
        left, right = span(layer, y)
        row = out[y]
        for x in range(left, right):
            u, v = across * (x + 0.5) + first_u, down * (x + 0.5) + first_v
            if projective:
                divisor = m[6] * (x + 0.5) + first_divisor
                u, v = u / divisor, v / divisor
            if x0 <= u <= x1 + 2 * TINY and y0 <= v <= y1 + 2 * TINY:
                row[u64(x)] = source[u64(min(math.floor(v), y1 - 1)), u64(min(math.floor(u), x1 - 1))]
            else:
                row[u64(x)] = fill


@helper
def _clear(layer: Record, out: Array, fill: int) -> None:
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        row = out[y]
        for x in range(left, right):
            row[u64(x)] = fill


@exact
def _render_jobs(jobs: Array, all_layers: Array, fill: Array) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        size = job["out_height"] + 0, job["out_width"] + 0
        out = carray(pointer(job["output_address"]), size, fill.dtype)
        out[:] = fill[0]
        layers, deepest = all_layers[job["first"] : job["end"]], 0
        for index in range(len(layers)):
            if layers[index]["kind"] == STENCIL:
                deepest = max(deepest, layers[index]["depth"] + 1)
        deeper = np.full((deepest, size[0], size[1]), fill[0], fill.dtype)
        for index in range(len(layers)):
            layer = layers[index]
            kind, depth = layer["kind"], layer["depth"]
            if depth > deepest:
                continue
            plane = deeper[depth - 1] if depth else out
            if kind == SOURCE and layer["image_address"]:
                source_size = layer["source_size"][1] + 0, layer["source_size"][0] + 0
                _paint(
                    layer, carray(pointer(layer["image_address"]), source_size, fill.dtype), plane, fill[0]
                )
            elif kind == STENCIL:
                for y in range(layer["bounds"][1], layer["bounds"][3]):
                    copy_through(layer, y, deeper[depth, y], plane[y])
            elif kind in (SOURCE, PADDING):
                _clear(layer, plane, fill[0])
        if job["valid_address"]:
            valid = carray(pointer(job["valid_address"]), size, np.bool_)
            for y in range(size[0]):
                for x in range(size[1]):
                    valid[y, x] = out[y, x] != fill[0]
