"""Masks as spans: the stretches of rows that they cover. Their cost grows with the outline, not the area.

Spans are turned into pixels only for those who need them: into bits on the way to a trainer's CPU, or by the
trainer's own GPU. feeder.proto describes both forms.
"""

from typing import NamedTuple

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, inlined, kernel, u64
from augfeed_augment.program import Ragged, TensorSpec

WINDOWS = TensorSpec("mask_windows", "mask_windows", np.dtype(np.int32), (4,), per_box=True)
COUNTS = TensorSpec("span_counts", "span_counts", np.dtype(np.int32), per_box=True)
SPANS = TensorSpec("mask_spans", "mask_spans", np.dtype(np.uint16), (3,))
BITS = TensorSpec("mask_bits", "mask_bits", np.dtype(np.uint8))


class Spans(NamedTuple):
    """The masks of some boxes."""

    windows: Array  # (boxes, 4): the x, y, width and height around each one's spans; 0 if it has no mask
    counts: Array  # (boxes,)
    spans: Array  # (spans, 3): y, the first x and the end, for one box after another


def by_sample(values: Array, counts: Array, owners: Array, samples: int) -> Ragged:
    """Box b has counts[b] of the values, and belongs to the sample owners[b]."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return Ragged(values, starts[owners.searchsorted(np.arange(samples + 1))])


def byte_counts(windows: Array) -> Array:
    """Of each window's bits."""
    return np.asarray((windows[:, 2].astype(np.int64) + 7) // 8 * windows[:, 3])


def with_bits(labels: dict[str, Array]) -> dict[str, Array]:
    """The same labels, with bits in place of any spans."""
    if SPANS.name not in labels:
        return labels
    others = dict(labels)
    bits = to_bits(labels[WINDOWS.name], others.pop(COUNTS.name), others.pop(SPANS.name))
    return others | {BITS.name: bits}


@inlined
def add_span(spans: Array, count: int, y: int, left: int, right: int) -> int:
    """Returns the new count, which goes on past the array's end, so that a caller learns what it needs."""
    if count < len(spans):
        spans[u64(count), 0], spans[u64(count), 1], spans[u64(count), 2] = y, left, right
    return count + (left < right)


@kernel
def resized(spans: Array, count: int) -> Array:
    """A copy with room for so many. A view would keep more memory than the queue counts."""
    copy = np.empty((count, 3), np.uint16)
    source, target = spans.reshape(-1), copy.reshape(-1)
    for at in range(u64(min(len(source), len(target)))):
        target[at] = source[at]
    return copy


@helper
def _set_bits(bits: Array, start: int, end: int) -> None:
    first, last = start >> 3, (end - 1) >> 3
    head, tail = 0xFF >> (start & 7), 0xFF80 >> ((end - 1) & 7) & 0xFF
    if first == last:
        bits[u64(first)] |= head & tail
        return
    bits[u64(first)] |= head
    bits[u64(last)] |= tail
    for at in range(u64(first + 1), u64(last)):
        bits[at] = 0xFF


@kernel
def to_bits(windows: Array, counts: Array, spans: Array) -> Array:
    size = 0
    for box in range(len(windows)):
        size += ((windows[box, 2] + 7) >> 3) * windows[box, 3]
    bits, start, at = np.zeros(size, np.uint8), 0, 0
    for box in range(len(windows)):
        x, y, stride = windows[box, 0], windows[box, 1], (windows[box, 2] + 7) & ~7
        for n in range(at, at + counts[box]):
            row = start + (spans[n, 0] - y) * stride - x
            _set_bits(bits, row + spans[n, 1], row + spans[n, 2])
        start, at = start + stride * windows[box, 3], at + counts[box]
    return bits


def from_bits(windows: Array, bits: Array) -> Spans:
    counts = np.zeros(len(windows), np.int32)
    _find_spans(windows, bits, counts, np.empty((0, 3), np.uint16))
    _find_spans(windows, bits, counts, spans := np.empty((counts.sum(), 3), np.uint16))
    return Spans(windows, counts, spans)


@kernel
def _find_spans(windows: Array, bits: Array, counts: Array, spans: Array) -> None:
    at, count = 0, 0
    for box in range(len(windows)):
        x, y, width, before = windows[box, 0], windows[box, 1], windows[box, 2], count
        for row in range(y, y + windows[box, 3]):
            left, inside = 0, 0
            for column in range(0, width, 8):
                byte, at = bits[at], at + 1
                for bit in range(8 * (byte != 0xFF * inside)):
                    if byte >> (7 - bit) & 1 != inside:
                        if inside:
                            count = add_span(spans, count, row, left, x + column + bit)
                        left, inside = x + column + bit, 1 - inside
            if inside:
                count = add_span(spans, count, row, left, x + width)
        counts[box] = count - before
