"""Reduced masks and index maps, against OpenCV's fillPoly and resize at full size."""

import cv2
import numpy as np
import pytest

from augfeed_augment.recipes import RecipeError
from tests.augment.steps.helpers import Server, masks_of, noise_image, polygon_masks, positions, recipe_of
from tests.augment.steps.test_plugins import plugin, server

STILL = {"flip": {"p": 0}}


def reduced(**settings):
    return {"reduced_masks": settings}


def plan_of(table, size, *steps, **settings):
    boxes = [[[0, 0, *size[::-1]]] * len(table.run_sizes)]
    recipe = recipe_of(STILL, *steps, output=reduced(**settings))
    return Server(recipe, [noise_image(*size)], boxes, kinds=["masks"], masks=lambda: table).plan(
        positions(1)
    )


def filled(polygon, size):
    """Through 1000 points: the corners, and others at equal steps of the corners' numbers."""
    closed = np.vstack([polygon, polygon[:1]]).astype(np.float32)
    corners = np.arange(len(closed))
    along = np.sort([*corners, *np.linspace(0, corners[-1], max(1000 - len(closed), 0))])
    points = np.column_stack([np.interp(along, corners, axis) for axis in closed.T]) * size[::-1]
    return cv2.fillPoly(np.zeros(size, np.uint8), [points.astype(np.float32).astype(np.int32)], 1)


def shrunk(mask, ratio):
    return cv2.resize(mask.astype(np.uint8), [max(side // ratio, 1) for side in mask.shape[::-1]]) > 0


def index_maps(plan, ratio):
    runs, offsets = plan.ragged["index_runs"]
    for own, size in zip(np.split(runs, offsets[1:-1]), plan.sizes // ratio, strict=True):
        yield own[:, 0].repeat(own[:, 1]).reshape(size)


def random_polygons(count, seed):
    """Large and tiny ones, which cross themselves. Some have more than 1000 corners."""
    rng = np.random.default_rng(seed)
    shapes = [rng.random((rng.choice([3, 5, 20, 1100]), 2)) * rng.random() ** 3 for _ in range(count)]
    return [shape + rng.random(2) * (0.999 - shape.max(axis=0)) for shape in shapes]


@pytest.mark.parametrize(
    ("size", "ratio"),
    [((640, 640), 1), ((640, 640), 4), ((96, 160), 2), ((90, 123), 3), ((101, 203), 4), ((5, 70), 8)],
)
def test_a_polygon_is_filled_with_its_outline_and_shrunk_linearly(size, ratio):
    polygons = random_polygons(40, ratio)
    plan = plan_of(polygon_masks([[each] for each in polygons]), size, ratio=ratio)
    assert (plan.labels["mask_windows"][:, 2] > 0).all()
    for found, polygon in zip(masks_of(plan, ratio), polygons, strict=True):
        assert (found == shrunk(filled(polygon, size), ratio)).all()


def test_parts_unite_before_they_are_shrunk_and_run_lengths_have_no_outline():
    size, parts = (120, 200), random_polygons(12, 5)
    bitmap = noise_image(*size)[..., 0] > 128
    found = list(masks_of(plan_of(polygon_masks([parts, []], [None, bitmap]), size, ratio=2), 2))
    assert (found[0] == shrunk(np.any([filled(part, size) for part in parts], axis=0), 2)).all()
    assert (found[1] == shrunk(bitmap, 2)).all()


def test_a_crop_cuts_a_polygon_without_bending_its_edges():
    size, polygons = (2000, 3000), random_polygons(30, 2)
    table, crop = polygon_masks([[each] for each in polygons]), {"size": 1000, "place": "CENTRE"}
    plan = plan_of(table, size, {"fixed_crop": crop}, ratio=1)
    expected = [filled(each, size)[500:1500, 1000:2000] for each in polygons]
    assert plan.labels["labels"].tolist() == [1 + n for n, mask in enumerate(expected) if mask.any()]
    for found, label in zip(masks_of(plan), plan.labels["labels"], strict=True):
        assert (found != expected[label - 1]).sum() <= 2  # a point may round otherwise once it is shifted


@pytest.mark.parametrize("count", [0, 30, 300])
def test_an_index_map_numbers_boxes_by_falling_area_and_the_later_one_wins(count):
    size, polygons = (128, 192), random_polygons(count, 1)
    plan = plan_of(polygon_masks([[], *([each] for each in polygons)]), size, index_map=True)
    masks = [np.zeros((32, 48), bool), *(shrunk(filled(each, size), 4) for each in polygons)]
    order = sorted(range(len(masks)), key=lambda n: -(masks[n].sum() or np.inf))
    assert (plan.labels["labels"] - 1).tolist() == order
    assert (plan.labels["mask_windows"][:, 2] > 0).tolist() == [n > 0 for n in order]
    expected = np.max([masks[n] * (1 + row) for row, n in enumerate(order)], axis=0)
    assert (next(index_maps(plan, 4)) == expected).all()
    assert expected.max() >= count


def test_the_index_maps_of_mosaics_of_several_sizes_are_their_masks_in_order():
    steps = {"mosaic": {"size": 48}}, {"affine": {"degrees": 30}}, {"short_side": {"sides": [50, 64, 90]}}
    apart, joined = (
        server(*steps, size=64, output=reduced(ratio=2, index_map=each)).plan(positions(12))
        for each in (False, True)
    )
    masks, owners = list(masks_of(apart, 2)), apart.labels["box_image"]
    assert len(np.unique(apart.sizes)) > 1
    for sample, found in enumerate(index_maps(joined, 2)):
        order = sorted(np.flatnonzero(owners == sample), key=lambda n: -(masks[n].sum() or np.inf))
        for name in ("boxes", "keypoints", "box_source"):
            assert (joined.labels[name][owners == sample] == apart.labels[name][order]).all()
        painted = [0 * found, *(masks[n] * (1 + row) for row, n in enumerate(order))]
        assert (found == np.max(painted, axis=0)).all()


def test_a_pixel_step_gets_whole_masks_which_are_reduced_after_it():
    cut = plugin("cut_left", max_size=64)
    whole = server(cut, output=reduced(ratio=1)).serve(positions(2))[0]
    small = server(cut, output=reduced(ratio=3, index_map=True)).serve(positions(2))[0]
    uncut = list(masks_of(server(STILL, output=reduced(ratio=1)).plan(positions(2))))
    np.testing.assert_equal(list(masks_of(whole)), [mask[:, 13:] for mask in uncut[1:]])
    masks = {label: shrunk(uncut[label - 1][:, 13:], 3) for label in (2, 3)}
    order = sorted(masks, key=lambda label: -masks[label].sum())
    assert small.labels["labels"].tolist() == order
    expected = masks[order[0]] + 2 * masks[order[1]]
    np.testing.assert_equal(list(index_maps(small, 3)), [expected, 0 * expected])


@pytest.mark.parametrize("ratio", [0, 65])
def test_a_ratio_has_limits(ratio):
    with pytest.raises(RecipeError, match=f"output.reduced_masks.ratio is {ratio}"):
        recipe_of(STILL, output=reduced(ratio=ratio))
