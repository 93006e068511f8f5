"""The steps that the preset yolo brought, each against OpenCV or geometry."""

import cv2
import numpy as np
import pytest

from augfeed_augment.program import Points, UnfitError
from augfeed_augment.recipes import load_recipe
from augfeed_augment.recipes.schedules import for_epochs
from augfeed_augment.steps.layers import HSV_GAIN
from tests.augment.steps.helpers import (
    Server,
    bitmap,
    boxes_in_pixels,
    difference,
    masks_of,
    noise_image,
    photo,
    polygon_masks,
    positions,
    recipe_of,
)
from tests.augment.steps.yolo_helpers import server_of, yolo

STILL = {"low": 1, "high": 1, "degrees": 0, "shear": 0, "translate": 0}
# It is open to the right, so a cut can leave its two arms apart.
HORSESHOE = np.array([[1, 1], [9, 1], [9, 3], [3, 3], [3, 7], [9, 7], [9, 9], [1, 9]]) / 10


def flat(level, height=40, width=40):
    return np.full((height, width, 3), level, np.uint8)


def with_keypoints(*points, flipped=None):
    """For one box, in 0..1."""
    column = Points(np.float32([points]), np.array(flipped or range(len(points))))
    return {"kinds": ["keypoints"], "keypoints": lambda: column}


@pytest.mark.parametrize("after", [[], [{"brightness": {"low": 1, "high": 1, "p": 1}}]])
def test_hsv_gain_is_opencvs_with_three_tables(gpu, after):
    image = noise_image(64, 250)
    image[0] = np.arange(250)[:, None]
    server = Server(recipe_of({"hsv_gain": {"hue": 0.3}}, *after), [image])
    plan, pictures = server.serve(positions(12), gpu)
    layers = plan.details[0].layers
    drawn = layers["values"][layers["kind"] == HSV_GAIN, :3]
    assert (np.abs(drawn[:, 1:] - 1).max(axis=0) > [0.4, 0.2]).all()
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    for picture, (turn, *gains) in zip(pictures, drawn.tolist(), strict=True):
        planes = (
            (hue.astype(int) + round(turn * 180 / 65536)) % 180,
            np.minimum(saturation * gains[0], 255),
            np.minimum(value * gains[1], 255),
        )
        gaps = difference(picture, cv2.cvtColor(np.dstack(planes).astype(np.uint8), cv2.COLOR_HSV2BGR))
        assert (gaps > 1).mean() < 0.02
        assert (picture[0] == picture[0, :, :1]).all()  # grey stays grey


@pytest.mark.parametrize("width", [1, 31, 33, 64])
def test_a_gain_gives_the_same_levels_as_the_last_step_and_before_another(gpu, width):
    image, steps = noise_image(9, width), [{"hsv_gain": {"hue": 1, "saturation": 1, "value": 1}}]
    last = Server(recipe_of(*steps), [image]).serve(positions(20))[1]
    before = Server(recipe_of(*steps, {"swap_channels": {"p": 1}}), [image]).serve(positions(20), gpu)[1]
    assert np.array_equal(np.array(before)[..., ::-1], last)


def test_without_gains_and_with_swapped_channels_no_level_changes(gpu):
    image = noise_image(20, 30)
    recipe = recipe_of({"hsv_gain": {"hue": 0, "saturation": 0, "value": 0}}, {"swap_channels": {"p": 1}})
    assert np.array_equal(Server(recipe, [image]).serve(positions(1), gpu)[1][0], image[..., ::-1])


@pytest.mark.parametrize(("source", "fitted"), [((333, 500), (427, 640)), ((90, 31), (640, 221))])
def test_the_test_phase_rounds_up_and_centres(gpu, source, fitted):
    image, (top, left) = photo(*source), (640 - np.array(fitted)) // 2
    expected = flat(114, 640, 640)
    expected[top : top + fitted[0], left : left + fitted[1]] = cv2.resize(image, fitted[::-1])
    [picture] = Server(load_recipe("yolo", "test"), [image], training=False).serve(positions(1), gpu)[1]
    assert difference(picture, expected).max() <= 1


