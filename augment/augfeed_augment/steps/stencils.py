"""The masks through which objects are pasted.

A stencil is its object's mask at the output's size. It has a row of bits for each row of its layer's bounds,
padded to whole bytes, with the leftmost pixel in the highest bit.
"""

import numpy as np

from augfeed_augment.addresses import source_address
from augfeed_augment.cpu.jit import Array, Record, helper, u64
from augfeed_augment.cpu.simd_memory import bytes_at
from augfeed_augment.gpu import Launch
from augfeed_augment.program import Masks
from augfeed_augment.steps.layers import STENCIL
from augfeed_augment.steps.masks import fill_windows
from augfeed_augment.steps.placing import Placed


def fill_stencils(placed: Placed, masks: Masks | None) -> Placed:
    """Also narrows their layers to their masks, in place."""
    layers = placed.layers
    if masks is None or not len(rows := np.flatnonzero(layers["kind"] == STENCIL)):
        return placed
    drafted, sizes = placed.drafted[rows], layers["source_size"][rows]
    matrices = drafted["matrix"].copy()
    matrices[:, 0::3] *= sizes[:, :1]
    matrices[:, 1::3] *= sizes[:, 1:]
    windows, starts, bits = fill_windows(drafted["box"].copy(), matrices, rows, layers, *masks)
    windows[:, 2:] += windows[:, :2]
    layers["bounds"][rows], layers["first_byte"][rows] = windows, starts[:-1]
    return placed._replace(stencils=bits)


def address_stencils(layers: Array, stencils: Array, launch: Launch | None) -> None:
    if len(stencils):
        addresses = source_address(stencils, launch) + layers["first_byte"]
        np.copyto(layers["image_address"], addresses, where=layers["kind"] == STENCIL)


@helper
def copy_through(layer: Record, y: int, source: Array, target: Array) -> None:
    """Copies those pixels of row y that the stencil leaves open. The row lies within its bounds."""
    bounds = layer["bounds"]
    stride = (bounds[2] - bounds[0] + 7) >> 3
    bits = bytes_at(layer["image_address"] + (y - bounds[1]) * stride, stride)
    for n in range(stride):
        byte, first = bits[n], bounds[0] + 8 * n
        if byte == 0xFF:
            for bit in range(8):
                target[u64(first + bit)] = source[u64(first + bit)]
        elif byte:
            for bit in range(8):
                if byte & 0x80 >> bit:
                    target[u64(first + bit)] = source[u64(first + bit)]
