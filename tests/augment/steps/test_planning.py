"""Which sources a sample reads, and what depends on its epoch and its batch."""

from collections import Counter

import numpy as np
import pytest

from augfeed_augment.program import Ragged, UnfitError
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import load_recipe, override_recipe
from augfeed_augment.recipes.schedules import for_epochs
from tests.augment.steps.helpers import Server, annotate, noise_image, photo, positions, recipe_of

IMAGES = [photo(40 + 3 * n, 70 - 2 * n, n) for n in range(12)]
BOXES = [[5, 5, 30, 30]] * len(IMAGES)


def preset(name, phase="train", images=IMAGES, boxes=BOXES, override=None, epochs=0, **more):
    recipe = override_recipe(load_recipe(name, phase), override or {})
    recipe = for_epochs(recipe, epochs) if epochs else recipe
    return Server(recipe, images, boxes, training=phase == "train", **more)


def test_a_source_is_read_only_if_it_shows():
    server, at = preset("yolox", override={"size": 64, "hsv_shift": None}), positions(150)
    sources, (plan, pictures) = server.sources(at), server.serve(at)
    assert set(np.diff(sources.offsets)) == {2, 3, 4, 5}
    assert (sources.values == plan.draws["plans.sources"][plan.draws["plans.sources"] >= 0]).all()
    # Every partner that is read changes some pixel.
    for sample, picture in enumerate(pictures[:40]):
        own, *partners = sources.values[sources.offsets[sample] : sources.offsets[sample + 1]]
        for partner in set(partners) - {own}:
            server.images = [image ^ np.uint8(128 * (n == partner)) for n, image in enumerate(IMAGES)]
            assert (server.serve(positions(1, start=sample))[1][0] != picture).any()


def test_a_replaced_partner_brings_its_own_size_and_boxes_and_spares_other_samples():
    server, at = preset("yolox", override={"size": 64}), positions(40)
    asked, before = server.sources(at), server.serve(at)[1]
    given = Ragged(np.where(asked.values == 3, 9, asked.values), asked.offsets)
    plan, after = server.serve(at, sources=given)
    touched = np.add.reduceat(asked.values == 3, asked.offsets[:-1]) > 0
    assert [not np.array_equal(*each) for each in zip(before, after, strict=True)] == touched.tolist()
    assert 3 not in plan.labels["box_source"][touched[plan.labels["box_image"]]]
    assert (plan.labels["labels"] == plan.labels["box_source"] + 1).all()


def test_a_plan_does_not_depend_on_what_was_asked_before_it():
    server, at = preset("yolox"), positions(8, step_size=2)
    sources = server.sources(at)
    first = server.plan(at, sources).labels["boxes"]
    for other in (at, positions(8, step_size=4), positions(8, seed=1), positions(3)):
        server.sources(other)
        assert np.array_equal(server.plan(at, sources).labels["boxes"], first)


def test_partners_are_drawn_evenly_from_the_members():
    server = Server(recipe_of({"mosaic": {"size": 32}}), IMAGES, members=np.array([2, 5, 11]))
    counts = Counter(server.plan(positions(1000)).draws["plans.sources"][:, 1:].ravel().tolist())
    assert counts == pytest.approx({2: 1000, 5: 1000, 11: 1000}, rel=0.1)


@pytest.mark.parametrize(("name", "every", "own"), [("rtdetr", 1, 3 / 13), ("yolox", 10, 1 / 11)])
def test_a_batch_has_one_size_on_all_ranks(name, every, own):
    server, at = preset(name), positions(2 * every * 600, step_size=2)
    sizes = server.plan(at).sizes
    assert server.program.draws_per_step
    assert (sizes.reshape(600, -1) == sizes[:: 2 * every, :1]).all()
    assert set(sizes.ravel()) == set(range(480, 801, 32))
    assert (sizes == 640).mean() == pytest.approx(own, abs=0.04)
    assert (server.plan(at.part(slice(1, 200, 2))).sizes == sizes[1:200:2]).all()
    for other in ({"seed": 1}, {"epoch": 1}):
        assert (server.plan(positions(200, step_size=2, **other)).sizes != sizes[:200]).any()


def test_with_a_size_group_sizes_do_not_depend_on_the_batch():
    server = preset("rtdetr", override={"size_group": 5})
    one, other = (server.plan(positions(100, step_size=size)).sizes for size in (4, 7))
    assert not server.program.draws_per_step
    assert (one == other).all()
    assert (one.reshape(20, -1) == one[::5, :1]).all()
    assert len(set(one.ravel())) > 4


