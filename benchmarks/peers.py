"""The baselines that augfeed is timed against, written as a competent user would write them for speed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from augfeed_augment.recipes import load_recipe
from augfeed_protos.v1.dispnet_pb2 import RandomGeneratorParameter
from augfeed_protos.v1.recipe_pb2 import PairRecipe

Image = NDArray[np.uint8]
# OpenCV's type hints don't carry a dtype through; all pixel arithmetic here is float32.
Array = NDArray[Any]
# Coefficients by the name of their generator; those drawn for each axis or channel are lists.
Draws = dict[str, Any]

_SSD_MEAN = (104, 117, 123)
_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_NEAREST, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_EPSILON = 0.01
_TRIES = 49


class AlbumentationsSsd:
    """Albumentations' nearest recipe to SSD300 training.

    It does less than SSD: one random window instead of seven samplers' trials against the boxes, no
    centre rule for boxes, and colour steps on the 300 x 300 result instead of on the source.
    With `bilinear_only` it also gives up SSD's five interpolations, as most of its users do.
    """

    def __init__(self, seed: int = 0, *, bilinear_only: bool = False) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer version
        import albumentations as alb  # type: ignore[import-untyped]

        windows = [
            alb.RandomResizedCrop((300, 300), scale=(0.09, 1), ratio=(0.5, 2), interpolation=method)
            for method in (_INTERPOLATIONS[:1] if bilinear_only else _INTERPOLATIONS)
        ]
        self._transform = alb.Compose(
            [
                alb.CropAndPad(percent=(0, 1.5), keep_size=False, fill=_SSD_MEAN, p=0.5),
                alb.OneOf(windows, p=1),
                # Each stands for two of SSD's steps, of which at least one fires three times in four.
                alb.RandomBrightnessContrast(brightness_limit=32 / 255, contrast_limit=0.5, p=0.75),
                alb.HueSaturationValue(hue_shift_limit=18, sat_shift_limit=50, val_shift_limit=0, p=0.75),
                alb.HorizontalFlip(p=0.5),
            ],
            # By default it would filter the boxes after every step, which is slow; once at the end will do.
            bbox_params=alb.BboxParams("albumentations", min_area=1, check_each_transform=False),
            seed=seed,
        )
        self._mean = np.array(_SSD_MEAN, np.float32)[:, None, None]

    def __call__(self, image: Image, boxes: ArrayLike, labels: ArrayLike, out: Array) -> tuple[Array, Array]:
        """Fills float32 (3, 300, 300) from BGR (H, W, 3) and (M, 4) boxes in 0..1. Returns boxes, labels."""
        image, boxes, labels = self.as_bytes(image, boxes, labels)
        np.stack(cv2.split(image), out=out)
        out -= self._mean  # which is faster than Normalize
        return boxes, labels

    def as_bytes(self, image: Image, boxes: ArrayLike, labels: ArrayLike) -> tuple[Image, Array, Array]:
        """The picture as (300, 300, 3), its boxes and their labels."""
        # Labels as a fifth column are faster than label_fields.
        rows = np.column_stack([np.reshape(boxes, (-1, 4)), labels]).astype(np.float32)
        result = self._transform(image=image, bboxes=rows)
        rows = np.reshape(result["bboxes"], (-1, 5))
        return result["image"], rows[:, :4], rows[:, 4].astype(np.int64)


@dataclass(frozen=True)
class EigenStatistics:
    basis: Array  # (3, 3)
    mean: Array  # of B, G, R
    maxima: Array  # of the absolute value along each axis of the basis


def numpy_dispnet(
    pairs: Sequence[tuple[Image, Image, Array]], rng: np.random.Generator, iteration: int = 1
) -> dict[str, Array]:
    """The dispnet preset on one run of (left, right, disparity): BGR (H, W, 3) twice, and float32 (H, W).

    Returns left and right (N, 3, h, w), disparity and valid (N, 1, h, w), as the Loader does.
    """
    recipe = _dispnet()
    size = (recipe.first.crop_width, recipe.first.crop_height)
    plans = [_draw_plan(recipe, rng, pair[0].shape[:2], iteration) for pair in pairs]
    basis = np.reshape(recipe.first.chromatic_eigvec, (3, 3))
    shape = (len(pairs), 3, *size[::-1])
    batch: dict[str, Array] = {side: np.empty(shape, np.float32) for side in ("left", "right")}
    cv2.setRNGSeed(int(rng.integers(2**31)))
    for view, side in enumerate(("left", "right")):
        images = [pair[view] * np.float32(recipe.image_scale) for pair in pairs]
        statistics = eigen_statistics(images, basis)
        for image, plan, output in zip(images, plans, batch[side], strict=True):
            pixels = eigen_step(warp(image, plan["matrix"], size), plan, statistics)
            planes = chromatic_step(pixels, plan) if side == "right" else cv2.split(pixels)
            for plane, mean, target in zip(planes, recipe.first.mean, output, strict=True):
                cv2.randn(target, np.array([-mean]), np.array([plan["noise"]]))
                target += plane
    warped = [warp_disparity(pair[2], plan["matrix"], size) for pair, plan in zip(pairs, plans, strict=True)]
    batch["disparity"] = np.stack(warped)[:, None]
    batch["valid"] = np.isfinite(batch["disparity"])
    batch["disparity"][~batch["valid"]] = 0
    return batch


def warp(image: Array, matrix: Array, size: tuple[int, int], method: int = cv2.INTER_LINEAR) -> Array:
    """`matrix` takes an output pixel to the source, and `size` is the output's width and height."""
    flags = method | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def warp_disparity(disparity: Array, matrix: Array, size: tuple[int, int]) -> Array:
    warped = warp(disparity, matrix, size, cv2.INTER_NEAREST)
    warped *= float(1 / matrix[0, 0])
    return warped


