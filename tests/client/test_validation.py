"""What a job validates on, and with which size, mean and class numbers."""

import itertools
import json
import shutil
import signal

import numpy as np
import pytest

import augfeed
from augfeed import OptionError
from augfeed_augment.recipes import PRESETS, load_recipe
from augfeed_augment.recipes.matching import like_training
from augfeed_server.demo import scenes
from tests.client.small_sets import NAMES, numbered, roboflow_copies, write_bitmap, write_yolo
from tests.feeders import PAIRS, SMALL_CROP, feed, ids, take, write_yaml
from tests.harness import FeederProcess, eventually

TRAIN, VALID = numbered("t", 12), numbered("v", 5)
SMALL = {"preset": "rtdetr", "size": 64}


@pytest.fixture(scope="module")
def root(tmp_path_factory, data):
    root = tmp_path_factory.mktemp("validation")
    write_yolo(root / "split", train=TRAIN, valid=VALID)
    write_yolo(root / "whole", train=numbered("w", 30))
    write_yolo(root / "farm", ("cow", "dog"), train=numbered("f", 4), valid=numbered("g", 2))
    write_yolo(root / "copies", train=roboflow_copies(10))
    write_yolo(root / "other", ("bird", "cat"), valid=numbered("o", 2))
    twins = write_yolo(root / "twins", train=numbered("a", 20) + numbered("b", 20) + numbered("c", 20))
    for number, (letter, last) in itertools.product(range(20), {"b": 0, "c": 1}.items()):
        write_bitmap(twins / f"train/images/{letter}{number:02}.bmp", number, last)
    write_yaml(root / "small.yaml", SMALL)
    first = {"mean": None, "recompute_mean": 1000, "mean_per_pixel": False}
    train = {"batch_size": 4, "pair": {"first": SMALL_CROP["pair"]["first"] | first}}
    write_yaml(root / "mean.yaml", {"preset": "dispnet", "train": train, "test": {"pair": {"first": first}}})
    feeds = {name: feed("small.yaml", name) for name in ("split", "whole", "copies", "twins")}
    shutil.rmtree(write_yolo(root / "lacking", train=TRAIN, valid=VALID) / "valid")
    feeds["lacking"] = feed("small.yaml", "lacking")
    feeds["by-path"] = feed("small.yaml", "split/train")
    feeds["joined"] = feed("small.yaml", "whole", "farm", "split")
    feeds["stereo"] = feed("mean.yaml", data / "stereo")
    write_yaml(root / "feeds.yaml", {"feeds": feeds})
    return root


@pytest.fixture(scope="module")
def feeder(root):
    with FeederProcess("--config", root / "feeds.yaml", "--workers", 2) as process:
        yield process


def names(loader):
    return sorted(loader.sample_names[index].rpartition("/")[2] for index in ids(loader))


def classes_by_name(loader):
    return {
        loader.sample_names[batch["ids"][image]].rpartition("/")[2]: loader.classes[label]
        for batch in loader
        for image, label in zip(batch["box_image"], batch["labels"], strict=True)
    }


def expected_classes(samples, classes=NAMES):
    return dict(zip(samples, itertools.cycle(classes)))


@pytest.mark.parametrize("name", ["split", "by-path"])
def test_the_test_phase_serves_the_validation_split(connect, name):
    assert names(connect(name, phase="test")) == VALID
    assert names(connect(name, phase="test", subset=":3")) == TRAIN[:3]
    with connect(name, subset="50%:").validation() as valid:
        assert names(valid) == VALID


def test_without_such_a_split_the_test_phase_says_so_and_validation_refuses(connect):
    assert "shared-with-training" in [problem.code for problem in connect("whole", phase="test").problems]
    with pytest.raises(OptionError, match=r"nothing is left to validate on.*subset"):
        connect("whole").validation()
    with pytest.raises(OptionError, match="test phase already"):
        connect("split", phase="test").validation()


@pytest.mark.parametrize("subset", ["not 20%:40%", "30%:", "not :4", numbered("train/images/w", 25)])
def test_validation_is_on_what_a_subset_leaves_out(connect, subset):
    train = connect("whole", subset=subset)
    with train.validation() as valid, train.validation(subset=":2") as few:
        assert sorted(names(train) + names(valid)) == numbered("w", 30)
        assert names(few) == names(valid)[:2]
    with pytest.raises(OptionError, match="which training has"):
        train.validation(subset=[f"train/images/{names(train)[0]}"])


