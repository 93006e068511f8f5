"""Shrinks masks, and joins those of a picture into an index map. No mask is ever filled at full size.

Shrinking is OpenCV's linear resize of a mask of 0 and 1. So a pixel depends on 2 x 2 pixels, its taps.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from augfeed_augment.cpu.jit import Array, f32, helper, kernel, u64
from augfeed_augment.mask_spans import COUNTS, SPANS, WINDOWS, add_span, by_sample, resized
from augfeed_augment.program import Plan, Ragged, TensorSpec
from augfeed_protos.v1.steps_pb2 import ReducedMasks

_RUNS = TensorSpec("index_runs", "index_runs", np.dtype(np.int32), (2,))
_ONE = 2048  # OpenCV's weights have 11 bits
_FIRST_TAP, _WEIGHT, _BEFORE = range(3)  # the rows of an axis's table


def mask_outputs(settings: ReducedMasks | None) -> tuple[TensorSpec, ...]:
    if settings is None:
        return WINDOWS, COUNTS, SPANS
    windows = dataclasses.replace(WINDOWS, ratio=settings.ratio)
    return (windows, _RUNS) if settings.index_map else (windows, COUNTS, SPANS)


def reduce_masks(plan: Plan, outputs: Sequence[TensorSpec], settings: ReducedMasks) -> Plan:
    """A new plan. A mask that shrinking empties keeps its box, and a window that says that it has a mask."""
    labels, owners = dict(plan.labels), plan.labels["box_image"]
    full = labels[WINDOWS.name], labels.pop(COUNTS.name), plan.ragged[SPANS.name].values
    labels[WINDOWS.name], counts, spans, areas = _shrink(*full, owners, plan.sizes, settings.ratio)
    if not settings.index_map:
        ragged = {SPANS.name: by_sample(spans, counts, owners, len(plan.sizes))}
        return plan._replace(labels=labels | {COUNTS.name: counts}, ragged=ragged)
    order = np.lexsort((-areas, areas > 0, owners))  # Ultralytics puts empty masks first
    labels |= {spec.name: labels[spec.name][order] for spec in outputs if spec.per_box}
    runs = _index_runs(counts, spans, order, owners, np.maximum(plan.sizes // settings.ratio, 1))
    return plan._replace(labels=labels, ragged={_RUNS.name: Ragged(*runs)})


@helper
def _set_taps(length: int, ratio: int, table: Array) -> None:
    """For each small pixel, its first tap and the second's weight.

    The last row is by large pixels: at x + 1, how many first taps lie before x.
    """
    small, x = max(length // ratio, 1), 0
    for n in range(small):
        centre = f32((n + 0.5) * (1 / (small / length)) - 0.5)
        first = table[_FIRST_TAP, n] = int(centre)
        table[_WEIGHT, n] = np.rint((centre - first) * _ONE)
        while x <= first + 1:
            table[_BEFORE, x], x = n, x + 1
    table[_BEFORE, x : length + 2] = small


@helper
def _cover(spans: Array, across: Array, down: Array, taps: Array) -> None:
    """Sets one of the four low bits of a small pixel for each of its taps that a span holds."""
    for n in range(len(spans)):
        y, left, right = spans[n, 0] + 0, spans[n, 1] + 0, spans[n, 2] + 0
        for lower in range(2):
            for row in range(down[_BEFORE, u64(y + 1 - lower)], down[_BEFORE, u64(y + 2 - lower)]):
                line = taps[u64(row)]
                # Between these four, a pixel has its second tap in the span, both taps, or its first.
                a, b = u64(across[_BEFORE, u64(left)]), u64(across[_BEFORE, u64(left + 1)])
                c, d = u64(across[_BEFORE, u64(right)]), u64(across[_BEFORE, u64(right + 1)])
                line[a] |= (a < b) << (2 * lower + 1)
                line[c] |= (c < d) << (2 * lower)
                both = np.uint8(3 << (2 * lower))
                for x in range(b, c):
                    line[x] |= both


@helper
def _is_set(taps: int, right: int, lower: int) -> bool:
    """In OpenCV's fixed point. With equal weights, that takes two of the four taps."""
    above = (taps & 1) * (_ONE - right) + (taps >> 1 & 1) * right
    below = (taps >> 2 & 1) * (_ONE - right) + (taps >> 3) * right
    return ((_ONE - lower) * (above >> 4) >> 16) + (lower * (below >> 4) >> 16) >= 2


