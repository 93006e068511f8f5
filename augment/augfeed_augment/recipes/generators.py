"""The random generators of an AugmentationParameter, and the values that they can give."""

import math

from augfeed_protos.v1.dispnet_pb2 import (
    AugmentationParameter,
    CoeffScheduleParameter,
    RandomGeneratorParameter,
)

RAND_TYPES = ("uniform", "gaussian", "bernoulli", "uniform_bernoulli", "gaussian_bernoulli")

SPATIAL = frozenset({"mirror", "translate", "translate_x", "translate_y", "rotate", "zoom", "squeeze"})
CHROMATIC = frozenset({"gamma", "brightness", "contrast", "color"})
EIGEN = frozenset(
    {f"{part}_{step}" for part in ("ladd", "col", "sat", "lmult") for step in ("pow", "add", "mult")}
    | {"col_rotate"}
)
# Their neutral value is 1, and the coefficient vector holds their logarithm.
FACTORS = frozenset(
    {"zoom", "squeeze", "gamma", "contrast", "color"}
    | {name for name in EIGEN if name.endswith(("_pow", "_mult"))}
)

# A Gaussian has no bounds; it stays within this many deviations in all but one draw of 16,000.
_DEVIATIONS = 4


def generators(layer: AugmentationParameter) -> dict[str, RandomGeneratorParameter]:
    """Those that are given, by name."""
    return {field.name: value for field, value in layer.ListFields() if field.message_type}


def draw_range(
    generator: RandomGeneratorParameter, schedule: CoeffScheduleParameter
) -> tuple[float, float] | None:
    """The lowest and highest draw at the widest point of the schedule; None if its gate never opens."""
    if generator.rand_type == "bernoulli":
        ends = [float(generator.prob >= 1), float(generator.prob > 0)]
    elif generator.rand_type.endswith("_bernoulli") and generator.prob <= 0:
        return None
    else:
        factors = (schedule.initial_coeff, schedule.final_coeff) if generator.apply_schedule else (1,)
        reach = max(0, *(generator.spread * factor for factor in factors))
        if generator.rand_type.startswith("gaussian"):
            reach *= _DEVIATIONS
        ends = [generator.mean - reach, generator.mean + reach]
        if generator.exp:
            # The cap is far past float32, and keeps math.exp from raising.
            ends = [math.exp(min(end, 400)) for end in ends]
    if generator.discretize:
        ends = [math.copysign(math.floor(abs(end) + 0.5), end) for end in ends]
    low, high = sorted(end * generator.multiplier for end in ends)
    return low, high