def test_perspective_moves_pixels_as_it_moves_points(gpu):
    image, inner = photo(90, 120), np.array([[0.4, 0.4], [0.6, 0.4], [0.6, 0.6], [0.4, 0.6]])
    recipe = recipe_of({"affine": {"perspective": 0.004, "low": 0.8, "high": 1, "fill": 114}}, size=128)
    server = Server(recipe, [image], [[48, 36, 72, 54]], **with_keypoints(*np.c_[inner, [2] * 4]))
    plan, pictures = server.serve(positions(8), gpu)
    assert np.isnan(plan.labels["to_source"]).all()
    slopes = []
    for picture, points, box in zip(pictures, plan.labels["keypoints"], boxes_in_pixels(plan), strict=True):
        corners = points[:, :2] * 128
        assert box == pytest.approx(np.ravel([corners.min(axis=0), corners.max(axis=0)]), abs=1e-3)
        matrix = cv2.getPerspectiveTransform(np.float32(inner * [120, 90] - 0.5), corners - 0.5)
        slopes += [*matrix[2, :2] / (matrix[2] @ [59.5, 44.5, 1])]
        shown = cv2.warpPerspective(flat(255, 90, 120), matrix, (128, 128))[..., 0]
        assert difference(picture, cv2.warpPerspective(image, matrix, (128, 128)))[shown == 255].max() <= 2
        assert (picture[shown == 0] == 114).all()
    assert 0.003 < np.abs(slopes).max() <= 0.004


@pytest.mark.parametrize("perspective", [0, 0.002, 0.01])  # the last puts the horizon across the polygon
def test_a_refitted_box_is_the_bounds_of_what_shows(perspective):
    warp = {"degrees": 180, "low": 0.5, "high": 4, "translate": 0.5, "perspective": perspective}
    steps = [{"fixed_crop": {"size": [150, 200]}}, {"affine": warp}]
    given = {"images": [flat(255, 200, 200)], "polygons": [[HORSESHOE]]}
    plan = server_of(recipe_of(*steps, {"refit": {}}, size=120), **given).plan(positions(300))
    # Masks at ten times the size tell where the polygon lies, to within a sharp corner.
    larger = recipe_of(*steps, {"resize": {"size": 1200}}, size=120)
    masks = server_of(larger, **given, kinds=["masks"]).plan(positions(300))
    boxes = dict(zip(plan.labels["box_image"].tolist(), boxes_in_pixels(plan), strict=True))
    gaps = []
    for owner, mask in zip(masks.labels["box_image"].tolist(), masks_of(masks), strict=True):
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        gaps.append((np.array([x, y, x + width, y + height]) / 10 - boxes.pop(owner)) * [1, 1, -1, -1])
    assert len(gaps) > 200
    assert len(boxes) <= 1
    assert np.min(gaps) > -0.06
    assert np.quantile(np.max(gaps, axis=1), 0.95) < 0.5


@pytest.mark.parametrize("as_runs", [False, True])
def test_what_reaches_beyond_the_horizon_keeps_its_box_and_mask(as_runs):
    warp = {"degrees": 180, "low": 0.1, "high": 1, "translate": 0.5, "perspective": 0.01}
    shape = bitmap(HORSESHOE, (600, 600))
    masks = polygon_masks([[]], [shape]) if as_runs else polygon_masks([[HORSESHOE]])
    image, given = np.dstack([shape * np.uint8(255)] * 3), {"kinds": ["masks"], "masks": lambda: masks}
    server = Server(recipe_of({"affine": warp}, size=120), [image], [[60, 60, 540, 540]], **given)
    plan, pictures = server.serve(positions(100))
    assert len(plan.labels["boxes"]) > 80
    for owner, box, mask in zip(plan.labels["box_image"], boxes_in_pixels(plan), masks_of(plan), strict=True):
        levels = pictures[owner][..., 0]
        assert mask[levels == 255].all()
        assert not mask[levels == 0].any()
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        assert ((np.array([x, y, x + width, y + height]) - box) * [1, 1, -1, -1] > -0.6).all()


