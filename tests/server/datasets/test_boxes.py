"""Faults of boxes and classes, which all detection formats share."""

import pytest

from augfeed_server.datasets import Source
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    boxes_of,
    coco_content,
    sample_of,
    says,
    voc_object,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
)


def test_class_names_are_kept_as_written(root, load):
    names = ["Traffic Light", "7", "Käfer", "猫", "白\u3000猫", "می\u200cش"]
    write_voc(root, *((f"\n  {name} ", *CAT[1:]) for name in names))
    assert [box[0] for box in boxes_of(load())] == names


def test_case_is_forgiven_if_one_class_fits(root, load, refusal):
    write_voc(root, ("CAT", *CAT[1:]))
    assert boxes_of(load(classes=["dog", "cat"])) == [CAT]
    assert says(refusal(classes=["Cat", "cat"]), "a.xml", "'CAT'", "Cat, cat")


def test_a_name_outside_the_list(root, load, refusal, caplog):
    write_voc(root, CAT, DOG)
    assert says(refusal(classes=["cat", "cow"]), "a.xml", "'dog'", "cat, cow", "unknown_classes")
    assert boxes_of(load(classes=["cat", "cow"], unknown_classes="skip")) == [CAT]
    assert says(caplog.text, "unknown class left out", "a.xml")


def test_a_class_named_by_a_digit_is_not_taken_for_an_id(root, load):
    write_coco(root, coco_content() | {"categories": [{"id": 1, "name": "0"}, {"id": 2, "name": "1"}]})
    dataset = load(classes=["0"], unknown_classes="skip")
    assert (boxes_of(dataset, 0), boxes_of(dataset, 1)) == ([("0", *CAT[1:])], [])
    assert dataset.source_class_ids == ["", "1"]


def test_boxes_are_clipped_or_dropped_at_the_edge(root, load, caplog):
    write_voc(root, ("cat", 0, 0, 80, 40), ("cat", -3, 4, 90, 41), ("dog", 80, 4, 95, 24))
    assert boxes_of(load()) == [("cat", 0, 0, 80, 40), ("cat", 0, 4, 80, 40)]
    assert [says(line, "a.xml") for line in caplog.messages] == [True, True]
    assert says(caplog.text, "box clipped", "box outside the image dropped")


def test_swapped_corners(root, refusal):
    write_voc(root, DOG, ("cat", 48, 4, 8, 24))
    assert says(refusal(), "a.xml", "box 2", "swapped", "width and height")


def test_a_box_without_area_is_dropped_alone(root, load, caplog):
    write_voc(root, CAT, ("cat", 5, 5, 5, 9), DOG)
    assert boxes_of(load()) == [CAT, DOG]
    assert says(caplog.text, "without area", "a.xml")


def test_images_without_ordinary_objects_are_samples(root, load):
    write_voc(root)
    write_voc(root, voc_object(*CAT, extra="<difficult>1</difficult>"), name="b")
    dataset = load()
    assert dataset.boxes.offsets.tolist() == [0, 0, 1]
    assert dataset.boxes.difficult.tolist() == [True]


def test_faulty_samples_can_be_left_out(root, load, refusal, caplog):
    write_voc(root, CAT)
    write_voc(root, ("cat", 48, 4, 8, 24), name="b")
    write_voc(root, name="c").write_text("<annotation>")
    assert says(refusal(), "b.xml", "1 more error")
    assert load(faulty_samples="skip").names == ["a"]
    assert says(caplog.text, "left out", "b.xml", "c.xml")


def test_joined_datasets_match_classes_by_name(root, load):
    write_voc(root / "voc", DOG, ("emu", 1, 1, 9, 9))
    write_coco(root / "coco", coco_content())
    dataset = load(root / "voc", root / "coco")
    assert dataset.classes == ["background", "cat", "dog", "emu"]
    assert [boxes_of(dataset, index) for index in range(3)] == [[DOG, ("emu", 1, 1, 9, 9)], [CAT], [DOG]]
    assert (dataset.names, dataset.source_ids) == (["a", "a#2", "b"], ["a", "7", "8"])
    assert dataset.read(2) == [(root / "coco/train2017/b.jpg").read_bytes()]
    assert sample_of(dataset, 2).images[0].shape == (40, 80, 3)


def test_a_fixed_list_numbers_two_feeds_alike(root, load):
    write_voc(root / "one", CAT, DOG)
    write_voc(root / "other", DOG)
    assert load(root / "one", classes=["dog", "cat"]).boxes.labels.tolist() == [2, 1]
    assert load(root / "other", classes=["dog", "cat"]).boxes.labels.tolist() == [1]


def test_a_repeated_class_is_refused(root, refusal):
    write_voc(root, CAT)
    assert says(refusal(classes=["cat", "cat"]), "'cat'", "repeated")


@pytest.mark.parametrize("line", ["b", "8", "b.jpg"])
def test_include_takes_names_ids_and_file_names(root, tmp_path, load, line):
    write_coco(root, coco_content())
    dataset = load(Source(root, include=write(tmp_path / "keep.txt", f"{line}\r\n")))
    assert (dataset.names, boxes_of(dataset)) == (["b"], [DOG])


def test_include_keeps_the_whole_datasets_numbering(root, tmp_path, load):
    write_voc(root, CAT)
    write_voc(root, DOG, name="b")
    assert load(include=write(tmp_path / "keep.txt", "b")).boxes.labels.tolist() == [2]


def test_include_with_an_unknown_name(root, tmp_path, refusal):
    write_voc(root, CAT)
    assert says(refusal(include=write(tmp_path / "keep.txt", "a\nzebra")), "keep.txt", "zebra")


def write_numbered_coco(root):
    """Ids count from 1 and files from 0, so "1" is the id of one image and the name of the next."""
    content = coco_content()
    for at, (image, annotation) in enumerate(zip(content["images"], content["annotations"], strict=True)):
        image |= {"id": at + 1, "file_name": write_image(root / f"train2017/{at}.jpg").name}
        annotation["image_id"] = at + 1
    write_coco(root, content)


@pytest.mark.parametrize(("line", "name"), [("1.jpg", "1"), ("0", "0"), ("2", "1")])
def test_include_never_takes_a_file_name_for_another_samples_id(root, tmp_path, load, line, name):
    write_numbered_coco(root)
    assert load(include=write(tmp_path / "keep.txt", line)).names == [name]


def test_include_with_a_line_that_is_one_samples_name_and_anothers_id(root, tmp_path, refusal):
    write_numbered_coco(root)
    assert says(refusal(include=write(tmp_path / "keep.txt", "0\n1")), "keep.txt", "line 2", "suffix")


@pytest.mark.parametrize("line", ["train/b", "b", "b.jpg"])
def test_include_knows_a_faulty_sample(root, tmp_path, load, refusal, line):
    write_yolo(root, CAT_ROW)
    write_yolo(root, "0 28 14 40 20", "b")
    include = write(tmp_path / "keep.txt", f"a\n{line}")
    assert says(refusal(include=include), "b.txt", "pixels")
    assert load(include=include, faulty_samples="skip").names == ["train/a"]
