"""Ultralytics' augmentation arguments as changes to the preset `yolo`."""

import numbers
from collections.abc import Sequence
from typing import Any

from augfeed.errors import OptionError
from augfeed.options import whole

TASKS = ("detect", "segment", "pose", "obb", "semantic", "depth")
PLANE_TASKS = ("semantic", "depth")  # which have a label for each pixel, and no objects
_LEAST_SCALE, _MOST_SCALE = 1 / 64, 64


def recipe(
    *,
    task: str = "detect",
    imgsz: int = 640,
    epochs: int | None = None,
    close_mosaic: int = 10,
    mosaic: float = 1.0,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    copy_paste: float = 0.0,
    copy_paste_mode: str = "flip",
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float | Sequence[float] = 0.5,
    shear: float = 0.0,
    perspective: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float = 0.0,
    fliplr: float = 0.5,
    bgr: float = 0.0,
    mask_ratio: int = 4,
    overlap_mask: bool = True,
) -> dict[str, Any]:
    """A dict for a Loader's `recipe`, from arguments with Ultralytics' names, meanings and defaults.

    Without `epochs`, `close_mosaic` counts from the Loader's `epochs`, by at most a quarter of them.
    """
    if task not in TASKS:
        raise OptionError(f"task is {task!r}; augfeed trains only {', '.join(TASKS)}")
    if task == "depth":
        mosaic = mixup = cutmix = 0
    if task in PLANE_TASKS:
        copy_paste = 0
    if copy_paste_mode not in ("flip", "mixup"):
        raise OptionError(f"copy_paste_mode is {copy_paste_mode!r}; use 'flip' or 'mixup'")
    pasted = _number("copy_paste", copy_paste)
    mirrored, borrowed = (pasted, 0) if copy_paste_mode == "flip" else (0, pasted)
    low, high = _scales(scale)
    mixing: dict[str, dict[str, float]] = {
        "mosaic": {"p": _number("mosaic", mosaic)},
        "mirror_paste": {"p": 1, "share": mirrored} if mirrored else {"p": 0},
        "copy_paste": {"p": borrowed, "share": borrowed} if borrowed else {"p": 0},
        "mixup": {"p": _number("mixup", mixup)},
        "cutmix": {"p": _number("cutmix", cutmix)},
    }
    end = {"until_epoch": _last_epoch(epochs, close_mosaic)}
    steps: dict[str, dict[str, Any]] = {
        **{name: fields | end for name, fields in mixing.items()},
        "affine": {
            "low": low,
            "high": high,
            "translate": _number("translate", translate),
            # These are drawn from minus the value to the value, so its sign means nothing.
            "degrees": abs(_number("degrees", degrees, -180, 180)),
            "shear": abs(_number("shear", shear, -40, 40)),
            "perspective": _number("perspective", perspective, 0, 0.01),
        },
        "hsv_gain": {
            "hue": _number("hsv_h", hsv_h),
            "saturation": _number("hsv_s", hsv_s),
            "value": _number("hsv_v", hsv_v),
        },
        "vertical_flip": {"p": _number("flipud", flipud)},
        "flip": {"p": _number("fliplr", fliplr)},
        "swap_channels": {"p": _number("bgr", bgr)},
    }
    if task == "semantic":
        steps |= {"long_side": {"p": 0}, "short_side": {"p": 1}, "mosaic": steps["mosaic"] | {"fit": False}}
    masks = {"ratio": whole("mask_ratio", mask_ratio, 1, 64), "index_map": bool(overlap_mask)}
    return {
        "preset": "yolo",
        "size": whole("imgsz", imgsz, 1, 16384),
        "train": {"steps": steps, "output": {"reduced_masks": masks}},
    }


def _last_epoch(epochs: int | None, close_mosaic: int) -> int | None:
    if not whole("close_mosaic", close_mosaic, 0, 2**31 - 1):
        return None
    return -close_mosaic if epochs is None else max(whole("epochs", epochs, 1, 2**31 - 1) - close_mosaic, 0)


def _scales(scale: float | Sequence[float]) -> tuple[float, float]:
    if not isinstance(scale, list | tuple):
        reach = _number("scale", scale)
        return max(1 - reach, _LEAST_SCALE), 1 + reach
    if len(scale) != 2:
        raise OptionError(f"scale is {scale!r}; give one number, or a pair (low, high)")
    low, high = sorted(max(_number("scale", each, 0, _MOST_SCALE), _LEAST_SCALE) for each in scale)
    return low, high


def _number(argument: str, value: Any, least: float = 0, most: float = 1) -> float:
    if not (isinstance(value, numbers.Real) and least <= float(value) <= most):
        raise OptionError(f"{argument} is {value!r}; augfeed takes a number from {least:g} to {most:g}")
    return float(value)
