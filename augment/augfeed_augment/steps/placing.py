"""Turns a finished draft into what the CPU and CUDA kernels both read: jobs, and the layers that show."""

import functools
import math
from typing import NamedTuple

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, inlined, kernel
from augfeed_augment.steps.draft import PROBE_SIDE, Draft
from augfeed_augment.steps.layers import SOURCE, STENCIL, TINY, VALUES, invert, is_rotated
from augfeed_augment.steps.mapping import is_projective
from augfeed_augment.steps.tables import joined

# These two have the layouts of the structs in render.cu. Pairs are (x, y).
JOB = np.dtype(
    [
        ("output_address", "i8"),
        ("first", "i4"),  # its rows of the layers
        ("end", "i4"),
        ("out_width", "i4"),  # 0 for a probe that nothing reads
        ("out_height", "i4"),
    ],
    align=True,
)
PLACED_LAYER = np.dtype(
    [
        ("image_address", "i8"),
        ("first_byte", "i8"),  # of a stencil, in `Placed.stencils`
        ("inverse", "f8", 9),  # from the output's pixels to its own
        # If rotated, it lies in two bands, and in perspective in four that are open on one side. Each is
        # where it starts and ends on row 0, and its slope.
        ("bands", "f8", (4, 3)),
        ("values", "f4", VALUES),
        ("reach", "f4", 2),  # the filter's radius, in its own pixels
        ("bounds", "i4", 4),  # the output pixels that it may paint
        ("crop", "i4", 4),  # the source pixels that it may read
        ("taps", "i4", 2),  # along its own axes; 0 if it is rotated, which takes the bilinear sampler
        ("source_size", "i4", 2),
        ("kind", "i4"),
        ("depth", "i4"),
        ("source", "i4"),
        ("view", "i4"),
        ("rotated", "i4"),
        ("projective", "i4"),
        ("grid", "i4"),  # if rotated: the bilinear samples that a pixel averages, on each axis
        ("first_mean", "i4"),  # the probe jobs whose means it averages
        ("end_mean", "i4"),
    ],
    align=True,
)
_MOST_GRID = 8


class Placed(NamedTuple):
    jobs: Array  # (probes + 1, samples, views); the last are the outputs
    layers: Array
    shown: Array  # (samples, slots): the sources to read, which always include a sample's own
    matrices: Array  # (samples, views, tiles, 9): from each source's pixels to the output's
    inverses: Array
    rows: Array  # (samples, views, tiles): each source's row of `layers`, or -1 if it does not show
    drafted: Array  # each of `layers` as the draft had it
    stencils: Array = np.zeros(0, np.uint8)  # their bits, once they are filled


def place(draft: Draft) -> Placed:
    shared = draft.shared
    draft.layers["stage"] = len(shared.probes)
    layers = functools.reduce(joined, [*shared.probes, draft.layers])
    jobs = np.zeros((len(shared.probes) + 1, len(draft), shared.views), JOB)
    numbers = (layers["stage"] * len(draft) + layers["owner"]) * shared.views + layers["view"]
    source_sizes = shared.annotations.sizes[shared.ids].astype(np.int32)
    order = numbers.argsort(kind="stable")
    return Placed(jobs, *_place(layers, order, draft.sizes, source_sizes, draft.tiles, jobs))


@inlined
def first_pixel(edge: float) -> int:
    """The first pixel whose centre is not before this edge."""
    return math.ceil(min(max(edge - 0.5, -1.0), 1e9))


@inlined
def span(layer: Record, y: int) -> tuple[int, int]:
    """The pixels of an output row that a layer covers. The end may lie before the start."""
    bounds, bands = layer["bounds"], layer["bands"]
    start, end = bounds[0] + 0, bounds[2] + 0
    if y < bounds[1] or y >= bounds[3]:
        end = start
    elif layer["rotated"]:
        for band in range(2 + 2 * layer["projective"]):
            shift = bands[band, 2] * y
            start = max(start, first_pixel(bands[band, 0] + shift))
            end = min(end, first_pixel(bands[band, 1] + shift))
    return start, end


@helper
def _set_open_bands(crop: Array, inverse: Array, bands: Array) -> None:
    """A pixel lies within a side of the crop if across * x + down * y + start is not negative."""
    for side in range(4):
        own, sign = 3 * (side & 1), 1 - (side & 2)
        across = sign * (inverse[own] - crop[side] * inverse[6])
        down = sign * (inverse[own + 1] - crop[side] * inverse[7])
        start = sign * (inverse[own + 2] - crop[side] * inverse[8]) + down / 2
        if abs(across) < 1e-9 * abs(down):  # a side that runs along the rows gets the least of slopes
            across = 1e-9 * abs(down)
        bands[side, 0], bands[side, 1], bands[side, 2] = -np.inf, np.inf, -down / across
        bands[side, int(across < 0)] = -start / across


