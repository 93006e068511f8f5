"""Much of a blemish is refused, a little is served, and both are counted."""

import json
import re
from pathlib import Path

import pytest

from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.formats import registry
from augfeed_server.datasets.reader import Annotated, Listing, Reader
from tests.server.datasets.conversions import kitti_row, write_parquet, write_tar
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    boxes_of,
    coco_content,
    encoded,
    noise,
    says,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
)

HEADING = "filename,class,xmin,ymin,xmax,ymax\n"


def amounts(dataset):
    found = {}
    for problem in dataset.problems:
        found[str(problem.code)] = found.get(str(problem.code), 0) + problem.amount
    return found


def images_in(dataset):
    return dataset.indexes[0].books["image"]


def write_records(folder, *records):
    for seed in range(len(records)):
        write_image(folder / f"{seed}.jpg", seed + len(folder.name))
    lines = (json.dumps({"file_name": f"{at}.jpg"} | record) + "\n" for at, record in enumerate(records))
    write(folder / "metadata.jsonl", "".join(lines))


def shard(path, key="a"):
    return write_tar(path, {f"{key}.jpg": encoded(noise(), "JPEG"), f"{key}.json": corners("cat")})


def corners(name):
    return {"objects": [{"xmin": 8, "ymin": 4, "xmax": 48, "ymax": 24, "label": name}]}


def test_the_manual_lists_every_code_under_its_outcome():
    manual = (Path(__file__).parents[3] / "docs/datasets.md").read_text()
    rows = re.findall(r"^\| `(repaired|guessed|noted|dropped)` \|.*\|(.*)\|$", manual, re.MULTILINE)
    listed = {(outcome, code) for outcome, codes in rows for code in re.findall(r"`([a-z-]+)`", codes)}
    assert listed == {(code.outcome, str(code)) for code in Code}


@pytest.mark.parametrize(("labelled", "is_served"), [(1, False), (9, False), (10, True), (18, True)])
def test_most_images_need_a_label_file(root, load, refusal, labelled, is_served):
    for at in range(20):
        label = write_yolo(root, CAT_ROW, str(at))
        if at >= labelled:
            label.unlink()
    if not is_served:
        assert says(refusal(), f"{20 - labelled} of 20 images", "--labels", "accept=missing-label-file")
    dataset = load() if is_served else load(accept="missing-label-file")
    assert (len(dataset.names), amounts(dataset)) == (20, {"missing-label-file": 20 - labelled})


def test_clipped_and_dropped_boxes_are_judged_together(root, load, refusal):
    for name in "abc":
        write_voc(root, CAT, ("cat", 8, 4, 160, 24), ("cat", 90, 4, 160, 24), name=name, size=None)
    assert says(refusal(), "6 of 9 objects", "resized", "accept=box-clipped,box-outside")
    assert amounts(load(accept="box-clipped,box-outside")) == {"box-clipped": 3, "box-outside": 3}
    assert "box-cliped" in refusal(accept="box-cliped")


def test_rounding_loses_nothing(root, load):
    for name in "abcd":
        write_voc(root, ("cat", -1, 0, 81, 41), name=name)
    assert amounts(load()) == {"box-rounded": 4}


def test_a_whole_class_may_not_be_lost(root, load, refusal):
    for name in "abc":
        write_voc(root, CAT, CAT, CAT, ("tip", 5, 5, 5, 5), name=name)
    assert says(refusal(), "all 3 objects of the class 'tip'", "accept=box-without-area")
    write_voc(root, ("tip", 5, 5, 9, 9), name="d")
    assert amounts(load()) == {"box-without-area": 3}


def test_what_an_option_asks_for_is_no_loss(root, load, tmp_path):
    for name in "abcdefgh":
        write_voc(root, DOG, DOG, *[CAT] * (name == "a"), name=name)
    assert amounts(load(classes=["cat"], unknown_classes="skip")) == {"unknown-class": 16}
    part = load(include=write(tmp_path / "one.txt", "a"))
    assert images_in(part) == {"found": 8, "served": 1, "other_splits": 7, "dropped": {}}


def test_images_that_no_row_names(root, load, refusal):
    for at in range(10):
        write_image(root / f"images/{at}.jpg", at)
    table = write(root / "boxes.csv", HEADING + "0.jpg,cat,8,4,48,24\n")
    assert says(refusal(), "9 of 10 images", "accept=unlisted-image")
    assert amounts(load(labels=table)) == {"other-image": 9}


