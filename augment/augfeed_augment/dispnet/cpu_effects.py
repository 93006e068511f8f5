"""Fog, shadow and noise on the CPU, in place on one row's three planes, (3, w)."""

import math

import numpy as np

from augfeed_augment.dispnet.coefficients import FOG_AMOUNT, FOG_SIZE, SHADOW_DISTANCE, SHADOW_STRENGTH
from augfeed_augment.jit import Array, Record, f32, i32, inlined, kernel, u32
from augfeed_augment.simd import hash32
from augfeed_augment.vector_math import clamp, larger, log2, sin_cos_pi

_ZERO, _ONE = f32(0), f32(1)


@inlined
def _fraction(word: int) -> float:
    """The top 24 bits of a word, as a number in [0, 1)."""
    return f32(i32(word >> u32(8))) * f32(2**-24)


@inlined
def _lattice(position: float) -> tuple[int, float]:
    """The cell of a position, and a smooth step across it."""
    cell = np.floor(position)
    t = position - cell
    return u32(i32(cell)), t * t * (f32(3) - f32(2) * t)


@inlined
def _between(row_key: int, cell: int, step: float) -> float:
    left, right = _fraction(hash32(row_key + cell)), _fraction(hash32(row_key + cell + u32(1)))
    return left + step * (right - left)


@kernel
def add_fog(view: Record, planes: Array, y: int) -> None:
    """Blends toward white by fog_amount times value noise in 0 .. 1, whose cells are fog_size wide."""
    amount, top, offset = view["plain"][FOG_AMOUNT], f32(255) * view["scale"], view["offset"]
    white = top + offset[0], top + offset[1], top + offset[2]
    frequency = _ONE / larger(abs(view["plain"][FOG_SIZE]), _ONE)
    row, down = _lattice(f32(y) * frequency)
    above, below = hash32(view["fog_key"] + row), hash32(view["fog_key"] + row + u32(1))
    for x in range(planes.shape[1]):
        cell, across = _lattice(f32(i32(x)) * frequency)
        upper, lower = _between(above, cell, across), _between(below, cell, across)
        density = clamp(amount * (upper + down * (lower - upper)), _ZERO, _ONE)
        for channel in range(3):
            planes[channel, x] += density * (white[channel] - planes[channel, x])


@kernel
def shade_and_clamp(view: Record, values: Array, y: int) -> None:
    distance, strength, ceiling = (
        view["plain"][SHADOW_DISTANCE],
        view["plain"][SHADOW_STRENGTH],
        view["ceiling"],
    )
    centre, across = view["out_width"] // 2, view["shadow_normal"][0]
    along = f32(y - view["out_height"] // 2) * view["shadow_normal"][1]
    for x in range(len(values)):
        shaded = f32(i32(x - centre)) * across + along > distance
        values[x] = clamp(values[x] - (strength if shaded else _ZERO), _ZERO, ceiling)


@kernel
def gaussians(view: Record, line: int, words: Array, normals: Array) -> None:
    """Standard normal values for one line of one channel, by Box and Muller; `words` is scratch.

    Each pair is a hash of the view's key and the pair's number, and goes to the two halves of the line.
    """
    pairs = len(normals) // 2
    radii, angles = words[:pairs], words[pairs:]
    start, second_key = u32(view["noise_key"][0] + u32(line * pairs)), view["noise_key"][1]
    for x in range(pairs):
        counter = hash32(start + u32(x))
        radius_word = hash32(counter ^ second_key)
        radii[x], angles[x] = radius_word, hash32(counter + radius_word)
    left, right = normals[:pairs], normals[pairs:]
    for x in range(pairs):
        unit = (f32(i32(radii[x] >> u32(1))) + _ONE) * f32(2**-31)
        left[x] = math.sqrt(larger(f32(-2 * math.log(2)) * log2(unit), _ZERO))
    for x in range(pairs):
        sine, cosine = sin_cos_pi(_fraction(angles[x]) - f32(0.5))
        radius = -left[x] if angles[x] & u32(1) else left[x]  # the sign reaches the other half of the circle
        left[x], right[x] = radius * cosine, radius * sine
