"""The steps that flip, turn, resize and pad."""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.recipes.limits import MAX_SIDE
from augfeed_augment.steps.draft import Draft, identities
from augfeed_augment.steps.layers import REPEAT_EDGES, TINY
from augfeed_augment.steps.randomness import between, portable
from augfeed_augment.steps.step import Bound, Step, kind, own_size
from augfeed_protos.v1.steps_pb2 import SMOOTH

# The matrices, without their shifts, of one to three quarter turns to the left.
_TURNS = np.array([[0.0, 1, 0, -1, 0, 0], [-1, 0, 0, 0, -1, 0], [0, -1, 0, 1, 0, 0]])


def fit(draft: Draft, step: Step, factors: Array | float = 1) -> None:
    """Resizes each picture to the largest that fits the step's size, times its factor."""
    ratios = step.size / draft.sizes
    sizes = draft.sizes * (np.minimum(ratios[:, :1], ratios[:, 1:]) * factors)
    draft.resize(np.floor(sizes + TINY), smooth=step.settings.filter == SMOOTH)


def mirror(draft: Draft, axis: int) -> None:
    matrices = identities(len(draft))
    matrices[:, 4 * axis], matrices[:, 2 + 3 * axis] = -1, draft.sizes[:, axis]
    draft.transform(matrices, draft.sizes, None)


@kind()
def flip(draft: Draft, step: Step) -> None:
    mirror(draft, 0)


@kind()
def vertical_flip(draft: Draft, step: Step) -> None:
    mirror(draft, 1)


@kind(lambda bound, _: bound.union(bound._replace(width=bound.height, height=bound.width)))
def quarter_turn(draft: Draft, step: Step) -> None:
    turns = (draft.uniform(1) * 3).astype(np.int64)
    matrices, sizes = _TURNS[turns[:, 0]], np.where(turns == 1, draft.sizes, draft.sizes[:, ::-1])
    matrices[:, 2::3] = sizes * (matrices[:, 0::3] + matrices[:, 1::3] < 0)
    draft.transform(matrices, sizes, None)


@kind(own_size)
def resize(draft: Draft, step: Step) -> None:
    draft.resize(step.size, smooth=step.settings.filter == SMOOTH)


