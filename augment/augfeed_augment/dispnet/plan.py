"""Draws the coefficient vectors of DispNet's and FlowNet's two views, without pixels."""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, kernel
from augfeed_augment.dispnet.coefficients import (
    ANGLE,
    COUNT,
    DX,
    DY,
    GAMMA,
    MIRROR,
    NAMES,
    NEUTRAL,
    ZOOM_X,
    ZOOM_Y,
    to_source,
)
from augfeed_augment.draws import chance, gaussian, uniform
from augfeed_protos.v1.dispnet_pb2 import AugmentationParameter, CoeffScheduleParameter
from augfeed_protos.v1.recipe_pb2 import PairRecipe

_ABSENT, _UNIFORM, _GAUSSIAN, _COIN, _AS_PREVIOUS, _ZEROED = range(6)
_KINDS = {"uniform": _UNIFORM, "gaussian": _GAUSSIAN, "bernoulli": _COIN}
_TRIES = 49  # the original throws its 50th try away
_SMALLEST_FACTOR = 1e-6  # keeps the logarithm of a stray draw finite
_SQUEEZE = ZOOM_Y  # zoom and squeeze are drawn in the places of zoom_x and zoom_y

# The generators that may draw each coefficient; the first that is given counts.
_GENERATORS = {
    **{name: (name,) for name in NAMES if name in AugmentationParameter.DESCRIPTOR.fields_by_name},
    "dx": ("translate_x", "translate"),
    "dy": ("translate_y", "translate"),
    "angle": ("rotate",),
    "zoom_x": ("zoom",),
    "zoom_y": ("squeeze",),
    "col_angle": ("col_rotate",),
    **{f"color{axis}": ("color",) for axis in "123"},
    **{f"{step}_nomean0": (f"ladd_{step}",) for step in ("pow", "add", "mult")},
    **{f"{step}_nomean{axis}": (f"col_{step}",) for step in ("pow", "add", "mult") for axis in "12"},
    **{f"{step}_withmean{axis}": (f"sat_{step}",) for step in ("pow", "add", "mult") for axis in "12"},
}
# Giving one generator of a family sets the family's other coefficients to 0.
_FAMILIES = ("fog_", "motion_blur_", "shadow_")

_GENERATOR = np.dtype(
    [
        ("kind", "i4"),
        ("mean", "f8"),
        ("spread", "f8"),
        ("prob", "f8"),
        ("multiplier", "f8"),
        ("exp", "?"),
        ("discretize", "?"),
        ("scheduled", "?"),
        ("fails_to_neutral", "?"),
    ],
    align=True,
)


_LAYER = np.dtype(
    [
        ("generators", _GENERATOR, COUNT),  # one for each coefficient
        ("schedule", "f8", 3),  # half life, initial and final factor
        ("keeps_input", "?"),
        ("adds", "?"),
    ],
    align=True,
)


def compile_layers(recipe: PairRecipe, *, training: bool) -> Array:
    """The two layers that draw: the first view's, and the second view's change to that."""
    drawing = (recipe.first, recipe.first_schedule), (recipe.change, recipe.change_schedule)
    layers = np.array([_layer(*each, training=training) for each in drawing], _LAYER)
    layers["keeps_input"][0] = False
    return layers


def _layer(
    settings: AugmentationParameter, schedule: CoeffScheduleParameter, *, training: bool
) -> tuple[object, ...]:
    generators = np.zeros(COUNT, _GENERATOR)
    given = {field.name: value for field, value in settings.ListFields()}
    for index, name in enumerate(NAMES if training or settings.augment_during_test else ()):
        source = next((given[field] for field in _GENERATORS.get(name, ()) if field in given), None)
        if source is None:
            if any(
                name.startswith(family) and field.startswith(family)
                for family in _FAMILIES
                for field in given
            ):
                generators[index]["kind"] = _ZEROED
            continue
        generators[index] = (
            _AS_PREVIOUS if name.endswith("_withmean2") else _KINDS[source.rand_type.partition("_")[0]],
            source.mean,
            0 if index == MIRROR and source.apply_schedule else source.spread,
            source.prob if source.rand_type.endswith("bernoulli") else 1,
            source.multiplier,
            source.exp,
            source.discretize,
            source.apply_schedule,
            not source.exp
            or source.rand_type == "bernoulli"
            or DX <= index <= ZOOM_Y
            or name.startswith(_FAMILIES),
        )
    timing = (schedule.half_life, schedule.initial_coeff, schedule.final_coeff)
    return generators, timing, settings.mode != "regenerate", settings.mode == "add"


