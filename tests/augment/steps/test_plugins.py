"""Plug-in steps, in real processes. Built-in steps and slices of the plain output are the references."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from augfeed_augment.plugins.registry import PluginError, find_step, load_path
from augfeed_augment.program import Masks, Points, Positions, Ragged
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import RecipeError, override_recipe
from augfeed_augment.recipes.loading import load_preset, phase_of
from augfeed_augment.recipes.overrides import recipe_from_job
from augfeed_augment.recipes.yaml_format import from_yaml, to_yaml
from augfeed_protos.v1.recipe_pb2 import RecipeFile
from tests.augment.steps.helpers import Server, boxes_in_pixels, masks_of, noise_image, positions, recipe_of

FAULTS = list(load_path(Path(__file__).with_name("own_steps.py")).FAULTS)
HEIGHT, WIDTH = 40, 64
BOXES = np.array([[2.0, 3, 11, 20], [8, 10, 30, 35], [40, 5, 60, 25]])


def plugin(use, **fields):
    return {"plugin": {"use": use, **fields}}


def server(*steps, flipped=(1, 0), **fields):
    """The first image has three boxes, each with a triangle and two keypoints. The second has none."""
    shares = (BOXES / [WIDTH, HEIGHT, WIDTH, HEIGHT]).astype(np.float32)
    none = np.zeros(4, np.int64), np.zeros(0, np.uint32), np.zeros((3, 2), np.int32)
    masks = Masks(np.arange(4), np.arange(4) * 3, shares[:, [0, 1, 2, 1, 0, 3]].reshape(-1, 2).copy(), *none)
    points = np.dstack([shares.reshape(3, 2, 2), np.full((3, 2), 2, np.float32)])
    return Server(
        recipe_of(*steps, **fields),
        [noise_image(HEIGHT, WIDTH, seed) for seed in range(2)],
        [BOXES, []],
        kinds=("masks", "keypoints"),
        masks=lambda: masks,
        keypoints=lambda: Points(points, np.array(flipped)),
    )


def serve(own, at, gpu=None):
    plan, pictures = own.serve(at, gpu)
    # A smaller result lies at the start of the planned memory.
    planes = [picture.transpose(2, 0, 1).ravel() for picture in pictures]
    return plan, [each[: 3 * h * w].reshape(3, h, w) for each, (h, w) in zip(planes, plan.sizes, strict=True)]


def assert_same(one, other):
    assert not one[0].failures
    np.testing.assert_equal(one[1], other[1])
    np.testing.assert_equal(*(plan.labels | {"mask_windows": "may be tighter"} for plan, _ in (one, other)))
    np.testing.assert_equal(list(masks_of(one[0])), list(masks_of(other[0])))


@pytest.mark.parametrize("step", [plugin("same"), plugin("window", options={"x": 0})], ids=["pixel", "plan"])
def test_a_step_that_does_nothing_changes_nothing(gpu, step):
    before = {"mosaic": {"size": 48, "p": 0.5}}, {"flip": {}}
    assert_same(serve(server(*before, step), positions(8), gpu), serve(server(*before), positions(8), gpu))


@pytest.mark.parametrize("step", [plugin("cut_left", max_size=64), plugin("window")], ids=["pixel", "plan"])
def test_boxes_masks_and_keypoints_follow_a_crop(gpu, step):
    whole, pictures = serve(server({"flip": {"p": 0}}), positions(2))
    plan, cut = serve(server(step), positions(2), gpu)
    np.testing.assert_equal(cut, [each[..., 13:] for each in pictures])
    assert plan.labels["out_sizes"].tolist() == [[HEIGHT, WIDTH - 13]] * 2
    assert plan.labels["labels"].tolist() == [2, 3]
    np.testing.assert_allclose(boxes_in_pixels(plan), [[0, 10, 17, 35], [27, 5, 47, 25]], atol=1e-4)
    np.testing.assert_equal(list(masks_of(plan)), [mask[:, 13:] for mask in masks_of(whole)][1:])
    points = plan.labels["keypoints"] * [WIDTH - 13, HEIGHT, 1]
    np.testing.assert_allclose(points, [[[0, 0, 0], [17, 35, 2]], [[27, 5, 2], [47, 25, 2]]], atol=1e-4)
    expected = [[1, 0, 13], [0, 1, 0]] if step["plugin"]["use"] == "window" else np.full((2, 3), np.nan)
    np.testing.assert_allclose(plan.labels["to_source"], [expected] * 2)


@pytest.mark.parametrize("nudge", [0, 0.01])
def test_a_moved_box_is_found_among_thousands_without_comparing_all_pairs(nudge):
    corners = np.indices((60, 36)).reshape(2, -1).T.repeat(2, axis=0)
    recipe = recipe_of(plugin("reorder", options={"nudge": nudge}))
    own = Server(recipe, [noise_image(HEIGHT, WIDTH)], [np.c_[corners, corners + 3.0]])
    own.serve(positions(1))  # compiles
    tracemalloc.start()
    plan = own.serve(positions(1))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isnan(plan.labels["to_source"]).all() == bool(nudge)
    assert peak < len(corners) ** 2


def test_a_plan_step_moves_pictures_as_the_built_in_steps_do():
    own = plugin("window", options={"x": 0, "mirror": 1, "grow": 1.5}, max_size=[96, 60])
    built_in = {"resize": {"size": [96, 60]}}, {"flip": {"p": 1}}
    assert_same(serve(server(own), positions(2)), serve(server(*built_in), positions(2)))
    assert serve(server(plugin("odd_classes")), positions(2))[0].labels["labels"].tolist() == [1, 3]
    assert (
        "step window mirrors keypoints" in serve(server(own, flipped=(-1, -1)), positions(1))[0].failures[0]
    )


def test_beside_a_plan_step_all_partners_are_read_and_any_can_be_replaced():
    shift = plugin("window", options={"x": 40})
    own = server({"mosaic": {"size": 32, "partner": [shift]}}, shift)
    plan, _ = serve(own, at := positions(12))
    assert not plan.failures
    assert np.diff(own.sources(at).offsets).tolist() == [4] * 12
    # With another partner in each last place, as for a file that does not decode.
    ids, offsets = own.sources(at)
    ids[offsets[1:] - 1] ^= 1
    assert (own.plan(at, Ragged(ids, offsets)).draws["plans.sources"].ravel() == ids).all()


@pytest.mark.parametrize(("rgb", "kept"), [(True, 2), (False, 0)])
def test_a_pixel_step_sees_the_recipes_order_of_channels(rgb, kept):
    _, (planes,) = serve(server(plugin("only_first_channel"), output={"rgb": rgb}), positions(1))
    assert planes.any(axis=(1, 2)).nonzero()[0].tolist() == [kept]


def test_a_sample_is_the_same_alone_as_among_others(gpu):
    own = server(plugin("speckle", p=0.7), plugin("speckle"))
    _, together = serve(own, positions(6), gpu)
    np.testing.assert_equal(together[::-1], [serve(own, positions(1, start=5 - n))[1][0] for n in range(6)])
    assert len({picture.tobytes() for picture in together}) == 6


@pytest.mark.parametrize(
    ("use", "fault", "reason"),
    [
        ("bad_pixels", "raises", "raised ZeroDivisionError at line "),
        ("bad_plan", "raises", "of own_steps.py: division by zero"),
        ("bad_pixels", "nothing", "returned NoneType, not the sample"),
        ("bad_plan", "nothing", "returned NoneType, not the picture"),
        ("bad_pixels", "floats", "an image of float64 (40, 64, 3), not of uint8"),
        ("bad_pixels", "planes", "an image of uint8 (3, 40, 64), not"),
        ("bad_pixels", "smaller", "an image of 64x39 for one of 64x40: give the step a max_size"),
        ("bad_pixels", "boxes", "labels of shape (3,), where its image and boxes need (2,)"),
        ("bad_pixels", "nan", "boxes that are not finite"),
        ("bad_plan", "larger", "999x999, larger than 64x40"),
        ("bad_plan", "empty", "a picture cannot be 0x5"),
        ("bad_pixels", "crashes", "lost its process to a signal (Killed)"),
        ("bad_plan", "exits", "ended its process with the status 3"),
        ("hasty_pixels", "hangs", "did not return within 0.5 s"),
        ("hasty_plan", "hangs", "did not return within 0.5 s"),
    ],
)
def test_a_faulty_step_is_named_and_spares_the_samples_before(use, fault, reason):
    own = server(plugin(use, name="mine", options={"fault": FAULTS.index(fault), "epoch": 1}))
    at = Positions(np.arange(4, dtype=np.uint64), np.array([0, 0, 1, 2]), np.arange(4))
    plan, pictures = serve(own, at)
    assert plan.failures.keys() == ({2, 3} if fault in ("crashes", "exits", "hangs") else {2})
    assert plan.failures[2].startswith("step mine ")
    assert reason in plan.failures[2]
    np.testing.assert_equal(pictures[:2], [image.transpose(2, 0, 1) for image in own.images])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([plugin("spekle")], "spekle.use is 'spekle': give the feeder .* --plugin.* did you mean speckle"),
        ([{"plugin": {}}], "plugin.use is not given"),
        ([plugin("os.system", name="x")], "x.use is 'os.system'"),
        ([plugin("same"), {"flip": {}}], "same is a pixel step, and those run last: move it after flip"),
        ([{"mosaic": {"size": 9, "then": [plugin("same")]}}], "move it out of mosaic"),
        ([plugin("speckle", options={"level": 1})], "speckle.options.level is '1': .* did you mean levels"),
        ([plugin("speckle", options={"levels": 1.5})], "use a whole number"),
        ([plugin("speckle", options={"levels": "a/path"})], "write a number"),
        ([plugin("window", options={"grow": "NaN"})], "use a finite number"),
        ([plugin("same", max_size=99999)], "same.max_size is 99999"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(steps, message):
    with pytest.raises(RecipeError, match=message):
        recipe_of(*steps)


def test_two_views_take_no_plug_in():
    with pytest.raises(RecipeError, match=r"same is a plug-in, .* cannot run on stereo or flow"):
        recipe_of(plugin("same"), truth="FLOW")


def test_a_job_changes_an_option_by_the_steps_name():
    recipe = recipe_of(plugin("window", options={"x": 3, "mirror": 1}))
    changed = override_recipe(recipe, {"window.options.x": 5})
    assert dict(changed.steps[0].plugin.options) == {"x": 5, "mirror": 1}
    assert requirements_of(changed).digest != requirements_of(recipe).digest


def from_file(step):
    return phase_of(from_yaml(f"train: {{steps: [plugin: {step}]}}".encode(), load_preset)[0], "train")


def test_an_option_is_text_if_its_default_is():
    recipe = from_file("{options: {channel: blue, level: 007}, use: flood}")
    picture = serve(Server(recipe, [noise_image(HEIGHT, WIDTH)], [[]]), positions(1))[1][0]
    assert (picture[0] == len("007")).all()  # blue, as the planes are BGR
    file = RecipeFile(version=1, train=recipe)
    assert from_yaml(to_yaml(file).encode(), load_preset)[0] == file
    with pytest.raises(RecipeError, match=r"flood.options.channel is 'green': use one of 'red', 'blue'"):
        recipe_of(plugin("flood", options={"channel": "green"}))


def test_a_job_gives_only_text_that_the_step_lists_or_the_feed_has():
    recipe = from_file("{use: flood, options: {level: kept}}")
    changed = override_recipe(recipe, {"flood.options.channel": "blue"})
    assert dict(changed.steps[0].plugin.text_options) == {"channel": "blue", "level": "kept"}
    assert not override_recipe(recipe, {"flood.options": None}).steps[0].plugin.text_options
    assert override_recipe(changed, {"flood.options.channel": None}) == recipe
    own = plugin("flood", options={"level": "a/path"})
    for override in ({"flood.options.level": "a/path"}, {"flood.after": own}):
        with pytest.raises(RecipeError, match="a job can only give text that the step lists"):
            override_recipe(recipe, override)
    with pytest.raises(RecipeError, match="a job can only give text that the step lists"):
        recipe_from_job({"train": {"steps": [own]}}, "train")


@pytest.mark.parametrize(
    ("source", "message"),
    [("x = 1\nimport nowhere", "ModuleNotFoundError at line 2 of own.py"), ("def (", "SyntaxError")],
)
def test_a_file_that_does_not_load_says_why(tmp_path, source, message):
    (tmp_path / "own.py").write_text(source)
    with pytest.raises(PluginError, match=message):
        load_path(tmp_path / "own.py")


def test_an_edit_after_loading_reaches_no_process(tmp_path):
    source = "from augfeed_augment.plugins import *\n@pixel_step\ndef blank(s, _): s.image[:] = {}; return s"
    (file := tmp_path / "own.py").write_text(source.format(7))
    load_path(file)
    file.write_text(source.format(8))
    assert np.unique(serve(server(plugin("blank")), positions(1))[1]).tolist() == [7]
    load_path(file)
    with pytest.raises(PluginError, match="each have a step blank"):
        find_step("blank")


def test_a_crowd_stays_one_through_a_pixel_step():
    recipe = recipe_of(plugin("same"), keep_difficult=True)
    own = Server(recipe, [noise_image(HEIGHT, WIDTH, 0)], [BOXES], crowds=[0], difficult=[1])
    labels = serve(own, positions(1))[0].labels
    marks = zip(*(labels[name].tolist() for name in ("labels", "difficult", "coco.crowds")), strict=True)
    assert sorted(marks) == [(1, True, True), (2, True, False), (3, False, False)]