@kind(own_size)
def letterbox(draft: Draft, step: Step) -> None:
    fit(draft, step)
    corners = -((step.size - draft.sizes) // 2) if step.settings.centred else 0
    draft.crop(corners, step.size, step.fill)


@kind(lambda _, step: Bound.within(*step.size))
def long_side(draft: Draft, step: Step) -> None:
    # As in Ultralytics, a product that is whole but for rounding may come out one more.
    sizes = np.ceil(draft.sizes * (step.size / draft.sizes).min(axis=1, keepdims=True))
    draft.resize(np.minimum(sizes, step.size), smooth=step.settings.filter == SMOOTH)


def _short_sides(step: Step) -> tuple[Array, float]:
    """The sides to draw from, and the cap."""
    settings = step.settings
    factor = step.size.min() / settings.for_size if settings.for_size else 1.0
    sides = np.array(settings.sides) * factor if settings.sides else step.size.min(keepdims=True)
    return np.maximum(np.rint(sides), 1), max(round(settings.cap * factor), 1) if settings.cap else MAX_SIDE


def _short_side_bound(bound: Bound, step: Step) -> Bound:
    sides, cap = _short_sides(step)
    long = min(math.floor(sides.max() * bound.aspect + 1), cap)
    return Bound.within(long, long, sides.max() * long)


@kind(_short_side_bound)
def short_side(draft: Draft, step: Step) -> None:
    sides, cap = _short_sides(step)
    wanted = sides[(draft.uniform(1) * len(sides)).astype(np.int64)]
    short, long = draft.sizes.min(axis=1, keepdims=True), draft.sizes.max(axis=1, keepdims=True)
    wanted = np.where(long / short * wanted > cap, cap * short / long, wanted)
    # The order of these operations is Hugging Face's, and decides sizes such as 1332 or 1333.
    new_short = np.floor(wanted + TINY) if step.settings.round_down else np.rint(wanted)
    sizes = np.where(draft.sizes == short, new_short, np.floor(wanted * long / short))
    draft.resize(sizes, smooth=step.settings.filter == SMOOTH)


@kind(lambda _, step: Bound.within(*np.floor(step.size * step.settings.high + 2 * TINY)))
def scale_jitter(draft: Draft, step: Step) -> None:
    fit(draft, step, between(draft.uniform(1), step.settings.low, step.settings.high))


def _ratio_resize_bound(bound: Bound, step: Step) -> Bound:
    short = step.size.min() * step.settings.high
    long = math.floor(short * min(bound.aspect, step.settings.cap_factor) + 1)
    return Bound.within(long, long, math.floor(short + 1) * long)


@kind(_ratio_resize_bound)
def ratio_resize(draft: Draft, step: Step) -> None:
    settings = step.settings
    aims = step.size.min() * np.array([1, settings.cap_factor])
    limits = np.floor(aims * between(draft.uniform(1), settings.low, settings.high))
    factors = (limits / np.sort(draft.sizes, axis=1)).min(axis=1, keepdims=True)
    draft.resize(np.floor(draft.sizes * factors + 0.5), smooth=settings.filter == SMOOTH)


def _batch_sizes(step: Step) -> Array:
    """The other sizes that multi_scale draws from, then its own."""
    settings, (width, height) = step.settings, step.size.tolist()
    unit = settings.multiple
    first, last = (math.floor(height * factor / unit + TINY) for factor in (settings.low, settings.high))
    heights = [count * unit for count in range(max(first, 1), last + 1) if count * unit != height]
    return np.array(
        [*([max(round(each * width / height / unit), 1) * unit, each] for each in heights), step.size]
    )


def _multi_scale_bound(_: Bound, step: Step) -> Bound:
    return Bound.within(*_batch_sizes(step).max(axis=0))


@kind(_multi_scale_bound, per_batch=True)
def multi_scale(draft: Draft, step: Step) -> None:
    sizes, settings = _batch_sizes(step), step.settings
    repeat = settings.repeat if settings.low <= 1 <= settings.high or len(sizes) == 1 else 0
    picks = (draft.uniform(1)[:, 0] * (len(sizes) - 1 + repeat)).astype(np.int64)
    draft.resize(sizes.take(picks, axis=0, mode="clip"))


def _zoom_out_bound(bound: Bound, step: Step) -> Bound:
    most = step.settings.high
    return Bound.within(
        math.floor(bound.width * most), math.floor(bound.height * most), bound.pixels * most**2
    )


@kind(_zoom_out_bound)
def zoom_out(draft: Draft, step: Step) -> None:
    draws = draft.uniform(3)
    sizes = np.floor(draft.sizes * between(draws[:, :1], step.settings.low, step.settings.high))
    draft.crop(-np.floor((sizes - draft.sizes) * draws[:, 1:]), sizes, step.fill)


def _pad_bound(bound: Bound, step: Step) -> Bound:
    unit = step.settings.multiple
    width, height = (math.ceil(side / unit) * unit for side in bound[:2])
    return Bound.within(width, height, bound.pixels + unit * (width + height))


@kind(_pad_bound)
def pad(draft: Draft, step: Step) -> None:
    settings = step.settings
    gaps = -draft.sizes % settings.multiple
    corners = -(gaps // 2) * [settings.centred_x, settings.centred_y]
    draft.crop(corners, draft.sizes + gaps, step.fill, 0 if settings.fill else REPEAT_EDGES)


@kind()
def rotate(draft: Draft, step: Step) -> None:
    angles = between(draft.uniform(1), -1, 1) * math.radians(step.settings.degrees)
    cos, sin = portable(np.cos(angles)), portable(np.sin(angles))
    x, y = draft.sizes[:, :1] / 2, draft.sizes[:, 1:] / 2
    matrices = np.hstack([cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y])
    draft.transform(matrices, draft.sizes, step.fill)


@kind(own_size)
def affine(draft: Draft, step: Step) -> None:
    settings, draws = step.settings, draft.uniform(6)
    scale = between(draws[:, 0], settings.low, settings.high)
    either_way = 2 * draws[:, 1:] - 1
    angle = either_way[:, 0] * math.radians(settings.degrees)
    cos, sin = scale * portable(np.cos(angle)), scale * portable(np.sin(angle))
    shear_x, shear_y = portable(np.tan(either_way[:, 1:3] * math.radians(settings.shear))).T
    matrices = np.empty((len(draft), 6))
    matrices[:, 0], matrices[:, 1] = cos - shear_x * sin, sin + shear_x * cos
    matrices[:, 3], matrices[:, 4] = shear_y * cos - sin, cos + shear_y * sin
    matrices[:, 2::3] = either_way[:, 3:] * (settings.translate * step.size)
    if settings.centred:
        moved = matrices[:, 0::3] * draft.sizes[:, :1] + matrices[:, 1::3] * draft.sizes[:, 1:]
        matrices[:, 2::3] += (step.size - moved) / 2
    if settings.perspective:
        slopes = between(draft.uniform(2), -settings.perspective, settings.perspective)
        matrices = _in_perspective(matrices, slopes, draft.sizes / 2 * settings.centred)
    draft.transform(matrices, step.size, step.fill)


def _in_perspective(matrices: Array, slopes: Array, pivots: Array) -> Array:
    """3 x 3 matrices that first divide a point's offset from the pivot by 1 + slopes . offset."""
    rows = np.zeros((len(matrices), 3, 3))
    rows[:, :2], rows[:, 2, 2] = matrices.reshape(-1, 2, 3), 1
    x, y = pivots[:, :1], pivots[:, 1:]
    moved_pivots = rows[..., 0] * x + rows[..., 1] * y + rows[..., 2]
    excess = np.hstack([slopes, -(slopes[:, :1] * x + slopes[:, 1:] * y)])
    result: Array = rows + moved_pivots[:, :, None] * excess[:, None]
    return result.reshape(-1, 9)