@kernel
def schedule_factor(schedule: tuple[float, float, float], iteration: int) -> float:
    half_life, initial, final = schedule
    return initial + (final - initial) * (2 / (1 + math.exp(-1.0986 * iteration / half_life)) - 1)


@helper
def _draw(state: Array, generator: Record, factor: float, neutral: float) -> float:
    """One plain value."""
    if generator["kind"] == _ABSENT or generator["kind"] == _ZEROED:
        return neutral
    spread = max(generator["spread"] * (factor if generator["scheduled"] else 1.0), 0.0)
    if not chance(state, generator["prob"]):
        if generator["fails_to_neutral"]:
            return neutral
        value = 1.0
    elif generator["kind"] == _COIN:
        value = 1.0
    else:
        unit = uniform(state, -1.0, 1.0) if generator["kind"] == _UNIFORM else gaussian(state)
        value = generator["mean"] + spread * unit
        if generator["exp"]:
            value = math.exp(min(value, 40.0))
    if generator["discretize"]:
        value = math.copysign(np.floor(abs(value) + 0.5), value)
    value *= generator["multiplier"]
    return max(value, _SMALLEST_FACTOR) if neutral else value


@helper
def _inside(plain: Array, width: float, height: float, crop_width: float, crop_height: float) -> bool:
    a, b, c, d, e, f = to_source(plain, width, height, crop_width, crop_height)
    for x in (0.0, crop_width - 1):
        for y in (0.0, crop_height - 1):
            if not (0 <= a * x + b * y + c < width - 1 and 0 <= d * x + e * y + f < height - 1):
                return False
    return True


@kernel
def _draw_geometry(
    state: Array, generators: Array, factor: float, sizes: tuple[float, float, float, float], vector: Array
) -> None:
    """Adds the first try that stays inside the source to `vector`; with none, leaves it as it is."""
    plain = np.empty(GAMMA)
    for _ in range(_TRIES):
        plain[MIRROR] = vector[MIRROR] + (_draw(state, generators[MIRROR], factor, 0.0) != 0)
        for index in (DX, DY, ANGLE):
            plain[index] = vector[index] + _draw(state, generators[index], factor, 0.0)
        zoom, squeeze = (
            _draw(state, generators[ZOOM_X], factor, 1.0),
            _draw(state, generators[_SQUEEZE], factor, 1.0),
        )
        plain[ZOOM_X] = math.exp(np.float64(vector[ZOOM_X])) * zoom * squeeze
        plain[ZOOM_Y] = math.exp(np.float64(vector[ZOOM_Y])) * zoom / squeeze
        if _inside(plain, *sizes):
            for index in range(GAMMA):
                vector[index] = math.log(plain[index]) if NEUTRAL[index] else plain[index]
            return


@kernel
def _draw_layer(
    state: Array, layer: Record, iteration: int, sizes: tuple[float, float, float, float], vector: Array
) -> None:
    """Turns the layer's input vector into its output."""
    generators, schedule = layer["generators"], layer["schedule"]
    factor = schedule_factor((schedule[0], schedule[1], schedule[2]), iteration)
    moves = False
    for index in range(GAMMA):
        moves |= generators[index]["kind"] != _ABSENT
    for index in range(COUNT):
        overwritten = moves if index < GAMMA else generators[index]["kind"] != _ABSENT
        if not layer["keeps_input"] or (overwritten and not layer["adds"]):
            vector[index] = 0
    if moves:
        _draw_geometry(state, generators, factor, sizes, vector)
    value = 0.0
    for index in range(GAMMA, COUNT):
        if generators[index]["kind"] != _AS_PREVIOUS:
            value = _draw(state, generators[index], factor, NEUTRAL[index])
        vector[index] += math.log(value) if NEUTRAL[index] else value


@kernel
def draw_coefficients(settings: Array, layers: Array, keys: Array, sizes: Array, iterations: Array) -> Array:
    """Encoded vectors, (N, 2, 42), for sources of these (height, width). Whole frames get neutral ones."""
    vectors, crop = np.zeros((len(keys), 2, COUNT), np.float32), settings[0]["crop"]
    state = np.empty(1, np.uint64)
    for n in range(len(keys) if crop[0] else 0):
        state[0] = keys[n]
        lengths = (float(sizes[n, 1]), float(sizes[n, 0]), float(crop[0]), float(crop[1]))
        _draw_layer(state, layers[0], iterations[n], lengths, vectors[n, 0])
        for index in range(COUNT):
            vectors[n, 1, index] = vectors[n, 0, index]
        _draw_layer(state, layers[1], iterations[n], lengths, vectors[n, 1])
    return vectors
