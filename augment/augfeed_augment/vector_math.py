"""Float32 maths without branches or library calls, so that loops over it vectorise.

The polynomials interpolate at Chebyshev points; each is within 3e-6 of its function.
"""

import numpy as np

from augfeed_augment.jit import Array, f32, i32, inlined, kernel, u32
from augfeed_augment.simd import bits_to_float, float_to_bits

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
    t = bits_to_float(i32(bits - (exponent << 23))) - f32(1)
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
    return bits_to_float(i32(float_to_bits(series) + (i32(whole) << 23)))


@inlined
def power(base: float, exponent: float) -> float:
    """For base >= 0 and exponent > 0."""
    result = exp2(exponent * log2(base))
    return result if base > 0 else f32(0)


@inlined
def signed_power(base: float, exponent: float) -> float:
    result = power(abs(base), exponent)
    return -result if base < 0 else result


@inlined
def sin_cos_pi(t: float) -> tuple[float, float]:
    """The sine and cosine of pi * t, for t in -1/2 .. 1/2."""
    q = t * t
    sine = t * (f32(3.14159026) + q * (f32(-5.16740577) + q * (f32(2.54400022) + q * f32(-0.559435001))))
    series = f32(4.05841079) + q * (f32(-1.33187297) + q * f32(0.219682424))
    return sine, f32(1) + q * (f32(-4.9347928) + q * series)


@inlined
def hash32(word: int) -> int:
    """MurmurHash3's finaliser: a bijection of 32-bit words whose output looks random."""
    word = u32(word)
    word = u32(u32(word ^ (word >> u32(16))) * u32(0x85EBCA6B))
    word = u32(u32(word ^ (word >> u32(13))) * u32(0xC2B2AE35))
    return u32(word ^ (word >> u32(16)))


@kernel
def split_channels(pixels: Array, blue: Array, green: Array, red: Array) -> None:
    """From four floats a pixel to three planes."""
    for x in range(len(blue)):
        blue[x], green[x], red[x] = pixels[4 * x], pixels[4 * x + 1], pixels[4 * x + 2]
