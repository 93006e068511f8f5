"""The eigen step's statistics: measured once for each source image, pooled over each run.

They are NaN until they are measured. Threads share a table of them without a lock: all would write the same
numbers, and an entry that is half written still holds a NaN.
"""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel
from augfeed_augment.dispnet.coefficients import EPSILON
from augfeed_augment.gpu import Gpu

# An image's statistics: the sums of its three channels' bytes, and its three largest eigen components.
SIZE = 6
_SUMS, _MAXIMA = 0, 3
# The sources of a feed whose statistics are kept, in 24 MiB. Later ones are measured at each use.
MOST_KEPT = 1 << 17
_THREADS = (32, 8)  # that share an image on a GPU, as in render.cu


def empty_table(sources: int) -> Array:
    """By source, image and side, since each side of a recipe has its own scaling and eigenvectors."""
    return np.full((sources, 2, 2, SIZE), np.nan)


@helper
def recall(view: Record, kept: Array) -> None:
    for index in range(SIZE):
        is_kept = view["source"] < len(kept)
        view["statistics"][index] = (
            kept[view["source"], view["image"], view["side"], index] if is_kept else math.nan
        )


@helper
def is_missing(view: Record) -> bool:
    total = 0.0
    for index in range(SIZE):
        total += view["statistics"][index]
    return view["eigen"] != 0 and math.isnan(total)


@helper
def _largest_components(row: Array, weights: Array, offset: float, maxima: Array) -> None:
    from_blue, from_green, from_red = weights[0], weights[1], weights[2]
    for x in range(len(maxima)):
        component = (
            from_blue * f32(row[3 * x]) + from_green * f32(row[3 * x + 1]) + from_red * f32(row[3 * x + 2])
        )
        size, most = abs(component + offset), maxima[x]
        maxima[x] = size if size > most else most


@kernel
def measure(image: Array, views: Array) -> None:
    """Gives views[0] the statistics of its uint8 (H, W, 3) image."""
    view, (height, width, _) = views[0], image.shape
    rows = image.reshape(height, 3 * width)
    weights, offsets = np.empty((3, 3), np.float32), np.zeros(3, np.float32)
    for component in range(3):
        for channel in range(3):
            weights[component, channel] = view["eigvec"][component, channel] * view["scale"]
            offsets[component] += view["eigvec"][component, channel] * view["offset"][channel]
    # Reducing each column on its own keeps the loops free of dependencies.
    sums, maxima = np.zeros(3 * width, np.int32), np.zeros((3, width), np.float32)
    for y in range(height):
        for n in range(3 * width):
            sums[n] += rows[y, n]
        for component in range(3):
            _largest_components(rows[y], weights[component], offsets[component], maxima[component])
    for c in range(3):
        total, most = 0.0, 0.0
        for x in range(width):
            total, most = total + sums[3 * x + c], max(most, maxima[c, x])
        view["statistics"][_SUMS + c], view["statistics"][_MAXIMA + c] = total, most


def measure_on_gpu(views: Array, gpu: Gpu) -> None:
    """Gives the views that lack them the very numbers that `measure` would, from images on the GPU."""
    missing = np.flatnonzero(np.isnan(views["statistics"]).any(axis=1) & (views["eigen"] != 0))
    jobs, parts = views[missing], np.zeros((len(missing), SIZE, math.prod(_THREADS)))
    with gpu.launch() as launch:
        jobs["output_address"] = launch.output(parts) + parts[0].nbytes * np.arange(len(parts))
        launch.run("measure_image", jobs, threads=_THREADS)
    views["statistics"][missing] = np.hstack((parts[:, :_MAXIMA].sum(axis=2), parts[:, _MAXIMA:].max(axis=2)))


@kernel
def pool(views: Array, kept: Array) -> None:
    """Gives each view the statistics of its side of its run, and keeps those of each image."""
    start = 0
    for end in range(1, len(views) + 1):
        first = views[start]
        if end == len(views) or views[end]["run"] != first["run"] or views[end]["side"] != first["side"]:
            if first["eigen"]:
                _pool_run(views[start:end], kept)
            start = end


@helper
def _pooled(views: Array, channel: int) -> tuple[float, float]:
    total = pixels = most = 0.0
    for n in range(len(views)):
        view = views[n]
        count = float(view["height"] * view["width"])
        total += view["statistics"][_SUMS + channel] * view["scale"] + count * view["offset"][channel]
        pixels, most = pixels + count, max(most, view["statistics"][_MAXIMA + channel])
    return total / pixels, most


@helper
def _pool_run(views: Array, kept: Array) -> None:
    blue, green, red = _pooled(views, 0), _pooled(views, 1), _pooled(views, 2)
    mean, maxima = (blue[0], green[0], red[0]), (blue[1], green[1], red[1])
    for n in range(len(views)):
        view = views[n]
        for c in range(3):
            row, unit = view["eigvec"][c], maxima[c] if maxima[c] > EPSILON else 1.0
            view["run_mean"][c], view["eigen_max"][c] = mean[c], maxima[c]
            view["eigen_mean"][c] = (row[0] * mean[0] + row[1] * mean[1] + row[2] * mean[2]) / unit
        view["eigen_length"] = math.sqrt(
            maxima[0] * maxima[0] + maxima[1] * maxima[1] + maxima[2] * maxima[2]
        )
        for index in range(SIZE if view["source"] < len(kept) else 0):
            kept[view["source"], view["image"], view["side"], index] = view["statistics"][index]
