"""The CPU's kernel for the jobs of truth.py, a row at a time. truth.cu repeats its arithmetic exactly."""

import math

import numpy as np
from numba import carray

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel, u32, u64
from augfeed_augment.cpu.simd import LANES, absolute, from_bits, where
from augfeed_augment.cpu.simd_memory import (
    gather_pairs,
    load,
    pointer,
    prefetch,
    scratch_rows,
    store,
    store_output,
)


@helper
def _locate(job: Record, axis: int, pixel: int) -> tuple[int, float]:
    """An output pixel's first source pixel on one axis, and a number that is NaN outside the window.

    For dense truth that is the share of the next source pixel, and for sparse truth how many it holds.
    """
    low, high = job["crop"][axis] + 0, job["crop"][axis + 2] + 0
    step, start = job["step"][axis], job["start"][axis] - 0.5
    if pixel < job["window"][axis] or pixel >= job["window"][axis + 2]:
        return low, f32(math.nan)
    if job["sparse"]:
        # Neighbours work out the edge between them alike, so no point goes to both.
        one = min(max(math.ceil(step * pixel + start), low), high)
        other = min(max(math.ceil(step * (pixel + 1) + start), low), high)
        return min(one, other), f32(abs(other - one))
    centre = min(max(step * (pixel + 0.5) + start, float(low)), high - 1.0)
    return math.floor(centre), f32(centre - math.floor(centre))


@helper
def _blend_rows(plane: Array, top: int, share: float, first: int, end: int, line: Array) -> None:
    """The next row is read only if it has a share, since it may be unknown or not exist."""
    upper, lower, own = plane[top][first:end], plane[top + (share > 0)][first:end], line[first:]
    for x in range(0, len(upper), LANES):
        prefetch(upper, 3 * plane.shape[1] + x)
    for x in range(len(upper)):
        own[x] = upper[x] + share * (lower[x] - upper[x])


@helper
def _interpolate(line: Array, starts: Array, shares: Array, width: int, values: Array) -> None:
    for x in range(0, width, LANES):
        left_bits, right_bits = gather_pairs(line, 0, starts, x)
        left, right, share = from_bits(left_bits), from_bits(right_bits), load(shares, x)
        store(values, x, where(share == 0, left, left + share * (right - left)))


@helper
def _scatter(line: Array, starts: Array, counts: Array, most: int, width: int, values: Array) -> None:
    """Lays the known points of one source row over `values`."""
    for tap in range(0, most, 2):
        for x in range(0, width, LANES):
            left_bits, right_bits = gather_pairs(line, tap, starts, x)
            left, right, count = from_bits(left_bits), from_bits(right_bits), load(counts, x)
            value = where((count > tap) & (absolute(left) < math.inf), left, load(values, x))
            store(values, x, where((count > tap + 1) & (absolute(right) < math.inf), right, value))


@helper
def _finish(job: Record, us: Array, vs: Array, out_us: Array, out_vs: Array, valid: Array) -> None:
    """Disparity is both u and v."""
    across, down, limit = job["factors"][0], job["factors"][1], job["limit"]
    for x in range(0, len(valid), LANES):
        u, v = load(us, x) * across, load(vs, x) * down
        known = (absolute(u) < limit) & (absolute(v) < limit)
        store_output(out_us, x, where(known, u, 0))
        store_output(out_vs, x, where(known, v, 0))
        store_output(valid, x, known)


@helper
def _render(job: Record, source: Array, out: Array, valid: Array, scratch: tuple[Array, ...]) -> None:
    starts, amounts, line, values = scratch
    (channels, height, width), first, end, most = out.shape, source.shape[2], 0, 0
    for x in range(width):
        start, amount = _locate(job, u64(0), x)
        starts[x], amounts[x] = start, amount
        if amount >= 0:
            count = int(amount) if job["sparse"] else 2
            first, end, most = min(first, start), max(end, start + count), max(most, count)
    for y in range(height):
        top, amount = _locate(job, u64(1), y)
        for channel in range(channels):
            plane, own = source[channel], values[channel]
            if not job["sparse"] and amount >= 0:
                _blend_rows(plane, top, amount, first, end, line)
                _interpolate(line, starts, amounts, width, own)
                continue
            for x in range(width):
                own[x] = math.nan
            for row in range(top, top + int(amount) if amount > 0 else top):
                _blend_rows(plane, row, f32(0), first, end, line)
                _scatter(line, starts, amounts, most, width, own)
        _finish(job, values[0], values[channels - 1], out[0, y], out[channels - 1, y], valid[y])


@kernel
def render_jobs(jobs: Array) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        channels, width, height = job["channels"] + 0, job["out_width"] + 0, job["out_height"] + 0
        source_shape = channels, job["source_size"][1] + 0, job["source_size"][0] + 0
        rows = scratch_rows(u32(3), width)
        # A pixel that holds fewer points than the others still reads as many, so the line is longer.
        line = scratch_rows(u32(1), 2 * source_shape[2])[0]
        _render(
            job,
            carray(pointer(job["source_address"]), source_shape, np.float32),
            carray(pointer(job["output_address"]), (channels, height, width), np.float32),
            carray(pointer(job["valid_address"]), (height, width), np.bool_),
            (np.zeros(width + LANES, np.uint32), rows[2], line, rows),
        )
