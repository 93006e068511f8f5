"""Moves planes of labels through the layers of their picture, with the same bytes on either device.

A pixel takes the value of the source pixel under its centre, from the last source that covers it. Colour and
erased rectangles change nothing, but a pasted object does. A mixup has the labels of its heavier picture.
Padding gets the kind's fill, also where the picture repeats its edges. `move_plane` in render.cu repeats the
arithmetic exactly.
"""

import math

import numpy as np
from numba import carray

from augfeed_augment.cpu.jit import Array, Record, exact, helper, u64
from augfeed_augment.cpu.simd_memory import pointer
from augfeed_augment.gpu import Launch
from augfeed_augment.labels import LabelKind
from augfeed_augment.program import TensorSpec
from augfeed_augment.steps.layers import MIX, PADDING, SOURCE, STENCIL, TINY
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
def _paint_upright(layer: Record, source: Array, out: Array, fill: int, columns: Array) -> None:
    """As `_paint`, for a layer in which all rows take the same columns, as after a resize, crop or flip."""
    m, crop, bounds = layer["inverse"], layer["crop"], layer["bounds"]
    left, right = bounds[2] + 0, bounds[0] + 0
    for x in range(bounds[0], bounds[2]):
        u = m[0] * (x + 0.5) + (m[2] + TINY)
        if crop[0] <= u <= crop[2] + 2 * TINY:
            columns[x], left, right = min(math.floor(u), crop[2] - 1), min(left, x), x + 1
    _clear(layer, out, fill)
    taken, previous = columns[left:right], -1
    for y in range(bounds[1], bounds[3]):
        v = m[4] * (y + 0.5) + m[5] + TINY
        if crop[1] <= v <= crop[3] + 2 * TINY:
            number, row = min(math.floor(v), crop[3] - 1), out[y, left:right]
            if number == previous:
                _copy(out[y - 1, left:right], row)
            else:
                line = source[number]
                for x in range(len(row)):
                    row[x] = line[taken[x]]
            previous = number


@helper
def _copy(source: Array, target: Array) -> None:
    for x in range(len(target)):
        target[x] = source[x]


@helper
def _multiply(layer: Record, out: Array) -> None:
    factor = layer["values"][0]
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        for x in range(left, right):
            out[y, u64(x)] *= factor


@helper
def _shows_deeper(layer: Record) -> bool:
    return bool(layer["kind"] == STENCIL or (layer["kind"] == MIX and layer["values"][0] > 0.5))


@helper
def _show_deeper(layer: Record, deeper: Array, out: Array) -> None:
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        if layer["kind"] == STENCIL:
            copy_through(layer, y, deeper[y], out[y])
        elif left < right:
            _copy(deeper[y, left:right], out[y, left:right])


@helper
def _clear(layer: Record, out: Array, fill: int) -> None:
    for y in range(layer["bounds"][1], layer["bounds"][3]):
        left, right = span(layer, y)
        row = out[y, left : max(left, right)]
        for x in range(len(row)):
            row[x] = fill


@exact
def _render_jobs(jobs: Array, all_layers: Array, fill: Array) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        size = job["out_height"] + 0, job["out_width"] + 0
        out = carray(pointer(job["output_address"]), size, fill.dtype)
        out.reshape(-1)[:] = fill[0]
        columns = np.empty(size[1], np.uint32)
        layers, deepest = all_layers[job["first"] : job["end"]], 0
        for index in range(len(layers)):
            if _shows_deeper(layers[index]):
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
                source = carray(pointer(layer["image_address"]), source_size, fill.dtype)
                if layer["rotated"] or layer["inverse"][0] == 0:
                    _paint(layer, source, plane, fill[0])
                else:
                    _paint_upright(layer, source, plane, fill[0], columns)
                if layer["values"][0]:
                    _multiply(layer, carray(pointer(np.int64(plane.ctypes.data)), size, np.float32))
            elif _shows_deeper(layer):
                _show_deeper(layer, deeper[depth], plane)
            elif kind in (SOURCE, PADDING):
                _clear(layer, plane, fill[0])
        if job["valid_address"]:
            valid = carray(pointer(job["valid_address"]), size, np.bool_)
            for y in range(size[0]):
                for x in range(size[1]):
                    valid[y, x] = out[y, x] != fill[0]
