"""Maths on vectors of float32. The polynomials interpolate at Chebyshev points, within 3e-6."""

from augfeed_augment.cpu.fma import fma
from augfeed_augment.cpu.jit import inlined
from augfeed_augment.cpu.simd import Lanes, from_bits, larger, smaller, to_bits, to_floats

SIGN = 0x80000000
NEAR_ZERO = 2.0**-40  # as a lower limit, this takes one instruction where 0 takes two
_MANTISSA = 0x007FFFFF
_HALF_ROOT_BITS = 0x3F3504F3  # the float32 nearest to the root of 1/2
_ROUNDER = 1.5 * 2**23  # a sum with this is a whole number, and has it in its low bits


@inlined
def clamp(value: Lanes, low: float, high: float) -> Lanes:
    """NaN gives `low`."""
    return smaller(larger(value, low), high)


@inlined
def lerp(start: Lanes, end: Lanes, share: Lanes) -> Lanes:
    return fma(share, end - start, start)


@inlined
def log2(value: Lanes, factor: float) -> Lanes:
    """factor * log2(value). The factor goes into the coefficients, which a loop works out only once."""
    bits = to_bits(value) - _HALF_ROOT_BITS
    t = from_bits((bits & _MANTISSA) + _HALF_ROOT_BITS) - 1
    series = fma(t, fma(t, 0.168186591 * factor, -0.267963871 * factor), 0.296119557 * factor)
    series = fma(t, fma(t, series, -0.359524455 * factor), 0.480613125 * factor)
    series = fma(t, fma(t, series, -0.721360179 * factor), 1.44269652 * factor)
    return fma(t, series, to_floats(bits & ~_MANTISSA) * (2.0**-23 * factor))


@inlined
def exp2(value: Lanes) -> Lanes:
    """Saturates at 2**-60 and 2**60, whose squares still fit a float32."""
    value = clamp(value, -60.0, 60.0)
    whole = value + _ROUNDER
    t = value - (whole - _ROUNDER)
    series = fma(t, fma(t, fma(t, fma(t, 0.00966636852, 0.0559219758), 0.24022349), 0.693121045), 1)
    return from_bits(to_bits(series) + (to_bits(whole) << 23))


@inlined
def sin_cos_pi(t: Lanes) -> tuple[Lanes, Lanes]:
    """The sine and cosine of pi * t, for t in -1/2 .. 1/2."""
    q = t * t
    sine = t * fma(q, fma(q, fma(q, -0.559435001, 2.54400022), -5.16740577), 3.14159026)
    return sine, fma(q, fma(q, fma(q, fma(q, 0.219682424, -1.33187297), 4.05841079), -4.9347928), 1)


@inlined
def hash32(word: Lanes) -> Lanes:
    """MurmurHash3's finaliser: a bijection of words whose output looks random."""
    word = (word ^ (word >> 16)) * 0x85EBCA6B
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return word ^ (word >> 16)
