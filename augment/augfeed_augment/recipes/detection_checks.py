"""The rules of SSD's settings."""

import logging
from collections.abc import Sequence

from augfeed_augment.recipes.errors import prefixed, require, shown
from augfeed_augment.recipes.limits import MAX_EXPAND_RATIO, MAX_SAMPLERS, MAX_SIDE, MAX_TRIALS
from augfeed_augment.recipes.mean_file import read_mean_file
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe
from augfeed_protos.v1.ssd_pb2 import (
    BatchSampler,
    DistortionParameter,
    NoiseParameter,
    ResizeParameter,
    SampleConstraint,
    TransformationParameter,
)

log = logging.getLogger(__name__)

_COLOUR_ONLY = {
    "distort_param": ("saturation_prob", "hue_prob", "random_order_prob"),
    "noise_param": ("decolorize", "jpeg", "convert_to_hsv", "convert_to_lab"),
}
# In the order in which they take precedence.
_CONSTRAINT_KINDS = ("jaccard_overlap", "sample_coverage", "object_coverage")


def check_detection(recipe: DetectionRecipe, batch_size: int) -> None:
    with prefixed("transform_param."):
        _check_transform(recipe.transform_param, batch_size)
    samplers = recipe.annotated_data_param.batch_sampler
    count = len(samplers)
    require(count <= MAX_SAMPLERS, "the number of batch_samplers", count, f"use at most {MAX_SAMPLERS}")
    for index, sampler in enumerate(samplers):
        if sampler.use_original_image:
            path = f"annotated_data_param.batch_sampler[{index}]."
            with prefixed(path):
                _check_sampler(sampler)
            _warn_of_constraint(sampler.sample_constraint, f"{path}sample_constraint")


def _check_transform(transform: TransformationParameter, batch_size: int) -> None:
    channels = 1 if transform.force_gray else 3
    if transform.force_gray:
        _check_grey(transform)
    _check_normalisation(transform, channels)
    with prefixed("distort_param."):
        _check_distortion(transform.distort_param)
    if transform.HasField("expand_param"):
        ratio = transform.expand_param.max_expand_ratio
        fix = f"use more than 1 and at most {MAX_EXPAND_RATIO}, or remove expand_param"
        require(1 < ratio <= MAX_EXPAND_RATIO, "expand_param.max_expand_ratio", ratio, fix)
        _warn_of_chance(transform.expand_param.prob, "expand_param.prob")
    if transform.HasField("resize_param"):
        with prefixed("resize_param."):
            _check_resize(transform.resize_param, channels, batch_size)
    with prefixed("noise_param."):
        _check_noise(transform.noise_param, channels)
    _check_crop(transform)


def _check_grey(transform: TransformationParameter) -> None:
    require(not transform.force_color, "force_color", True, "remove it or force_gray")
    for step, names in _COLOUR_ONLY.items():
        for name in names:
            value = getattr(getattr(transform, step), name)
            require(value <= 0, f"{step}.{name}", value, "it needs colour, so remove it or force_gray")


def _check_normalisation(transform: TransformationParameter, channels: int) -> None:
    require(transform.scale != 0, "scale", transform.scale, "it would blank every image, so use another")
    _check_colour(transform.mean_value, "mean_value", channels)
    if transform.HasField("mean_file"):
        fix = "remove it or mean_file (in YAML, with 'mean_value: null')"
        require(not transform.mean_value, "mean_value", list(transform.mean_value), fix)
        read_mean_file(transform.mean_file)


def _check_colour(values: Sequence[float], field: str, channels: int) -> None:
    fix = "give one value, as force_gray is set" if channels == 1 else "give one value, or three for B, G, R"
    require(len(values) in (0, 1, channels), field, list(values), fix)


def _check_distortion(distortion: DistortionParameter) -> None:
    for step in ("brightness", "contrast", "saturation", "hue", "random_order"):
        _warn_of_chance(getattr(distortion, f"{step}_prob"), f"distort_param.{step}_prob")
    for step in ("brightness", "hue"):
        delta = getattr(distortion, f"{step}_delta")
        if getattr(distortion, f"{step}_prob") > 0:
            require(delta >= 0, f"{step}_delta", delta, "it is a half-width, so use 0 or more")
    for step in ("contrast", "saturation"):
        lower, upper = getattr(distortion, f"{step}_lower"), getattr(distortion, f"{step}_upper")
        if getattr(distortion, f"{step}_prob") > 0:
            require(0 <= lower <= upper, f"{step}_lower", lower, f"use 0 to {step}_upper ({shown(upper)})")


