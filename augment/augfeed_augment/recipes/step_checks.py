"""The rules of step recipes. An error starts with the step's name and its field, as an override would."""

import re
from collections.abc import MutableSequence, Sequence
from typing import Any

from augfeed_augment.recipes import limits
from augfeed_augment.recipes.errors import RecipeError, prefixed, require, shown
from augfeed_augment.recipes.limits import MAX_FACTOR, MAX_SIDE
from augfeed_augment.recipes.pair_step_checks import check_views
from augfeed_augment.recipes.plugin_checks import check_plugins
from augfeed_augment.recipes.step_order import check_order
from augfeed_augment.recipes.step_tree import flattened, tree
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_protos.v1.steps_pb2 import StepOutput

# The fields of a phase that only steps read.
STEP_FIELDS = (
    "size",
    "size_group",
    "output",
    "keep_difficult",
    "skip_empty",
    "min_keypoints",
    "labels",
    "source_labels",
    "divide_depth",
    "truth",
    "truth_limit",
)

_SIDE, _FACTOR, _SCALE, _SHARE = (1, MAX_SIDE), (0, MAX_FACTOR), (1 / MAX_FACTOR, MAX_FACTOR), (0, 1)
_COUNT, _HALF_TURN = (1, 10_000), (0, 0.5)
# The least and the most of each number. `low` also stands for `high`.
_COMMON = {"p": _SHARE, "size": _SIDE, "fill": (0, 255), "multiple": (1, limits.MAX_PAD_MULTIPLE)}
_VISIBILITY: dict[str, tuple[float, float]] = {"min_visibility": _SHARE, "min_refit_visibility": _SHARE}
_PASTING: dict[str, tuple[float, float]] = {"share": _SHARE, "max_cover": _SHARE}
_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "brightness": {"low": _FACTOR},
    "contrast": {"low": _FACTOR},
    "saturation": {"low": _FACTOR},
    "hue": {"shift": _HALF_TURN},
    "gamma": {"low": _SCALE, "gain_low": _FACTOR, "channel_gain": _SHARE},
    "distort": {"brightness": _SHARE, "contrast": _SHARE, "saturation": _SHARE, "hue": _HALF_TURN},
    "photometric": {"brightness": (0, 255), "contrast": _SHARE, "saturation": _SHARE, "hue": (0, 90)},
    "jitter": {
        "brightness": _FACTOR,
        "contrast": _FACTOR,
        "saturation": _FACTOR,
        "hue": _HALF_TURN,
        "apart": _SHARE,
    },
    "hsv_shift": {"hue": (0, 90), "saturation": (0, 255), "value": (0, 255)},
    "hsv_gain": dict.fromkeys(("hue", "saturation", "value"), _SHARE),
    "noise": {"low": (0, 255)},
    "eraser": {"low": _SIDE, "max_count": (1, limits.MAX_RECTANGLES)},
    "short_side": {"sides": _SIDE, "cap": _SIDE, "for_size": _SIDE},
    "scale_jitter": {"low": _SCALE},
    "ratio_resize": {"low": _SCALE, "cap_factor": (1, MAX_FACTOR)},
    "multi_scale": {"low": (1 / MAX_FACTOR, 4), "repeat": _COUNT, "every": _COUNT},
    "zoom_out": {"low": (1, MAX_FACTOR)},
    "iou_crop": {
        "thresholds": _SHARE,
        "low": (0.01, 1),
        "max_aspect_ratio": (1, MAX_FACTOR),
        "trials": (1, 1000),
    },
    "size_crop": {"low": _SIDE},
    "random_crop": {"max_class_share": (0.01, 1), "trials": (1, 100)},
    "trim": dict.fromkeys(("left", "top", "right", "bottom"), _SHARE),
    "rotate": {"degrees": (0, 180)},
    "affine": {
        "low": _SCALE,
        "degrees": (0, 180),
        "shear": (0, 40),
        "translate": _SHARE,
        "perspective": (0, 0.01),
    },
    "sanitize": {"min_side": (0, MAX_SIDE), "max_aspect_ratio": _SIDE, **_VISIBILITY},
    "mixup": {"low": _SHARE, "beta": (1, 1000)},
    "cutmix": _VISIBILITY,
    "copy_paste": _PASTING,
    "mirror_paste": _PASTING,
    "plugin": {"max_size": _SIDE},
    "scale": {"low": (-4, 4), "stretch": (0, 2), "stretch_p": _SHARE, "sparse_p": _SHARE},
    "pair_crop": dict.fromkeys(("y_jitter", "sparse_sides", "sparse_bottom"), (0, MAX_SIDE)),
}


def check_step_fields(recipe: Recipe) -> None:
    """Steps go with neither of the other families, and their fields with nothing else."""
    for field, _ in recipe.ListFields():
        if recipe.steps and field.name in ("detection", "pair"):
            raise RecipeError(f"steps are given, but the recipe already has {field.name}: keep one")
        if not recipe.steps and field.name in STEP_FIELDS:
            raise RecipeError(f"{field.name} is given, but no steps: add some, or remove it")


