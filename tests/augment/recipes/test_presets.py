import json
import subprocess
import sys

import pytest
from google.protobuf import json_format

from augfeed_augment.recipes import PRESETS, load_recipe, load_recipe_file, to_yaml, warn_if_unrectified


def effective(message):
    """The settings, whether a default is written out or not."""
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    for field, value in message.ListFields():
        if hasattr(value, "ListFields"):
            fields[field.name] = effective(value)
        elif value == field.default_value:
            del fields[field.name]
    return fields


@pytest.fixture
def distributions(real_samples):
    return lambda family: json.loads(
        (real_samples.parent / f"reference/{family}/distributions.json").read_text()
    )


@pytest.mark.parametrize("name", PRESETS)
def test_presets_load_quietly_and_print_as_themselves(name, save, caplog):
    assert load_recipe(name).shuffle
    assert load_recipe(name, "test").HasField("shuffle")
    assert not load_recipe(name, "test").shuffle
    if name.startswith("dispnet"):
        warn_if_unrectified(load_recipe(name))
    assert not caplog.messages
    assert load_recipe_file(save(to_yaml(load_recipe_file(name)))) == load_recipe_file(name)


@pytest.mark.parametrize("side", [300, 512])
def test_ssd_presets_are_the_originals_settings(side, distributions, save):
    config = distributions("ssd")["config"].replace("300", str(side))
    original = load_recipe(save(f'layer {{ type: "AnnotatedData" {config} }}', "train.prototxt"))
    assert effective(load_recipe(f"ssd{side}").detection) == effective(original.detection)


@pytest.mark.parametrize(
    ("name", "run_name"),
    [("dispnet", "dispnet_things"), ("dispnet-kitti", "blog_kitti"), ("flownet", "flownet_chairs")],
)
def test_pair_presets_are_the_originals_settings_with_a_fixed_mean(name, run_name, distributions, save):
    run = next(run for run in distributions("dispnet")["runs"] if run["name"] == run_name)
    first = load_recipe(name).pair.first
    settings = f"max_multiplier: 1 crop_width: {first.crop_width} crop_height: {first.crop_height}"
    receiver = f'type: "DataAugmentation" bottom: ["a", "b"] augmentation_param {{ {settings} }}'
    text = "".join(f"layer {{ {layer} }}" for layer in (run["first_layer"], run["second_layer"], receiver))
    original, preset = load_recipe(save(text, "train.prototxt")).pair, load_recipe(name).pair
    original.first.ClearField("recompute_mean")
    original.first.mean.extend([0.411, 0.432, 0.450])
    original.truth = preset.truth
    assert effective(preset) == effective(original)


@pytest.mark.parametrize(("name", "batch_size"), [("dispnet", 1), ("dispnet-kitti", 1), ("flownet", 8)])
def test_pair_presets_test_on_whole_frames(name, batch_size):
    train, test = load_recipe(name), load_recipe(name, "test")
    assert (test.batch_size, test.pair.pad_to_multiple, test.pair.first.crop_width) == (batch_size, 64, 0)
    assert (test.pair.truth, test.pair.first.mean) == (train.pair.truth, train.pair.first.mean)


def test_a_wrong_name_lists_the_presets(refusal):
    assert all(name in refusal("ssd30") for name in PRESETS)


def test_recipes_load_without_the_renderers():
    code = "import sys, augfeed_augment.recipes; sys.exit(bool({'cv2', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
