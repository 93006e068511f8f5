"""The eigen and chromatic steps on the CPU, in place on one row's three planes, (3, w).

Each step is several short loops: one long loop would wait on its own chain of powers.
"""

import math

from augfeed_augment.dispnet.coefficients import (
    ADD_NOMEAN,
    ADD_WITHMEAN,
    BRIGHTNESS,
    COLOR,
    CONTRAST,
    GAMMA,
    LMULT_ADD,
    LMULT_MULT,
    LMULT_POW,
    MULT_NOMEAN,
    MULT_WITHMEAN,
    POW_NOMEAN,
    POW_WITHMEAN,
)
from augfeed_augment.dispnet.jobs import EPSILON
from augfeed_augment.jit import Array, Record, f32, inlined, kernel
from augfeed_augment.vector_math import clamp, exp2, larger, log_powers, signed_power, smaller

_ZERO, _HALF, _ONE, _EPSILON = f32(0), f32(0.5), f32(1), f32(EPSILON)


@inlined
def _triple(values: Array) -> tuple[float, float, float]:
    """Loops keep a tuple in registers, but would read an array again after every store."""
    return values[0], values[1], values[2]


@inlined
def _dot(a: tuple[float, float, float], b: tuple[float, float, float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _unit(view: Record, component: int) -> float:
    """What an eigen component is divided by while it is changed."""
    return f32(view["eigen_max"][component] if view["eigen_max"][component] > _EPSILON else _ONE)


@kernel
def _to_eigen(view: Record, a: Array, b: Array, c: Array) -> None:
    mean, rows = _triple(view["run_mean"]), view["eigvec"]
    first, second, third = _triple(rows[0]), _triple(rows[1]), _triple(rows[2])
    gains = _ONE / _unit(view, 0), _ONE / _unit(view, 1), _ONE / _unit(view, 2)
    for x in range(len(a)):
        pixel = a[x] - mean[0], b[x] - mean[1], c[x] - mean[2]
        a[x] = _dot(first, pixel) * gains[0]
        b[x] = _dot(second, pixel) * gains[1]
        c[x] = _dot(third, pixel) * gains[2]


@kernel
def _bend(values: Array, exponent: float, shift: float, gain: float, offset: float, logs: Array) -> None:
    if exponent == 1:
        for x in range(len(values)):
            values[x] = (values[x] + shift) * gain + offset
    else:
        log_powers(values, exponent, logs)
        for x in range(len(values)):
            values[x] = (signed_power(values[x], logs[x]) + shift) * gain + offset


@kernel
def _turn_hue(view: Record, a: Array, b: Array, c: Array, saturations: Array, lengths: Array) -> None:
    """Rotates the two colour components, restores all units, and notes both lengths that later steps bend."""
    cos, sin = view["hue_turn"][0], view["hue_turn"][1]
    units, gain = (
        (_unit(view, 0), _unit(view, 1), _unit(view, 2)),
        _ONE / larger(view["eigen_length"], _EPSILON),
    )
    for x in range(len(a)):
        e = a[x] * units[0], (b[x] * cos - c[x] * sin) * units[1], (b[x] * sin + c[x] * cos) * units[2]
        saturations[x] = math.sqrt(b[x] * b[x] + c[x] * c[x])
        lengths[x] = math.sqrt(_dot(e, e)) * gain
        a[x], b[x], c[x] = e


@kernel
def _saturate(b: Array, c: Array, saturations: Array, logs: Array, shift: float, gain: float) -> None:
    for x in range(len(b)):
        old = saturations[x]
        ratio = larger(exp2(logs[x]) + shift, _ZERO) * gain / old
        ratio = ratio if old > _EPSILON else _ONE
        b[x], c[x] = b[x] * ratio, c[x] * ratio


@kernel
def _from_eigen(view: Record, a: Array, b: Array, c: Array, lengths: Array) -> None:
    """Gives each pixel its new length, then goes back to B, G, R by the transpose."""
    rows, maxima, ceiling = view["eigvec"], _triple(view["eigen_max"]), view["ceiling"]
    blue, green, red = _triple(rows[:, 0]), _triple(rows[:, 1]), _triple(rows[:, 2])
    shortest = _EPSILON if view["eigen_length"] > _EPSILON else f32(math.inf)
    for x in range(len(a)):
        e = a[x], b[x], c[x]
        length = f32(math.sqrt(_dot(e, e)))
        ratio = larger(lengths[x], _ZERO) / length
        moved = (
            smaller(e[0] * ratio, maxima[0]),
            smaller(e[1] * ratio, maxima[1]),
            smaller(e[2] * ratio, maxima[2]),
        )
        e = moved if length > shortest else e
        a[x] = clamp(_dot(blue, e), _ZERO, ceiling)
        b[x] = clamp(_dot(green, e), _ZERO, ceiling)
        c[x] = clamp(_dot(red, e), _ZERO, ceiling)


@kernel
def eigen_step(view: Record, planes: Array, scratch: Array) -> None:
    """`scratch` has the shape of `planes`, here and below."""
    plain, a, b, c = view["plain"], planes[0], planes[1], planes[2]
    saturations, lengths, logs = scratch[0], scratch[1], scratch[2]
    _to_eigen(view, a, b, c)
    for n in range(3):
        bend = plain[POW_NOMEAN + n], plain[ADD_NOMEAN + n], plain[MULT_NOMEAN + n]
        exponent, shift, gain = bend if view["eigen_max"][n] > _EPSILON else (_ONE, _ZERO, _ONE)
        _bend(planes[n], exponent, shift, gain, view["eigen_mean"][n], logs)
    if view["eigen_max"][0] > _EPSILON:
        _bend(a, plain[POW_WITHMEAN], plain[ADD_WITHMEAN], plain[MULT_WITHMEAN], _ZERO, logs)
    _turn_hue(view, a, b, c, saturations, lengths)
    log_powers(saturations, plain[POW_WITHMEAN + 1], logs)
    _saturate(b, c, saturations, logs, plain[ADD_WITHMEAN + 1], plain[MULT_WITHMEAN + 1])
    _bend(lengths, plain[LMULT_POW], plain[LMULT_ADD], plain[LMULT_MULT] * view["eigen_length"], _ZERO, logs)
    _from_eigen(view, a, b, c, lengths)


@kernel
def chromatic_step(view: Record, planes: Array, scratch: Array) -> None:
    plain, a, b, c, logs = view["plain"], planes[0], planes[1], planes[2], scratch[0]
    tint = plain[COLOR], plain[COLOR + 1], plain[COLOR + 2]
    for x in range(len(a)):
        pixel = a[x], b[x], c[x]
        gain = (pixel[0] + pixel[1] + pixel[2]) / (_dot(pixel, tint) + f32(0.01))
        a[x] = clamp(pixel[0] * tint[0] * gain, _ZERO, _ONE)
        b[x] = clamp(pixel[1] * tint[1] * gain, _ZERO, _ONE)
        c[x] = clamp(pixel[2] * tint[2] * gain, _ZERO, _ONE)
    shift, contrast, ceiling = plain[BRIGHTNESS] - _HALF, plain[CONTRAST], view["ceiling"]
    for channel in range(3):
        values = planes[channel]
        log_powers(values, plain[GAMMA], logs)
        for x in range(len(values)):
            values[x] = clamp(_HALF + (signed_power(values[x], logs[x]) + shift) * contrast, _ZERO, ceiling)
