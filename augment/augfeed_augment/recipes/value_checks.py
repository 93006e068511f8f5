"""Keeps a recipe's numbers to where every pixel stays finite, also for a job that asks for float16."""

from collections.abc import Iterable

from augfeed_augment.recipes.errors import prefixed, require, shown
from augfeed_augment.recipes.generators import draw_range, generators
from augfeed_augment.recipes.limits import MAX_NOISE, MAX_TRUTH_SCALE, MAX_VALUE, MIN_SCALE
from augfeed_augment.recipes.mean_file import read_mean_file
from augfeed_protos.v1.recipe_pb2 import PairRecipe, Recipe
from augfeed_protos.v1.ssd_pb2 import TransformationParameter
from augfeed_protos.v1.steps_pb2 import StepOutput


def check_values(recipe: Recipe) -> None:
    if recipe.steps:
        with prefixed("output."):
            _check_output(recipe.output)
    elif recipe.HasField("detection"):
        with prefixed("transform_param."):
            _check_transform(recipe.detection.transform_param)
    else:
        _check_pair(recipe.pair)


def _check_output(output: StepOutput) -> None:
    _require_size("white", [output.white], MIN_SCALE, MAX_VALUE)
    _require_size("mean", output.mean, 0, MAX_VALUE - output.white)
    reach = output.white - min([0, *output.mean])
    _require_size("std", output.std, max(reach / MAX_VALUE, MIN_SCALE), MAX_VALUE)


def _check_transform(transform: TransformationParameter) -> None:
    file = transform.mean_file
    means = [float(abs(read_mean_file(file)).max())] if file else list(transform.mean_value)
    _require_size("mean_file's largest value" if file else "mean_value", means, 0, MAX_VALUE - 255)
    _require_size("scale", [transform.scale], MIN_SCALE, MAX_VALUE / (255 + _largest(means)))


def _check_pair(pair: PairRecipe) -> None:
    # A pixel is the sum of a level, a mean and noise, so each gets a part of the range.
    part = MAX_VALUE / 3
    _require_size("subtract", pair.subtract, 0, MAX_VALUE)
    _require_size("image_scale", [pair.image_scale], MIN_SCALE, part / (255 + _largest(pair.subtract[:6])))
    for name in ("source_truth_scale", "truth_scale"):
        _require_size(name, [getattr(pair, name)], 0, MAX_TRUTH_SCALE)
    for name in ("first", "change", "second"):
        layer = getattr(pair, name)
        _require_size(f"{name}.mean", layer.mean, 0, part)
        _require_size(f"{name}.max_multiplier", [layer.max_multiplier], 0, part)
        _require_size(f"{name}.chromatic_eigvec", layer.chromatic_eigvec, 0, MAX_VALUE)
    for name in ("first", "change"):
        if noise := generators(getattr(pair, name)).get("noise"):
            reach = draw_range(noise, getattr(pair, f"{name}_schedule")) or ()
            _require_size(f"{name}.noise's largest draw", [_largest(reach)], 0, MAX_NOISE)


def _largest(values: Iterable[float]) -> float:
    return max(map(abs, values), default=0)


def _require_size(field: str, values: Iterable[float], least: float, most: float) -> None:
    for value in values:
        fix = f"samples could become infinite, so keep its size from {shown(least)} to {shown(most)}"
        require(least <= abs(value) <= most, field, value, fix)
