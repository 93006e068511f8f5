"""Which samples a split holds, and how it numbers its classes."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from augfeed_server.cli import app
from augfeed_server.datasets import Source
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.system.errors import SetupError
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    DOG_ROW,
    coco_content,
    flo,
    flow_field,
    pfm,
    ramp,
    sample_of,
    says,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
)


def write_split(folder, *names, seed=0):
    write_image(folder / "a.jpg", seed)
    write(folder / "a.xml", voc_xml(*((name, *CAT[1:]) for name in names)))


def test_other_splits_take_the_training_splits_numbers(root, load, caplog):
    write_split(root / "train", "cat", "dog", "person")
    write_split(root / "valid", "person", "ant")
    assert load().classes == ["background", "cat", "dog", "person"]
    for dataset in (load(training=False), load(split="valid"), load(root / "valid", training=False)):
        assert dataset.classes == ["background", "cat", "dog", "person", "ant"]
        assert dataset.boxes.labels.tolist() == [3, 4]
    assert "training split lacks" in caplog.text
    write_split(root / "train", "person")
    assert load(training=False).boxes.labels.tolist() == [1, 2]


def test_an_unrelated_neighbour_numbers_nothing(root, load):
    write_split(root / "train", "cat")
    write_split(root / "test", "ship")
    assert load(root / "test").classes == ["background", "ship"]


def test_coco_files_with_categories_of_their_own(root, load):
    write_coco(root, coco_content())
    content = coco_content() | {"categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "emu"}]}
    file = write_coco(root, content, "val2017")
    for dataset in (load(training=False), load(labels=file), load(file)):
        assert dataset.classes == ["background", "cat", "dog", "emu"]
        assert (dataset.boxes.labels.tolist(), dataset.source_class_ids[2:]) == ([2, 3], ["1", "2"])


def test_numbered_classes_and_caffe_lists(root, load):
    write_yolo(root / "yolo", DOG_ROW)
    write_yolo(root / "yolo", CAT_ROW, split="val")
    (root / "yolo/data.yaml").unlink()
    assert load(root / "yolo", training=False).classes == load(root / "yolo").classes
    for split, names in (("trainval", ["cat", "dog"]), ("test", ["dog"])):
        write_split(root / split, *names)
        write(root / f"{split}.txt", f"{split}/a.jpg {split}/a.xml")
    assert load(root / "test.txt").boxes.labels.tolist() == [2]


def test_joined_test_splits_are_numbered_as_the_joined_training_splits(root, load):
    for name, trained, tested in (("one", "dog", "ant"), ("other", "cat", "cat")):
        write_split(root / name / "train", trained)
        write_split(root / name / "val", tested)
    assert load(root / "one", root / "other").classes == ["background", "cat", "dog"]
    assert load(root / "one", root / "other", training=False).classes == ["background", "cat", "dog", "ant"]


def test_the_classes_flag(root):
    write_voc(root, CAT, DOG)
    for given in ("dog, emu,cat", write(root / "my.names", "dog\r\nemu\r\ncat\r\n", "utf-16")):
        result = CliRunner().invoke(app, ["check", str(root), "--classes", str(given), "--json"])
        assert list(json.loads(result.stdout)["classes"].items()) == [("dog", 1), ("emu", 0), ("cat", 1)]


def test_a_lone_test_feed_on_the_training_samples(root, load, caplog):
    write_yolo(root, CAT_ROW)
    write_yolo(root, DOG_ROW, split="val")
    write_image(root / "images/val/a.jpg", seed=1)
    load(training=False)
    load()
    assert not caplog.text
    write(root / "data.yaml", "train: images\nval: images/val\nnames: [cat, dog]\n")
    load(training=False)
    assert "same that training" in caplog.text
    caplog.clear()
    write_voc(root / "voc", CAT)
    load(root / "voc", training=False)
    assert "same that training" in caplog.text


def test_a_test_feed_beside_a_training_feed(root, tmp_path, caplog):
    write_split(root / "one", "cat", "dog")
    write_split(root / "other", "dog", seed=1)
    shutil.copytree(root / "one", root / "copy")
    opener = FeedOpener(tmp_path / "state", DecodedCache(0))
    for name, phase in (("one", "train"), ("copy", "test"), ("other", "test")):
        dataset = opener.open(FeedConfig(name, "ssd300", [Source(root / name)], phase)).dataset
    shared, renumbered = caplog.messages
    assert says(shared, "test feed copy", "1 of its 1 samples", "training feed one")
    assert says(renumbered, "test feed other", "class numbers", "training feed one")
    assert (dataset.classes, dataset.boxes.labels.tolist()) == (["background", "cat", "dog"], [2])
    with pytest.raises(SetupError, match="'dog' has the number 1, but 2 in the training feed one"):
        opener.open(FeedConfig("fixed", "ssd300", [Source(root / "other")], "test", ["dog", "cat"]))


def test_a_test_feed_with_few_classes_of_trainings_keeps_its_numbers_and_says_so(root, tmp_path, caplog):
    write_split(root / "one", "cat", "dog")
    write_split(root / "few", "dog", "emu", "fox", seed=1)
    write_split(root / "none", "emu", "fox", seed=2)
    opener = FeedOpener(tmp_path / "state", DecodedCache(0))
    for name, phase in (("one", "train"), ("none", "test"), ("few", "test")):
        dataset = opener.open(FeedConfig(name, "ssd300", [Source(root / name)], phase)).dataset
    (warning,) = caplog.messages
    assert says(warning, "test feed few", "'dog' has the number 1, but 2 in the training feed one")
    assert dataset.classes == ["background", "dog", "emu", "fox"]


@pytest.mark.parametrize("training", [True, False])
def test_the_lists_of_the_class_train_are_no_split(root, load, refusal, training):
    for name in "abcd":
        write_voc(root, CAT, name=name)
    lists = {"trainval": "a\nb", "test": "c\nd", "train_trainval": "a 1\nb -1", "train_test": "c -1\nd 1"}
    for name, text in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", text)
    assert load(training=training).names == (["a", "b"] if training else ["c", "d"])
    assert load(split="train_test").names == ["d"]
    assert says(refusal(split="train"), "no split 'train'", "test, trainval")


def test_the_folder_of_the_class_train_is_no_split(root, load):
    for name in ("bus", "car", "train"):
        write_split(root / name, name)
    assert load().names == ["bus/a", "car/a", "train/a"]


def test_files_outside_the_splits_are_counted(root, load, caplog):
    for name in ("train", "val", "more"):
        write_split(root / name, "cat")
    assert load().names == ["train/a"]
    assert says(caplog.text, "other-label-file", "more/a.xml", "other-image", "more/a.jpg")


def write_chair(folder, number):
    for image in (1, 2):
        write_image(folder / f"{number:05d}_img{image}.ppm")
    write(folder / f"{number:05d}_flow.flo", flo(flow_field()))


def test_chairs_under_any_split_file_or_in_folders(root, load):
    for number, split in enumerate(["train", "val", "train"], 1):
        write_chair(root / "flat/data", number)
        write_chair(root / "sorted" / split, number)
    write(root / "flat/README.txt", "1 means training")
    write(root / "flat/parts.csv", "1\r\n2\r\n1", "utf-16")
    for name in ("flat", "sorted"):
        assert load(root / name).names == ["00001", "00003"]
        assert load(root / name, training=False).names == ["00002"]


def write_views(folder):
    for name in ("im0.png", "im1.png"):
        write_image(folder / name)


def test_middleburys_sizes_and_its_truth_unpacked_elsewhere(root, load, refusal):
    for start, size in enumerate("QH", 1):
        write_views(root / f"data/Training{size}/Piano")
        write(root / f"truth/Training{size}/Piano/disp0GT.pfm", pfm(ramp(start)))
    assert says(refusal(), "--split", "TrainingH, TrainingQ")
    assert (sample_of(load(split="trainingh")).truth == ramp(2)).all()


def test_eth3ds_training_folder_alone(root, load):
    write_views(root / "two_view_training/yard")
    write(root / "two_view_training_gt/yard/disp0GT.pfm", pfm(ramp()))
    assert (sample_of(load(root / "two_view_training")).truth == ramp()).all()


def test_scenes_of_one_name_keep_their_own_flow(root, load):
    for start, split in enumerate(["train", "val"], 1):
        for name in ("frame10.png", "frame11.png"):
            write_image(root / split / "scene" / name)
        write(root / split / "scene/flow10.flo", flo(flow_field(start)))
    assert (sample_of(load()).truth == flow_field(1)).all()
    assert (sample_of(load(training=False)).truth == flow_field(2)).all()
