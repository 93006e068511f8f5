"""Everything about a recipe that can be checked without the data."""

import math
from collections.abc import MutableSequence

from google.protobuf.message import Message

from augfeed_augment.recipes.detection_checks import check_detection
from augfeed_augment.recipes.errors import RecipeError, require
from augfeed_augment.recipes.limits import MAX_BATCH_SIZE, MAX_PREFETCH
from augfeed_augment.recipes.pair_checks import check_pair
from augfeed_augment.recipes.step_checks import check_step_fields, check_steps
from augfeed_augment.recipes.value_checks import check_values
from augfeed_protos.v1.recipe_pb2 import DataParameter, Recipe

# Fields of a prototxt's data_param that have another place in a recipe.
MOVED_FIELDS = {
    "batch_size": "batch_size, beside data_param",
    "prefetch": "prefetch, beside data_param",
    "subtract": "pair.subtract",
    "scale": "pair.image_scale or transform_param.scale",
    "mean_file": "pair.subtract or transform_param.mean_file",
}


def validate(recipe: Recipe) -> None:
    """Raises RecipeError for a recipe that cannot run, and logs settings that won't do what they suggest."""
    _check_finite(recipe, "")
    for name, limit in (("batch_size", MAX_BATCH_SIZE), ("prefetch", MAX_PREFETCH)):
        require(1 <= getattr(recipe, name) <= limit, name, getattr(recipe, name), f"use 1 to {limit}")
    _check_data(recipe.data_param)
    check_step_fields(recipe)
    if recipe.steps:
        check_steps(recipe)
    elif recipe.HasField("detection"):
        check_detection(recipe.detection, recipe.batch_size)
    elif recipe.HasField("pair"):
        _check_pair_data(recipe.data_param)
        check_pair(recipe.pair)
    else:
        raise RecipeError(
            "neither detection nor pair is given, nor any steps: add one, or start from a preset"
        )
    check_values(recipe)


def _check_finite(message: Message, prefix: str) -> None:
    for field, value in message.ListFields():
        repeated = isinstance(value, MutableSequence)
        for index, item in enumerate(value if repeated else [value]):
            path = f"{prefix}{field.name}[{index}]" if repeated else f"{prefix}{field.name}"
            if isinstance(item, Message):
                _check_finite(item, f"{path}.")
            elif isinstance(item, float):
                require(math.isfinite(item), path, item, "use a finite number, below 3e38 in size")


def _check_data(data: DataParameter) -> None:
    for field, value in data.ListFields():
        if field.name in MOVED_FIELDS:
            require(False, f"data_param.{field.name}", value, f"write it as {MOVED_FIELDS[field.name]}")
    points = list(data.slice_point)
    rising = points == sorted(set(points)) and 0 not in points
    require(rising, "data_param.slice_point", points, "use rising channel numbers above 0, such as 3, 6")
    require(data.range_start >= 0, "data_param.range_start", data.range_start, "use 0 or more")
    require(
        data.range_end == -1 or data.range_end >= data.range_start,
        "data_param.range_end",
        data.range_end,
        f"use range_start ({data.range_start}) or more, or -1 for the end",
    )
    if data.preselection_file:
        fix = "name the label of the records to keep, or remove preselection_file"
        require(data.HasField("preselection_label"), "data_param.preselection_label", None, fix)


def _check_pair_data(data: DataParameter) -> None:
    for name, fix in (
        ("rand_skip", "remove it, or use range_start"),
        ("crop_size", "remove it, and use the first view's crop_width and crop_height"),
        ("mirror", "remove it, and use the first view's mirror generator"),
    ):
        require(not getattr(data, name), f"data_param.{name}", getattr(data, name), fix)