def test_other_splits_may_share_the_folder(root, load):
    for at in range(10):
        write_image(root / f"images/{at}.jpg", at)
    for split, numbers in (("train", range(8)), ("val", [8])):
        write(root / f"{split}.csv", HEADING + "".join(f"{at}.jpg,cat,8,4,48,24\n" for at in numbers))
    books = {"found": 10, "served": 1, "other_splits": 8, "dropped": {"unlisted-image": 1}}
    assert images_in(load(training=False)) == books


def test_a_plug_in_cannot_lose_data_in_silence(root, load, refusal, monkeypatch):
    def read(request):
        images = sorted(request.path.glob("*.jpg"))[:taken]
        return Listing(
            "detection", [Annotated(f.stem, f, [(*CAT, False)], root / "x", objects=objects) for f in images]
        )

    reader = Reader("own", "Own", ["detection"], lambda request: True, read)
    monkeypatch.setattr(registry, "_installed", lambda: {f"own {taken} {objects}": reader})
    for at in range(8):
        write_image(root / f"{at}.jpg", at)
    taken, objects = 2, None
    assert says(refusal(), "6 of 8 images are unlisted-image")
    taken, objects = 8, 3
    assert says(refusal(), "16 of 24 objects are unexplained")


def test_a_class_list_of_any_split_is_no_split(root, load):
    for name in "abcd":
        write_voc(root, CAT, name=name)
    write(root / "ImageSets/Main/default.txt", "a\nb\nc\nd\n")
    write(root / "ImageSets/Main/train_default.txt", "a 1\nb -1\nc -1\nd -1\n")
    assert (load().names, amounts(load())) == (list("abcd"), {})


def test_vocs_corners_may_count_from_one(root, load):
    write_voc(root, CAT)
    assert (boxes_of(load()), boxes_of(load(first_pixel=1))) == ([CAT], [("cat", 7, 3, 48, 24)])