def eigen_statistics(images: Sequence[Array], basis: Array) -> EigenStatistics:
    means, maxima = [], []
    for image in images:
        means.append(cv2.mean(image)[:3])
        rows = cv2.transform(image, basis).reshape(len(image), -1)
        # Reducing whole rows first is many times faster than reducing over the channel-last pixels.
        maxima.append(np.maximum(rows.max(axis=0), -rows.min(axis=0)).reshape(-1, 3).max(axis=0))
    return EigenStatistics(basis, np.mean(means, axis=0), np.maximum(np.max(maxima, axis=0), _EPSILON))


def eigen_step(pixels: Array, draws: Draws, statistics: EigenStatistics) -> Array:
    """(h, w, 3) to (h, w, 3). OpenCV's pow and NumPy's clip beat ** and maximum several times over."""
    basis, maxima = statistics.basis, statistics.maxima
    centre = basis @ statistics.mean / maxima
    axes: Sequence[Array] = cv2.split(
        cv2.transform(pixels, np.column_stack([basis / maxima[:, None], -centre]))
    )
    for axis, plane in enumerate(axes):
        power, add, gain = (
            [draws[f"ladd_{step}"], *draws[f"col_{step}"]][axis] for step in ("pow", "add", "mult")
        )
        np.copysign(cv2.pow(np.abs(plane), power), plane, out=plane)
        plane *= gain
        plane += float(add * gain + centre[axis])
    light, a, b = axes
    saturation = cv2.magnitude(a, b)
    boost = _curve(saturation, draws, "sat")
    cos, sin = np.cos(draws["col_rotate"]), np.sin(draws["col_rotate"])
    top0, top1, top2 = maxima.tolist()
    light *= top0
    a, b = cv2.addWeighted(a, cos * top1, b, -sin * top1, 0), cv2.addWeighted(a, sin * top2, b, cos * top2, 0)
    longest = float(np.linalg.norm(maxima))
    colour = cv2.magnitude(a, b)
    wanted = _curve(cv2.magnitude(light, colour) / longest, draws, "lmult") * longest
    boost = _ratio(boost, saturation)
    stretch = _ratio(wanted, cv2.magnitude(light, colour * boost))
    boost *= stretch
    for plane, factor, top in zip((light, a, b), (stretch, boost, boost), maxima.tolist(), strict=True):
        plane *= factor
        np.clip(plane, -np.inf, top, out=plane)
    result = cv2.transform(cv2.merge([light, a, b]), basis.T)
    return np.asarray(np.clip(result, 0, 1, out=result))