@pytest.mark.parametrize(
    ("rule", "labels"),
    [
        ({}, [1, 2, 3, 4]),
        ({"min_visibility": 0.2}, [1, 2, 4]),
        ({"min_visibility": 1}, [1, 4]),
        ({"max_aspect_ratio": 10}, [1, 2, 3]),
    ],
)
def test_sanitize_judges_what_a_crop_left_at_any_scale(rule, labels):
    boxes = [[30, 30, 40, 40], [20, 30, 30, 40], [6, 30, 26, 40], [30, 50, 63, 53]]
    steps = {"fixed_crop": {"size": 50, "place": "CENTRE"}}, {"resize": {"size": 150}}, {"sanitize": rule}
    plan = Server(recipe_of(*steps), [flat(0, 100, 100)], [boxes]).plan(positions(1))
    assert plan.labels["labels"].tolist() == labels


def test_a_polygon_makes_yolo_keep_less_visible_objects():
    bar, recipe = np.array([[0, 0], [1, 0], [1, 0.1], [0, 0.1]]), yolo(mosaic=None, affine=STILL)
    recipe.steps[1].affine.size.append(40)  # a sixteenth of each side
    images, middle = [flat(0, 640, 640)], np.add(bar, [0, 0.47])
    assert not len(server_of(recipe, images, [[0, 301, 640, 365]]).plan(positions(1)).labels["boxes"])
    assert len(server_of(recipe, images, polygons=[[middle]]).plan(positions(1)).labels["boxes"]) == 1


@pytest.mark.parametrize("beta", [1.5, 32])
def test_a_mixups_share_is_beta_and_its_partner_needs_no_box(beta):
    recipe = recipe_of({"mixup": {"low": 0, "high": 1, "beta": beta, "partner_needs_boxes": False}})
    plan, pictures = Server(recipe, [flat(0, 4, 4), flat(255, 4, 4)], [[0, 0, 2, 2], []]).serve(
        positions(8000)
    )
    shares = (np.array(pictures)[:, 0, 0, 0] + 0.5) / 255
    shares = shares[(plan.draws["plans.sources"] == [0, 1]).all(axis=1)]
    assert len(shares) == pytest.approx(2000, rel=0.1)
    levels, drawn = [0.05, 0.25, 0.5, 0.75, 0.95], np.random.default_rng(0).beta(beta, beta, 100_000)
    assert np.quantile(shares, levels) == pytest.approx(np.quantile(drawn, levels), abs=0.12 * drawn.std())


def test_cutmix_spares_the_boxes_and_brings_those_that_show(gpu):
    images, boxes = [flat(50), flat(200)], [[2, 2, 12, 12], [20, 10, 40, 30]]
    plan, pictures = Server(recipe_of({"cutmix": {"min_visibility": 0.3}}), images, boxes).serve(
        positions(200), gpu
    )
    mixed = 0
    for sample in range(0, 200, 2):
        own, *added = boxes_in_pixels(plan)[plan.labels["box_image"] == sample].round(3).tolist()
        x, y, width, height = cv2.boundingRect((pictures[sample][..., 0] == 200).view(np.uint8))
        assert own == boxes[0]
        assert (pictures[sample][2:12, 2:12] == 50).all()
        assert (pictures[sample][y : y + height, x : x + width] == 200).all()
        assert bool(added) == bool(width) == (plan.draws["plans.sources"][sample, 1] >= 0)
        if added:
            assert added == [[max(x, 20), max(y, 10), min(x + width, 40), min(y + height, 30)]]
            assert np.prod(np.diff(np.reshape(added, (2, 2)), axis=0)) >= 0.3 * 400
            mixed += 1
    assert mixed > 10


