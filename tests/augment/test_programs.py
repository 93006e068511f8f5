"""Programs, as the server uses them. The families' own tests hold them to the originals."""

from types import SimpleNamespace

import numpy as np
import pytest

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.dispnet import statistics
from augfeed_augment.draws import sample_keys
from augfeed_augment.program import Annotations, PixelTable, Positions, UnfitError
from augfeed_augment.programs import build_program, requirements_of
from augfeed_augment.recipes import load_recipe
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.boxes import follow_boxes
from tests.augment.dispnet.helpers import Pairs, SourcePair, render
from tests.augment.ssd.helpers import plans_of, texture

SIZES = np.int32([[60, 90], [75, 70], [64, 96]])
IMAGES = [(texture(*size, n), texture(*size, n + 9) // 2) for n, size in enumerate(SIZES)]
TRUTHS = [np.random.default_rng(0).uniform(1, 9, (2, 1, *size)).astype(np.float32) for size in SIZES]
BOXES = SimpleNamespace(
    offsets=np.int64([0, 2, 2, 3]),
    corners=np.float32([[0.1, 0.1, 0.6, 0.7], [0.4, 0.3, 0.9, 0.9], [0.2, 0.2, 0.8, 0.8]]),
    labels=np.int32([3, 1, 2]),
    difficult=np.array([False, True, False]),
    groups=np.int32([1, 0, 0]),
    instances=np.int32([4, 5, 6]),
)


def annotations(task, *, has_right_truth=True):
    return Annotations(task, ["a", "b", "c"], SIZES, BOXES, frozenset(["right_disparity"] * has_right_truth))


def stereo_recipe():
    recipe = load_recipe("dispnet")
    recipe.batch_size, recipe.pair.first.crop_width, recipe.pair.first.crop_height = 2, 48, 32
    recipe.pair.first.mirror.rand_type, recipe.pair.first.mirror.prob = "bernoulli", 0.5
    recipe.pair.first_schedule.half_life, recipe.pair.first_schedule.initial_coeff = 3, 0.1
    return recipe


def serve(program, task, numbers, gpu):
    """The keys, ids, plan and planes of the samples with these numbers, which count on across epochs."""
    epochs, ids = np.divmod(numbers, len(SIZES))
    at = Positions(sample_keys(0, epochs, ids), epochs, ids)
    plan = program.plan(at, program.sources(at, ids), annotations(task))
    planes = [np.empty((len(ids), *spec.shape), spec.dtype) for spec in program.outputs if spec.is_plane]
    with launch_on(gpu) as launch:
        sources = [[source_address(part, launch) for part in (*IMAGES[n], *TRUTHS[n])] for n in ids]
        outputs = [[output_address(plane, launch) for plane in each] for each in zip(*planes, strict=True)]
        if launch:
            launch.upload()
        program.render(
            plan, PixelTable(np.array(sources), SIZES[ids]), PixelTable(np.array(outputs), plan.sizes), gpu
        )
    specs = [spec for spec in program.outputs if not spec.is_plane]
    assert {name: (array.dtype, array.shape[1:]) for name, array in plan.labels.items()} == {
        spec.name: (spec.dtype, spec.shape) for spec in specs
    }
    return at.keys, ids, plan, planes


@pytest.mark.parametrize("noisy", [False, True])
def test_ssd_gives_what_its_augmenter_gives(noisy, gpu):
    recipe = load_recipe("ssd300")
    transform = recipe.detection.transform_param
    transform.resize_param.width, transform.resize_param.height = 40, 30
    transform.noise_param.gauss_blur = noisy
    program = build_program(recipe, annotations("detection"), training=True)
    keys, ids, plan, (images,) = serve(program, "detection", np.arange(8, 24), gpu)

    augmenter = SsdAugmenter(recipe.detection, training=True)
    spans, expected = np.column_stack((BOXES.offsets[ids], BOXES.offsets[ids + 1])), np.empty_like(images)
    plans = plans_of(augmenter, keys, SIZES[ids], BOXES.corners, spans)
    augmenter.render(plans, [IMAGES[n][0] for n in ids], expected, gpu)
    corners, rows, owners = follow_boxes(augmenter.settings, plans, BOXES.corners, spans)
    assert set(rows) == {0, 1, 2}
    np.testing.assert_equal(images, expected)
    np.testing.assert_equal(plan.draws, {f"plans.{name}": plans[name] for name in plans.dtype.names})
    labels = {
        "to_source": augmenter.locate(plans)[1],
        "boxes": corners,
        "labels": BOXES.labels[rows],
        "difficult": BOXES.difficult[rows],
        "box_image": owners,
        "caffe.groups": BOXES.groups[rows],
        "caffe.instances": BOXES.instances[rows],
    }
    np.testing.assert_equal(plan.labels, labels)


@pytest.mark.parametrize("most_kept", [0, 2, 3])
def test_each_dispnet_block_is_its_own_run_whatever_is_kept(most_kept, gpu, monkeypatch):
    monkeypatch.setattr(statistics, "MOST_KEPT", most_kept)
    recipe, blocks = stereo_recipe(), [7, 0, 1, 1, 40]
    program = build_program(
        recipe, annotations("stereo"), training=True, mean=np.zeros((3, 1, 1), np.float32)
    )
    pairs = Pairs(recipe.pair, stereo=True)
    for _ in range(2):
        keys, ids, plan, planes = serve(
            program, "stereo", np.ravel([[2 * n, 2 * n + 1] for n in blocks]), gpu
        )
        assert set(plan.draws["coefficients"][:, 0, 0]) == {0, 1}
        for n, block in enumerate(blocks):
            own = slice(2 * n, 2 * n + 2)
            _, drawn = pairs.plan(SIZES[ids[own]], 1, block + 1, keys[own])
            sources = [SourcePair(IMAGES[source], *TRUTHS[source]) for source in ids[own]]
            run = render(pairs, drawn.draws["coefficients"], sources, gpu, keys[own])
            np.testing.assert_equal(
                [plane[own] for plane in planes], [run.first, run.second, run.truth, run.valid]
            )
            np.testing.assert_equal(plan.draws["coefficients"][own], run.coefficients)
            np.testing.assert_equal(plan.labels["to_source"][own], drawn.labels["to_source"])


def test_a_recipe_that_does_not_fit_is_refused():
    with pytest.raises(UnfitError, match=r"768x384 is larger than sample 'a' \(90x60\) and 2 more"):
        build_program(load_recipe("dispnet"), annotations("stereo"), training=True)
    with pytest.raises(UnfitError, match="needs the right view's disparity"):
        build_program(stereo_recipe(), annotations("stereo", has_right_truth=False), training=True)


@pytest.mark.parametrize(
    ("recipe", "task"), [(load_recipe("ssd300"), "detection"), (stereo_recipe(), "stereo")]
)
def test_sources_of_other_sizes_than_planned_never_reach_a_kernel(recipe, task):
    assert task in requirements_of(recipe).tasks
    program, ids = build_program(recipe, annotations(task), training=True), np.zeros(8, np.int64)
    at = Positions(np.zeros(8, np.uint64), ids, np.arange(8))
    plan, nowhere = program.plan(at, program.sources(at, ids), annotations(task)), np.zeros((8, 4), np.int64)
    with pytest.raises(ValueError, match="the sources do not have the sizes"):
        program.render(plan, PixelTable(nowhere, SIZES[ids + 1]), PixelTable(nowhere, plan.sizes), None)
