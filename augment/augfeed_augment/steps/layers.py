"""A picture as a stack of layers, and how geometry moves them.

A layer is a rectangle that shows a source, is filled with a colour, or changes what lies under it. Layers are
painted in order, and a pixel belongs to a layer if its centre does. Pixel i covers i to i + 1. Pairs are
(x, y), and rectangles (x0, y0, x1, y1). A matrix is 3 x 3, row by row, whose last row is 0, 0, 1 unless
it has perspective.
"""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, kernel
from augfeed_augment.steps.mapping import is_projective, map_rectangle

# The kinds of layer and their `values`. render.cu has the same list. Colours are B, G, R.
(
    NONE,
    SOURCE,
    FILL,  # the colour
    MEAN_FILL,  # the colour is the mean that the layer's probe measured
    MIX,  # the share of the picture that is one deeper
    BRIGHTNESS,  # the factor
    CONTRAST,  # the factor, about the probe's mean grey
    SATURATION,  # the factor
    HSV,  # offsets of H, S and V; the H of a full turn; the H that wraps to 0; 0.5 to round, or 0
    GAMMA,  # the power, and each channel's gain
    SHUFFLE,  # the channel that each takes
    NOISE,  # the deviation, and two keys below 2**24
    HSV_GAIN,  # the offset of H, in a turn of 65536; the factors of S and V
    PADDING,  # the colour; unlike under a FILL, there are no labels there
    STENCIL,  # none; it shows the picture that is one deeper through the mask of its `box`
    LINEAR,  # a factor, and the levels that are then added
) = range(16)
VALUES = 6

LAYER = np.dtype(
    [
        ("matrix", "f8", 9),  # from the layer's own pixels to the picture's
        ("crop", "f8", 4),  # in its own pixels: what resampling may read, and its outline once rotated
        ("clip", "f8", 4),  # in the picture's pixels: where it may paint
        ("values", "f4", VALUES),
        ("box", "i8"),  # a row of the dataset's boxes
        ("owner", "i4"),  # the sample
        ("view", "i4"),
        ("kind", "i4"),
        ("depth", "i4"),  # 0, or 1 more for each picture that it is blended or pasted into
        ("slot", "i4"),  # which of the sample's sources it shows
        ("tile", "i4"),  # its slot, or a higher number in a mirrored copy of the picture
        ("smooth", "i4"),
        ("probe", "i4"),  # which probe measures its mean
        ("shares_mean", "i4"),  # whether that mean is over all views
        ("stage", "i4"),  # the probe that it is painted in; for the output, the number of probes
    ],
    align=True,
)
BOX = np.dtype(
    [
        ("corners", "f8", 4),
        ("whole_area", "f8"),  # its source's box at the picture's scale, however much of that was cut off
        ("row", "i8"),
        ("owner", "i4"),
        ("slot", "i4"),
        ("tile", "i4"),
        ("kept", "?"),
        ("refitted", "?"),
    ],
    align=True,
)

# The flags of `move`.
SMOOTH, REPEAT_EDGES, KEEP_CUT_BOXES = 1, 2, 4
TINY = 1e-6  # of a pixel: less is rounding


@helper
def is_rotated(m: Array) -> bool:
    """Flips and quarter turns do not count: they keep rectangles upright. Perspective does."""
    return is_projective(m) or not ((m[1] == 0 and m[3] == 0) or (m[0] == 0 and m[4] == 0))


@helper
def _cofactor(m: Array, row: int, column: int) -> float:
    one, other = 3 * ((row + 1) % 3), 3 * ((row + 2) % 3)
    left, right = (column + 1) % 3, (column + 2) % 3
    return float(m[one + left] * m[other + right] - m[one + right] * m[other + left])


@helper
def determinant(m: Array) -> float:
    return float(m[6] * _cofactor(m, 2, 0) + m[7] * _cofactor(m, 2, 1) + m[8] * _cofactor(m, 2, 2))


