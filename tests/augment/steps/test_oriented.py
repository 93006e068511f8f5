"""Oriented boxes under steps, against polygons that are cut here, and the pixels that they outline."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed_augment.program import Points
from tests.augment.steps.helpers import Server, boxes_in_pixels, polygon_masks, positions, recipe_of
from tests.augment.steps.test_plugins import plugin

SIZE = np.array([120, 90])
BLACK = np.zeros((90, 120, 3), np.uint8)


def rectangle(x, y, width, height, degrees):
    along = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    across = along[::-1] * [-1, 1]
    return [x, y] + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ [along * width / 2, across * height / 2]


def bounds(points):
    return np.concatenate([np.min(points, axis=0), np.max(points, axis=0)])


def server_of(steps, shapes, images=(BLACK,), kinds=("oriented_boxes",), **more):
    """`shapes` has each image's, in pixels."""
    boxes = [[bounds(shape.clip(0, SIZE)) for shape in own] for own in shapes]
    column = Points(np.float32(np.concatenate(shapes) / SIZE), np.arange(4))
    return Server(recipe_of(*steps), images, boxes, kinds=kinds, oriented_boxes=lambda: column, **more)


def corners_in_pixels(plan):
    return plan.labels["oriented_boxes"] * plan.sizes[plan.labels["box_image"], None, ::-1]


def part_within(polygon, window):
    """Sutherland and Hodgman's clipping, to x0, y0, x1, y1."""
    for side, edge in enumerate(window):
        inside, parts = [(point[side % 2] - edge) * (1 if side < 2 else -1) for point in polygon], []
        for n, point in enumerate(polygon):
            if (inside[n - 1] < 0) != (inside[n] < 0):
                parts.append(point + (polygon[n - 1] - point) * inside[n] / (inside[n] - inside[n - 1]))
            parts += [point] * bool(inside[n] >= 0)
        polygon = parts
    return np.reshape(polygon, (-1, 2))


def test_corners_keep_their_numbers_in_a_flip_and_a_stretch():
    shape = rectangle(40, 30, 50, 10, 30)
    plan = server_of([{"flip": {"p": 1}}, {"resize": {"size": [240, 45]}}], [[shape]]).plan(positions(1))
    expected = (shape * [-1, 1] + [120, 0]) * [2, 0.5]
    assert_allclose(corners_in_pixels(plan), [expected], atol=1e-3)
    assert_allclose(boxes_in_pixels(plan), [bounds(expected)], atol=1e-3)


def test_a_cut_box_keeps_its_direction_and_may_reach_outside():
    """The crop takes x from 30 to 90. The first is 3-4-5 steep, and its far end is cut off."""
    steep = np.array([[60, 10], [120, 55], [114, 63], [54, 18]])
    tipped = rectangle(40, 60, 16, 16, 45)  # only a corner is cut off
    missed = np.array([[80, -20], [84, -24], [124, 16], [120, 20]])  # only its upright bounds would show
    crop = {"fixed_crop": {"size": [60, 90], "place": "CENTRE"}}
    plan = server_of([crop], [[steep, tipped, missed]]).plan(positions(1))
    assert plan.labels["labels"].tolist() == [1, 2]
    # Its lower side meets x = 90 after 45 of its 75 pixels.
    shortened = [[60, 10], [96, 37], [90, 45], [54, 18]]
    assert_allclose(np.add(corners_in_pixels(plan), [30, 0]), [shortened, tipped], atol=1e-3)
    assert_allclose(boxes_in_pixels(plan)[0], [24, 10, 60, 45], atol=1e-3)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0]])
