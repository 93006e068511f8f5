"""What must hold under any valid detection recipe."""

import numpy as np
from google.protobuf import text_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from augfeed_augment.devices import open_gpu
from augfeed_augment.recipes import validate
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.bounds import resized_bounds
from augfeed_augment.ssd.boxes import follow_boxes
from augfeed_protos.v1.recipe_pb2 import Recipe
from tests.augment.ssd.helpers import augmenter_of, draw, render, texture

GREY_NOISE = [f"{step}: true" for step in ("gauss_blur", "hist_eq", "clahe", "erode", "posterize", "inverse")]
GREY_NOISE.append("saltpepper: true saltpepper_param { fraction: 0.3 value: 255 }")
COLOUR_NOISE = ["decolorize: true", "jpeg: 30", "convert_to_hsv: true", "convert_to_lab: true"]
COLOUR_STEPS = "hue_prob: 0.5 hue_delta: 400 saturation_prob: 0.5 saturation_upper: 4 random_order_prob: 0.5"
EMIT_RULES = ["", "emit_constraint { }", "emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.4 }"]

sides = st.integers(1, 40)


@st.composite
def augmenters(draw_value, *, noisy=False, cropped=True):
    def pick(*choices):
        return draw_value(st.sampled_from(choices))

    def number(low, high):
        return round(draw_value(st.floats(low, high)), 3)

    grey = pick(False, True)
    noise = st.sets(st.sampled_from(GREY_NOISE + ([] if grey else COLOUR_NOISE)), min_size=1)
    resize = f"""resize_param {{ resize_mode: {pick("WARP", "FIT_SMALL_SIZE", "FIT_LARGE_SIZE_AND_PAD")}
        width: {pick(4, 9, 33)} height: {pick(4, 16)} interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4]
        pad_mode: {pick("CONSTANT", "MIRRORED", "REPEAT_NEAREST")} pad_value: 9 }}
        {pick("", "crop_size: 3") if cropped else ""}"""
    transform = f"""mirror: true mean_value: 99 force_gray: {grey} {pick("", resize)} {pick(*EMIT_RULES)}
        expand_param {{ prob: {number(0, 1)} max_expand_ratio: {number(1.1, 6)} }}
        distort_param {{ brightness_prob: 0.5 brightness_delta: {number(0, 300)}
            contrast_prob: 0.5 contrast_upper: 3 {"" if grey else COLOUR_STEPS} }}
        noise_param {{ {" ".join(sorted(draw_value(noise))) if noisy else ""} }}"""
    bound = pick("min_jaccard_overlap", "max_sample_coverage", "min_object_coverage")
    sampler = f"""batch_sampler {{ max_trials: {pick(0, 1, 200)}
        sample_constraint {{ {bound}: {number(0, 1)} }}
        sampler {{ min_scale: {number(0.01, 1)}
            min_aspect_ratio: {number(0.2, 1)} max_aspect_ratio: 5 }} }}"""
    samplers = f"annotated_data_param {{ {sampler * pick(0, 1, 3)} }}"
    text = f"batch_size: 1 detection {{ transform_param {{ {transform} }} {samplers} }}"
    recipe = text_format.Parse(text, Recipe())
    validate(recipe)
    return SsdAugmenter(recipe.detection, training=pick(False, True))


def some_boxes(count, seed):
    return np.sort(np.random.default_rng(seed).random((count, 2, 2), np.float32), axis=1).reshape(-1, 4)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(augmenters(), sides, sides, st.integers(0, 4))
def test_boxes_stay_in_range_and_the_devices_agree(cuda, augmenter, height, width, box_count):
    corners, image = some_boxes(box_count, height), texture(height, width)
    plans, spans = draw(augmenter, 6, (height, width), corners)
    kept = follow_boxes(augmenter.settings, plans, corners, spans)[0]
    assert ((kept >= 0) & (kept <= 1)).all()
    assert (kept[:, 2:] > kept[:, :2]).all()
    on_cpu, on_gpu = (render(augmenter, plans, image, gpu) for gpu in (None, open_gpu(cuda)))
    assert max(np.abs(a.astype(int) - b).max() for a, b in zip(on_cpu, on_gpu, strict=True)) <= 1


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(augmenters(noisy=True), sides, sides)
def test_noise_steps_combine_into_finite_repeatable_pixels(gpu, augmenter, height, width):
    image = texture(height, width)
    plans, _ = draw(augmenter, 3, (height, width), some_boxes(2, width))
    for once, again in zip(*(render(augmenter, plans, image, gpu) for _ in range(2)), strict=True):
        assert np.isfinite(once).all()
        assert (once == again).all()
    assert (image == texture(height, width)).all()


def assert_within_bounds(augmenter, size):
    least, most = resized_bounds(augmenter.settings[0], augmenter.samplers, np.array([size]))
    sizes, _ = augmenter.locate(draw(augmenter, 500, size, some_boxes(2, 0))[0])
    assert (least <= sizes.min(axis=0)).all()
    assert (sizes.max(axis=0) <= most).all()


@settings(max_examples=150)
@given(augmenters(cropped=False), sides | st.integers(1, 2000), sides | st.integers(1, 2000))
def test_sizes_stay_within_the_bounds_that_buffers_are_made_for(augmenter, height, width):
    assert_within_bounds(augmenter, (height, width))


def test_the_bounds_hold_for_windows_thinner_than_a_pixel():
    resize = "resize_param { resize_mode: FIT_SMALL_SIZE width: 33 height: 4 }"
    augmenter = augmenter_of(resize, "batch_sampler { sampler { min_scale: 0.01 max_scale: 0.1 } }")
    assert_within_bounds(augmenter, (1, 40))