@helper
def invert(m: Array, out: Array) -> None:
    scale = determinant(m)
    if is_projective(m):
        for k in range(9):
            out[k] = _cofactor(m, k % 3, k // 3) / scale
        return
    a, b, c, d = m[4] / scale, -m[1] / scale, -m[3] / scale, m[0] / scale
    out[0], out[1], out[2] = a, b, -(a * m[2] + b * m[5])
    out[3], out[4], out[5] = c, d, -(c * m[2] + d * m[5])
    out[6], out[7], out[8] = 0.0, 0.0, 1.0


@helper
def _cut(rectangle: Array, size: Array) -> None:
    for side in range(4):
        rectangle[side] = min(max(rectangle[side], 0.0), size[side & 1])


@helper
def _move_layer(layer: Record, m: Array, old: Array, new: Array, flags: int, scratch: Array) -> None:
    own, crop, clip = layer["matrix"], layer["crop"], layer["clip"]
    if clip[2] <= clip[0] or clip[3] <= clip[1]:
        return  # it is out of sight for good
    resamples = is_rotated(m) or abs(m[0] + m[1]) != 1 or abs(m[3] + m[4]) != 1
    if (resamples or flags & REPEAT_EDGES) and not is_rotated(own):
        # Resampling sees nothing of what was cut off before it.
        invert(own, scratch)
        map_rectangle(scratch, clip, scratch[9:])
        for side in range(4):
            crop[side] = min(max(scratch[9 + side], crop[side & 1]), crop[2 + (side & 1)])
    if resamples and flags & SMOOTH:
        layer["smooth"] = 1
    if flags & REPEAT_EDGES:
        for axis in range(2):
            clip[axis] -= 1e9 * (clip[axis] < TINY)
            clip[axis + 2] += 1e9 * (clip[axis + 2] > old[axis] - TINY)
    map_rectangle(m, clip, clip)
    _cut(clip, new)
    for column in range(3):
        upper, middle, lower = own[column], own[3 + column], own[6 + column]
        for row in range(0, 9, 3):
            own[row + column] = m[row] * upper + m[row + 1] * middle + m[row + 2] * lower


@kernel(gil=True)
def move(
    layers: Array, boxes: Array, sizes: Array, chosen: Array, given: Array, new_sizes: Array, flags: int
) -> Array:
    """Maps the chosen pictures onto new ones, in place. Returns which of those they do not cover.

    The given matrices may lack their last row.
    """
    scratch, exposed = np.empty(13), np.zeros(len(sizes), np.bool_)
    matrices, growths = np.empty((len(sizes), 9)), np.empty(len(sizes))
    for n in range(len(sizes)):
        for k in range(9):
            matrices[n, k] = given[n, k] if k < given.shape[1] else k == 8
        growths[n] = abs(determinant(matrices[n]))
    for index in range(len(layers)):
        n = layers[index]["owner"]
        if chosen[n]:
            _move_layer(layers[index], matrices[n], sizes[n], new_sizes[n], flags, scratch)
    for index in range(len(boxes)):
        n, corners = boxes[index]["owner"], boxes[index]["corners"]
        if chosen[n]:
            map_rectangle(matrices[n], corners, corners)
            _cut(corners, new_sizes[n])
            boxes[index]["whole_area"] *= growths[n]
            if min(corners[2] - corners[0], corners[3] - corners[1]) < TINY and not flags & KEEP_CUT_BOXES:
                boxes[index]["kept"] = False
    for n in range(len(sizes)):
        if chosen[n]:
            scratch[0], scratch[1], scratch[2], scratch[3] = 0.0, 0.0, sizes[n, 0], sizes[n, 1]
            map_rectangle(matrices[n], scratch, scratch)
            sizes[n, 0], sizes[n, 1] = new_sizes[n, 0], new_sizes[n, 1]
            gap = max(max(scratch[0], scratch[1]), max(sizes[n, 0] - scratch[2], sizes[n, 1] - scratch[3]))
            exposed[n] = gap > TINY or is_rotated(matrices[n])
    return exposed
