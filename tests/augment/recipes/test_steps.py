"""Step recipes as files and as a job's overrides."""

import json

import pytest

from augfeed_augment.recipes import RecipeError, load_recipe, override_recipe
from augfeed_augment.recipes.step_tree import walk

HEAD = "size: 64\ntrain:\n  steps:\n    - flip: {}\n"


def settings(recipe):
    return {step.name: step.settings for step in walk(recipe.steps)}


@pytest.mark.parametrize(
    ("steps", "line", "message"),
    [
        ("- zoomout: {}", 5, "did you mean zoom_out"),
        ("- zoom_out: {hihg: 2}", 5, "did you mean high"),
        ("- zoom_out:", 5, "write 'zoom_out: {}' for its defaults"),
        ("- zoom_out", 5, "write 'zoom_out: {}' for its defaults"),
        ("- {}", 5, "name a step, such as"),
        ("- zoom_out: {}\n      resize: {}", 6, "put '- ' before each"),
        ("- zoom_out:\n        p: 1\n        low: 0.5", 7, "zoom_out.low is 0.5: use 1 to 64"),
        ("- zoom_out:\n        p: 50", 6, "zoom_out.p is 50: use 0 to 1"),
        ("- zoom_out: {p: .nan}", 5, "p is"),
        ("- zoom_out: {p: NaN}", 5, "p is"),
        ("- zoom_out: {low: 5}", 5, "zoom_out.low is 5: use at most high (4)"),
        ("- zoom_out: {fill: [1, 2]}", 5, "give one level, or three"),
        ("- zoom_out: {fill: 0.5}", 5, "a whole number"),
        ("- flip: {p: 2}", 5, "flip_2.p is 2"),
        ("- resize: {name: flip}", 5, "that is taken"),
        ("- resize: {name: a.b}", 5, "letters, digits and underscores"),
        ("- resize: {size: 9000}", 5, "resize.size is 9000: use 1 to 8192"),
        ("- resize: {size: [1, 2, 3]}", 5, "give one side, or [width, height]"),
        ("- resize: {filter: CUBIC}", 5, "SMOOTH"),
        ("- resize: {from_epoch: 3, until_epoch: 3}", 5, "the step would never run"),
        ("- resize: {from_epoch: -3, until_epoch: -3}", 5, "the step would never run"),
        ("- jitter: {contrast: [2, 1]}", 5, "give one number, or [low, high]"),
        ("- jitter: {}", 5, "none has a default"),
        (f"- iou_crop: {{thresholds: {[1] * 65}}}", 5, "give at most 64"),
        ("- multi_scale: {high: 800}", 5, "multi_scale.high is 800: use 0.015625 to 4"),
        ("- affine: {until_epoch: 3}\n    - affine: {from_epoch: 2}", 6, "merge the two"),
        ("- one_of: {}", 5, "give a list of"),
        ("- one_of: {choices: [{weight: 0}]}", 5, "not all 0"),
        ("- mosaic:\n        then:\n          - hue: {shift: 18}", 7, "hue.shift is 18: use 0 to 0.5"),
        ("- affine: {}\n    - affine: {}", 6, "affine_2 rotates what affine has rotated"),
        ("- mixup: {partner: [affine: {}]}\n    - affine: {}", 6, "merge the two"),
        ("- pad: {}\n    - affine: {}", 6, "give pad a fill"),
        ("- affine: {}\n    - pad: {}", 6, "give pad a fill"),
        ("- mixup: {partner: [mixup: {partner: [mixup: {partner: [mixup: {}]}]}]}", 5, "use fewer"),
        ("- mosaic: {partner: [mosaic: {}]}\n    " * 2, 4, "join 25 images in one sample: use at most 24"),
        ("- mosaic: {same_steps: true}\n    " * 60, 4, "use at most 24"),
        ("- mixup: {}\n    " + "- mirror_paste: {}\n    " * 3, 8, "mirror_paste_3 stacks more than 3"),
        ("- affine: {}\n    - affine: {degrees: 0, shear: 0, perspective: 0.001}", 6, "merge the two"),
        ("- sanitize: {min_visibility: 10}", 5, "sanitize.min_visibility is 10: use 0 to 1"),
        ("- mixup: {beta: 0.2}", 5, "mixup.beta is 0.2: use 1 to 1000"),
        ("- flip: {}\n    " * 64, 4, "use at most 64"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_the_fix(save, refusal, steps, line, message):
    refused = refusal(save(f"{HEAD}    {steps}\n"))
    assert message in refused
    assert f"line {line}:" in refused


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: [resize: {}]", "line 2: train phase: resize.size is not given: give it here"),
        ("preset: rtdetr\nsize: 0", "line 2: train phase: size is 0: use 1 to 8192"),
        ("preset: rtdetr\ntrain:\n  steps:\n    flip: {p: 3}", "line 4: train phase: flip.p is 3"),
        ("preset: rtdetr\ntrain:\n  steps:\n    flop: {}", "there is no step 'flop': did you mean flip"),
        ("preset: rtdetr\ntrain:\n  output: {std: 0}", "line 3: train phase: output.std is"),
        ("preset: rtdetr\ntrain:\n  output: {mean: [124, 116, 104]}", "divide mean and std by 255"),
        ("preset: ssd300\nsize: 512", "only steps read it"),
        ("preset: ssd300\ntrain: {steps: [flip: {}]}", "already has detection: keep one"),
        ("preset: ssd300\ntrain: {skip_empty: true}", "skip_empty is given, but no steps"),
    ],
)
def test_a_mistake_outside_the_list(save, refusal, text, message):
    assert message in refusal(save(text))


def test_rotations_that_share_no_epoch_may_follow_each_other(save):
    steps = "    - affine: {until_epoch: 3}\n    - affine: {from_epoch: 3, degrees: 2}\n"
    assert list(settings(load_recipe(save(HEAD + steps)))) == ["flip", "affine", "affine_2"]


def test_aliases_cannot_unfold_into_millions_of_steps(save, refusal):
    text = "train:\n  steps:\n    - &s0 {flip: {}}\n"
    text += "".join(f"    - &s{n + 1} {{mosaic: {{then: [*s{n}, *s{n}, *s{n}]}}}}\n" for n in range(20))
    assert "too many steps" in refusal(save(text))


def test_one_size_changes_both_phases_and_a_mapping_changes_steps_by_name(save):
    file = save(
        "preset: rtdetr\nsize: [512, 320]\ntrain:\n  steps:\n    zoom_out: {p: 0.1}\n    multi_scale: null"
    )
    train, test = load_recipe(file), load_recipe(file, "test")
    assert train.size == test.size == [512, 320]
    assert (settings(train)["zoom_out"].p, settings(train)["zoom_out"].until_end) == (0.1, -1)
    assert list(settings(train)) == list(settings(load_recipe("rtdetr")))[:-1]


def test_steps_are_added_beside_named_ones_which_keep_their_names(save):
    steps = {
        "zoom_out": None,
        "distort": {"p": 1, "after": {"gamma": {}}},
        "iou_crop": {"before": [{"sanitize": {"min_side": 9}}, {"quarter_turn": {}}]},
        "flip": {"before": {"noise": {}}, "after": {"flip": {"p": 1}}},
    }
    found = settings(load_recipe(save(json.dumps({"preset": "rtdetr", "train": {"steps": steps}}))))
    names = "distort gamma sanitize_3 quarter_turn iou_crop sanitize noise flip flip_2 resize sanitize_2"
    assert list(found) == [*names.split(), "multi_scale"]
    assert (found["distort"].p, found["sanitize_3"].min_side, found["flip_2"].p) == (1, 9, 1)


def test_a_job_adds_a_step_at_any_depth_and_can_then_name_it():
    changed = override_recipe(load_recipe("yolox"), {"affine.after": {"gamma": {}}, "gamma.p": 0.25})
    (step,) = (each for each in walk(changed.steps) if each.name == "gamma")
    assert step.siblings[step.index - 1].WhichOneof("kind") == "affine"
    assert step.settings.p == 0.25


def test_a_job_overrides_steps_by_name_at_any_depth():
    recipe = load_recipe("yolox")
    changed = override_recipe(recipe, {"size": 416, "affine.low": 0.5, "mosaic": {"p": 0.5}, "mixup": None})
    steps = settings(changed)
    assert (changed.size, steps["affine"].low, steps["affine"].high, steps["mosaic"].p) == (
        [416],
        0.5,
        2,
        0.5,
    )
    assert not {"mixup", "partner_flip"} & steps.keys()
    assert recipe == load_recipe("yolox")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"zoomout.p": 0}, "did you mean zoom_out"),
        ({"zoom_out.q": 0}, "zoom_out.q"),
        ({"zoom_out": 0}, "zoom_out"),
        ({"flip.after": "noise"}, "write 'noise: {}' for its defaults"),
        ({"flip.after": {"noise": {"name": "flip"}}}, "that is taken"),
        ({"flip.after.noise.p": 1}, "the whole new step as the value of flip.after"),
        ({"size": 100_000}, "size is 100000: use 1 to 8192"),
        ({"size": None}, "resize.size is not given"),
        ({"iou_crop.trials": 10**9}, "iou_crop.trials is 1000000000: use 1 to 1000"),
    ],
)
def test_a_bad_override_is_refused(override, message):
    with pytest.raises(RecipeError, match=f"^override: .*{message}"):
        override_recipe(load_recipe("rtdetr"), override)