@pytest.mark.parametrize(
    "mask", ["masks/{}.png", "masks/{}_mask.png", "images/{}_mask.png", "annotations/m{}.png"]
)
def test_masks_are_never_served_as_photos(root, load, refusal, mask):
    for name in "ab":
        write_image(root / f"images/{name}.jpg")
        write(root / mask.format(name), encoded(noise() // 128))
    assert "masks" in (message := refusal())
    assert "--format images" not in message
    assert load(format="images").names == ["images/a", "images/b"]


def test_a_folder_of_photos_may_be_named_masks(root, load):
    write_image(root / "masks/a.png")
    write_image(root / "faces/b.png")
    assert len(load(format="images").names) == 2


@pytest.mark.parametrize(
    "names",
    [
        [f"train{at}" for at in range(12)],
        [f"train_{at}_of_3" for at in (1, 2, 3)],
        [f"train-worker{writer}-{at:03}" for writer in (0, 1) for at in (0, 1)],
        [f"train-{at:06}" for at in (0, 1000, 2000)],
        ["train", "train1", "train2"],
    ],
)
def test_numbered_shards_are_one_split(root, load, names):
    for name in [*names, "val-000000"]:
        shard(root / f"{name}.tar", name)
    assert sorted(load().names) == sorted(names)


@pytest.mark.parametrize("numbers", [["000", "001", "003"], ["004", "005"], ["0", "9", "10"], ["000", "010"]])
def test_a_gap_among_the_shards_is_refused(root, load, refusal, numbers):
    for number in numbers:
        shard(root / f"train-{number}.tar", number)
    assert says(refusal(), "shards are missing", "accept=missing-shards")
    assert len(load(accept="missing-shards").names) == len(load(root / "*.tar").names) == len(numbers)


def test_one_series_of_shards_may_run_through_the_splits(root, load):
    for at, split in enumerate(["train", "val", "train", "val"]):
        shard(root / f"{split}-{at:03}.tar", str(at))
    assert (load().names, load(training=False).names) == (["0", "2"], ["1", "3"])


@pytest.mark.parametrize(
    ("numbers", "names"), [([0, 1], ["cat", "dog"]), ([1, 3], ["cat", "bird"]), ([1, 2], None)]
)
def test_where_class_numbers_start(root, load, refusal, numbers, names):
    write(root / "classes.txt", "cat\ndog\nbird\n")
    write_records(root / "train", *map(corners, numbers))
    write_records(root / "val", corners(1))
    if names is None:
        assert says(refusal(), "from 0 or from 1", "first_class")
        assert boxes_of(load(first_class=1)) == [CAT]
        return
    assert [boxes_of(load(), at)[0][0] for at in (0, 1)] == names
    assert boxes_of(load(training=False))[0][0] == ["dog", "cat"][numbers[0]]


def test_yolo_counts_from_zero_unless_told(root, load, refusal):
    write_yolo(root, CAT_ROW.replace("0 ", "1 ", 1))
    assert boxes_of(load())[0][0] == "dog"
    write_yolo(root, CAT_ROW.replace("0 ", "2 ", 1), "b")
    assert "first_class=1" in refusal()
    assert [boxes_of(load(first_class=1), at)[0][0] for at in (0, 1)] == ["cat", "dog"]


def test_a_split_takes_the_box_format_of_training(root, load, refusal):
    def record(*bbox):
        return {"objects": {"bbox": [bbox], "category": ["cat"]}}

    write_records(root / "train", record(30, 20, 10, 10), record(2, 2, 70, 30))
    write_records(root / "val", record(8, 4, 40, 20))
    assert boxes_of(load(training=False)) == [CAT]
    write_records(root / "val", record(50, 10, 79, 39))
    assert says(refusal(training=False), "training split's is xywh", "box_format")


def test_unnamed_corners_in_fractions_may_have_y_first(root, load, refusal):
    write_records(
        root, {"objects": {"bbox": [[0.1, 0.1, 0.6, 0.6], [0.6, 0.5, 0.9, 1]], "category": ["cat"] * 2}}
    )
    assert says(refusal(), "y first", "yxyx")
    assert boxes_of(load(box_format="yxyx"), 0)[1] == ("cat", 40, 24, 80, 36)


def test_percentages_without_a_mark_are_refused(root, refusal):
    write_image(root / "a.jpg", size=(300, 400))
    rows = ("5.5,5,50,50", "2.5,2.5,95,92.5", "40,60,99,80")
    write(root / "boxes.csv", HEADING + "".join(f"a.jpg,cat,{row}\n" for row in rows))
    assert says(refusal(), "percentages", "accept=box-format")


def test_a_field_that_may_be_the_class_is_asked_about(root, load, refusal):
    box = {"xmin": 8, "ymin": 4, "xmax": 48, "ymax": 24}
    write_records(root, {"objects": [box | {"animal": "cat"}]})
    assert says(refusal(), "'animal'", "class_field")
    assert (boxes_of(load(class_field="animal")), load(class_field="none").classes[1:]) == ([CAT], ["object"])
    write_records(root, {"objects": [box | {"name": name, "category_id": 7} for name in ("Tom", "Kitty")]})
    assert says(refusal(), "category_id", "class_field")


def test_rows_of_parquet_may_name_their_split(root, load):
    rows = [
        {"image": {"bytes": encoded(noise(at)), "path": f"{at}.png"}, "split": split} | corners("cat")
        for at, split in enumerate(["train", "test", "train"])
    ]
    write_parquet(root / "train-00000-of-00001.parquet", rows)
    assert (load().names, load(training=False).names, load(split="test").names) == (["0", "2"], ["1"], ["1"])


def test_an_image_with_its_boxes_in_two_records(root, load, refusal):
    write_records(root, corners("cat"), corners("dog") | {"file_name": "0.jpg"})
    assert [box[0] for box in boxes_of(load())] == ["cat", "dog"]
    assert says(refusal(training=False), "0.jpg", "accept=partial-image")


def test_rotated_rows_are_said_to_be(root, load):
    write_yolo(root, "0 0.1 0.2 0.2 0.1 0.9 0.8 0.8 0.9\n")
    assert amounts(load()) == {"rotated-box": 1}


def test_dont_care_regions_count_only_in_scoring(root, load):
    write_image(root / "images/a.jpg")
    write(root / "labels/a.txt", kitti_row(*CAT) + kitti_row(*DOG) + kitti_row("DontCare", 1, 2, 7, 9))
    assert (boxes_of(load()), amounts(load())) == ([CAT, DOG], {"ignored-object": 1})
    tested = load(training=False)
    assert boxes_of(tested) == [CAT, DOG, ("cat", 1, 2, 7, 9), ("dog", 1, 2, 7, 9)]
    assert tested.boxes.difficult.tolist() == [False, False, True, True]


def test_a_copy_of_a_training_image_is_found_under_any_name(root, load):
    write_yolo(root, CAT_ROW)
    for seed, name in enumerate("xy"):
        write_yolo(root, CAT_ROW, name, "val")
        write_image(root / f"images/val/{name}.jpg", seed)
    (problem,) = load(training=False).problems
    assert (problem.code, problem.amount, Path(problem.file).name) == (Code.SHARED_WITH_TRAINING, 1, "x.jpg")


def test_a_label_file_counts_whatever_its_name(root, load):
    for name in "abc":
        write_image(root / f"{name}.jpg")
        write(root / f"label-{name}.xml", voc_xml(CAT, extra=f"<filename>{name}.jpg</filename>"))
    assert (amounts(dataset := load()), dataset.indexes[0].books["object"]["found"]) == ({}, 3)


def test_a_list_that_a_yaml_names_may_leave_most_out(root, load):
    for name in "abcdef":
        write_yolo(root, CAT_ROW, name)
    write(root / "data.yaml", "train: few.txt\nnames: [cat]\n")
    write(root / "few.txt", "images/train/a.jpg")
    assert amounts(load()) == {"other-image": 5, "other-label-file": 5}


def test_a_test_set_without_labels_is_another_split(root, load):
    write_voc(root, CAT)
    for name in "bcd":
        write_image(root / f"JPEGImages/{name}.jpg")
    write(root / "test.txt", "b 1 2\nc 1 2\nd 1 2\n")
    assert images_in(load()) == {"found": 4, "served": 1, "other_splits": 3, "dropped": {}}


@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_a_subfolder_whose_images_are_gone(root, refusal, given):
    write_yolo(root, CAT_ROW)
    for name in "bcd":
        write(root / f"labels/train/night/{name}.txt", CAT_ROW)
    assert says(refusal(root / given), "3 of 4 label files", "night")


def test_the_other_camera_is_no_loss(root, load):
    for name in "abcd":
        write_image(root / f"training/image_2/{name}.png")
        write_image(root / f"training/image_3/{name}.png")
    for name in "abc":
        write(root / f"training/label_2/{name}.txt", kitti_row(*CAT))
    assert amounts(load()) == {"unlisted-image": 1, "other-image": 4}


def test_photos_named_like_each_other_in_a_folder_named_mask(root, load):
    write_image(root / "mask/0.jpg")
    write_image(root / "no_mask/0.jpg", 1)
    assert len(load(format="images").names) == 2


@pytest.mark.parametrize(
    "names",
    [["train-002000", "train-002001"], ["cam-0105", "cam-0312", "cam-0719"], ["train2017-0", "train2017-1"]],
)
def test_numbers_that_do_not_count_shards_from_the_start(root, load, names):
    for name in names:
        shard(root / f"{name}.tar", name)
    assert load().names == names


def test_samples_that_name_their_split_in_any_format(root, load):
    content = coco_content()
    content["images"][0]["split"], content["images"][1]["split"] = "train", "test"
    write_coco(root / "coco", content)
    for name in "ab":
        write_image(root / f"csv/{name}.jpg")
    rows = "a.jpg,cat,8,4,48,24,False\nb.jpg,dog,8,4,48,24,True\n"
    write(root / "csv/boxes.csv", HEADING.replace("\n", ",is_valid\n") + rows)
    for path in (root / "coco", root / "csv"):
        assert (load(path).names, load(path, training=False).names) == (["a"], ["b"])


def test_a_table_of_label_studios_percentages_and_an_image_spelled_in_two_ways(root, load):
    write_image(root / "a.jpg")
    rows = "a.jpg,cat,10,10,50,50,80,40\n./a.jpg,dog,25,25,50,50,80,40\n"
    write(root / "boxes.csv", "image,label,x,y,width,height,original_width,original_height\n" + rows)
    assert boxes_of(load()) == [CAT, DOG]


def test_a_record_whose_split_is_not_known_is_not_lost(root, load, refusal):
    records = [corners("cat") | {"split": split} for split in ("train", "train", "val")]
    write_records(root, *records, corners("dog"))
    objects = {"found": 4, "served": 2, "other_splits": 1, "dropped": {"unlisted-image": 1}}
    assert (images_in(load()), load().indexes[0].books["object"]) == (objects, objects)
    write(root / "metadata.jsonl", (root / "metadata.jsonl").read_text() + "{,}")
    assert says(refusal(), "line 5", "not valid JSON")


def test_roboflows_copies_of_one_photo_in_two_splits(root, load):
    for seed, split in enumerate(("train", "val")):
        write_yolo(root, CAT_ROW, name := f"shot_jpg.rf.{seed:032x}", split)
        write_image(root / f"images/{split}/{name}.jpg", seed)
    assert amounts(load(training=False)) == {"shared-with-training": 1}