@helper
def _set_outline(layer: Record, out: Record) -> bool:
    """Returns whether it covers any pixel."""
    bounds, bands, inverse, crop = out["bounds"], out["bands"], out["inverse"], layer["crop"]
    for side in range(4):
        bounds[side] = first_pixel(layer["clip"][side] - TINY)
    out["rotated"], out["projective"] = is_rotated(layer["matrix"]), is_projective(layer["matrix"])
    if out["projective"]:
        _set_open_bands(crop, inverse, bands)
    for axis in range(2 * (out["rotated"] - out["projective"])):
        across, down = inverse[3 * axis], inverse[3 * axis + 1]
        start = inverse[3 * axis + 2] + down / 2
        if abs(across) < 1e-9 * abs(down):  # the band runs along the rows, and the bounds hold it
            bands[axis, 0], bands[axis, 1] = -1e9, 1e9
            continue
        one, other = (crop[axis] - start) / across, (crop[axis + 2] - start) / across
        bands[axis, 0], bands[axis, 1], bands[axis, 2] = min(one, other), max(one, other), -down / across
    for y in range(bounds[1], bounds[3]):
        left, right = span(out, y)
        if left < right:
            return True
    return False


@helper
def _set_crop(layer: Record, size: Array, out: Record) -> None:
    crop = out["crop"]
    for axis in range(2):
        length = out["source_size"][axis] = size[1 - axis]
        crop[axis] = min(math.floor(layer["crop"][axis] + TINY), length - 1)
        crop[axis + 2] = max(math.ceil(layer["crop"][axis + 2] - TINY), crop[axis] + 1)


@helper
def _set_sampling(layer: Record, out: Record) -> None:
    inverse, crop = out["inverse"], out["crop"]
    upright = not out["rotated"]
    for axis in range(2):
        step = math.sqrt(
            inverse[3 * axis] * inverse[3 * axis] + inverse[3 * axis + 1] * inverse[3 * axis + 1]
        )
        reach = out["reach"][axis] = max(step, 1.0) if layer["smooth"] else 1.0
        out["taps"][axis] = min(math.ceil(2 * reach - TINY), crop[axis + 2] - crop[axis]) * upright
        out["grid"] = max(out["grid"], min(math.floor(reach + 0.5), _MOST_GRID))


@kernel(gil=True)
def _place(
    layers: Array, order: Array, sizes: Array, source_sizes: Array, tiles: int, jobs: Array
) -> tuple[Array, ...]:
    (stages, samples, views), slots = jobs.shape, source_sizes.shape[1]
    placed, shown = np.zeros(len(layers), PLACED_LAYER), np.zeros((samples, slots), np.bool_)
    matrices, inverses = np.zeros((samples, views, tiles, 9)), np.zeros((samples, views, tiles, 9))
    rows, drafted, count = np.empty((samples, views, tiles), np.int64), np.empty_like(layers), 0
    rows[:] = -1
    for index in order:
        layer, out = layers[index], placed[count]
        n, view, slot, is_output = layer["owner"], layer["view"], layer["slot"], layer["stage"] == stages - 1
        job, tile = jobs[layer["stage"], n, view], layer["tile"]
        if job["out_width"] == 0:
            job["out_width"] = sizes[n, 0] if is_output else PROBE_SIDE
            job["out_height"] = sizes[n, 1] if is_output else PROBE_SIDE
            job["first"] = job["end"] = count
        shown[n, 0] = True
        invert(layer["matrix"], out["inverse"])
        if is_output and layer["kind"] == SOURCE:
            for k in range(9):
                matrices[n, view, tile, k], inverses[n, view, tile, k] = layer["matrix"][k], out["inverse"][k]
        if not _set_outline(layer, out):
            continue
        out["kind"], out["depth"], out["view"] = layer["kind"], layer["depth"], view
        out["first_mean"] = (layer["probe"] * samples + n) * views + (0 if layer["shares_mean"] else view)
        out["end_mean"] = out["first_mean"] + (views if layer["shares_mean"] else 1)
        out["source"] = n * slots + slot
        for k in range(VALUES):
            out["values"][k] = layer["values"][k]
        if layer["kind"] == SOURCE or layer["kind"] == STENCIL:
            _set_crop(layer, source_sizes[n, slot], out)
        if layer["kind"] == SOURCE:
            _set_sampling(layer, out)
            shown[n, slot] = True
            if is_output:
                rows[n, view, tile] = count
        drafted[count] = layer
        count += 1
        job["end"] = count
    return placed[:count], shown, matrices, inverses, rows, drafted[:count]
