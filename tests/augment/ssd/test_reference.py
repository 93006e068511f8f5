"""Our SSD against the original's own outputs."""

import cv2
import numpy as np
import pytest

from augfeed_augment.recipes import load_recipe
from augfeed_augment.ssd import SsdAugmenter, boxes, geometry, plan, settings
from tests import reference
from tests.augment.ssd.helpers import augmenter_of, decided, draw, mean_gap, render, step_by_step

ARRAYS = reference.arrays("ssd")
PIXELS = {case["output"]: case for case in reference.figures("ssd/pixels")["cases"]}
BOXES = reference.figures("ssd/boxes")["cases"]
DISTRIBUTIONS = reference.figures("ssd/distributions")

# These rest on a difference from Caffe that docs/ssd.md lists.
HUE_STICKS = ["hue_00", "hue_01", "hue_02", "hue_07", "distort_01", "distort_04"]
JPEG_ROUND_TRIPS = [f"pipeline_{n:02}" for n in range(12)]
STALE_AREA = BOXES[88]


def pixel_cases(*ops):
    names = [name for name, case in PIXELS.items() if case["op"] in ops]
    return pytest.mark.parametrize(
        "name", [name for name in names if name not in HUE_STICKS + JPEG_ROUND_TRIPS]
    )


def box_cases(op):
    return pytest.mark.parametrize(
        "case", [case for case in BOXES if case["op"] == op and case != STALE_AREA]
    )


def rendered(name, gpu, transform="", **decisions):
    image = ARRAYS[PIXELS[name]["input"]].squeeze()
    if image.ndim == 2:
        image, transform = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), transform + " force_gray: true"
    augmenter = augmenter_of(transform)
    return render(augmenter, decided(augmenter, image.shape[:2], PIXELS[name] | decisions), image, gpu)[0]


def largest_gap(out, name):
    expected = np.atleast_3d(ARRAYS[name])
    assert out.shape == expected.shape
    return np.abs(out.astype(np.float64) - expected).max()


@pixel_cases("brightness", "contrast")
def test_levels(name, gpu):
    assert largest_gap(rendered(name, gpu, **{PIXELS[name]["op"]: PIXELS[name]["value"]}), name) <= 1


@pixel_cases("saturation", "hue", "distort")
def test_colour(name, gpu):
    case = PIXELS[name]
    assert mean_gap(rendered(name, gpu, **{case["op"]: case.get("value")}), ARRAYS[name]) < 2


@pixel_cases("resize")
def test_resize(name, gpu):
    out = rendered(name, gpu, f"resize_param {{ {PIXELS[name]['config']} }}")
    assert largest_gap(out, name) <= 1
    assert mean_gap(out, ARRAYS[name]) < 0.25


@pixel_cases("noise")
def test_noise(name, gpu):
    out = rendered(name, gpu, f"noise_param {{ {PIXELS[name]['config']} }}")
    assert largest_gap(out, name) <= (1e-3 if out.dtype == np.float32 else 0)


@pixel_cases("expand", "crop")
def test_expand_and_crop(name, gpu):
    case = PIXELS[name]
    out = rendered(name, gpu, case.get("config", ""), expand=case if case["op"] == "expand" else None)
    assert largest_gap(out, name) == 0


@pixel_cases("final")
def test_resize_crop_mirror_and_normalise(name, gpu):
    augmenter = augmenter_of(PIXELS[name]["config"])
    out = (rendered(name, gpu, PIXELS[name]["config"]).transpose(2, 0, 1) - augmenter.mean) * augmenter.scale
    assert largest_gap(out, name) <= 1.001 * augmenter.scale
    assert mean_gap(out, ARRAYS[name]) < 0.25 * augmenter.scale


@pytest.mark.parametrize("name", HUE_STICKS)
def test_hue_agrees_wherever_the_original_does_not_stick(name, gpu):
    case = PIXELS[name]
    shift = case.get("value", case.get("hue"))
    before = rendered(
        name, gpu, hue=None, **({"contrast": None} if case.get("order") == "contrast_last" else {})
    )
    hue = cv2.cvtColor(np.ascontiguousarray(before), cv2.COLOR_BGR2HSV)[..., 0] + float(shift)
    free = (hue > 2) & (hue < 253)
    assert free.mean() > 0.25
    assert mean_gap(rendered(name, gpu, hue=shift)[free], ARRAYS[name][free]) < 2


@pytest.mark.parametrize("name", JPEG_ROUND_TRIPS)
def test_whole_layer_differs_only_by_its_jpeg_round_trips(name, gpu):
    transform = "mean_value: [104, 117, 123] resize_param { width: 64 height: 64 }"
    image = ARRAYS[PIXELS[name]["input"]]
    exact = step_by_step(decided(augmenter_of(transform), image.shape[:2], PIXELS[name])[0], image, (64, 64))
    out = rendered(name, gpu, transform)
    assert mean_gap(out, exact) < 2
    assert mean_gap(out, ARRAYS[name]) < mean_gap(exact, ARRAYS[name]) + 1


@pytest.mark.parametrize("name", JPEG_ROUND_TRIPS)
def test_whole_layer_gives_the_same_boxes(name):
    case = PIXELS[name]
    records = reference.figures("ssd/lmdb/expected")["records"]
    (record,) = (record for record in records if record["decoded"] == case["input"])
    layer = {
        "config": "emit_constraint { } resize_param { width: 64 height: 64 }",
        "size": [record["width"], record["height"]],
        "objects": record["objects"],
        "after_final": {"size": [64, 64], "expected": case["objects"]},
    }
    test_boxes_follow(case | layer)