def test_any_warp_gives_the_corners_or_the_smallest_rectangle_round_what_shows(order):
    rng = np.random.default_rng(0)
    shapes = [
        rectangle(*rng.uniform(25, 65, 2), *rng.uniform(4, 34, 2), rng.uniform(0, 360)) for _ in range(8)
    ]
    shapes = [shape[order] for shape in shapes]
    warp = {"affine": {"size": 64, "degrees": 180, "shear": 15, "translate": 0.3}}
    plan = server_of([warp, {"flip": {}}], [shapes]).plan(positions(40))
    served = zip(plan.labels["box_image"], plan.labels["labels"] - 1, strict=True)
    found = dict(zip(served, zip(corners_in_pixels(plan), boxes_in_pixels(plan), strict=True), strict=True))
    cut = 0
    for sample, matrix in enumerate(plan.labels["to_source"].astype(float)):
        for number, shape in enumerate(shapes):
            moved = (shape - 0.5 - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T + 0.5
            if not len(shown := part_within(moved, [0, 0, 64, 64])):
                assert (sample, number) not in found
                continue
            corners, box = found[sample, number]
            assert_allclose(box, bounds(shown), atol=2e-3)
            if moved.min() > -0.01 and moved.max() < 64.01:
                assert_allclose(corners, moved, atol=2e-3)
                continue
            cut, whole = cut + 1, cv2.boxPoints(cv2.minAreaRect(np.float32(moved)))
            axes = np.diff(whole[:3], axis=0)
            axes /= np.linalg.norm(axes, axis=1, keepdims=True)
            low, high = bounds(shown @ axes.T).reshape(2, 2)
            expected = np.array([low, [high[0], low[1]], high, [low[0], high[1]]]) @ axes
            assert np.abs(corners[:, None] - expected).max(axis=2).min(axis=0).max() < 0.01
            assert (np.sum(np.diff(corners, axis=0) * np.diff(moved, axis=0), axis=1) > 0).all()
    assert 50 < cut < len(found) - 50


FIELDS = [[rectangle(35, 30, 50, 14, 25 + 40 * n), rectangle(90, 62, 44, 18, 170 - 35 * n)] for n in range(4)]
WARP = {"affine": {"size": 128, "degrees": 180, "shear": 0, "low": 0.8}}
JOINS = {
    "mosaic": [{"mosaic": {"size": 120}}, WARP, {"flip": {}}, {"vertical_flip": {}}],
    "perspective": [{"affine": WARP["affine"] | {"perspective": 0.004, "shear": 10}}],
    "cutmix": [{"zoom_out": {"p": 1, "low": 1.5, "high": 2}}, {"cutmix": {"min_visibility": 0}}],
    "pads": [{"size_crop": {"low": 50, "high": 80}}, {"quarter_turn": {}}, {"pad": {"fill": 0}}],
    "crop then turn": [{"size_crop": {"low": 50, "high": 80}}, WARP],
    "iou_crop": [{"iou_crop": {}}, {"letterbox": {"size": 128, "centred": True}}],
    "copy_paste": [{"copy_paste": {"share": 1, "max_cover": 1, "partner": [{"flip": {"p": 1}}]}}],
    "mirror_paste": [WARP, {"mirror_paste": {"share": 1, "max_cover": 1}}],
}


def painted(shapes):
    """White where a pixel's centre lies in a shape."""
    large = np.zeros((90 * 8, 120 * 8), np.uint8)
    for shape in shapes:
        cv2.fillConvexPoly(large, np.int32(np.rint(shape * 8 - 0.5)), 255)
    return np.dstack([cv2.resize(large, (120, 90), interpolation=cv2.INTER_AREA)] * 3)


def depths(corners, points):
    """How far inside each side each point lies."""
    sides = np.roll(corners, -1, axis=0) - corners
    normals = sides[:, ::-1] * [-1, 1] / np.linalg.norm(sides, axis=1, keepdims=True)
    normals *= np.sign(normals[0] @ (corners[2] - corners[0]))
    return ((points[:, None] - corners) * normals).sum(axis=2)


@pytest.mark.parametrize("name", JOINS)
def test_they_hold_their_pixels_tightly(name):
    server, count = server_of(JOINS[name], FIELDS, [*map(painted, FIELDS)]), 0
    plan, images = server.serve(positions(24))
    for sample, image in enumerate(images):
        white, own = np.argwhere(image[..., 0] > 127)[:, ::-1] + 0.5, plan.labels["box_image"] == sample
        is_held = np.zeros(len(white), bool)
        for corners, box in zip(corners_in_pixels(plan)[own], boxes_in_pixels(plan)[own], strict=True):
            from_sides = np.hstack([depths(corners, white), white - box[:2], box[2:] - white])
            is_held |= (inside := from_sides.min(axis=1) > -1.5)
            if np.diff(box.reshape(2, 2), axis=0).min() > 8:  # a sliver may have no pixel
                assert from_sides[inside].min(axis=0).max() < 3  # all eight sides touch the object
                count += 1
        assert is_held.all() or name == "iou_crop"  # which drops a box whose centre it leaves out
    assert count > (48 if name in ("mosaic", "cutmix", "copy_paste", "mirror_paste") else 24)


def test_steps_judge_the_bounds_of_what_shows():
    """Turned by 45 degrees, a diagonal needle is thin, though the bounds of its upright box only grow."""
    turn = {"affine": {"size": 200, "degrees": 90, "shear": 0, "low": 1, "high": 1, "translate": 0}}
    needle, at = [[rectangle(60, 45, 80, 2, 45)]], positions(200)
    sides = np.diff(boxes_in_pixels(server_of([turn], needle).plan(at)).reshape(-1, 2, 2), axis=1)[:, 0]
    for fields, stay in (
        ({"min_side": 20}, sides.min(axis=1) >= 20),
        ({"min_visibility": 0.9, "min_refit_visibility": 0.5}, sides.prod(axis=1) >= 0.5 * 82**2 / 2),
    ):
        plan = server_of([turn, {"sanitize": fields}], needle).plan(at)
        assert 100 < stay.sum() < 190
        assert_array_equal(plan.labels["box_image"], np.flatnonzero(stay))


def test_a_box_that_reaches_past_its_image_is_cut_and_still_counts_as_whole():
    shape = np.array([[90, 10], [150, 55], [144, 63], [84, 18]])
    plan = server_of([{"sanitize": {"min_visibility": 1}}], [[shape]]).plan(positions(1))
    assert_allclose(corners_in_pixels(plan), [[[90, 10], [126, 37], [120, 45], [84, 18]]], atol=1e-3)


def test_a_box_without_one_is_upright_and_a_line_stays_a_line():
    line = np.array([[100, 10], [140, 50], [140, 50], [100, 10]])
    column = Points(np.float32([np.full((4, 2), np.nan), line / SIZE]), np.arange(4))
    boxes, kinds = [[[10, 20, 50, 30], [100, 10, 120, 50]]], ["oriented_boxes"]
    server = Server(recipe_of({"flip": {"p": 0}}), [BLACK], boxes, kinds=kinds, oriented_boxes=lambda: column)
    expected = [[[10, 20], [50, 20], [50, 30], [10, 30]], [[100, 10], [120, 30], [120, 30], [100, 10]]]
    assert_allclose(corners_in_pixels(server.plan(positions(1))), expected, atol=1e-3)


def test_masks_do_not_refit_their_boxes():
    shape = rectangle(60, 45, 60, 20, 30)
    masks = polygon_masks([[shape[:3] / SIZE]])
    server = server_of([{"refit": {}}], [[shape]], kinds=["oriented_boxes", "masks"], masks=lambda: masks)
    assert_allclose(boxes_in_pixels(server.plan(positions(1))), [bounds(shape)], atol=1e-3)


def test_a_job_that_does_not_ask_never_reads_them():
    recipe, boxes = recipe_of(*JOINS["mosaic"], {"refit": {}}), [[[10, 20, 50, 30]]]
    unasked = Server(recipe, [BLACK], boxes, oriented_boxes=pytest.fail).plan(positions(8))
    assert_array_equal(
        unasked.labels["boxes"], Server(recipe, [BLACK], boxes).plan(positions(8)).labels["boxes"]
    )


def test_a_pixel_step_that_does_nothing_does_not_cut_them_again():
    steps = [{"mosaic": {"size": 120}}, {"affine": {"size": 96, "degrees": 180, "shear": 10}}]
    plain, plugged = (
        server_of(each, FIELDS, [BLACK] * 4).serve(positions(12))[0].labels
        for each in (steps, [*steps, plugin("same")])
    )
    assert (np.abs(plain["oriented_boxes"] - 0.5) > 0.5).any(axis=(1, 2)).sum() > 5
    for name in ("oriented_boxes", "boxes", "to_source"):
        assert_allclose(plugged[name], plain[name], atol=1e-5)
