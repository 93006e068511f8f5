"""The steps that change colours. Each adds layers, so it leaves alone what is padded later."""

import itertools
from collections.abc import Sequence

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.steps import layers
from augfeed_augment.steps.draft import Draft, no_values
from augfeed_augment.steps.layers import BRIGHTNESS, CONTRAST, HSV, HSV_GAIN, LINEAR, SATURATION, SHUFFLE
from augfeed_augment.steps.randomness import between, whole_between
from augfeed_augment.steps.step import Step, kind

# The last three values of an HSV layer.
_PILLOW_HSV, _OPENCV_HSV = (255, 256, 0), (180, 180, 0.5)
_CHANNEL_ORDERS = np.array(list(itertools.permutations(range(3))))
_JITTER_ORDERS = np.array(list(itertools.permutations(range(4))))
_JITTER = np.array([BRIGHTNESS, CONTRAST, SATURATION, HSV])
_DISTORT = np.array([BRIGHTNESS, CONTRAST, SATURATION, HSV, CONTRAST, SHUFFLE])
_PHOTOMETRIC = np.array([LINEAR, LINEAR, HSV_GAIN, LINEAR])


def adjust(
    draft: Draft, kinds: Array, values: Array, *, view: int | None = None, shares_mean: bool = False
) -> None:
    """As `Draft.paint`, for layers of which one in each sample may be a contrast."""
    from_contrast = (kinds == CONTRAST).cumsum(axis=1)
    draft.paint(kinds * (1 - from_contrast), values, view=view)
    probe = draft.measure(from_contrast[:, -1] > 0)
    draft.paint(kinds * from_contrast, values, view=view, probe=probe, shares_mean=shares_mean)


def draw_jitter(draft: Draft, step: Step) -> tuple[Array, Array]:
    """The kinds and values for `adjust`."""
    settings, draws, values = step.settings, draft.uniform(5), no_values(len(draft), 4)
    ranges = np.array(
        [_range(each) for each in (settings.brightness, settings.contrast, settings.saturation)]
    )
    values[:, :3, 0] = between(draws[:, :3], ranges[:, 0], ranges[:, 1])
    _set_hue(values[:, 3], draws[:, 3], settings.hue)
    orders = _pick(_JITTER_ORDERS, draws[:, 4])
    kinds = _JITTER * [*(ranges != 1).any(axis=1), settings.hue > 0]
    return kinds[orders], values[np.arange(len(draft))[:, None], orders]


def _range(given: Sequence[float]) -> tuple[float, float]:
    if len(given) == 2:
        return given[0], given[1]
    return max(1 - sum(given), 0), 1 + sum(given)


def _pick(choices: Array, draws: Array) -> Array:
    picked: Array = choices[(draws * len(choices)).astype(np.int64)]
    return picked


def _set_hue(values: Array, draws: Array, shift: float) -> None:
    values[:, 0], values[:, 3:] = np.trunc(between(draws, -255 * shift, 255 * shift)), _PILLOW_HSV


def _hue_offsets(hues: Array) -> Array:
    """From OpenCV's units to those of an HSV_GAIN layer."""
    offsets: Array = hues % 180 * 65536 // 180
    return offsets


def _paint(draft: Draft, layer: int, values: Array) -> None:
    draft.paint(np.full((len(draft), 1), layer), values.reshape(len(draft), 1, -1))


def _factors(draft: Draft, step: Step) -> Array:
    return between(draft.uniform(1), step.settings.low, step.settings.high)


@kind()
def brightness(draft: Draft, step: Step) -> None:
    _paint(draft, BRIGHTNESS, _factors(draft, step))


@kind()
def contrast(draft: Draft, step: Step) -> None:
    adjust(draft, np.full((len(draft), 1), CONTRAST), _factors(draft, step)[:, None])


@kind()
def saturation(draft: Draft, step: Step) -> None:
    _paint(draft, SATURATION, _factors(draft, step))


@kind()
def hue(draft: Draft, step: Step) -> None:
    values = no_values(len(draft))
    _set_hue(values[:, 0], draft.uniform(1)[:, 0], step.settings.shift)
    _paint(draft, HSV, values)


@kind()
def gamma(draft: Draft, step: Step) -> None:
    settings = step.settings
    low, high = np.array([[settings.low, settings.gain_low], [settings.high, settings.gain_high]])
    if (low != 1).any() or (high != 1).any() or settings.channel_gain:
        values = between(draft.uniform(2), low, high)[:, [0, 1, 1, 1]]
        values[:, 1:] *= 1 + between(draft.uniform(3), -settings.channel_gain, settings.channel_gain)
        _paint(draft, layers.GAMMA, values)


@kind()
def shuffle_channels(draft: Draft, step: Step) -> None:
    _paint(draft, SHUFFLE, _pick(_CHANNEL_ORDERS, draft.uniform(1)))


