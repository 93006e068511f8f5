"""What is particular to semantic labels and depth. test_contract.py has how they follow each step."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed_augment.program import UnfitError
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import RecipeError, load_recipe, override_recipe
from tests.augment.steps.helpers import difference, photo, positions, recipe_of
from tests.augment.steps.plane_helpers import PlaneServer


def flat(kind, recipe, values, size=(24, 32), **more):
    """Each source has one value all over, which is also its grey."""
    images = [np.full((*size, 3), value, np.uint8) for value in values]
    planes = [np.full(size, value, "u1" if kind == "semantic" else "f4") for value in values]
    return PlaneServer(recipe, images, {kind: planes}, **more)


@pytest.mark.parametrize("kind", ["semantic", "depth"])
def test_yolo_serves_planes_without_boxes_and_a_mixup_has_its_heavier_picture(gpu, kind):
    changes = {"size": 32, "mosaic.p": 0, "affine": None, "hsv_gain": None, "mixup.p": 1, "mirror_paste.p": 1}
    server = flat(kind, override_recipe(load_recipe("yolo"), changes), [20, 220])
    plan, served = server.serve(positions(40), gpu)
    assert plan.labels.keys() == {"to_source", "out_sizes"}
    assert not any(spec.per_box for spec in server.program.outputs)
    greys, labels = np.array(served["images"])[:, :1], np.array(served[kind])
    is_clear = np.abs(greys - 120.0) > 1
    assert_array_equal(labels[is_clear], np.where(greys > 120, 220, 20)[is_clear])
    assert 5 < np.count_nonzero(labels[:, 0, 0, 0] != np.resize([20, 220], 40)) < 20


@pytest.mark.parametrize("width", [15, 16, 17, 100])
def test_every_scale_takes_the_label_under_each_centre(gpu, width):
    """Rows of bytes are sampled 16 at a time, so these lie on both sides of that."""
    labels = np.random.default_rng(width).integers(0, 255, (7, width), np.uint8)
    recipe = recipe_of({"scale_jitter": {"size": [40, 999], "low": 0.1, "high": 4}}, {"flip": {}})
    server = PlaneServer(recipe, [photo(7, width)], {"semantic": [labels]})
    plan, served = server.serve(positions(60), gpu)
    for (plane,), to_source in zip(served["semantic"], plan.labels["to_source"], strict=True):
        y, x = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for new, old in zip(plane.shape, labels.shape, strict=True)
        )
        assert_array_equal(plane, labels[y[:, None], x[::-1] if to_source[0, 0] < 0 else x])


def test_a_cutmix_shows_its_partner_though_there_are_no_boxes(gpu):
    _, served = flat("semantic", recipe_of({"cutmix": {"p": 0.7}}), [20, 220]).serve(positions(20), gpu)
    assert_array_equal(np.array(served["semantic"]), np.array(served["images"])[:, :1])
    assert 3 < sum(len(np.unique(each)) == 2 for each in served["semantic"]) < 14


def test_a_zoom_keeps_depth_unless_the_recipe_divides_it(gpu):
    steps = {"affine": {"size": 40, "degrees": 30, "shear": 0}}, {"flip": {}}
    plan, kept = flat("depth", recipe_of(*steps), [6]).serve(positions(8), gpu)
    assert np.unique(kept["depth"]).tolist() == [0, 6]
    zooms = np.abs(np.linalg.det(plan.labels["to_source"][:, :, :2])) ** -0.5
    assert zooms.std() > 0.1
    for stored, shrunk in (((24, 32), 1), ((48, 64), 2)):
        server = flat("depth", recipe_of(*steps, divide_depth=True), [6], stored_sizes=np.int32([stored]))
        _, divided = server.serve(positions(8), gpu)
        assert_allclose(divided["depth"], kept["depth"] / zooms.reshape(-1, 1, 1, 1) * shrunk, 1e-5)
        assert_array_equal(divided["valid"], kept["valid"])
        assert_array_equal(divided["depth"], server.serve(positions(8))[1]["depth"])


def test_each_tile_of_a_mosaic_divides_by_its_own_zoom(gpu):
    sizes, recipe = [(16, 16), (64, 64)], recipe_of({"mosaic": {"size": 32}}, divide_depth=True)
    images = [np.full((*size, 3), size[0], np.uint8) for size in sizes]
    server = PlaneServer(recipe, images, {"depth": [np.full(size, 32, "f4") for size in sizes]})
    _, served = server.serve(positions(4), gpu)
    assert_array_equal(served["depth"], np.array(served["images"])[:, :1])


@pytest.mark.parametrize("before", [[], [{"quarter_turn": {}}], [{"mosaic": {"size": 16, "fit": False}}]])
def test_the_balanced_crop_counts_the_labels_that_show(gpu, before):
    """Ignored labels lie beside both classes, and must not count as a third."""
    labels = np.repeat(np.uint8([[1, 1, 1, 2, 2, 255]]), 6, axis=1).repeat(24, axis=0)
    crop = {"size": 12, "max_class_share": 0.75, "trials": 100}
    recipe = recipe_of(*before, {"random_crop": crop}, labels="semantic")
    server = PlaneServer(recipe, [np.dstack([labels] * 3)] * 5, {"semantic": [labels] * 5})
    plan, served = server.serve(positions(24), gpu)
    counts = np.array([np.bincount(each.ravel(), minlength=3)[1:3] for each in served["semantic"]])
    is_balanced = counts.max(axis=1) < 0.75 * counts.sum(axis=1)
    assert is_balanced.all() or (before and "mosaic" in before[0] and is_balanced.mean() > 0.7)
    assert len(np.unique(plan.labels["to_source"], axis=0)) > 12
    assert_array_equal(served["semantic"][7], server.serve(positions(1, start=7))[1]["semantic"][0])


def test_segformer_pads_last_with_what_normalises_to_zero(gpu):
    recipe = override_recipe(load_recipe("segformer"), {"size": 64, "ratio_resize.high": 0.7})
    server = flat("semantic", recipe, [7])
    _, served = server.serve(positions(12), gpu)
    mean, std = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])
    for image, (labels,) in zip(served["images"], served["semantic"], strict=True):
        height, width = np.argwhere(labels == 7).max(axis=0) + 1
        assert (labels[:height, :width] == 7).all()
        assert (labels == 255).sum() == 64 * 64 - height * width > 0
        assert np.abs((image[::-1, labels == 255].T - mean) / std).max() < 0.01


@pytest.mark.parametrize(
    ("name", "size", "window", "crop"),
    [
        ("bts", (480, 640), (43, 45, 608, 472), (416, 544)),
        ("bts-kitti", (375, 1241), (12, 23, 1228, 375), (352, 704)),
    ],
)
def test_bts_takes_its_crops_from_within_the_border(name, size, window, crop):
    y, x = np.indices(size)
    server = PlaneServer(load_recipe(name), [photo(*size)], {"depth": [np.float32(x + 2048 * y)]})
    plan, served = server.serve(positions(24))
    assert (plan.sizes == crop).all()
    rows, columns = np.divmod(np.array(served["depth"])[np.array(served["valid"])], 2048)
    assert window[0] <= columns.min() < columns.max() < window[2]
    assert (rows.min(), rows.max() + 1) == window[1::2]
    if name == "bts":
        assert (columns.min(), columns.max() + 1) == window[::2]
    degrees, most = np.degrees(np.arcsin(plan.labels["to_source"][:, 0, 1])), 2.5 if name == "bts" else 1
    assert 0.7 * most < np.abs(degrees).max() <= most


def test_channel_gains_are_clamped_once(gpu):
    step = {"low": 0.9, "high": 0.9, "gain_low": 1.25, "gain_high": 1.25, "channel_gain": 0.1}
    ramp = np.dstack([np.arange(256, dtype=np.uint8)[None]] * 3)
    server = PlaneServer(recipe_of({"gamma": step}), [ramp], {"depth": [np.ones((1, 256), "f4")]})
    rows = np.reshape(server.serve(positions(40), gpu)[1]["images"], (-1, 256))
    curve = 1.25 * 255 * (np.arange(256) / 255) ** 0.9
    gains = (rows[:, 100:170] + 0.5).sum(axis=1) / curve[100:170].sum()
    assert np.abs(rows - np.minimum(gains[:, None] * curve, 255)).max() < 1.3
    assert (gains.min(), gains.max()) == pytest.approx((0.9, 1.1), abs=0.015)
    assert np.ptp(gains.reshape(-1, 3), axis=1).mean() > 0.07


def test_the_test_phase_of_cityscapes_keeps_the_shape():
    image, recipe = photo(48, 128), override_recipe(load_recipe("segformer-cityscapes", "test"), {"size": 32})
    _, served = PlaneServer(recipe, [image], {"semantic": [image[..., 0].copy()]}).serve(positions(1))
    assert difference(served["images"][0].transpose(1, 2, 0), cv2.resize(image, (64, 24))).max() <= 1


def test_what_cannot_work_is_refused():
    assert requirements_of(load_recipe("segformer")).tasks == {"semantic"}
    assert requirements_of(load_recipe("bts-kitti", "test")).tasks == {"depth"}
    for steps, fields, message in (
        ([{"random_crop": {"size": 9, "max_class_share": 0.7}}], {}, "give the phase 'labels: semantic'"),
        ([{"trim": {"top": 0.5, "bottom": 0.5}}], {}, "with bottom that leaves nothing"),
        ([{"rotate": {}}, {"affine": {"size": 9}}], {}, "affine rotates what rotate has rotated"),
        ([{"flip": {}}], {"truth": "FLOW", "divide_depth": True}, "divide_depth is for semantic labels or"),
    ):
        with pytest.raises(RecipeError, match=message):
            recipe_of(*steps, **fields)
    recipe = recipe_of({"flip": {}}, source_labels=True)
    with pytest.raises(UnfitError, match="max_side shrinks them"):
        flat("depth", recipe, [1], stored_sizes=np.int32([[48, 64]]))
    with pytest.raises(UnfitError, match="not detection"):
        flat("depth", recipe, [1], task="detection")