def test_every_case_has_a_test():
    colour = {"brightness", "contrast", "saturation", "hue", "distort"}
    others = {"resize", "noise", "expand", "crop", "final", "pipeline"}
    assert (len(PIXELS), {case["op"] for case in PIXELS.values()}) == (120, colour | others)
    assert (len(BOXES), {case["op"] for case in BOXES}) == (109, {"project", "constraint", "sample"})


def test_a_visible_box_that_the_original_drops_by_its_stale_area_is_kept():
    # The case before it lacks only the whole-image window, which ought to change nothing.
    assert STALE_AREA["after_final"]["expected"] == []
    test_boxes_follow(STALE_AREA | {"after_final": BOXES[87]["after_final"]})


@box_cases("project")
def test_boxes_follow(case):
    augmenter, objects = augmenter_of(case["config"]), np.array(case["objects"], np.float32).reshape(-1, 7)
    plans = decided(augmenter, case["size"][::-1], case)
    corners, rows, _ = boxes.follow_boxes(
        augmenter.settings, plans, objects[:, 2:6].copy(), np.array([[0, len(objects)]])
    )
    expected = np.reshape(case["after_final"]["expected"], (-1, 7))
    assert augmenter.locate(plans)[0][0, ::-1].tolist() == case["after_final"]["size"]
    assert objects[rows, :2].tolist() == expected[:, :2].tolist()
    np.testing.assert_allclose(corners, expected[:, 2:6], atol=2e-6)


@box_cases("constraint")
def test_constraints(case):
    sampler = augmenter_of(samplers=f"batch_sampler {{ sample_constraint {{ {case['config']} }} }}").samplers[
        0
    ]
    window, corners = tuple(np.float32(case["window"])), np.array(case["boxes"], np.float32).reshape(-1, 4)
    assert plan.accepts(sampler, window, corners) == case["expected"]
    kinds = (settings.JACCARD, settings.SAMPLE_COVERAGE, settings.OBJECT_COVERAGE)
    measures = [[boxes.overlap(kind, window, tuple(box)) for kind in kinds] for box in corners]
    np.testing.assert_allclose(measures, case["measures"], atol=1e-6)


@box_cases("sample")
def test_windows(case):
    width, height = plan.window_size(np.float32(case["scale"]), np.float32(case["aspect"]))
    x, y = case["x"], case["y"]
    np.testing.assert_allclose([x, y, x + width, y + height], case["expected"], atol=1e-6)


@pytest.mark.parametrize("preset", ["ssd300", "ssd512"])
@pytest.mark.parametrize("name", DISTRIBUTIONS["sets"])
def test_distributions(preset, name):
    expected, count = DISTRIBUTIONS["sets"][name], 40_000
    augmenter = SsdAugmenter(load_recipe(preset).detection, training=True)
    corners = np.array(expected["objects"], np.float32).reshape(-1, 7)[:, 2:6].copy()
    plans, spans = draw(augmenter, count, (375, 500), corners)
    kept, _, owners = boxes.follow_boxes(augmenter.settings, plans, corners, spans)
    expanded, window = plans["expand_ratio"] > 1, plans["window"]
    offsets = plans["expand_offset"] / np.floor(plans["source_size"] * plans["expand_ratio"][:, None])
    pixels = np.abs(geometry.locate(augmenter.settings, plans)[1]) * augmenter.settings["size"][0, 0]
    measured = {
        "expand_ratio": plans["expand_ratio"],
        "expand_x": offsets[expanded, 0],
        "expand_y": offsets[expanded, 1],
        "crop_width": window[:, 2] - window[:, 0],
        "crop_height": window[:, 3] - window[:, 1],
        "crop_x": window[:, 0],
        "crop_y": window[:, 1],
        "crop_width_px": pixels[:, 0, 0],
        "crop_height_px": pixels[:, 1, 1],
        "kept_box_area": (kept[:, 2] - kept[:, 0]) * (kept[:, 3] - kept[:, 1]),
        "kept_box_center_x": (kept[:, 0] + kept[:, 2]) / 2,
    }
    for quantity, quantiles in expected["quantiles"].items():
        if quantiles is None:
            assert len(measured[quantity]) == 0
        else:
            assert reference.share_gap(measured[quantity], quantiles) < 0.02, quantity
    kept_counts = np.bincount(np.bincount(owners, minlength=count), minlength=len(corners) + 1)
    np.testing.assert_allclose(
        kept_counts / count, np.divide(expected["boxes_kept_counts"], expected["draws"]), atol=0.01
    )
    np.testing.assert_allclose(
        np.bincount(plans["sampler"], minlength=7) / count, expected["winning_sampler_share"], atol=0.01
    )
    assert (plans["sampler"] < 0).mean() == expected["no_candidate_share"]
    assert expanded.mean() == pytest.approx(expected["expanded_share"], abs=0.01)
    assert plans["mirror"].mean() == pytest.approx(expected["mirror_share"], abs=0.01)


@pytest.mark.parametrize("name", DISTRIBUTIONS["sets"])
def test_each_sampler_succeeds_as_often(name):
    expected, shares = DISTRIBUTIONS["sets"][name], []
    corners = np.array(expected["objects"], np.float32).reshape(-1, 7)[:, 2:6].copy()
    augmenter = SsdAugmenter(load_recipe("ssd300").detection, training=True)
    for alone in np.split(augmenter.samplers, 7):
        augmenter.samplers = alone
        shares.append((draw(augmenter, 20_000, (375, 500), corners)[0]["sampler"] == 0).mean())
    np.testing.assert_allclose(shares, expected["sampler_success_share"], atol=0.02)
