"""Float32 maths without branches or library calls, so that loops over it vectorise.

The polynomials interpolate at Chebyshev points; each is within 3e-6 of its function.
"""

import numpy as np

from augfeed_augment.jit import Array, f32, i32, inlined, kernel
from augfeed_augment.simd import bits_to_float, float_to_bits, split_eight

_HALF_ROOT_BITS = 0x3F3504F3  # the float32 nearest to the root of 1/2


@inlined
def smaller(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def larger(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def clamp(value: float, low: float, high: float) -> float:
    """NaN gives `low`."""
    return smaller(larger(value, low), high)


@inlined
def log2(value: float) -> float:
    bits = float_to_bits(value)
    exponent = i32(bits - _HALF_ROOT_BITS) >> 23
    t: float = bits_to_float(i32(bits - (exponent << 23))) - f32(1)
    series = f32(0.296119557) + t * (f32(-0.267963871) + t * f32(0.168186591))
    series = f32(0.480613125) + t * (f32(-0.359524455) + t * series)
    return f32(i32(exponent)) + t * (f32(1.44269652) + t * (f32(-0.721360179) + t * series))


@inlined
def exp2(value: float) -> float:
    """Saturates at 2**-60 and 2**60, whose squares still fit a float32."""
    value = clamp(value, f32(-60), f32(60))
    whole = np.rint(value)
    t = value - whole
    series = f32(0.24022349) + t * (f32(0.0559219758) + t * f32(0.00966636852))
    series = f32(1) + t * (f32(0.693121045) + t * series)
    return f32(bits_to_float(i32(float_to_bits(series) + (i32(whole) << 23))))


@kernel
def log_powers(bases: Array, exponent: float, logs: Array) -> None:
    """The first half of `signed_power`. In two loops a power takes a third less time than in one."""
    for x in range(len(bases)):
        logs[x] = exponent * log2(abs(bases[x]))


@inlined
def signed_power(base: float, log: float) -> float:
    """sign(base) * |base| ** exponent, given what `log_powers` made of them."""
    result = exp2(log)
    return result if base > 0 else -result if base < 0 else f32(0)


@inlined
def sin_cos_pi(t: float) -> tuple[float, float]:
    """The sine and cosine of pi * t, for t in -1/2 .. 1/2."""
    q = t * t
    sine = t * (f32(3.14159026) + q * (f32(-5.16740577) + q * (f32(2.54400022) + q * f32(-0.559435001))))
    series = f32(4.05841079) + q * (f32(-1.33187297) + q * f32(0.219682424))
    return sine, f32(1) + q * (f32(-4.9347928) + q * series)


@inlined
def whole_vectors(count: int) -> int:
    """Scratch rows of this length leave no loop a slow remainder."""
    return (count + 7) // 8 * 8


@kernel
def split_channels(pixels: Array, blue: Array, green: Array, red: Array) -> None:
    """From four floats a pixel to three planes, whose length is in whole vectors."""
    for x in range(0, len(blue), 8):
        split_eight(pixels, x, (blue, green, red))
