"""Whole SSD plans, against OpenCV step by step and against geometry."""

import cv2
import numpy as np
import pytest

from augfeed_augment.recipes import load_recipe
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.boxes import follow_boxes
from augfeed_protos.v1.records_pb2 import BlobProto
from tests.augment.ssd.helpers import augmenter_of, draw, mean_gap, render, step_by_step, texture

BOX = np.array([[0.3, 0.2, 0.7, 0.6]], np.float32)


def preset(name="ssd300"):
    return SsdAugmenter(load_recipe(name).detection, training=True)


def without_colour(plans):
    plans[["brightness", "contrast", "saturation", "hue"]] = 0, 1, 1, 0
    return plans


@pytest.mark.parametrize(
    ("name", "size"), [("ssd300", (375, 500)), ("ssd300", (900, 600)), ("ssd512", (5, 90))]
)
def test_geometry_matches_opencv_on_a_real_canvas(name, size, gpu):
    augmenter, image = preset(name), texture(*size)
    plans = without_colour(draw(augmenter, 30, size, BOX)[0])
    assert set(plans["interpolation"]) == {1, 2, 3, 4, 5}
    for plan, out in zip(plans, render(augmenter, plans, image, gpu), strict=True):
        expected = step_by_step(plan, image, out.shape[:2])
        assert mean_gap(out, expected) < 0.25
        assert np.abs(out.astype(int) - expected).max() <= 1


def test_colour_after_resampling_stays_close_to_the_originals_order_on_photos(real_samples, gpu):
    augmenter, gaps = preset(), []
    for seed, path in enumerate(sorted((real_samples / "voc100/images").iterdir())):
        image = cv2.imread(str(path))
        plans, _ = draw(augmenter, 1 if gpu else 5, image.shape[:2], BOX, seed)
        for plan, out in zip(plans, render(augmenter, plans, image, gpu), strict=True):
            gaps.append(mean_gap(out, step_by_step(plan, image, (300, 300))))
    print(f"{len(gaps)} draws: {np.mean(gaps):.2f} levels on average, {max(gaps):.1f} on the worst image")
    assert np.mean(gaps) < 0.5
    assert np.quantile(gaps, 0.95) < 2


