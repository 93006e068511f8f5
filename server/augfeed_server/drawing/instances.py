"""Masks as (H, W) arrays: from the bits that a feed sends, and from a dataset's polygons and run lengths."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.mask_spans import byte_counts
from augfeed_augment.program import Masks

Mask = NDArray[np.bool_]


def sent_masks(windows: Array, bits: Array, chosen: Array, size: Sequence[int]) -> Iterator[Mask]:
    """Those of the `chosen` boxes."""
    lengths = byte_counts(windows)
    for (x, y, width, height), length, end in zip(
        windows[chosen], lengths[chosen], lengths.cumsum()[chosen], strict=True
    ):
        mask, rows = np.zeros(size, bool), bits[end - length : end].reshape(height, (width + 7) // 8)
        mask[y : y + height, x : x + width] = np.unpackbits(rows, axis=1)[:, :width]
        yield mask


def enlarged(masks: Iterable[Mask], size: tuple[int, ...]) -> Iterator[Mask]:
    for mask in masks:
        yield np.asarray(cv2.resize(mask.view(np.uint8), size[::-1], interpolation=cv2.INTER_NEAREST), bool)


def stored_mask(masks: Masks, box: int, size: tuple[int, ...]) -> Mask:
    if len(runs := masks.runs[masks.run_offsets[box] : masks.run_offsets[box + 1]]):
        columns = (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs).reshape(masks.run_sizes[box][::-1])
        return np.asarray(cv2.resize(columns.T, size[::-1], interpolation=cv2.INTER_NEAREST), bool)
    mask = np.zeros(size, np.uint8)
    for polygon in range(masks.polygon_offsets[box], masks.polygon_offsets[box + 1]):
        points = masks.points[masks.point_offsets[polygon] : masks.point_offsets[polygon + 1]]
        cv2.fillPoly(mask, [(points * size[::-1]).astype(np.int32)], (1,))
    return mask.astype(bool)