def test_a_split_that_is_named_but_absent_is_never_passed_over_in_silence(connect, caplog):
    with pytest.raises(OptionError, match=r"validation split cannot be served.*valid/images"):
        connect("lacking", phase="test")
    with connect("lacking", subset="2:").validation() as valid:
        assert names(valid) == TRAIN[:2]
    assert "what the subset leaves out is served" in caplog.text


def test_not_is_the_complement(connect):
    parts = [names(connect("whole", subset=subset)) for subset in (":20%", "40%:", "not 20%:40%")]
    assert sorted(parts[0] + parts[1]) == parts[2]


def test_validation_has_trainings_size_and_pixels_and_none_of_its_own_steps(connect):
    override = {"size": 96, "zoom_out.p": 0, "output": {"mean": 0.5, "std": 0.25}}
    options = {"channels": "bgr", "dtype": "float16", "transport": "grpc", "batch_size": 3}
    train = connect("split", override=override, drop_last=True, balance=0.9, epochs=5, **options)
    with train.validation() as valid, train.validation(override={"size": 32}, batch_size=5) as small:
        batches = list(valid)
        assert [batch["images"].shape for batch in batches] == [(3, 3, 96, 96), (2, 3, 96, 96)]
        assert (ids(batches), batches[0]["images"].dtype) == ([0, 1, 2, 3, 4], np.float16)
        assert (valid.channels, valid.transport) == ("bgr", "grpc")
        assert (valid.mean.tolist(), valid.std.tolist()) == ([0.5] * 3, [0.25] * 3)
        assert next(iter(small))["images"].shape == (5, 3, 32, 32)


@pytest.mark.parametrize(
    ("recipe", "override", "size"),
    [
        ("ssd300", {"transform_param.resize_param": {"height": 40, "width": 56}}, (40, 56)),
        ("rtdetr", {"resize.size": 48}, (48, 48)),
        ("rtdetr", {"multi_scale.size": 128}, (128, 128)),
        ("yolox", {"size": 64, "mosaic.p": 0.5}, (64, 64)),
    ],
)
def test_each_way_of_giving_a_size_carries_over(connect, recipe, override, size):
    with connect("split", recipe=recipe, override=override, batch_size=1).validation() as valid:
        assert next(iter(valid))["images"].shape[2:] == size


def test_a_short_side_carries_over(connect):
    with connect(
        "split", recipe="detr", override={"short_side.sides": [96]}, batch_size=1
    ).validation() as valid:
        assert min(next(iter(valid))["images"].shape[2:]) == 96


def test_a_percentage_is_of_what_training_leaves_out(connect):
    train = connect("whole", subset="50%:")
    with train.validation() as valid, train.validation(subset="50%:") as half:
        assert set(names(half)) < set(names(valid))
        assert half.samples == valid.samples // 2


def test_training_cannot_score_its_validations_batches(connect):
    train = connect("split")
    with train.validation(batch_size=1) as valid:
        batch, found = next(iter(valid)), [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [1]}]
        assert [each["image_id"] for each in valid.coco_results(found, batch)] == VALID[:1]
        with pytest.raises(OptionError, match="another Loader's"):
            train.coco_results(found, batch)


def test_a_test_feed_of_another_project_keeps_its_numbers(serve, connect, root, tmp_path):
    helmets = write_yolo(tmp_path / "helmets", ("helmet", NAMES[1]), valid=numbered("h", 2))
    recipe = str(root / "small.yaml")
    feeds = {"pets": feed(recipe, root / "split"), "helmets": feed(recipe, helmets) | {"phase": "test"}}
    feeder = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    assert connect("helmets", feeder.address).classes[1:] == ["helmet", NAMES[1]]


def test_joined_datasets_validate_on_the_splits_that_they_have_with_trainings_numbers(connect):
    train = connect("joined")
    with train.validation() as valid:
        assert valid.classes == train.classes == ["background", *NAMES, "cow"]
        assert classes_by_name(valid) == {"g00": "cow", "g01": "dog"} | expected_classes(VALID)


def test_ranks_share_the_validation_and_hear_of_it(connect, caplog):
    found = []
    for rank in range(2):
        with connect("split", rank=rank, world_size=2, batch_size=2).validation() as valid:
            found += [index for batch in valid for index in batch["ids"][~batch["filler"]]]
    assert sorted(found) == [0, 1, 2, 3, 4]
    assert caplog.text.count("each of 2 ranks gets a part") == 1
    with connect("split", rank=1, world_size=2).validation(rank=0, world_size=1) as valid:
        assert names(valid) == VALID


