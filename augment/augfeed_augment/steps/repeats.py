"""Finds the shrunk sources whose repeated edges would cost far more than the sources themselves.

A pixel past a source's edge takes all the filter's taps, just to get the same colour as its neighbour. So
such a source is first shrunk by itself, and the edges of that small picture are repeated.
"""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.steps.placing import JOB

_PLAIN_TAPS = 16  # for each pixel of a layer and its source; shrinking alone takes about 4


@kernel(gil=True)
def find_costly(layers: Array) -> tuple[Array, Array]:
    """Their rows, and for each the rectangle of output pixels beyond which nothing changes."""
    rows, insides, count = np.empty(len(layers), np.int64), np.empty((len(layers), 4), np.int64), 0
    for row in range(len(layers)):
        layer, inside = layers[row], insides[count]
        bounds, crop, inverse = layer["bounds"], layer["crop"], layer["inverse"]
        area = float(bounds[2] - bounds[0]) * (bounds[3] - bounds[1])
        source = float(crop[2] - crop[0]) * (crop[3] - crop[1])
        if area * layer["taps"][0] * layer["taps"][1] <= _PLAIN_TAPS * (area + source):
            continue
        for axis in range(2):
            own = 1 - axis if inverse[0] == 0 else axis
            step, start = inverse[3 * own + axis], inverse[3 * own + 2]
            one, other = (crop[own] - start) / step - 0.5, (crop[own + 2] - start) / step - 0.5
            first, last = float(bounds[axis]), bounds[axis + 2] - 1.0
            inside[axis] = math.floor(min(max(min(one, other), first), last))
            inside[axis + 2] = math.ceil(min(max(max(one, other), first), last)) + 1
        if 2 * (inside[2] - inside[0]) * (inside[3] - inside[1]) < area:
            rows[count], count = row, count + 1
    return rows[:count], insides[:count]


def alone(layers: Array, insides: Array) -> tuple[Array, Array]:
    """Jobs without addresses, and their layers, that paint just those rectangles."""
    jobs, layers = np.zeros(len(layers), JOB), layers.copy()
    corners, sizes = insides[:, :2], insides[:, 2:] - insides[:, :2]
    inverses = layers["inverse"][:, :6]
    inverses[:, 2::3] += inverses[:, 0::3] * corners[:, :1] + inverses[:, 1::3] * corners[:, 1:]
    layers["bounds"][:, :2], layers["bounds"][:, 2:], layers["depth"] = 0, sizes, 0
    jobs["first"], jobs["end"] = np.arange(len(jobs)), np.arange(len(jobs)) + 1
    jobs["out_width"], jobs["out_height"] = sizes.T
    return jobs, layers


def show_painted(layers: Array, rows: Array, insides: Array, addresses: list[int]) -> None:
    """Has these rows of the layers show those painted rectangles, pixel for pixel."""
    for row, (left, top, right, bottom), address in zip(rows, insides.tolist(), addresses, strict=True):
        layer, size = layers[row], (right - left, bottom - top)
        layer["image_address"], layer["inverse"] = address, (1, 0, -left, 0, 1, -top, 0, 0, 1)
        layer["source_size"], layer["crop"] = size, (0, 0, *size)
        layer["reach"], layer["taps"] = 1, np.minimum(size, 2)