@pytest.mark.parametrize(
    ("name", "epochs", "stop", "stopped"),
    [
        ("rtdetr", 72, 71, {"distort", "zoom_out", "iou_crop", "multi_scale"}),
        ("yolo", 100, 90, {"mosaic"}),
        ("yolox", 300, 284, {"mosaic", "affine", "mixup"}),
        ("yolox", 500, 484, {"mosaic", "affine", "mixup"}),
        ("yolox", 12, 9, {"mosaic", "affine", "mixup"}),
    ],
)
def test_late_epochs_go_without_the_strong_steps(name, epochs, stop, stopped):
    def running(epoch):
        draws = preset(name, epochs=epochs).plan(positions(40, epoch=epoch)).draws
        return {each[6:] for each, ran in draws.items() if each.count(".") == 1 and ran.any()}

    assert running(stop - 1) - running(stop) == stopped
    assert "flip" in running(stop)


def test_a_step_starts_at_its_epoch_and_choices_follow_their_weights():
    choices = [{"weight": w, "steps": [{"resize": {"size": 10 + w}}]} for w in (1, 0, 3)]
    server = Server(recipe_of({"one_of": {"choices": choices, "from_epoch": 2, "p": 0.8}}), IMAGES[:1])
    assert (server.plan(positions(50, epoch=1)).sizes == (40, 70)).all()
    counts = Counter(server.plan(positions(4000, epoch=2)).sizes[:, 0].tolist())
    assert counts == pytest.approx({40: 800, 11: 800, 13: 2400}, rel=0.1)


@pytest.mark.parametrize(
    ("source", "output"), [((480, 640), (800, 1066)), ((200, 640), (417, 1333)), ((375, 1242), (402, 1333))]
)
def test_detrs_test_sizes_are_hugging_faces(source, output):
    assert preset("detr", "test", [noise_image(*source)], None).plan(positions(1)).sizes.tolist() == [
        [*output]
    ]


@pytest.mark.parametrize(
    ("phase", "keep", "labels"),
    [("train", None, {2, 3}), ("train", False, {3}), ("train", True, {1, 2, 3}), ("test", None, {1, 2, 3})],
)
def test_training_leaves_out_crowds(phase, keep, labels):
    marks, override = {"crowds": [0], "difficult": [1]}, {"keep_difficult": keep}
    plan = preset("lsj", phase, IMAGES[:1], [[[1, 1, 30, 30]] * 3], override, **marks).plan(positions(9))
    assert set(plan.labels["labels"]) == labels
    assert (plan.labels["difficult"] == (plan.labels["labels"] < 3)).all()


@pytest.mark.parametrize("name", ["rtdetr", "detr", "lsj", "yolo", "yolox", "ssdlite"])
def test_presets_take_odd_images_with_odd_boxes_or_none(name):
    images = [noise_image(*size) for size in [(1, 1), (1, 300), (900, 2), (3, 3)]]
    for boxes in (None, [[0, 0, 1, 1], [0, 0, 0, 0], [-5, -5, 999, 999], []]):
        plan = preset(name, images=images, boxes=boxes, override={"size": 32}).serve(positions(60))[0]
        corners = plan.labels["boxes"]
        assert ((corners[:, :2] >= 0) & (corners[:, :2] < corners[:, 2:]) & (corners[:, 2:] <= 1)).all()


def test_lsj_leaves_out_images_with_no_usable_box():
    boxes = [[1, 1, 9, 9], [], [4, 4, 5, 30], [1, 1, 9, 9]]
    usable = requirements_of(load_recipe("lsj")).is_usable(annotate(IMAGES[:4], boxes, crowds=[2]))
    assert usable.tolist() == [True, False, False, False]


def test_the_digest_covers_the_steps_and_not_a_jobs_defaults():
    changes = [{}, {"batch_size": 3, "shuffle": False}, {"flip.p": 0.4}, {"size": 320}]
    digests = [requirements_of(override_recipe(load_recipe("rtdetr"), each)).digest for each in changes]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"zoom_out": {"high": 64}}] * 2, "outputs can reach 286720x163840 .* end its steps with a resize"),
        ([*[{"zoom_out": {"high": 64}}] * 4, {"resize": {"size": 9}}], "step zoom_out_3 can make a picture"),
        ([{"mixup": {"partner": [{"zoom_out": {"high": 64}}] * 4}}], "step mixup.1.zoom_out_3 can make"),
    ],
)
def test_pictures_that_grow_too_large_are_refused(steps, message):
    with pytest.raises(UnfitError, match=message):
        Server(recipe_of(*steps), IMAGES[:1])