def test_ranks_of_a_test_feed_get_fewer_repeats_than_there_are_ranks(connect):
    options = {"phase": "test", "subset": ":10", "batch_size": 8, "world_size": 4}
    batches = [batch for rank in range(4) for batch in connect("whole", rank=rank, **options)]
    assert [batch["ids"].tolist() for batch in batches] == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 0, 1]]
    assert np.concatenate([batch["filler"] for batch in batches]).tolist() == [False] * 10 + [True] * 2


def test_two_rotations_may_take_turns_near_the_end(connect):
    steps = [{"affine": {"until_epoch": -2}}, {"affine": {"from_epoch": -2, "degrees": 2}}]
    assert take(connect("whole", recipe={"size": 64, "train": {"steps": steps}}, epochs=10), 1)


def test_a_validation_split_has_the_revision_of_its_own_truth(serve, connect, tmp_path):
    scenes.write_stereo(tmp_path / "set/train", 2, size=(100, 180))
    scenes.write_stereo(tmp_path / "set/val", 2, size=(90, 180))
    train = connect(None, serve(tmp_path / "set/train", "--recipe", "raft-stereo", "--workers", 1).address)
    with train.validation(batch_size=1) as valid:
        assert next(iter(valid))["sizes"].tolist() == [[90, 180]]
        assert valid._feed.revision not in ("", train._feed.revision)


def test_one_estimated_mean_serves_every_job(connect):
    brighter = {
        "first.brightness": {"rand_type": "uniform", "exp": False, "mean": 0.3, "spread": 0, "prob": 1}
    }
    train = connect("stereo", override=brighter, subset="2:")
    with train.validation() as valid:
        assert valid.samples == PAIRS - train.samples == 2
        for other in (train, valid, connect("stereo", phase="test")):
            np.testing.assert_array_equal(other.mean, connect("stereo").mean)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_validates_with_its_test_phase_as_it_is(name):
    train, test = load_recipe(name), load_recipe(name, "test")
    assert like_training(test, train, train) == test


def test_a_test_feed_says_when_its_mean_is_of_other_data(serve, connect, root, data, tmp_path):
    other = shutil.copytree(data / "stereo", tmp_path / "other")
    feeds = {
        "a": feed(root / "mean.yaml", data / "stereo"),
        "b": feed(root / "mean.yaml", other, phase="test"),
    }
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    assert any(
        "mean is that of the training feed a" in each.message for each in connect("b", own.address).problems
    )


def test_a_test_feed_takes_trainings_numbers_and_can_be_named_for_validation(serve, connect, root, tmp_path):
    small = root / "small.yaml"
    feeds = {"a": feed(small, root / "whole"), "b": feed(small, root / "other", phase="test")}
    feeds["c"] = feed("ssd300", root / "other", phase="test")
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    train = connect("a", own.address, override={"size": 32})
    with train.validation(feed="b") as valid:
        assert valid.classes == connect("b", own.address).classes == train.classes
        assert classes_by_name(valid) == {"o00": "bird", "o01": "cat"}
        assert next(iter(valid))["images"].shape[2:] == (32, 32)
    with pytest.raises(OptionError, match="feed c normalises in another way"):
        connect("a", own.address).validation(feed="c")


def test_a_reload_finds_a_changed_validation_split(serve, connect, root, tmp_path):
    copy = shutil.copytree(root / "split", tmp_path / "split")
    own = serve(copy, "--recipe", root / "small.yaml", "--name", "a")
    assert classes_by_name(connect("a", own.address, phase="test"))["v00"] == "cat"
    (copy / "valid/labels/v00.txt").write_text("1 0.5 0.5 0.25 0.25\n")
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded: changed a" in own.log)
    assert classes_by_name(connect("a", own.address, phase="test"))["v00"] == "dog"


def test_a_private_feeder_outlives_training_for_its_validation(root):
    classes = {0: "bird", 1: "cat", 2: "dog"}
    with augfeed.local(root / "split", recipe=SMALL, classes=classes, workers=1, progress=False) as train:
        valid = train.validation()
    with valid:
        assert (valid.classes, classes_by_name(valid)) == ([*classes.values()], expected_classes(VALID))


@pytest.mark.parametrize("subset", [":10%", ":35%", "20%:70%", "not 20%:40%", "50%:"])
def test_roboflows_copies_stay_on_one_side(connect, subset):
    photos = [name.partition(".")[0] for name in names(connect("copies", subset=subset))]
    assert {photos.count(photo) for photo in photos} == {3}


