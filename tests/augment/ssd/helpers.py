import cv2
import numpy as np
from google.protobuf import text_format

from augfeed_augment.draws import sample_keys
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.geometry import locate
from augfeed_augment.ssd.plan import draw_plans, neutral_plans
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe
from augfeed_protos.v1.ssd_pb2 import ResizeParameter

NO_BOXES = np.zeros((0, 4), np.float32)


def augmenter_of(transform="", samplers="", *, training=False):
    text = f"transform_param {{ {transform} }} annotated_data_param {{ {samplers} }}"
    return SsdAugmenter(text_format.Parse(text, DetectionRecipe()), training=training)


def draw(augmenter, count, size, corners=NO_BOXES, seed=0):
    """Plans for `count` copies of one image, and their spans."""
    keys = sample_keys(seed, np.zeros(count, np.int64), np.arange(count))
    spans = np.tile([0, len(corners)], (count, 1))
    return plans_of(augmenter, keys, np.tile(np.int32(size), (count, 1)), corners, spans), spans


def plans_of(augmenter, *samples):
    return draw_plans(augmenter.settings, augmenter.samplers, augmenter.interpolations, *samples)


def decided(augmenter, size, case):
    """The plan that takes the decisions which a reference case lists."""
    plans = neutral_plans(np.array([size]))
    for step in ("brightness", "contrast", "saturation", "hue", "mirror"):
        if case.get(step) is not None:
            plans[step] = case[step]
    plans["contrast_first"] = case.get("order") == "contrast_first"
    if expand := case.get("expand"):
        plans["expand_ratio"], plans["expand_offset"] = (
            expand["ratio"],
            (expand["x_offset"], expand["y_offset"]),
        )
    if case.get("window"):
        plans["sampler"], plans["window"] = 0, np.clip(case["window"], 0, 1)
    drawn, _ = draw(augmenter, 1, size)
    plans["interpolation"] = (
        ResizeParameter.InterpMode.Value(case["interp"]) if "interp" in case else drawn["interpolation"]
    )
    whole = augmenter.settings.copy()
    whole["crop"] = 0
    plans["crop_offset"] = (locate(whole, plans)[0] - augmenter.locate(plans)[0])[:, ::-1] // 2
    return plans


def render(augmenter, plans, image, gpu=None):
    """A list of (h, w, C) outputs."""
    outputs = [
        np.full((augmenter.channels, *size), 77, augmenter.dtype) for size in augmenter.locate(plans)[0]
    ]
    augmenter.render(plans, [image] * len(plans), outputs, gpu)
    return [out.transpose(1, 2, 0) for out in outputs]


def texture(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _levels(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def _in_hsv(image, channel, change):
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    hsv[..., channel] = change(hsv[..., channel].astype(np.float32))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def step_by_step(plan, image, size, fill=(104, 117, 123)):
    """The original's order with OpenCV on a canvas: colour, zoom-out, crop, resize, mirror. Hue wraps."""
    image = _levels(image + plan["brightness"])
    if plan["contrast_first"]:
        image = _levels(image * plan["contrast"])
    if plan["saturation"] != 1:
        image = _in_hsv(image, 1, lambda saturation: _levels(saturation * plan["saturation"]))
    if plan["hue"] != 0:
        image = _in_hsv(image, 0, lambda hue: np.rint(hue + plan["hue"]) % 180)
    if not plan["contrast_first"]:
        image = _levels(image * plan["contrast"])
    sides = (plan["source_size"].astype(np.float32) * plan["expand_ratio"]).astype(int)
    canvas = np.full((sides[1], sides[0], 3), fill, np.uint8)
    left, top = plan["expand_offset"]
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image[..., plan["channel_order"]]
    x0, y0, x1, y1 = plan["window"] * np.tile(sides, 2).astype(np.float32)
    crop = canvas[int(y0) : int(y0) + int(y1 - y0), int(x0) : int(x0) + int(x1 - x0)]
    flag = getattr(cv2, f"INTER_{ResizeParameter.InterpMode.Name(plan['interpolation'])}")
    return cv2.resize(crop, size, interpolation=flag)[:, :: -1 if plan["mirror"] else 1]


def mean_gap(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b).mean()
