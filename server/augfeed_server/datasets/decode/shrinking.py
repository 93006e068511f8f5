"""The option max_side: sources made smaller as they are decoded. A picture's edges stay its edges."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]

# Up to this ratio every source pixel counts in a bilinear sample, which costs a fraction of an average.
_BILINEAR_RATIO = 1.25
# Of the wanted sides. A quarter of 3,968 pixels is nearly 1,000, and takes half the time of a half.
_LEAST = 0.85
_WORTH_SHRINKING = 2


def shrunk_sizes(sizes: NDArray[np.int32], max_side: int | None) -> NDArray[np.int32]:
    if max_side is None:
        return sizes
    sides = sizes.astype(np.int64)
    longest = np.maximum(sides.max(axis=1, keepdims=True), max_side)
    return np.asarray(np.maximum((2 * sides * max_side + longest) // (2 * longest), 1), np.int32)


def grown(to_source: NDArray[Any], sizes: NDArray[Any], shrunk: NDArray[Any]) -> NDArray[np.float32]:
    """Makes maps onto shrunk sources lead to the files' own pixels."""
    half = np.array([0, 0, 0.5])  # the maps are between the centres of pixels
    return np.asarray((to_source + half) * (sizes / shrunk)[:, ::-1, None] - half, np.float32)


def jpeg_reduction(size: Size, wanted: Size) -> int:
    """The most that libjpeg can divide the sides by, and leave them about as long as wanted."""
    return next(
        by for by in (8, 4, 2, 1) if size[0] >= _LEAST * by * wanted[0] and size[1] >= _LEAST * by * wanted[1]
    )


def shrink_image(pixels: NDArray[Any], size: Size, reduction: int, wanted: Size) -> NDArray[Any]:
    """From an image of `size` that was decoded at 1 / `reduction`.

    libjpeg rounds the sides up, so the last row and column may reach past the picture's edge.
    """
    down, across = (size[axis] / reduction / wanted[axis] for axis in (0, 1))
    if down == across == 1:
        return pixels
    if max(down, across) > _BILINEAR_RATIO:
        # Given factors and no size, OpenCV keeps to the factors.
        averaged = cv2.resize(pixels, None, fx=1 / across, fy=1 / down, interpolation=cv2.INTER_AREA)
        return np.ascontiguousarray(averaged[: wanted[0], : wanted[1]])
    to_source = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_source, wanted[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def shrink_plane(plane: NDArray[Any], wanted: Size) -> NDArray[Any]:
    """Each pixel takes the label under its centre."""
    if plane.shape[1:] == wanted:
        return plane
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(plane.shape[1:], wanted, strict=True)
    )
    return np.asarray(plane.take(rows, axis=1).take(columns, axis=2))


def shrink_truth(planes: NDArray[np.float32], wanted: Size) -> NDArray[np.float32]:
    """Each pixel takes a known value near its centre, from those that it covers, or else is unknown.

    An average would invent depths between an object and its background.
    """
    _, height, width = planes.shape
    if (height, width) == wanted:
        return planes
    lower = _nearest_known(planes.transpose(1, 2, 0), wanted[0])
    small = _nearest_known(lower.transpose(1, 0, 2), wanted[1]).transpose(2, 1, 0)
    factors = np.array([wanted[1] / width, wanted[0] / height], np.float32)[: len(planes), None, None]
    return np.ascontiguousarray(small * factors)


def _nearest_known(values: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Shrinks the first axis to `count`."""
    length, targets = len(values), np.arange(count)[:, None]
    reach = length // (2 * count) + 1
    rows = (2 * targets + 1) * length // (2 * count) + np.arange(reach, -reach - 1, -1)
    distances = np.abs((2 * rows + 1) * count - (2 * targets + 1) * length)
    rows = np.take_along_axis(rows, distances.argsort(kind="stable"), axis=1)
    covered = (2 * rows + 1) * count // (2 * length) == targets
    result: NDArray[np.float32] = values[rows[:, 0]]
    for further in np.where(covered, rows, rows[:, :1]).T[1:][covered.any(axis=0)[1:]]:
        if not (unknown := np.isnan(result)).any():
            break
        np.copyto(result, values[further], where=unknown)
    return result


def shrinking_advice(sizes: NDArray[np.int32], output_side: int = 300) -> str | None:
    """If most sources have far more pixels than even a small crop of them needs for such an output."""
    enough = -(-output_side * 10 // 300) * 100  # SSD's smallest crop is 0.3 of a side
    typical = int(np.median(sizes.max(axis=1))) if len(sizes) else 0
    if typical < _WORTH_SHRINKING * enough:
        return None
    return (
        f"the images are large, typically {typical:,} pixels on their long side; "
        f"--option max_side={enough} would decode them faster and keep more of them in the cache"
    )
