"""Makes a test phase fit the model that a training phase has trained."""

from collections.abc import MutableSequence
from typing import Any

from google.protobuf.message import Message

from augfeed_augment.recipes.step_tree import tree, walk
from augfeed_augment.recipes.validation import validate
from augfeed_protos.v1.recipe_pb2 import Recipe

# The fields that say what a model's input looks like, and are not drawn.
_OF_A_STEP = ("size", "fill", "centred", "filter", "multiple", "cap")
_OF_SSD = ("scale", "mean_value", "mean_file", "force_color", "force_gray")
_OF_A_RESIZE = ("height", "width", "resize_mode", "height_scale", "width_scale", "pad_mode", "pad_value")
_OF_A_CROP = ("crop_size", "crop_h", "crop_w")
_OF_A_PAIR = ("subtract", "image_scale", "source_truth_scale", "truth_scale")
_OF_A_MEAN = ("mean", "recompute_mean", "mean_per_pixel")


def like_training(test: Recipe, training: Recipe, unchanged: Recipe) -> Recipe:
    """A validated copy with training's size and normalisation. `unchanged` lacks training's override."""
    result = Recipe()
    result.CopyFrom(test)
    if test.steps and training.steps:
        _copy(training, result, "output", "divide_depth", *["size"] * bool(training.size))
        _copy_changed_steps(training, unchanged, result)
        # An override may have set the size in a step that the test phase lacks.
        if (change := _scale(training) / _scale(unchanged)) != 1 and _scale(result) == _scale(test):
            result.size[:] = [max(round(side * change), 1) for side in result.size]
    elif test.HasField("detection") and training.HasField("detection"):
        source, target = training.detection.transform_param, result.detection.transform_param
        _copy(source, target, *_OF_SSD)
        crops = [any(getattr(each, name) for name in _OF_A_CROP) for each in (source, target)]
        # Where only one phase crops, their resizes are meant to differ.
        if crops[0] == crops[1] and source.HasField("resize_param"):
            _copy(source, target, *_OF_A_CROP)
            _copy(source.resize_param, target.resize_param, *_OF_A_RESIZE)
    elif test.HasField("pair") and training.HasField("pair"):
        _copy(training.pair, result.pair, *_OF_A_PAIR)
        _copy(training.pair.first, result.pair.first, *_OF_A_MEAN)
    validate(result)
    return result


def _scale(recipe: Recipe) -> float:
    """The longest side that the last step with a size aims at."""
    own = max(recipe.size, default=1)
    for step in reversed([step.settings for step in tree(recipe.steps) if step.settings.p > 0]):
        if sides := getattr(step, "sides", None):
            return float(max(sides) * (own / step.for_size if step.for_size else 1))
        if hasattr(step, "size"):
            return float(max(step.size, default=own))
    return own


def _copy_changed_steps(training: Recipe, unchanged: Recipe, result: Recipe) -> None:
    """What an override has changed in a step that both phases have, such as resize.size."""
    after, before, targets = (
        {(step.name, step.kind): step.settings for step in walk(recipe.steps)}
        for recipe in (training, unchanged, result)
    )
    for key in after.keys() & before.keys() & targets.keys():
        names = [name for name in _OF_A_STEP if hasattr(after[key], name)]
        changed = [name for name in names if getattr(after[key], name) != getattr(before[key], name)]
        _copy(after[key], targets[key], *changed)


def _copy(source: Any, target: Any, *names: str) -> None:
    """An equal field is left as it is, since even a default that is spelt out changes a fingerprint."""
    for name in names:
        if (value := getattr(source, name)) == getattr(target, name):
            continue
        target.ClearField(name)
        if isinstance(value, MutableSequence):
            getattr(target, name).extend(value)
        elif isinstance(value, Message):
            getattr(target, name).CopyFrom(value)
        elif source.HasField(name):
            setattr(target, name, value)