@kind()
def swap_channels(draft: Draft, step: Step) -> None:
    _paint(draft, SHUFFLE, np.tile([2, 1, 0], (len(draft), 1)))


@kind(takes_p=True)
def distort(draft: Draft, step: Step) -> None:
    settings, draws, values = step.settings, draft.uniform(12), no_values(len(draft), 6)
    reach = np.array([settings.brightness, settings.contrast, settings.saturation])
    values[:, :3, 0] = between(draws[:, :3], 1 - reach, 1 + reach)
    _set_hue(values[:, 3], draws[:, 3], settings.hue)
    values[:, 4], values[:, 5, :3] = values[:, 1], _pick(_CHANNEL_ORDERS, draws[:, 4])
    fires = draws[:, 6:] < settings.p
    fires &= np.array([*reach, settings.hue, settings.contrast, settings.shuffle_channels]) > 0
    # A coin moves contrast to after hue.
    fires[:, 4] = fires[:, 1] & (draws[:, 5] < 0.5)
    fires[:, 1] ^= fires[:, 4]
    adjust(draft, _DISTORT * fires, values)


@kind(takes_p=True)
def photometric(draft: Draft, step: Step) -> None:
    """Saturation and hue share one trip through HSV."""
    settings, draws, values = step.settings, draft.uniform(9), no_values(len(draft), 4)
    reach = np.array([settings.brightness, settings.contrast, settings.saturation, settings.hue])
    fires = (draws[:, 4:8] < settings.p) & (reach > 0)
    added, contrast, saturation, hue = (between(draws[:, :4], -reach, reach) * fires).T
    values[:, 0, 0], values[:, 0, 1] = 1, added
    values[:, 1, 0] = values[:, 3, 0] = 1 + contrast
    values[:, 2, 0], values[:, 2, 1], values[:, 2, 2] = _hue_offsets(np.floor(hue)), 1 + saturation, 1
    # A coin moves contrast to the end.
    is_last = draws[:, 8] < 0.5
    fires[:, 2] |= fires[:, 3]
    fires[:, 3] = fires[:, 1] & is_last
    fires[:, 1] &= ~is_last
    draft.paint(_PHOTOMETRIC * fires, values)


@kind()
def jitter(draft: Draft, step: Step) -> None:
    """Two views that share a draw also share the mean of their contrast."""
    active, drawn = draft.active, draw_jitter(draft, step)
    if step.settings.apart and (apart := active & (draft.uniform(1)[:, 0] < step.settings.apart)).any():
        draft.active = apart
        adjust(draft, *drawn, view=0)
        adjust(draft, *draw_jitter(draft, step), view=1)
        draft.active = active & ~apart
    adjust(draft, *drawn, shares_mean=True)


@kind()
def hsv_shift(draft: Draft, step: Step) -> None:
    settings, draws, values = step.settings, draft.uniform(6), no_values(len(draft))
    reach = np.array([settings.hue, settings.saturation, settings.value])
    values[:, 0, :3] = np.trunc(between(draws[:, :3], -reach, reach)) * (draws[:, 3:] < 0.5)
    values[:, 0, 3:] = _OPENCV_HSV
    _paint(draft, HSV, values)


@kind()
def hsv_gain(draft: Draft, step: Step) -> None:
    settings, values = step.settings, no_values(len(draft))[:, 0]
    reach = np.array([settings.hue, settings.saturation, settings.value])
    if reach.any():  # the trip through 8-bit HSV alone would change pixels
        gains = between(draft.uniform(3), -reach, reach)
        values[:, 0] = _hue_offsets(np.floor(180 * gains[:, 0]))
        values[:, 1:3] = 1 + gains[:, 1:]
        _paint(draft, HSV_GAIN, values)


@kind()
def noise(draft: Draft, step: Step) -> None:
    values = draft.uniform(3)
    values[:, 0] = between(values[:, 0], step.settings.low, step.settings.high)
    values[:, 1:] = np.floor(values[:, 1:] * 2**24)
    _paint(draft, layers.NOISE, values)


@kind()
def eraser(draft: Draft, step: Step) -> None:
    """With two views, only in the second."""
    settings, most = step.settings, step.settings.max_count
    counts = whole_between(draft.uniform(1), 1, most)
    rectangles = draft.uniform(4 * most).reshape(-1, most, 4)
    rectangles[..., :2] = np.floor(rectangles[..., :2] * draft.sizes[:, None])
    rectangles[..., 2:] = rectangles[..., :2] + whole_between(
        rectangles[..., 2:], settings.low, settings.high
    )
    kinds = (np.arange(most) < counts) * (layers.FILL if settings.fill else layers.MEAN_FILL)
    values = np.broadcast_to(step.fill, (len(draft), most, 3))
    probe = 0 if settings.fill else draft.measure(draft.active)
    draft.paint(kinds, values, rectangles=rectangles, view=draft.shared.views - 1, probe=probe)
