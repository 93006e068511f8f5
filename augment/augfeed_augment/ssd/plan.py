"""Draws SSD's random decisions, without pixels."""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel
from augfeed_augment.draws import below, chance, uniform
from augfeed_augment.ssd.boxes import Box, area, as_box, on_canvas, overlap
from augfeed_augment.ssd.geometry import axis_of, canvas_length
from augfeed_augment.ssd.settings import LINEAR, UNCONSTRAINED

# Pairs are in (x, y) order. A step that did not fire has its neutral value.
PLAN = np.dtype(
    [
        ("key", "i8"),  # what the rest was drawn from; also places salt and pepper
        ("source_size", "i4", 2),
        ("brightness", "f4"),
        ("contrast", "f4"),
        ("saturation", "f4"),
        ("hue", "f4"),
        ("channel_order", "i4", 3),  # output channel c is source channel channel_order[c]
        ("expand_ratio", "f4"),
        ("expand_offset", "i4", 2),
        ("sampler", "i4"),  # which one gave the window; -1: none
        ("window", "f4", 4),
        ("interpolation", "i4"),
        ("crop_offset", "i4", 2),
        ("contrast_first", "?"),
        ("mirror", "?"),
    ],
    align=True,
)


@kernel
def neutral_plans(sizes: Array) -> Array:
    """Plans in which no step fires, for images of these (height, width)."""
    plans = np.zeros(len(sizes), PLAN)
    for n in range(len(plans)):
        plan = plans[n]
        plan["source_size"][0], plan["source_size"][1] = sizes[n, 1], sizes[n, 0]
        plan["contrast"] = plan["saturation"] = plan["expand_ratio"] = 1
        plan["sampler"], plan["interpolation"] = -1, LINEAR
        plan["channel_order"][1], plan["channel_order"][2] = 1, 2
        plan["window"][2] = plan["window"][3] = 1
    return plans


@kernel
def draw_plans(
    settings_array: Array,
    samplers: Array,
    interpolations: Array,
    keys: Array,
    sizes: Array,
    corners: Array,
    spans: Array,
) -> Array:
    """A plan for each key. Source n has the boxes spans[n, 0]:spans[n, 1] of `corners`."""
    settings, plans, state = settings_array[0], neutral_plans(sizes), np.empty(1, np.uint64)
    for n in range(len(plans)):
        plan = plans[n]
        state[0] = plan["key"] = keys[n]
        _draw_colour(state, settings, plan)
        if chance(state, settings["expand_prob"]):
            plan["expand_ratio"] = uniform(state, 1.0, settings["max_expand_ratio"])
            for axis in range(2):
                plan["expand_offset"][axis] = below(
                    state, canvas_length(plan, axis) - plan["source_size"][axis]
                )
        _draw_window(state, settings, samplers, plan, corners[spans[n, 0] : spans[n, 1]])
        plan["interpolation"] = interpolations[below(state, len(interpolations))]
        for axis in range(2):
            layout = axis_of(settings, plan, axis)
            room = layout.padded - layout.output
            plan["crop_offset"][axis] = below(state, room + 1) if settings["random_crop"] else room // 2
        plan["mirror"] = chance(state, 0.5) and settings["mirror"] != 0
    return plans


@helper
def _draw_step(state: Array, step: Array, neutral: float) -> float:
    return uniform(state, step[1], step[2]) if chance(state, step[0]) else neutral


@helper
def _draw_colour(state: Array, settings: Record, plan: Record) -> None:
    plan["contrast_first"] = chance(state, 0.5)
    plan["brightness"] = _draw_step(state, settings["brightness"], 0.0)
    plan["contrast"] = _draw_step(state, settings["contrast"], 1.0)
    plan["saturation"] = _draw_step(state, settings["saturation"], 1.0)
    plan["hue"] = _draw_step(state, settings["hue"], 0.0)
    if chance(state, settings["shuffle_prob"]):
        order = plan["channel_order"]
        for last in range(2, 0, -1):
            other = below(state, last + 1)
            order[last], order[other] = order[other], order[last]


@kernel
def window_size(scale: float, aspect: float) -> tuple[float, float]:
    """A trial's width and height. The aspect ratio is clamped, not drawn again, to fit the image."""
    root = math.sqrt(np.float64(min(max(aspect, f32(scale * scale)), f32(1.0 / (scale * scale)))))
    return min(f32(scale * root), f32(1)), min(f32(scale / root), f32(1))


@kernel
def accepts(sampler: Record, window: Box, boxes: Array) -> bool:
    if sampler["measure"] == UNCONSTRAINED:
        return True
    for row in range(len(boxes)):
        if (
            sampler["bounds"][0]
            <= overlap(sampler["measure"], window, as_box(boxes[row]))
            <= sampler["bounds"][1]
        ):
            return True
    return False


@helper
def _trial(state: Array, sampler: Record) -> Box:
    scale = f32(uniform(state, sampler["scale"][0], sampler["scale"][1]))
    width, height = window_size(scale, f32(uniform(state, sampler["aspect"][0], sampler["aspect"][1])))
    x, y = f32(uniform(state, 0.0, 1.0 - width)), f32(uniform(state, 0.0, 1.0 - height))
    return x, y, min(x + width, f32(1)), min(y + height, f32(1))


@kernel
def _draw_window(state: Array, settings: Record, samplers: Array, plan: Record, corners: Array) -> None:
    boxes, count = np.empty((len(corners), 4), np.float32), 0
    for row in range(len(corners)):
        box = on_canvas(settings, plan, as_box(corners[row]))
        if area(box) > 0 or plan["expand_ratio"] == 1:
            boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = box
            count += 1
    boxes = boxes[:count]
    pooled = 0
    for index in range(len(samplers)):
        sampler, accepted = samplers[index], 0
        for _ in range(sampler["max_trials"]):
            if accepted == sampler["max_sample"]:
                break
            window = _trial(state, sampler)
            if accepts(sampler, window, boxes):
                accepted, pooled = accepted + 1, pooled + 1
                # Keeping the k-th with chance 1/k picks uniformly from the pool without storing it.
                if below(state, pooled) == 0:
                    plan["sampler"] = index
                    for corner in range(4):
                        plan["window"][corner] = window[corner]