def _check_resize(resize: ResizeParameter, channels: int, batch_size: int) -> None:
    for name, side in (("height", resize.height), ("width", resize.width)):
        require(1 <= side <= MAX_SIDE, name, side, f"use 1 to {MAX_SIDE}")
    _check_colour(resize.pad_value, "pad_value", channels)
    if resize.resize_mode == ResizeParameter.FIT_SMALL_SIZE:
        fix = f"its images differ in size, so set batch_size to 1 (it is {batch_size}) or use another mode"
        require(batch_size == 1, "resize_mode", "FIT_SMALL_SIZE", fix)
        if resize.height_scale and resize.width_scale:
            _check_box_scales(resize)
    if resize.prob < 1:
        log.warning("resize_param.prob is %s, but as in Caffe every image is resized", shown(resize.prob))


def _check_box_scales(resize: ResizeParameter) -> None:
    # Resizing fits one side exactly and leaves the other longer, so only one scale may exceed its side.
    larger = [
        axis for axis in ("width", "height") if getattr(resize, f"{axis}_scale") > getattr(resize, axis)
    ]
    fix = f"no resized image is that large, so use at most width ({resize.width}) or a smaller height_scale"
    require(len(larger) < 2, "width_scale", resize.width_scale, fix)
    for axis in larger:
        log.warning(
            "resize_param.%s_scale is above %s: Caffe would stop at an image resized to less, "
            "but here its boxes are scaled like any other's",
            axis,
            axis,
        )


def _check_noise(noise: NoiseParameter, channels: int) -> None:
    require(noise.jpeg < 101, "jpeg", noise.jpeg, "use a quality of at most 100")
    if noise.saltpepper:
        fraction, colour = noise.saltpepper_param.fraction, noise.saltpepper_param.value
        require(0 <= fraction <= 1, "saltpepper_param.fraction", fraction, "use a share from 0 to 1")
        require(colour or not fraction, "saltpepper_param.value", None, "give the colour, such as 255")
        _check_colour(colour, "saltpepper_param.value", channels)
    if noise.HasField("prob") and noise.prob < 1:
        log.warning("noise_param.prob is %s, but as in Caffe its steps run on every image", shown(noise.prob))


def _check_crop(transform: TransformationParameter) -> None:
    names = ("crop_size", "crop_size") if transform.crop_size else ("crop_h", "crop_w")
    sides = [getattr(transform, name) for name in names]
    if not any(sides):
        return
    resize = transform.resize_param
    for name, side, axis in zip(names, sides, ("height", "width"), strict=True):
        require(side, name, None, "give both crop_h and crop_w, or crop_size")
        require(side <= MAX_SIDE, name, side, f"use at most {MAX_SIDE}")
        if not transform.HasField("resize_param"):
            continue
        if resize.resize_mode != ResizeParameter.FIT_SMALL_SIZE:
            resized = getattr(resize, axis)
            require(side <= resized, name, side, f"use at most resize_param.{axis} ({resized})")
        elif resize.height_scale and resize.width_scale:
            unit = getattr(resize, f"{axis}_scale")
            require(side >= unit, name, side, f"use at least resize_param.{axis}_scale ({unit})")


def _check_sampler(batch_sampler: BatchSampler) -> None:
    trials, sampler = batch_sampler.max_trials, batch_sampler.sampler
    require(trials <= MAX_TRIALS, "max_trials", trials, f"use at most {MAX_TRIALS}")
    require(0 < sampler.max_scale <= 1, "sampler.max_scale", sampler.max_scale, "use more than 0, up to 1")
    for name in ("scale", "aspect_ratio"):
        low, high = getattr(sampler, f"min_{name}"), getattr(sampler, f"max_{name}")
        fix = f"use more than 0, up to max_{name} ({shown(high)})"
        require(0 < low <= high, f"sampler.min_{name}", low, fix)


def _warn_of_constraint(constraint: SampleConstraint, path: str) -> None:
    given = {field.name: value for field, value in constraint.ListFields()}
    kinds = [kind for kind in _CONSTRAINT_KINDS if f"min_{kind}" in given or f"max_{kind}" in given]
    if len(kinds) > 1:
        log.warning("%s bounds %s, but as in Caffe only %s counts", path, " and ".join(kinds), kinds[0])
    if kinds and given.get(f"min_{kinds[0]}", 0) > min(given.get(f"max_{kinds[0]}", 1), 1):
        log.warning("%s: no window can meet these bounds on %s", path, kinds[0])


def _warn_of_chance(chance: float, field: str) -> None:
    if not 0 <= chance <= 1:
        outcome = "always" if chance > 1 else "never"
        log.warning("%s is %s, outside 0 to 1: the step %s runs", field, shown(chance), outcome)
