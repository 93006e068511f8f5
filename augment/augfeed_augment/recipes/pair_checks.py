"""The rules of DispNet's and FlowNet's settings."""

import logging

from augfeed_augment.recipes.errors import RecipeError, prefixed, require, shown, suggestion
from augfeed_augment.recipes.generators import (
    CHROMATIC,
    EIGEN,
    FACTORS,
    RAND_TYPES,
    SPATIAL,
    draw_range,
    generators,
)
from augfeed_augment.recipes.limits import MAX_BLUR_SIZE, MAX_PAD_MULTIPLE, MAX_SIDE
from augfeed_protos.v1.dispnet_pb2 import (
    AugmentationParameter,
    CoeffScheduleParameter,
    RandomGeneratorParameter,
)
from augfeed_protos.v1.recipe_pb2 import PairRecipe, Recipe

log = logging.getLogger(__name__)

CROP_FIELDS = ("crop_width", "crop_height")
MEAN_FIELDS = ("recompute_mean", "mean_per_pixel", "mean")

_MODES = ("add", "replace", "regenerate")
_FLOAT32_MAX = 3.4e38
# Two views, two channels of flow and the occlusion mask.
_RECORD_CHANNELS = 9


def check_pair(pair: PairRecipe) -> None:
    _check_scales(pair)
    for name in ("first", "change", "second"):
        with prefixed(f"{name}."):
            _check_settings(getattr(pair, name))
    for name in ("first", "change"):
        schedule = getattr(pair, f"{name}_schedule")
        require(schedule.half_life > 0, f"{name}_schedule.half_life", schedule.half_life, "use more than 0")
        for coefficient, generator in generators(getattr(pair, name)).items():
            _check_generator(generator, f"{name}.{coefficient}")
            _check_draws(coefficient, draw_range(generator, schedule), f"{name}.{coefficient}")
    _check_crops(pair)
    drawn = generators(pair.first).keys() | generators(pair.change).keys()
    if eigen := sorted(drawn & EIGEN):
        fix = f"{eigen[0]} needs the 9 numbers of the eigen step's matrix, row by row"
        require(pair.first.chromatic_eigvec, "first.chromatic_eigvec", None, fix)
    _warn_of_unused_settings(pair, drawn)
    _warn_of_clipping(pair, drawn)


def warn_if_unrectified(recipe: Recipe) -> None:
    """Logs the settings under which a stereo pair's matching pixels leave their common row."""
    pair = recipe.pair
    if not pair.first.crop_width:
        return
    first, change = _moving(pair.first, pair.first_schedule), _moving(pair.change, pair.change_schedule)
    causes = [f"first.{name}" for name in first & {"rotate"}]
    causes += [f"change.{name}" for name in sorted(change - {"translate_x"})]
    mode = pair.change.mode
    forgets_first = mode == "regenerate" or (mode == "replace" and generators(pair.change).keys() & SPATIAL)
    if forgets_first and first - {"translate_x"}:
        causes.append(f"change.mode {mode}")
    if causes:
        log.warning(
            "Stereo pairs will not stay rectified under %s: disparity holds only the horizontal offset",
            ", ".join(causes),
        )


def _moving(layer: AugmentationParameter, schedule: CoeffScheduleParameter) -> set[str]:
    """The spatial generators that can give something other than their neutral value."""
    return {
        name
        for name, generator in generators(layer).items()
        if name in SPATIAL and draw_range(generator, schedule) not in (None, (name in FACTORS,) * 2)
    }


def _check_scales(pair: PairRecipe) -> None:
    require(pair.image_scale > 0, "image_scale", pair.image_scale, "use more than 0, such as 0.003921569")
    for name in ("source_truth_scale", "truth_scale"):
        scale = getattr(pair, name)
        require(scale != 0, name, scale, "it would erase the ground truth, so use another")
        if pair.HasField("truth") and pair.truth == PairRecipe.DISPARITY:
            require(scale > 0, name, scale, "disparity is served positive, so use more than 0")
    fix = f"give at most {_RECORD_CHANNELS} values, one for each channel of a record"
    require(len(pair.subtract) <= _RECORD_CHANNELS, "subtract", list(pair.subtract), fix)
    multiple = pair.pad_to_multiple
    require(1 <= multiple <= MAX_PAD_MULTIPLE, "pad_to_multiple", multiple, f"use 1 to {MAX_PAD_MULTIPLE}")