def chromatic_step(pixels: Array, draws: Draws) -> Sequence[Array]:
    """(h, w, 3) to three planes."""
    planes: Sequence[Array] = cv2.split(pixels)
    colour = draws["color"]
    gain = cv2.transform(pixels, np.ones((1, 3))) / cv2.transform(pixels, np.array([[*colour, _EPSILON]]))
    for plane, factor in zip(planes, colour, strict=True):
        plane *= gain
        plane *= factor
        cv2.pow(np.clip(plane, 0, 1, out=plane), draws["gamma"], plane)
        plane *= draws["contrast"]
        plane += 0.5 + (draws["brightness"] - 0.5) * draws["contrast"]
        np.clip(plane, 0, 1, out=plane)
    return planes


def _curve(values: Array, draws: Draws, name: str) -> Array:
    result: Array = cv2.pow(values, draws[f"{name}_pow"])
    result += draws[f"{name}_add"]
    np.clip(result, 0, np.inf, out=result)
    result *= draws[f"{name}_mult"]
    return result


def _ratio(wanted: Array, actual: Array) -> Array:
    ratio: Array = cv2.divide(wanted, actual)
    ratio[actual <= _EPSILON] = 1
    return ratio


@cache
def _dispnet() -> PairRecipe:
    return load_recipe("dispnet").pair


def _draw(
    generator: RandomGeneratorParameter, rng: np.random.Generator, count: int, factor: float = 1
) -> Any:
    unit = rng.normal(size=count) if generator.rand_type.startswith("gaussian") else rng.uniform(-1, 1, count)
    values = generator.mean + generator.spread * factor * unit
    # Python's floats, unlike NumPy's, leave float32 arrays float32.
    return (np.exp(values) if generator.exp else values).squeeze().tolist()


def _draw_plan(
    recipe: PairRecipe, rng: np.random.Generator, source: tuple[int, ...], iteration: int
) -> Draws:
    schedule = recipe.change_schedule
    progress = np.tanh(1.0986 * iteration / schedule.half_life / 2)
    factor = schedule.initial_coeff + (schedule.final_coeff - schedule.initial_coeff) * progress
    counts = {"col_pow": 2, "col_add": 2, "col_mult": 2, "color": 3}
    plan: Draws = {"matrix": _draw_matrix(recipe, rng, source)}
    for layer, spread in ((recipe.first, 1), (recipe.change, factor)):
        for field, generator in layer.ListFields():
            if field.message_type:
                plan[field.name] = _draw(generator, rng, counts.get(field.name, 1), spread)
    return plan


def _draw_matrix(recipe: PairRecipe, rng: np.random.Generator, source: tuple[int, ...]) -> Array:
    """Draws all tries at once and keeps the first that stays inside the source, or else the centre crop."""
    first = recipe.first
    crop, frame = np.array([first.crop_width, first.crop_height]), np.array(source[::-1])
    zoom, squeeze = np.array([_draw(first.zoom, rng, _TRIES), _draw(first.squeeze, rng, _TRIES)])
    steps = np.column_stack([1 / (zoom * squeeze), squeeze / zoom])
    shifts = np.reshape(_draw(first.translate, rng, 2 * _TRIES), (-1, 2))
    starts = (shifts - 0.5) * crop * steps + frame / 2
    inside = np.flatnonzero(((starts >= 0) & (starts + (crop - 1) * steps < frame - 1)).all(axis=1))
    step, start = (steps[inside[0]], starts[inside[0]]) if inside.size else (np.ones(2), (frame - crop) / 2)
    return np.column_stack([np.diag(step), start])
