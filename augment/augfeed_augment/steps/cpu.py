"""The CPU's renderer: all layers of one output row at a time, which stays in the first-level cache."""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, inlined, kernel, u32
from augfeed_augment.cpu.simd import LANES
from augfeed_augment.cpu.simd_memory import bytes_at, load, scratch_rows, store, store_output
from augfeed_augment.steps.cpu_colour import change, take_means
from augfeed_augment.steps.cpu_hsv import gain_hsv_into
from augfeed_augment.steps.cpu_rotated import sample_rotated
from augfeed_augment.steps.cpu_upright import sample_upright, table_rows, weigh_columns
from augfeed_augment.steps.layers import HSV_GAIN, SOURCE
from augfeed_augment.steps.placing import span

# For each layer: where its rows of weights start, and its lines of the ring. Then the tables themselves, and
# three rows of pixels for each depth.
Scratch = tuple[Array, ...]
_ROTATED_ROWS = 8  # the first rows of the weights are the rotated sampler's


@inlined
def _sample(
    layer: Record, index: int, y: int, left: int, right: int, scratch: Scratch, planes: Array
) -> None:
    firsts, starts, across, down, line, ring, held, _ = scratch
    size, own = layer["source_size"], starts[index, : right - left]
    image = bytes_at(layer["image_address"], 3 * size[0] * size[1])
    if layer["rotated"]:
        sample_rotated(layer, image, y, left, own, across, planes)
        return
    weights, first, end = (
        across[firsts[index, 0] : firsts[index + 1, 0]],
        firsts[index, 1],
        firsts[index + 1, 1],
    )
    sample_upright(layer, image, y, (own, weights, down, line, ring[3 * first :], held[first:end]), planes)


@inlined
def _paint_row(layers: Array, y: int, scratch: Scratch) -> None:
    stack = scratch[-1]
    for index in range(len(layers)):
        layer = layers[index]
        left, right = span(layer, y)
        if left < right:
            planes = stack[3 * layer["depth"] :]
            # Whole vectors are painted, so what lies right of the layer is put back.
            blue, green, red = load(planes[0], right), load(planes[1], right), load(planes[2], right)
            if layer["kind"] == SOURCE:
                _sample(layer, index, y, left, right, scratch, planes)
            else:
                change(layer, y, left, right, planes)
            store(planes[0], right, blue)
            store(planes[1], right, green)
            store(planes[2], right, red)


@helper
def _ends_in_gain(layers: Array, width: int, height: int) -> bool:
    """A gain works in integers. If it is the last layer and covers all, it writes the output itself."""
    if not len(layers) or layers[-1]["kind"] != HSV_GAIN or layers[-1]["depth"] or layers[-1]["rotated"]:
        return False
    bounds = layers[-1]["bounds"]
    return bool((bounds[2] - bounds[0]) * (bounds[3] - bounds[1]) == width * height)


@inlined
def _store_row(address: int, stride: int, planes: Array, width: int) -> None:
    last = max(width - LANES, 0)  # to store some pixels twice is faster than to store part of a vector
    for channel in range(3):
        row = bytes_at(address + channel * stride, width)
        for x in range(0, width, LANES):
            store_output(row, min(x, last), load(planes[channel], min(x, last)))


@helper
def _paint(job: Record, layers: Array, means: Array, scratch: Scratch) -> None:
    firsts, starts, across, _, _, _, _, stack = scratch
    width, height = job["out_width"], job["out_height"]
    for index in range(len(layers)):
        take_means(layers[index], means)
        if layers[index]["taps"][0]:
            weigh_columns(layers[index], starts[index], across[firsts[index, 0] :])
    gains_last = _ends_in_gain(layers, width, height)
    for y in range(height):
        _paint_row(layers[: len(layers) - gains_last], y, scratch)
        address = job["output_address"] + y * width
        if gains_last:
            gain_hsv_into(address, width * height, stack, width + 0, layers[-1]["values"])
        else:
            _store_row(address, width * height, stack, width + 0)


@helper
def _average(job: Record, means: Array) -> None:
    pixels = job["out_width"] * job["out_height"]
    picture = bytes_at(job["output_address"], 3 * pixels)
    for channel in range(3):
        total = 0
        for n in range(pixels):
            total += picture[channel * pixels + n]
        means[channel] = total / pixels


@kernel
def render_jobs(jobs: Array, probes: int, all_layers: Array, means: Array) -> None:
    """The first jobs are probes, which fill in `means` for those after them."""
    for n in range(len(jobs)):
        job = jobs[n]
        if job["out_width"] == 0:
            continue
        layers, width = all_layers[job["first"] : job["end"]], job["out_width"] + 0
        firsts = np.empty((len(layers) + 1, 2), np.int64)
        firsts[0, 0], firsts[0, 1], longest, depth = _ROTATED_ROWS, 0, 0, 0
        for index in range(len(layers)):
            layer = layers[index]
            weights, lines = table_rows(layer)
            firsts[index + 1, 0], firsts[index + 1, 1] = firsts[index, 0] + weights, firsts[index, 1] + lines
            longest = max(longest, layer["source_size"][0], layer["source_size"][1])
            depth = max(depth, layer["depth"])
        scratch = (
            firsts,
            np.zeros((len(layers), width + LANES), np.uint32),
            scratch_rows(u32(firsts[-1, 0]), width),
            np.empty((longest, 1), np.float32),
            np.zeros(3 * longest + LANES, np.uint8),
            scratch_rows(u32(3 * firsts[-1, 1]), width),
            np.full(firsts[-1, 1], -1, np.int64),
            scratch_rows(u32(3 * depth + 6), width),
        )
        _paint(job, layers, means, scratch)
        if n < probes:
            _average(job, means[n])