@helper
def _gather(window: Array, across: Array, down: Array, taps: Array, spans: Array, count: int) -> int:
    """Adds the spans of the pixels that are set, and clears their taps. Returns the count."""
    left, right = window[0] + 0, window[0] + window[2]
    for y in range(window[1], window[1] + window[3]):
        line, x, start = taps[y], left, -1
        while x < right:
            own = line[u64(x)] + 0
            inside = _is_set(own, across[_WEIGHT, u64(x)], down[_WEIGHT, u64(y)])
            if inside and start < 0:
                start = x
            elif start >= 0 and not inside:
                count, start = add_span(spans, count, y, start, x), -1
            x += 1
            if own == 15 * inside:  # nearly all pixels are wholly inside or outside
                while x < right and line[u64(x)] == own:
                    x += 1
        if start >= 0:
            count = add_span(spans, count, y, start, right)
        for column in range(u64(left), u64(right)):
            line[column] = 0
    return count


@kernel
def _shrink(
    windows: Array, counts: Array, spans: Array, owners: Array, sizes: Array, ratio: int
) -> tuple[Array, Array, Array, Array]:
    """The small masks' windows, counts and spans, and their areas."""
    new_windows, new_counts = np.zeros((len(counts), 4), np.int32), np.zeros(len(counts), np.int32)
    small, areas = np.empty((len(spans), 3), np.uint16), np.zeros(len(counts), np.int64)
    height = width = box = at = count = 0
    across, down, taps = np.zeros((3, 0), np.int32), np.zeros((3, 0), np.int32), np.zeros((0, 0), np.uint8)
    while box < len(counts):
        if height != sizes[owners[box], 0] or width != sizes[owners[box], 1]:
            height, width = sizes[owners[box], 0] + 0, sizes[owners[box], 1] + 0
            across, down = np.zeros((3, width + 2), np.int32), np.zeros((3, height + 2), np.int32)
            taps = np.zeros((max(height // ratio, 1), max(width // ratio, 1) + 1), np.uint8)
            _set_taps(width, ratio, across)
            _set_taps(height, ratio, down)
        old, new = windows[box], new_windows[box]
        for axis in range(2 * (old[2] > 0)):
            before = down[_BEFORE] if axis else across[_BEFORE]
            new[axis] = min(before[old[axis]], before[-1] - 1)
            new[axis + 2] = max(before[old[axis] + old[axis + 2] + 1] - new[axis], 1)
        _cover(spans[at : at + counts[box]], across, down, taps)
        end = _gather(new, across, down, taps, small, count)
        if end > len(small):  # the box is shrunk again, with more room
            small = resized(small, 2 * end)
            continue
        for n in range(count, end):
            areas[box] += small[n, 2] + 0 - small[n, 1]
        new_counts[box], count, at, box = end - count, end, at + counts[box], box + 1
    return new_windows, new_counts, resized(small, count), areas


@kernel
def _index_runs(
    counts: Array, spans: Array, order: Array, owners: Array, sizes: Array
) -> tuple[Array, Array]:
    """Each sample's map as pairs of a value and a length, and where each sample's pairs start."""
    starts, largest = np.zeros(len(counts) + 1, np.int64), 0
    for box in range(len(counts)):
        starts[box + 1] = starts[box] + counts[box]
    for sample in range(len(sizes)):
        largest = max(largest, sizes[sample, 0] * sizes[sample, 1])
    values, offsets = np.zeros(largest, np.int32), np.zeros(len(sizes) + 1, np.int64)
    # A value can change only where a span starts or ends, so only those places are read.
    changes = np.zeros(largest // 64 + 1, np.int64)
    runs, count, row = np.empty((2 * len(spans) + len(sizes), 2), np.int32), 0, 0
    for sample in range(len(sizes)):
        width, area, first = sizes[sample, 1] + 0, sizes[sample, 0] * sizes[sample, 1], row
        while row < len(order) and owners[row] == sample:
            _paint(
                spans[starts[order[row]] : starts[order[row] + 1]], row - first + 1, width, values, changes
            )
            row += 1
        offsets[sample + 1] = count = _add_runs(values, area, changes, runs, count)
    return runs[:count].copy(), offsets


@helper
def _paint(spans: Array, value: int, width: int, values: Array, changes: Array) -> None:
    for n in range(len(spans)):
        start, end = spans[n, 0] * width + spans[n, 1], spans[n, 0] * width + spans[n, 2]
        changes[u64(start >> 6)] |= 1 << (start & 63)
        changes[u64(end >> 6)] |= 1 << (end & 63)
        for at in range(u64(start), u64(end)):
            values[at] = value


@helper
def _add_runs(values: Array, area: int, changes: Array, runs: Array, count: int) -> int:
    """Clears the values and the changes. Returns the count."""
    start = 0
    for n in range(area // 64 + 1):
        word, changes[n] = changes[n], 0
        while word:
            at, word = 64 * n + trailing_zeros(word), word & (word - 1)
            if at < area and values[u64(at)] != values[u64(start)]:
                runs[count, 0], runs[count, 1], count, start = values[u64(start)], at - start, count + 1, at
    runs[count, 0], runs[count, 1] = values[start], area - start
    for pixel in range(u64(area)):
        values[pixel] = 0
    return count + 1