def test_files_with_the_same_bytes_stay_on_one_side_and_others_need_not(connect):
    held = names(connect("twins", subset=":50%"))
    a, b, c = ({name[1:] for name in held if name[0] == letter} for letter in "abc")
    assert a == b != c
    assert 0 < len(a) < 20


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"background": False}, [*NAMES]),
        ({"classes": ["dog", "fish", "Bird", "cat"]}, ["background", "dog", "fish", "Bird", "cat"]),
        ({"classes": ["dog", "bird", "cat"], "background": False}, ["dog", "bird", "cat"]),
        ({"classes": {"0": "dog", "1": "cat", "3": "bird"}}, ["dog", "cat", "unused 2", "bird"]),
        (
            {"classes": dict(enumerate(["N/A", "dog", "N/A", "cat", "bird"]))},
            ["N/A", "dog", "N/A", "cat", "bird"],
        ),
        ({"background": False, "recipe": "ssd300"}, [*NAMES]),
    ],
)
def test_a_job_numbers_the_classes_as_its_model_does(connect, options, classes):
    train, plain = connect("split", **options), connect("split")
    with train.validation() as valid:
        for loader, samples in ((train, TRAIN), (valid, VALID)):
            assert (loader.classes, loader.background) == (classes, classes[0] in ("background", "N/A"))
            found = {name: label.lower() for name, label in classes_by_name(loader).items()}
            assert found
            assert found.items() <= expected_classes(samples).items()
            for name in ("cat", "dog"):
                assert (
                    loader.source_class_ids[classes.index(name)]
                    == plain.source_class_ids[NAMES.index(name) + 1]
                )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat", "dog"]}, "classes lacks .*bird"),
        ({"classes": [*NAMES, "cat"]}, "'cat' more than one label"),
        ({"classes": {"cat": 0}}, "has the key 'cat'"),
        ({"classes": "cat,dog"}, "give a list of names"),
        ({"classes": dict(enumerate(NAMES)), "background": True}, "cannot be the background too"),
        ({"feed": "stereo", "background": False}, "are for detection"),
        ({"subset": ["a", "b", "a"]}, "'a' more than once"),
        ({"subset": "not :"}, "holds none"),
        ({"balance": 2}, "balance is 2"),
        ({"epochs": 0}, "epochs is 0"),
        ({"override": {"flip": {"from_epoch": -1, "until_epoch": -2}}}, "would never run"),
        ({"override": {"flip.until_end": -1}}, "unknown field"),
    ],
)
def test_a_bad_choice_is_named(connect, options, message):
    with pytest.raises(OptionError, match=message):
        connect(**{"feed": "split"} | options)


def test_a_job_balances_its_own_epochs(connect):
    """Each class is in a third of the pictures, so each picture comes sqrt(0.75 * 3) = 1.5 times."""
    assert (connect("split", balance=0.75).samples, connect("split").samples) == (18, 12)


def test_negative_epochs_count_from_the_end_of_the_jobs_run(connect):
    def running(epoch, **options):
        loader = connect("split", override={"flip": {"p": 1, "from_epoch": -3}}, with_plans=True, **options)
        loader.set_epoch(epoch)
        plans = next(iter(loader))["plans"]
        return [name for name in ("flip", "zoom_out") if plans[name].any()]

    assert [running(epoch, epochs=100) for epoch in (96, 97, 99)] == [
        ["zoom_out"],
        ["flip", "zoom_out"],
        ["flip"],
    ]
    assert [running(epoch, epochs=8) for epoch in (5, 6)] == [["zoom_out"], ["flip", "zoom_out"]]
    assert running(1000) == ["zoom_out"]


def test_a_state_after_epochs_of_fixed_steps_names_the_next_epoch(connect, caplog):
    def fixed_steps(loader):
        return ids(itertools.islice(loader, 2))

    running, resumed = connect("split", batch_size=2), connect("split", batch_size=2)
    fixed_steps(running)
    assert running.state_dict()["position"] == 4  # so far, it may as well have been interrupted
    assert "set_epoch(loader.epoch)" in caplog.text
    fixed_steps(running)
    resumed.load_state_dict(json.loads(json.dumps(running.state_dict())))
    assert (resumed.epoch, fixed_steps(resumed)) == (2, fixed_steps(running))


def test_a_step_recipe_has_a_caffe_label(connect):
    (batch,) = take(connect("split", recipe="yolox", override={"size": 64}, batch_size=6), 1)
    expected = []
    for image in range(6):
        own = np.flatnonzero(batch["box_image"] == image)
        for label in dict.fromkeys(batch["labels"][own]):
            rows = enumerate(own[batch["labels"][own] == label])
            expected += [[image, label, instance, *batch["boxes"][row], 0] for instance, row in rows]
    assert max(row[2] for row in expected) > 0
    np.testing.assert_array_equal(batch.caffe_label()[0, 0], np.float32(expected))
