"""From images as they travel to images as the trainer wants them, in the pass that copies them out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from augfeed.batch import Array
from augfeed.errors import OptionError
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

# For pixels in 0..1. A std may also be meant as a plain divisor, such as 2.
_LEAST_STD = 0.0001  # a smaller one could take pixels past what float16 holds
_MOST_PLAUSIBLE = {"mean": 1, "std": 4}


@dataclass(frozen=True, eq=False)
class Finish:
    """out = (pixel - offset) * factor in float32, after the channels are put in order. None skips a step."""

    dtype: np.dtype[Any]
    reverse: bool = False
    offset: Array | None = None
    factor: Array | None = None

    @property
    def changes_values(self) -> bool:
        return self.offset is not None or self.factor is not None

    def only_copies(self, sent_as: np.dtype[Any]) -> bool:
        return self.dtype == sent_as and not (self.reverse or self.changes_values)

    def apply(self, pixels: Array, out: Array) -> None:
        """Both are (N, C, H, W). It takes all rows in each call of NumPy, as each hands the GIL over."""
        pixels = pixels[:, ::-1] if self.reverse else pixels
        if self.offset is not None and self.factor is not None:
            centred = np.subtract(pixels, self.offset, out=out if out.dtype == np.float32 else None)
            np.multiply(centred, self.factor, out=out)
        elif self.offset is not None:
            np.subtract(pixels, self.offset, out=out)
        elif self.factor is not None:
            np.multiply(pixels, self.factor, out=out)
        else:
            out[...] = pixels


def tune_thread() -> None:
    """NumPy converts types through a buffer of each thread. One that fits the fastest cache saves a third."""
    np.setbufsize(2048)


class Normalisation(NamedTuple):
    """For inference: images are (pixel - mean) / std. Both are (C,), but a mean image is (C, H, W)."""

    channels: str
    mean: Array
    std: Array


def choose_finish(
    pixels: pb.Pixels,
    dtype: DTypeLike,
    channels: str | None,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    *,
    scales_first: bool,
) -> tuple[Finish, Normalisation]:
    """`scales_first` is for a recipe whose mean is in the units of its scaled pixels, as with steps."""
    if channels not in ("bgr", "rgb", None):
        raise OptionError(f"channels is {channels!r}; use 'bgr' or 'rgb'")
    channels, wanted = channels or ("rgb" if pixels.rgb else "bgr"), _image_type(dtype)
    order = slice(None, None, -1 if channels == "rgb" else 1)
    centre = wire.from_tensor(pixels.mean)[order]
    subtracted = centre if pixels.normalised else np.zeros_like(centre)
    offset = centre - subtracted
    if pixels.subtracted_first:
        first = np.array(pixels.subtracted_first, np.float32)[order, None, None]
        centre, subtracted = centre + first, subtracted + first
    spread = np.array(pixels.std or [1] * len(centre), np.float32)[order, None, None]
    factor = pixels.scale / spread
    if mean is not None or std is not None:
        if wanted == np.uint8:
            raise OptionError("dtype='uint8' gives pixels as they are, so it takes no mean or std")
        centre = centre / pixels.white if mean is None else _per_channel("mean", mean, len(centre))
        if std is not None:
            spread = _per_channel("std", std, len(centre))
        elif pixels.std:
            spread = spread / (pixels.scale * pixels.white)
        if not (spread > (0 if std is None else _LEAST_STD)).all():
            raise OptionError(f"std is {std!r}; it must be above {_LEAST_STD}")
        _require_units(mean=None if mean is None else centre, std=None if std is None else spread)
        offset = offset if mean is None else centre * pixels.white - subtracted
        factor = 1 / (spread * pixels.white)
    elif scales_first:
        centre = centre * pixels.scale
    else:
        spread = 1 / factor
    shown = np.array(centre.ravel() if centre.shape[1:] == (1, 1) else centre)
    normalisation, reverse = Normalisation(channels, shown, spread.flatten()), channels == "rgb"
    if wanted != np.uint8:
        steps = offset if offset.any() else None, factor if (factor != 1).any() else None
        return Finish(wanted, reverse, *steps), normalisation
    if pixels.type != pb.DATA_TYPE_UINT8:
        raise OptionError("this feed's pixels do not fit 8 bits; use dtype='float32' or 'float16'")
    return Finish(wanted, reverse), normalisation


def _require_units(**options: Array | None) -> None:
    for option, values in options.items():
        if values is not None and np.abs(values).max() > _MOST_PLAUSIBLE[option]:
            raise OptionError(
                f"{option} is ({', '.join(f'{value:g}' for value in values.ravel())}), which looks like "
                "0..255, but it must be in 0..1: divide it by 255, or give neither mean nor std to get the "
                "recipe's"
            )


def _image_type(dtype: DTypeLike) -> np.dtype[Any]:
    for name in ("float32", "float16", "uint8"):
        if str(dtype) == name or dtype is np.dtype(name).type:
            return np.dtype(name)
    raise OptionError(f"dtype is {dtype!r}; use 'float32', 'float16' or 'uint8'")


def _per_channel(option: str, value: ArrayLike, channels: int) -> Array:
    try:
        numbers = np.broadcast_to(np.asarray(value, np.float32).ravel(), channels)
        return np.asarray_chkfinite(numbers).reshape(-1, 1, 1)
    except (TypeError, ValueError):
        raise OptionError(
            f"{option} is {value!r}; give one number, or one for each of {channels} channels"
        ) from None
