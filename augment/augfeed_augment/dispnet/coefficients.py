"""The 42 coefficients that describe one view's augmentation, and the geometry that they stand for.

In an *encoded* vector a coefficient whose neutral value is 1 is stored as its logarithm, so the zero
vector is neutral and adding two vectors chains their effects.
"""

import math
from typing import TypeAlias

import numpy as np

from augfeed_augment.cpu.jit import Array, kernel

NAMES = (
    *("mirror", "dx", "dy", "angle", "zoom_x", "zoom_y"),
    *("gamma", "brightness", "contrast", "color1", "color2", "color3"),
    *(
        f"{step}_{mean}{axis}"
        for mean in ("nomean", "withmean")
        for step in ("pow", "add", "mult")
        for axis in "012"
    ),
    *("lmult_pow", "lmult_add", "lmult_mult", "col_angle"),
    *("fog_amount", "fog_size", "motion_blur_angle", "motion_blur_size"),
    *("shadow_angle", "shadow_distance", "shadow_strength", "noise"),
)
COUNT = len(NAMES)
MIRROR, DX, DY, ANGLE, ZOOM_X, ZOOM_Y, GAMMA, BRIGHTNESS, CONTRAST, COLOR = range(10)
POW_NOMEAN, ADD_NOMEAN, MULT_NOMEAN, POW_WITHMEAN, ADD_WITHMEAN, MULT_WITHMEAN = range(12, 30, 3)
LMULT_POW, LMULT_ADD, LMULT_MULT, COL_ANGLE, FOG_AMOUNT, FOG_SIZE, BLUR_ANGLE, BLUR_SIZE = range(30, 38)
SHADOW_ANGLE, SHADOW_DISTANCE, SHADOW_STRENGTH, NOISE = range(38, 42)

EPSILON = 0.01  # the eigen step leaves alone what is smaller

_FACTORS = ("zoom", "gamma", "contrast", "color", "pow", "mult", "lmult_pow", "lmult_mult")
NEUTRAL = np.array([name.startswith(_FACTORS) for name in NAMES], np.float64)

# (a, b, c, d, e, f): the source position of output pixel (x, y) is (ax + by + c, dx + ey + f).
Affine: TypeAlias = tuple[float, float, float, float, float, float]


@kernel
def decode(encoded: Array) -> Array:
    """Plain values, with those less than 0.001 from neutral snapped to it."""
    plain = NEUTRAL.copy()
    for index in range(COUNT):
        value = math.exp(np.float64(encoded[index])) if NEUTRAL[index] else encoded[index]
        if abs(value - NEUTRAL[index]) >= 0.001:
            plain[index] = value
    return plain


@kernel
def to_source(plain: Array, width: float, height: float, crop_width: float, crop_height: float) -> Affine:
    """Mirror, rotate, shift and zoom, about the centres of the crop and of the source."""
    cos, sin = math.cos(plain[ANGLE]), math.sin(plain[ANGLE])
    flip = -1.0 if plain[MIRROR] else 1.0
    x, y = -flip * crop_width / 2, -crop_height / 2
    zoom_x, zoom_y = plain[ZOOM_X], plain[ZOOM_Y]
    left = (x * cos - y * sin + plain[DX] * crop_width) / zoom_x + width / 2
    top = (x * sin + y * cos + plain[DY] * crop_height) / zoom_y + height / 2
    return flip * cos / zoom_x, -sin / zoom_x, left, flip * sin / zoom_y, cos / zoom_y, top
