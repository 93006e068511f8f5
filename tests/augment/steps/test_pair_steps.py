"""What the two views share and what they do not, and the rules of two-view recipes."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from augfeed_augment.program import UnfitError
from augfeed_augment.programs import build_program, requirements_of
from augfeed_augment.recipes import RecipeError, recipe_from_job
from tests.augment.steps.helpers import noise_image, recipe_of
from tests.augment.steps.pair_helpers import Pair, PairServer, pair_recipe, preset

TRUTH = np.ones((2, 32, 32), np.float32)
# As small as a probe, so that its means are exact.
DARK_AND_LIGHT = Pair(noise_image(32, 32, 1) // 3, 255 - noise_image(32, 32, 2) // 2, TRUTH)


def with_contrast(image, factor):
    return np.asarray(ImageEnhance.Contrast(Image.fromarray(image[..., ::-1])).enhance(factor))[..., ::-1]


@pytest.mark.parametrize("apart", [0, 1])
def test_contrast_is_about_the_mean_of_the_views_that_share_its_draw(apart, gpu):
    recipe, views = pair_recipe({"jitter": {"contrast": [0.5, 0.5], "apart": apart}}), DARK_AND_LIGHT[:2]
    (served,) = PairServer(recipe, DARK_AND_LIGHT).serve(1, gpu)
    expected = [with_contrast(view, 0.5) for view in (views if apart else [np.vstack(views)])]
    np.testing.assert_allclose(np.vstack(served[:2]), np.float32(np.vstack(expected)), atol=1)


def test_the_eraser_paints_the_second_view_with_its_mean_and_leaves_the_rest(gpu):
    steps = {"brightness": {"low": 0.5, "high": 0.5}}, {"eraser": {"p": 1, "low": 5, "high": 9}}
    first, second = (view // 2 for view in DARK_AND_LIGHT[:2])
    for served in PairServer(pair_recipe(*steps), DARK_AND_LIGHT).serve(10, gpu):
        np.testing.assert_equal((served.first, served.truth, served.valid), (first, TRUTH, True))
        erased = served.second[(served.second != second).any(axis=2)]
        assert 1 <= len(erased) <= 2 * 9 * 9
        assert (erased == second.mean(axis=(0, 1)).astype(int)).all()


def test_y_jitter_moves_only_the_second_view_of_a_dense_pair(gpu):
    rows = np.arange(32, dtype=np.uint8).repeat(32 * 3).reshape(32, 32, 3) + 1
    pairs = [Pair(rows, rows, TRUTH, sparse=sparse) for sparse in (False, True)]
    samples = PairServer(pair_recipe({"pair_crop": {"y_jitter": 2}}, size=[20, 26]), *pairs).serve(100, gpu)
    drops = [np.unique(served.second.astype(int) - served.first).item() for served in samples]
    assert (set(drops[::2]), set(drops[1::2])) == ({-2, -1, 0, 1, 2}, {0})
    assert all(served.first[0, 0, 0] - 1 == served.labels["to_source"][1, 2] for served in samples)


def test_a_dense_crop_takes_every_offset():
    plan, _ = PairServer(pair_recipe({"pair_crop": {}}, size=[29, 30]), DARK_AND_LIGHT).plan(200)
    assert {*map(tuple, plan.labels["to_source"][..., 2].tolist())} == {*np.ndindex(4, 3)}


def test_each_pair_of_a_mix_takes_the_steps_of_its_own_truth_as_it_would_alone():
    recipe, pairs = preset("raft-sintel", size=16), [DARK_AND_LIGHT, DARK_AND_LIGHT._replace(sparse=True)]
    mixed = PairServer(recipe, *pairs)
    for n, pair in enumerate(pairs):
        np.testing.assert_equal(mixed.serve(30)[n::2], PairServer(recipe, pair).serve(30)[n::2])
    np.testing.assert_equal(mixed.serve(30)[11], mixed.serve(1, start=11)[0])
    draws = mixed.plan(200)[0].draws
    assert draws["plans.jitter"].tolist() == (~draws["plans.sparse_jitter"]).tolist() == [True, False] * 100
    assert draws["plans.vertical_flip"].reshape(-1, 2).any(axis=0).tolist() == [True, False]
    assert 0.7 < draws["plans.scale"].mean() < 0.9


def test_a_recipe_says_which_datasets_it_takes():
    assert [requirements_of(preset(name)).tasks for name in ("raft-kitti", "raft-stereo")] == [
        {"flow"},
        {"stereo"},
    ]
    flow = PairServer(preset("raft-kitti"), DARK_AND_LIGHT).annotations
    with pytest.raises(UnfitError, match="the recipe is for stereo, but the dataset for flow"):
        build_program(preset("raft-stereo"), flow, training=True)
    with pytest.raises(UnfitError, match="for detection serve masks"):
        build_program(preset("raft-kitti"), flow, training=True, kinds=frozenset({"masks"}))


@pytest.mark.parametrize(
    ("step", "fields", "message"),
    [
        ({"affine": {}}, {}, "affine turns the picture, so it cannot run on stereo or flow"),
        ({"one_of": {"choices": [{"steps": [{"mosaic": {}}]}]}}, {}, "mosaic joins several pictures"),
        ({"iou_crop": {}}, {}, "iou_crop needs boxes"),
        ({"flip": {"needs_boxes": True}}, {}, "flip.needs_boxes is about boxes"),
        ({"flip": {}}, {"skip_empty": True}, "skip_empty is about boxes"),
        ({"flip": {}}, {"truth_limit": 0}, "truth_limit is 0"),
        ({"scale": {"low": 1, "high": 0.5}}, {}, r"scale.low is 1.*at most high"),
        ({"scale": {"high": 150}}, {}, "scale.high is 150"),
        ({"jitter": {"apart": 20}}, {}, "jitter.apart is 20"),
    ],
)
def test_what_two_views_cannot_do_is_refused(step, fields, message):
    with pytest.raises(RecipeError, match=message):
        pair_recipe(step, size=64, **fields)


@pytest.mark.parametrize(
    "step", [{"scale": {}}, {"flip": {"only": "DENSE"}}, {"jitter": {"brightness": 0.4, "apart": 0.2}}]
)
def test_two_view_settings_need_a_truth(step):
    with pytest.raises(RecipeError, match="is for two views: set truth to FLOW or DISPARITY"):
        recipe_of(step, size=64)


def test_a_truth_needs_steps():
    with pytest.raises(RecipeError, match="truth is given, but no steps"):
        recipe_from_job({"preset": "flownet", "train": {"truth": "FLOW"}}, "train")