def check_steps(recipe: Recipe) -> None:
    top = tree(recipe.steps)
    steps = list(flattened(top))
    if len(steps) > limits.MAX_STEPS:
        raise RecipeError(f"steps are {len(steps)} in all: use at most {limits.MAX_STEPS}")
    _check_size(recipe.size)
    _check_range(recipe, "size", *_SIDE)
    _check_range(recipe, "size_group", 1, 2**31)
    with prefixed("output."):
        _check_output(recipe.output)
    names = {*STEP_FIELDS, "batch_size", "shuffle", "sources"}
    for step in steps:
        if not step.kind:
            raise RecipeError(f"{step.path[:-1]} is empty: name a step, such as 'flip: {{}}'")
        fix = "use up to 40 letters, digits and underscores"
        require(re.fullmatch(r"\w{1,40}", step.name, re.ASCII), f"{step.path}.name", step.name, fix)
        require(step.name not in names, f"{step.path}.name", step.name, "that is taken, so use another")
        names.add(step.name)
        with prefixed(f"{step.name}."):
            _check_step(step.kind, step.settings, recipe)
    check_views(recipe, steps)
    check_plugins(top)
    check_order(top)


def _check_output(output: StepOutput) -> None:
    require(output.white > 0, "white", output.white, "use more than 0, such as 1 or 255")
    for name in ("mean", "std"):
        values = list(getattr(output, name))
        require(len(values) in (0, 1, 3), name, values, "give one value, or three")
    fix = f"it is in 0 to white ({shown(output.white)}), so divide mean and std by 255, or set white to 255"
    require(max(output.mean, default=0) <= output.white, "mean", list(output.mean), fix)
    require(min(output.std, default=1) > 0, "std", list(output.std), "use more than 0")
    with prefixed("reduced_masks."):
        _check_range(output.reduced_masks, "ratio", 1, MAX_FACTOR)


def _check_size(size: Sequence[int]) -> None:
    require(len(size) <= 2, "size", list(size), "give one side, or [width, height]")


def _check_range(settings: Any, name: str, least: float, most: float) -> None:
    given = getattr(settings, name)
    values = list(given) if isinstance(given, MutableSequence) else [given] * settings.HasField(name)
    for value in values:
        require(least <= value <= most, name, value, f"use {shown(least)} to {shown(most)}")


def _check_step(kind: str, settings: Any, recipe: Recipe) -> None:
    fields = settings.DESCRIPTOR.fields_by_name
    for name, (least, most) in (_COMMON | _RANGES.get(kind, {})).items():
        if name in fields:
            _check_range(settings, name, least, most)
        if name.endswith("low"):
            _check_range(settings, other := name.replace("low", "high"), least, most)
            low, high = getattr(settings, name), getattr(settings, other)
            require(low <= high, name, low, f"use at most {other} ({shown(high)})")
    if settings.HasField("until_epoch") and settings.from_epoch:
        fix = f"the step would never run, so use more than from_epoch ({settings.from_epoch})"
        require(settings.until_epoch > settings.from_epoch, "until_epoch", settings.until_epoch, fix)
    if settings.until_end and settings.from_end:
        fix = f"the step would never run, so use more than from_epoch ({settings.from_end})"
        require(settings.until_end > settings.from_end, "until_epoch", settings.until_end, fix)
    if "size" in fields:
        _check_size(settings.size)
        require(settings.size or recipe.size, "size", None, "give it here, or for the whole recipe")
    if "fill" in fields:
        require(len(settings.fill) in (0, 1, 3), "fill", list(settings.fill), "give one level, or three")
    if kind == "short_side":
        require(settings.sides or recipe.size, "sides", None, "give them, or the recipe's size")
        require(recipe.size or not settings.for_size, "for_size", settings.for_size, "give the recipe a size")
    if kind == "iou_crop":  # each that no window meets costs all its trials
        count = len(settings.thresholds)
        require(count <= limits.MAX_SAMPLERS, "thresholds", count, f"give at most {limits.MAX_SAMPLERS}")
    if kind == "random_crop" and settings.HasField("max_class_share"):
        is_semantic = recipe.HasField("labels") and recipe.labels == Recipe.semantic
        fix = "it counts semantic labels, so give the phase 'labels: semantic', or remove it"
        require(is_semantic, "max_class_share", settings.max_class_share, fix)
    if kind == "trim":
        for name, other in (("left", "right"), ("top", "bottom")):
            share, fix = getattr(settings, name), f"with {other} that leaves nothing, so use less"
            require(share + getattr(settings, other) < 1, name, share, fix)
    if kind == "jitter":
        parts = settings.brightness or settings.contrast or settings.saturation or settings.HasField("hue")
        require(parts, "brightness", None, "give it, or contrast, saturation or hue, as none has a default")
        for name in ("brightness", "contrast", "saturation"):
            values = list(getattr(settings, name))
            require(
                len(values) <= 2 and values == sorted(values), name, values, "give one number, or [low, high]"
            )
    if kind == "one_of":
        weights = [choice.weight for choice in settings.choices]
        require(weights, "choices", None, "give a list of {weight: 1, steps: [...]}")
        require(len(weights) <= limits.MAX_STEPS, "choices", len(weights), f"give at most {limits.MAX_STEPS}")
        fits = min(weights) >= 0 and 0 < max(weights) <= 1e9
        require(fits, "choices' weights", weights, "use 0 to 1e9, and not all 0")
