"""The most work that a recipe can ask for in one block, known before any draw.

A unit is about a nanosecond of one CPU core. The figures are rough: they tell recipes that take milliseconds
from those that take many seconds.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from augfeed_augment.program import Annotations, Program
from augfeed_augment.recipes.generators import draw_range, generators
from augfeed_augment.recipes.step_order import PARTNERS
from augfeed_augment.recipes.step_tree import NamedStep, tree
from augfeed_augment.ssd import noise
from augfeed_augment.ssd.bounds import resized_bounds
from augfeed_augment.ssd.settings import compile_samplers, compile_settings
from augfeed_augment.steps.crops import THRESHOLDS
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe, PairRecipe, Recipe

_TRIAL, _BOX_IN_TRIAL = 30, 3
# Of one pixel.
_SSD, _SSD_NOISE, _DISPNET, _BLUR_STEP, _DECODING = 4, 30, 10, 3, 5
_PROBED_LAYER = 40_000  # far above its time, since it is planned with the GIL held and takes memory
_MEAN_SAMPLES = 16  # a mean is estimated from many more, but only once
# The layers that a step paints, if not one. An affine step averages up to 64 points for a pixel.
_LAYERS = {"distort": 5, "jitter": 4, "hsv_shift": 2, "noise": 2, "affine": 8, "mixup": 2, "mosaic": 2}
_LAYERS |= dict.fromkeys(("flip", "vertical_flip", "quarter_turn", "sanitize", "one_of", "resize"), 0)
_LAYERS |= {"hsv_gain": 2, "long_side": 0, "refit": 0, "cutmix": 2, "copy_paste": 2}
_LAYERS |= {"photometric": 4, "ratio_resize": 0, "trim": 0, "rotate": 8}
_PROBING = ("contrast", "distort", "jitter", "eraser")


class Work(NamedTuple):
    amount: float = 0
    remedy: str = ""  # for its largest part


def block_work(recipe: Recipe, program: Program, annotations: Annotations) -> Work:
    boxes = int(np.diff(annotations.boxes.offsets).max(initial=0))
    if recipe.steps:
        parts = _of_steps(recipe, program.most_pixels, boxes)
    elif recipe.HasField("detection"):
        parts = _of_ssd(recipe.detection, program, annotations, boxes)
    else:
        parts = _of_dispnet(recipe.pair, program, annotations)
    return Work(sum(part.amount for part in parts), max(parts).remedy)


def _of_steps(recipe: Recipe, pixels: int, boxes: int) -> list[Work]:
    steps, views = list(_each_run(tree(recipe.steps))), 1 + recipe.HasField("truth")
    sources = 1 + sum(PARTNERS.get(step.kind, 0) for step in steps)
    layers = views * _layers_after(1, tree(recipe.steps))
    pastes = sum(step.kind in ("copy_paste", "mirror_paste") for step in steps)
    erasers = [step.settings for step in steps if step.kind == "eraser"]
    probed = (layers + sum(each.max_count for each in erasers)) * sum(step.kind in _PROBING for step in steps)
    crops = [step.settings for step in steps if step.kind == "iou_crop"]
    # A threshold that no window meets costs all its trials, and then another is drawn.
    trials = sum(len(each.thresholds or THRESHOLDS) * each.trials for each in crops)
    return [
        Work(
            (layers + sum(each.max_count for each in erasers) / 8) * pixels,
            "make the output smaller, or use fewer steps",
        ),
        Work(probed * _PROBED_LAYER, f"use fewer steps of the kinds {', '.join(_PROBING)}"),
        _of_trials(trials, boxes * sources, "give iou_crop fewer thresholds or trials"),
        # Each object that may be pasted is held against each box of a mosaic.
        _of_trials(
            pastes * boxes * min(sources, 4),
            boxes * min(sources, 4),
            "do without copy_paste and mirror_paste",
        ),
    ]


def _layers_after(layers: int, steps: Sequence[NamedStep]) -> int:
    for step in (each for each in steps if each.settings.p > 0):
        layers *= 1 + (step.kind == "mirror_paste")  # it paints the picture so far once more
        layers += _LAYERS.get(step.kind, 1) + PARTNERS.get(step.kind, 0) * _layers_after(0, step.partner)
        for field, inner in step.lists.items():
            if field != "partner":
                layers = _layers_after(layers, inner)
    return layers


def _each_run(steps: Sequence[NamedStep]) -> Iterator[NamedStep]:
    """The steps that are switched on, with those of a mosaic's partners once for each."""
    for step in steps:
        if step.settings.p > 0:
            yield step
            yield from list(_each_run(step.partner)) * PARTNERS.get(step.kind, 0)
            for field, inner in step.lists.items():
                if field != "partner":
                    yield from _each_run(inner)


def _of_ssd(recipe: DetectionRecipe, program: Program, annotations: Annotations, boxes: int) -> list[Work]:
    transform, samplers, pixels = recipe.transform_param, compile_samplers(recipe), program.most_pixels * _SSD
    if noise.has_steps(transform.noise_param):  # it sees the whole resized image, before any crop
        settings = compile_settings(transform, np.zeros(3), training=True)[0]
        pixels = resized_bounds(settings, samplers, annotations.sizes)[1].prod(axis=1).max() * _SSD_NOISE
    trials = int(samplers["max_trials"][samplers["max_sample"] > 0].sum())
    return [
        Work(program.block_size * pixels, "resize to fewer pixels"),
        _of_trials(program.block_size * trials, boxes, "use fewer batch_samplers, or lower their max_trials"),
    ]


def _of_trials(trials: int, boxes: int, remedy: str) -> Work:
    return Work(trials * (_TRIAL + boxes * _BOX_IN_TRIAL), f"{remedy}, as a picture has up to {boxes} boxes")


def _of_dispnet(pair: PairRecipe, program: Program, annotations: Annotations) -> list[Work]:
    views = 2 * max(program.block_size, _MEAN_SAMPLES if pair.first.recompute_mean else 0)
    blur = sum(
        max(draw_range(generator, schedule) or (0,))
        for layer, schedule in ((pair.first, pair.first_schedule), (pair.change, pair.change_schedule))
        if (generator := generators(layer).get("motion_blur_size"))
    )
    source_pixels = annotations.sizes.prod(axis=1, dtype=np.float64).mean()
    return [
        Work(views * (program.most_pixels * _DISPNET + source_pixels * _DECODING), "lower batch_size"),
        Work(views * program.most_pixels * max(blur, 0) * _BLUR_STEP, "lower motion_blur_size or batch_size"),
    ]
