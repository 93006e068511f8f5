"""Makes and joins a draft's tables of layers and boxes.

NumPy would take many calls for each of these, and give up the GIL in most of them.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.steps.layers import BOX, LAYER


@kernel(gil=True)
def new_layers(
    kinds: Array, values: Array, chosen: Array, sizes: Array, first_view: int, end_view: int
) -> Array:
    """In each view, one that covers its picture for each of the chosen samples' `kinds` that is not NONE."""
    layers, count = np.zeros(kinds.size * (end_view - first_view), LAYER), 0
    for view in range(first_view, end_view):
        for n in range(len(kinds)):
            for k in range(kinds.shape[1]):
                if chosen[n] and kinds[n, k]:
                    layer, count = layers[count], count + 1
                    layer["owner"], layer["view"], layer["kind"] = n, view, kinds[n, k]
                    layer["matrix"][8] = 1
                    for axis in range(2):
                        layer["matrix"][4 * axis] = 1
                        layer["crop"][axis + 2] = layer["clip"][axis + 2] = sizes[n, axis]
                    for value in range(values.shape[2]):
                        layer["values"][value] = values[n, k, value]
    return layers[:count]


@kernel(gil=True)
def source_boxes(
    ids: Array, chosen: Array, slot: int, source_sizes: Array, offsets: Array, corners: Array, served: Array
) -> tuple[Array, Array, Array]:
    """Each source's (width, height), the chosen ones' boxes in pixels, and which of them have any."""
    sizes, has_boxes, count = np.empty((len(ids), 2)), np.zeros(len(ids), np.bool_), 0
    for n in range(len(ids)):
        sizes[n, 0], sizes[n, 1] = source_sizes[ids[n], 1], source_sizes[ids[n], 0]
        count += (offsets[ids[n] + 1] - offsets[ids[n]]) * chosen[n]
    boxes, count = np.zeros(count, BOX), 0
    for n in range(len(ids)):
        for row in range(offsets[ids[n]], offsets[ids[n] + chosen[n]]):
            box, count = boxes[count], count + 1
            box["row"], box["owner"], box["slot"], box["kept"] = row, n, slot, served[row]
            has_boxes[n] |= served[row]
            own = box["corners"]
            for side in range(4):
                own[side] = min(max(corners[row, side], 0.0), 1.0) * sizes[n, side & 1]
            box["tile"], box["whole_area"] = slot, (own[2] - own[0]) * (own[3] - own[1])
    return sizes, boxes, has_boxes


@kernel(gil=True)
def joined(first: Array, second: Array) -> Array:
    both = np.empty(len(first) + len(second), LAYER)
    for n in range(len(both)):
        both[n] = first[n] if n < len(first) else second[n - len(first)]
    return both


@kernel(gil=True)
def merged(first: Array, second: Array) -> Array:
    """Two tables of boxes as one. All three are in the order of their samples."""
    both, taken = np.empty(len(first) + len(second), BOX), 0
    for n in range(len(both)):
        other = n - taken
        if other == len(second) or (taken < len(first) and first[taken]["owner"] <= second[other]["owner"]):
            both[n], taken = first[taken], taken + 1
        else:
            both[n] = second[other]
    return both