def test_mirror_paste_takes_the_objects_that_cover_least(gpu):
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) / 5
    # The mirror image of each covers 0.2, all, none and 0.1 of the object itself.
    polygons = [np.add(square, corner) for corner in ((0.32, 0), (0.4, 0.25), (0.1, 0.5), (0.31, 0.75))]
    image, recipe = noise_image(100, 100), recipe_of({"mirror_paste": {"share": 0.6}})
    plan, [picture] = server_of(recipe, [image], polygons=[polygons]).serve(positions(1), gpu)
    assert plan.labels["labels"].tolist() == [1, 2, 3, 4, 3, 4]
    assert boxes_in_pixels(plan)[4:].round(3).tolist() == [[70, 50, 90, 70], [49, 75, 69, 95]]
    expected = image.copy()
    for window in (np.s_[50:70, 70:90], np.s_[75:95, 49:69]):
        expected[window] = image[:, ::-1][window]
    assert np.array_equal(picture, expected)


def test_a_mirrored_object_swaps_its_keypoints_or_is_refused():
    recipe, points = recipe_of({"mirror_paste": {"share": 1}}), ([0.1, 0.1, 2], [0.2, 0.2, 1])
    given = {"images": [flat(0)], "polygons": [[HORSESHOE / 3]]}
    plan = server_of(recipe, **given, **with_keypoints(*points, flipped=[1, 0])).plan(positions(1))
    assert plan.labels["keypoints"] == pytest.approx(np.array([points, [[0.8, 0.2, 1], [0.9, 0.1, 2]]]))
    with pytest.raises(UnfitError, match="mirror_paste mirrors keypoints"):
        server_of(recipe, **given, **with_keypoints(*points, flipped=[-1, -1]))


@pytest.mark.parametrize(
    ("clamp", "hidden"), [(False, [[0, 0, 0]] * 2), (True, [[1, 0.3, 0], [0.7, 0.1, 0]])]
)
def test_a_hidden_keypoint_is_cleared_or_clamped(clamp, hidden):
    recipe = recipe_of({"fixed_crop": {"size": 20, "place": "CENTRE"}}, output={"clamp_keypoints": clamp})
    points = with_keypoints([0.5, 0.5, 2], [0.9, 0.4, 2], [0.6, 0.3, 0])
    plan = Server(recipe, [flat(0)], [[0, 0, 40, 40]], **points).plan(positions(1))
    assert plan.labels["keypoints"][0] == pytest.approx(np.array([[0.5, 0.5, 2], *hidden]), abs=1e-6)


def test_a_square_crop_has_one_side_that_fits():
    recipe = recipe_of({"size_crop": {"low": 20, "high": 50, "square": True}})
    sizes = Server(recipe, [flat(0, 30, 80)]).plan(positions(200)).sizes
    assert {*map(tuple, sizes.tolist())} == {(side, side) for side in range(20, 31)}


def test_partners_repeat_the_steps_and_all_joining_stops_for_the_last_epochs():
    on = {f"{name}.p": 1 for name in ("mirror_paste", "copy_paste", "mixup", "cutmix")}
    recipe = for_epochs(yolo(size=64, **on, **{"affine.degrees": 30}), 100)
    server = server_of(recipe, [photo(40, 60)] * 3, polygons=[[HORSESHOE / 3]] * 3)
    early, late = (server.plan(positions(40, epoch=epoch)).draws for epoch in (89, 90))
    assert early["plans.sources"].shape == (40, 24)
    assert all(early[f"plans.{name}.1.affine"].all() for name in ("mixup", "cutmix", "cutmix.1.copy_paste"))
    assert "plans.cutmix.1.mixup" not in early
    assert (late["plans.sources"][:, 1:] == -1).all()
    assert not late["plans.mirror_paste"].any()
    assert late["plans.affine"].all()
