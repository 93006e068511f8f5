"""The CPU's bilinear sampler, for a rotated source. It may write a vector past a row's end."""

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import Array, Record, f32, helper, inlined, u64
from augfeed_augment.cpu.simd import LANES, Lanes, counting, floor, smaller, to_floats, to_words
from augfeed_augment.cpu.simd_memory import byte_of, gather_pairs, load, prefetch, store
from augfeed_augment.cpu.vector_math import clamp, lerp

_ROWS_AHEAD = 4  # of the output; the CPU cannot foresee a slanted walk through the source


@inlined
def _neighbour(position: Lanes, layer: Record, axis: int) -> tuple[Lanes, Lanes]:
    """The first of the two pixels around a position, and the weight of the second."""
    position = clamp(position, f32(layer["crop"][axis]), f32(layer["crop"][axis + 2] - 1))
    first = smaller(floor(position), layer["source_size"][axis] - 2)
    return to_words(first), position - first


@helper
def _locate(layer: Record, x: float, y: float, offsets: Array, shares: Array) -> None:
    """For a row of points from (x, y) on: the first byte of each one's four pixels, and their shares."""
    inverse, stride, length = layer["inverse"], 3 * layer["source_size"][0], shares.shape[1]
    # Whole numbers are the centres of source pixels, which takes half of the divisor off each coordinate.
    divisor = inverse[6] * x + inverse[7] * y + inverse[8]
    start_x = f32(inverse[0] * x + inverse[1] * y + inverse[2] - divisor / 2)
    start_y = f32(inverse[3] * x + inverse[4] * y + inverse[5] - divisor / 2)
    step_x, step_y = f32(inverse[0] - inverse[6] / 2), f32(inverse[3] - inverse[6] / 2)
    start_divisor, step_divisor, projective = f32(divisor), f32(inverse[6]), layer["projective"]
    for n in range(0, len(offsets), LANES):
        along = to_floats(counting(n))
        u, v = fma(along, step_x, start_x), fma(along, step_y, start_y)
        if projective:
            scale = 1 / fma(along, step_divisor, start_divisor)
            u, v = u * scale, v * scale
        column, across = _neighbour(u, layer, u64(0))
        row, down = _neighbour(v, layer, u64(1))
        store(offsets, n, row * stride + column * 3)
        store(shares, n, across)
        store(shares, length + n, down)


@helper
def _interpolate(
    layer: Record, image: Array, offsets: Array, shares: Array, left: int, planes: Array
) -> None:
    """The rows of `shares` after the first two take the upper pair's colour."""
    inverse, stride, length = layer["inverse"], 3 * layer["source_size"][0], planes.shape[1]
    ahead = int(inverse[4] * _ROWS_AHEAD + 1) * stride + int(inverse[1] * _ROWS_AHEAD) * 3
    for n in range(0, len(offsets), LANES):
        low, high = gather_pairs(image, 0, offsets, n)
        across = load(shares, n)
        store(shares, 2 * length + n, lerp(byte_of(low, 0), byte_of(low, 3), across))
        store(shares, 3 * length + n, lerp(byte_of(low, 1), byte_of(high, 0), across))
        store(shares, 4 * length + n, lerp(byte_of(low, 2), byte_of(high, 1), across))
        prefetch(image, offsets[u64(n)] + ahead)
        prefetch(image, offsets[u64(n + LANES // 2)] + ahead)
    for n in range(0, len(offsets), LANES):
        # The lower pair is loaded two bytes early, so that no load can leave the image.
        low, high = gather_pairs(image, stride - 2, offsets, n)
        across, down, at = load(shares, n), load(shares, length + n), left + n
        blue = lerp(load(shares, 2 * length + n), lerp(byte_of(low, 2), byte_of(high, 1), across), down)
        store(planes, at, floor(blue + 0.5))
        green = lerp(load(shares, 3 * length + n), lerp(byte_of(low, 3), byte_of(high, 2), across), down)
        store(planes, length + at, floor(green + 0.5))
        red = lerp(load(shares, 4 * length + n), lerp(byte_of(high, 0), byte_of(high, 3), across), down)
        store(planes, 2 * length + at, floor(red + 0.5))


@helper
def sample_rotated(
    layer: Record, image: Array, y: int, left: int, offsets: Array, shares: Array, planes: Array
) -> None:
    """Averages a grid of points within each pixel. Sources are at least 2 x 2, and `shares` has 8 rows."""
    grid, length = layer["grid"], planes.shape[1]
    for point in range(grid * grid):
        _locate(layer, left + (point % grid + 0.5) / grid, y + (point // grid + 0.5) / grid, offsets, shares)
        _interpolate(layer, image, offsets, shares, left, shares[5:] if point else planes)
        for row in range(0, 3 * length * (point > 0), length):
            for at in range(row + left, row + left + len(offsets), LANES):
                total = load(planes, at) + load(shares, 5 * length + at)
                store(planes, at, floor(total / (point + 1) + 0.5) if point + 1 == grid * grid else total)