def test_colour_steps_fire_as_configured():
    plans, _ = draw(preset(), 20_000, (375, 500))
    for step, neutral, reach in (
        ("brightness", 0, 32),
        ("contrast", 1, 0.5),
        ("saturation", 1, 0.5),
        ("hue", 0, 18),
    ):
        drawn = plans[step][plans[step] != neutral]
        assert len(drawn) / len(plans) == pytest.approx(0.5, abs=0.02)
        np.testing.assert_allclose(
            np.quantile((drawn - neutral) / reach, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.04
        )
    assert plans["contrast_first"].mean() == pytest.approx(0.5, abs=0.02)
    np.testing.assert_allclose(np.bincount(plans["interpolation"])[1:] / len(plans), 0.2, atol=0.02)


def test_hue_wraps_below_red(gpu):
    augmenter = augmenter_of()
    plans, _ = draw(augmenter, 1, (2, 2))
    plans["hue"] = -30  # 60 degrees: from red to magenta
    assert render(augmenter, plans, np.full((2, 2, 3), (0, 0, 200), np.uint8), gpu)[0][0, 0].tolist() == [
        200,
        0,
        200,
    ]


def test_fill_keeps_its_colour_and_channel_order(gpu):
    transform = """mean_value: [10, 20, 30] expand_param { max_expand_ratio: 3 }
        distort_param { brightness_prob: 1 brightness_delta: 5 random_order_prob: 1 }"""
    augmenter, colour = augmenter_of(transform), np.array([100, 150, 200])
    plans, _ = draw(augmenter, 60, (4, 4))
    orders = set()
    for plan, out in zip(
        plans, render(augmenter, plans, np.full((4, 4, 3), colour, np.uint8), gpu), strict=True
    ):
        shown = tuple(colour[plan["channel_order"]] + round(float(plan["brightness"])))
        assert {tuple(pixel) for pixel in out.reshape(-1, 3)} <= {shown, (10, 20, 30)}
        orders.add(tuple(plan["channel_order"]))
    assert len(orders) == 6


GEOMETRIES = {
    "warp": "resize_param { width: 300 height: 300 interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }",
    "pad": "resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD width: 280 height: 320 }",
    "fit and crop": """resize_param { resize_mode: FIT_SMALL_SIZE width: 260 height: 260 }
        crop_w: 240 crop_h: 200""",
    "noise": "resize_param { width: 300 height: 300 } crop_size: 250 noise_param { gauss_blur: true }",
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_painted_rectangle_stays_under_its_box(geometry, gpu):
    image = np.zeros((600, 800, 3), np.uint8)
    image[120:360, 240:560] = 255
    window = (
        "batch_sampler { sampler { min_scale: 0.4 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } max_sample: 1 }"
    )
    transform = GEOMETRIES[geometry] + " mirror: true expand_param { prob: 0.5 max_expand_ratio: 3 }"
    augmenter = augmenter_of(transform, window, training=True)
    plans, spans = draw(augmenter, 40, image.shape[:2], BOX)
    corners, _, owners = follow_boxes(augmenter.settings, plans, BOX, spans)
    outputs, to_source = render(augmenter, plans, image, gpu), augmenter.locate(plans)[1]
    assert len(owners) > 25
    for index, out in enumerate(outputs):
        rows, columns = np.nonzero(out[..., 0] > 127)
        box = (corners[owners == index] * np.tile(out.shape[1::-1], 2)).ravel()
        if len(rows) == 0 or len(box) == 0:
            assert len(rows) <= 3 * 320
            assert len(box) == 0 or min(box[2:] - box[:2]) < 3
            continue
        # Boxes follow the real-valued window and pixels the truncated one: up to 2 source pixels apart.
        np.testing.assert_allclose(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=3
        )
        x, y = to_source[index] @ [columns, rows, np.ones(len(rows))]
        assert 236 < x.min() <= x.max() < 563
        assert 116 < y.min() <= y.max() < 363


def test_salt_and_pepper_paints_its_share(gpu):
    augmenter = augmenter_of(
        "noise_param { saltpepper: true saltpepper_param { fraction: 0.1 value: [1, 2, 3.9] } }"
    )
    first, second = render(
        augmenter, draw(augmenter, 2, (100, 100))[0], np.zeros((100, 100, 3), np.uint8), gpu
    )
    assert {tuple(pixel) for pixel in first.reshape(-1, 3)} == {(0, 0, 0), (1, 2, 3)}
    assert first.any(axis=2).mean() == pytest.approx(1 - np.exp(-0.1), abs=0.004)  # drawn with replacement
    assert (first != second).any()


def test_a_training_crop_takes_every_offset():
    plans, _ = draw(augmenter_of("crop_w: 8 crop_h: 9", training=True), 200, (10, 10))
    assert {tuple(offset) for offset in plans["crop_offset"]} == {(x, y) for x in range(3) for y in range(2)}


def test_samplers_that_are_switched_off_give_no_window():
    off = ["use_original_image: false", "max_sample: 0", "max_trials: 0"]
    samplers = " ".join(f"batch_sampler {{ {field} }}" for field in off)
    assert (draw(augmenter_of(samplers=samplers), 100, (10, 10), BOX)[0]["sampler"] == -1).all()


def test_a_sampler_is_picked_by_its_share_of_the_pool():
    samplers = "batch_sampler { max_sample: 1 } batch_sampler { max_trials: 3 }"
    plans, _ = draw(augmenter_of(samplers=samplers), 20_000, (10, 10))
    assert plans["sampler"].mean() == pytest.approx(0.75, abs=0.01)


def test_a_box_scale_beyond_the_resized_side_shrinks_the_boxes():
    resize = "resize_mode: FIT_SMALL_SIZE width: 100 height: 100 width_scale: 400 height_scale: 50"
    augmenter = augmenter_of(f"resize_param {{ {resize} }}")
    plans, spans = draw(augmenter, 1, (30, 60), BOX)  # resized to 200 x 100
    np.testing.assert_allclose(
        follow_boxes(augmenter.settings, plans, BOX, spans)[0], BOX * [0.5, 2, 0.5, 2], rtol=1e-6
    )


def test_a_mean_file_is_the_mean_and_its_averages_the_fill(tmp_path, gpu):
    mean = np.float32([10, 20, 30]).reshape(3, 1, 1) + np.float32([[-5, 5], [1, -1]])
    path = tmp_path / "mean.binaryproto"
    path.write_bytes(BlobProto(shape={"dim": [1, 3, 2, 2]}, data=mean.ravel()).SerializeToString())
    augmenter = augmenter_of(f"mean_file: '{path}' expand_param {{ max_expand_ratio: 4 }}")
    outputs = render(augmenter, draw(augmenter, 5, (4, 4))[0], np.zeros((4, 4, 3), np.uint8), gpu)
    assert (augmenter.mean == mean).all()
    assert {tuple(pixel) for out in outputs for pixel in out.reshape(-1, 3)} == {(0, 0, 0), (10, 20, 30)}


def test_grey_is_the_luma(gpu):
    augmenter, primaries = augmenter_of("force_gray: true"), 255 * np.eye(3, dtype=np.uint8)[None]
    out = render(augmenter, draw(augmenter, 1, (1, 3))[0], primaries, gpu)[0]
    assert out.ravel().tolist() == [round(255 * weight) for weight in (0.114, 0.587, 0.299)]


@pytest.mark.parametrize(
    ("image", "out", "message"),
    [
        (np.zeros((4, 4, 3), np.uint8), np.empty((3, 6, 8), np.uint8), "images must be uint8 of shape"),
        (np.zeros((6, 8, 3), np.float32), np.empty((3, 6, 8), np.uint8), "images must be uint8 of shape"),
        (np.zeros((6, 8, 3), np.uint8), np.empty((3, 4, 4), np.uint8), "outputs must be uint8 of shape"),
        (np.zeros((6, 8, 3), np.uint8), np.empty((3, 6, 8), np.float32), "outputs must be uint8 of shape"),
        (np.zeros((6, 8, 3), np.uint8), np.empty((3, 6, 16), np.uint8)[..., :8], "must be contiguous"),
    ],
)
def test_wrong_arrays_never_reach_a_kernel(image, out, message, gpu):
    augmenter = augmenter_of()
    with pytest.raises(ValueError, match=message):
        augmenter.render(draw(augmenter, 1, (6, 8))[0], [image], [out], gpu)


def test_rendering_nothing_is_allowed(gpu):
    assert render(preset(), draw(preset(), 0, (6, 8))[0], texture(6, 8), gpu) == []


def test_a_sample_does_not_depend_on_its_place_in_a_large_launch(gpu):
    augmenter = augmenter_of("resize_param { width: 9 height: 7 interp_mode: [AREA, CUBIC] } mirror: true")
    plans, image = draw(augmenter, 7, (20, 30))[0], texture(20, 30)
    many = render(augmenter, np.tile(plans, 80), image, gpu)
    np.testing.assert_equal(many, render(augmenter, plans, image, gpu) * 80)
