"""Masks and keypoints, where the right answer is exact."""

import numpy as np
import pytest

from augfeed_augment.program import Points, UnfitError
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import load_recipe
from tests.augment.steps.helpers import (
    Server,
    annotate,
    bitmap,
    masks_of,
    noise_image,
    polygon_masks,
    positions,
    recipe_of,
)

IMAGE, WHOLE = noise_image(20, 40), [0, 0, 40, 20]
MIDDLE = {"fixed_crop": {"size": [20, 10], "place": "CENTRE"}}
POINTS = np.float32([[[0.5, 0.5, 2], [0.3, 0.4, 1], [0.9, 0.5, 2], [0, 0, 0], [1, 1, 2]]])


def masks(table, *steps, image=IMAGE):
    boxes = [[[0, 0, *image.shape[1::-1]]] * len(table.run_sizes)]
    server = Server(recipe_of(*steps), [image], boxes, kinds=["masks"], masks=lambda: table)
    return list(masks_of(server.plan(positions(1))))


def keypoints(*steps, flipped=(0, 2, 1, 4, 3)):
    table = Points(POINTS, np.array(flipped))
    server = Server(recipe_of(*steps), [IMAGE], [WHOLE], kinds=["keypoints"], keypoints=lambda: table)
    return server.plan(positions(1)).labels["keypoints"][0]


def rectangle(x0, y0, x1, y1):
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]) / (40, 20)


def test_a_mask_is_the_union_of_its_polygons_or_empty():
    """The last one covers no pixel, so its box goes."""
    table = polygon_masks([[rectangle(2, 3, 20, 9), rectangle(10.4, 5.6, 50, 14.6)], [], [np.zeros((1, 2))]])
    expected = np.zeros((2, 20, 40), bool)
    expected[0, 3:9, 2:20] = expected[0, 6:15, 10:] = True
    assert (masks(table, {"flip": {"p": 0}}) == expected).all()


@pytest.mark.parametrize(
    ("steps", "move"),
    [
        ([{"flip": {"p": 1}}], np.fliplr),
        ([{"resize": {"size": [120, 40]}}], lambda mask: mask.repeat(2, 0).repeat(3, 1)),
        ([{"resize": {"size": [8, 4]}}], lambda mask: mask[2::5, 2::5]),
        ([MIDDLE, {"pad": {"fill": 0}}], lambda mask: np.pad(mask[5:15, 10:30], [(0, 22), (0, 12)])),
        ([MIDDLE, {"pad": {}}], lambda mask: np.pad(mask[5:15, 10:30], [(0, 22), (0, 12)])),
    ],
)
def test_run_lengths_are_sampled_at_the_centres_of_pixels(steps, move):
    bitmaps = [IMAGE[..., 0] > 128, np.ones((20, 40), bool), np.zeros((20, 40), bool)]
    assert np.array_equal(masks(polygon_masks([[]] * 3, bitmaps), *steps), list(map(move, bitmaps[:2])))


@pytest.mark.parametrize("seed", range(3))
def test_a_polygon_that_crosses_itself_holds_the_centres_that_opencv_finds_inside(seed):
    polygon = np.random.default_rng(seed).uniform(-0.2, 1.2, (15, 2))
    assert (
        masks(polygon_masks([[polygon]]), {"resize": {"size": [77, 50]}})[0] == bitmap(polygon, (50, 77))
    ).all()


def test_a_flip_swaps_left_and_right():
    expected = [[0.5, 0.5, 2], [0.1, 0.5, 2], [0.7, 0.4, 1], [0, 1, 2], [0, 0, 0]]
    assert keypoints({"flip": {"p": 1}}) == pytest.approx(np.array(expected))
    twice = keypoints({"flip": {"p": 1}}, {"vertical_flip": {"p": 1}})
    assert twice[1] == pytest.approx([0.7, 0.6, 1])


@pytest.mark.parametrize("fill", [[], [0]])
def test_a_keypoint_that_was_cut_off_does_not_return_with_padding(fill):
    expected = np.zeros((5, 3))
    expected[:2] = [10 / 64, 5 / 64, 2], [2 / 64, 3 / 64, 1]
    assert keypoints(MIDDLE, {"pad": {"multiple": 64, "fill": fill}}) == pytest.approx(expected, abs=1e-6)


def test_keypoints_with_no_known_sides_are_not_mirrored():
    with pytest.raises(UnfitError, match=r"step flip mirrors keypoints, .* or set flip.p to 0"):
        keypoints({"flip": {}}, flipped=[-1] * 5)
    assert (keypoints({"flip": {"p": 0}}, flipped=[-1] * 5) == POINTS[0]).all()


def test_images_with_too_few_keypoints_are_left_out():
    annotations = annotate(
        [IMAGE] * 2, [[WHOLE], [WHOLE] * 2], keypoints=lambda: Points(POINTS[[0] * 3], None)
    )
    usable = requirements_of(recipe_of({"flip": {}}, min_keypoints=5)).is_usable(annotations)
    assert usable.tolist() == [False, True]


@pytest.mark.parametrize("kind", ["masks", "keypoints"])
def test_kinds_are_loaded_only_when_asked_for_and_refused_where_there_are_none(kind):
    Server(load_recipe("lsj"), [IMAGE], [WHOLE], **{kind: pytest.fail}).plan(positions(1))
    with pytest.raises(UnfitError, match=f"the dataset has no {kind}"):
        Server(load_recipe("lsj"), [IMAGE], kinds=[kind])
    with pytest.raises(UnfitError, match=f"only step recipes for detection serve {kind}"):
        Server(load_recipe("ssd300"), [IMAGE], kinds=[kind])