def _check_settings(layer: AugmentationParameter) -> None:
    require(layer.mode in _MODES, "mode", layer.mode, suggestion(layer.mode, _MODES))
    require(layer.max_multiplier > 0, "max_multiplier", layer.max_multiplier, "use more than 0, usually 1")
    require(len(layer.mean) in (0, 3), "mean", list(layer.mean), "give three values, for B, G, R")
    matrix = list(layer.chromatic_eigvec)
    require(len(matrix) in (0, 9), "chromatic_eigvec", matrix, "give 9 numbers: a 3 x 3 matrix, row by row")


def _check_generator(generator: RandomGeneratorParameter, path: str) -> None:
    kind = generator.rand_type
    require(kind in RAND_TYPES, f"{path}.rand_type", kind, suggestion(kind, RAND_TYPES))
    if kind.endswith("bernoulli"):
        require(0 <= generator.prob <= 1, f"{path}.prob", generator.prob, "use 0 to 1")


def _check_draws(coefficient: str, reach: tuple[float, float] | None, path: str) -> None:
    if reach is None:
        return
    low, high = reach
    draws = f"{path} draws from {shown(low)} to {shown(high)}"
    if max(-low, high) > _FLOAT32_MAX:
        raise RecipeError(f"{draws}, which overflows: lower its mean or spread")
    if coefficient == "motion_blur_size" and high > MAX_BLUR_SIZE:
        raise RecipeError(f"{draws}: keep it within {MAX_BLUR_SIZE} pixels")
    if coefficient in FACTORS and low <= 0:
        problem = f"{draws}, but a factor must be above 0: use exp: true, or raise its mean"
        if high <= 0:
            raise RecipeError(problem)
        log.warning("%s", problem)


def _check_crops(pair: PairRecipe) -> None:
    given = {field.name: value for field, value in pair.first.ListFields() if field.name in CROP_FIELDS}
    for name in CROP_FIELDS:
        side = getattr(pair.first, name)
        if given:
            fix = f"give both crop_width and crop_height, from 1 to {MAX_SIDE}, or neither"
            require(1 <= side <= MAX_SIDE, f"first.{name}", given.get(name), fix)
        for other in ("change", "second"):
            layer = getattr(pair, other)
            same = not layer.HasField(name) or getattr(layer, name) == side
            require(same, f"{other}.{name}", getattr(layer, name), f"use the first view's ({side or 'none'})")


def _warn_of_unused_settings(pair: PairRecipe, drawn: set[str]) -> None:
    if drawn and not pair.first.crop_width:
        log.warning("first has no crop_width and crop_height, so as in Caffe nothing is augmented")
    if pair.first.crop_width and pair.pad_to_multiple > 1:
        log.warning("pad_to_multiple has no effect, as first has a crop")
    if pair.first.mean and pair.first.recompute_mean:
        log.warning("first.mean has no effect, as recompute_mean is %d", pair.first.recompute_mean)
    if unused := generators(pair.second):
        log.warning("second draws nothing: move %s to change", ", ".join(unused))
    for field, value in pair.second.ListFields():
        if field.name in MEAN_FIELDS and value != getattr(pair.first, field.name):
            log.warning("second.%s differs from first's, but both views get the first's mean", field.name)


def _warn_of_clipping(pair: PairRecipe, drawn: set[str]) -> None:
    white = (255 - min(pair.subtract[:6], default=0)) * pair.image_scale
    ceiling = 1 if drawn & CHROMATIC else pair.first.max_multiplier
    if drawn - SPATIAL and white > 1.01 * ceiling:
        log.warning(
            "Images reach %s under image_scale %s, but the colour steps clamp them to %s",
            *map(shown, (white, pair.image_scale, ceiling)),
        )
