import json

import pytest

from tests.server.datasets.helpers import (
    CAT,
    DOG,
    boxes_of,
    coco_content,
    says,
    write,
    write_coco,
    write_image,
)


@pytest.fixture
def content():
    """It has no info, licenses, iscrowd or area."""
    return coco_content()


def all_boxes(dataset):
    return [boxes_of(dataset, index) for index in range(len(dataset.names))]


def test_the_published_layout(root, load, content):
    write_coco(root, content)
    write_coco(root, content | {"annotations": content["annotations"][1:]}, "val2017")
    write(root / "annotations/captions_train2017.json", '{"images": [], "annotations": []}')
    assert load().summary == "COCO (split train2017), 2 samples, 2 classes"
    assert all_boxes(load()) == [[CAT], [DOG]]
    assert all_boxes(load(training=False)) == [[], [DOG]]
    assert all_boxes(load(root / "annotations/instances_val2017.json")) == [[], [DOG]]


def test_roboflows_layout(root, load, content):
    for split, annotations in (("train", content["annotations"]), ("valid", [])):
        write(root / split / "_annotations.coco.json", json.dumps(content | {"annotations": annotations}))
        for name in "ab":
            write_image(root / split / f"{name}.jpg")
    assert all_boxes(load()) == [[CAT], [DOG]]
    assert all_boxes(load(training=False)) == [[], []]


@pytest.mark.parametrize(("declared", "used"), [("x-1", "x-1"), (0, 0), (2**70, 2**70), ("7", 7), (7, "7")])
def test_ids_of_any_kind(root, load, content, declared, used):
    content["images"][0]["id"] = content["categories"][0]["id"] = declared
    content["annotations"][0] |= {"image_id": used, "category_id": used}
    write_coco(root, content)
    dataset = load()
    assert all_boxes(dataset) == [[CAT], [DOG]]
    assert dataset.source_ids == [str(declared), "8"]


def test_annotation_ids_may_repeat_or_be_absent(root, load, content):
    first, second = content["annotations"]
    del second["id"]
    write_coco(root, content | {"annotations": [first, first | {"image_id": 8}, second]})
    assert all_boxes(load()) == [[CAT], [CAT, DOG]]


def test_a_repeated_image_id(root, refusal, content):
    content["images"][1]["id"] = "7"
    assert says(
        refusal(root, labels=write_coco(root, content)), "instances_train2017.json", "'7' is repeated"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 99}, "'99' is not among the images"),
        ({"category_id": 99}, "'99' is not among 1 (cat), 2 (dog)"),
        ({"bbox": [20, 10, -5, 20]}, "width and height"),
        ({"bbox": [20, 10, 5]}, "not x, y, width and height"),
        ({"bbox": [20, 10, 5, None]}, "bbox is missing"),
        ({"bbox": [20, 10, 5, float("nan")]}, "not a finite number"),
        ({"bbox": [20, 10, 5, 5, 0.3]}, "rotated"),
    ],
)
def test_a_wrong_annotation(root, refusal, content, change, cause):
    content["annotations"][1] |= change
    write_coco(root, content)
    assert says(refusal(), "instances_train2017.json", cause)


def test_labels_are_dense_and_come_from_the_categories(root, load, content):
    content["categories"] = [
        {"id": 90, "name": "dog"},
        {"id": 1, "name": "cat"},
        {"id": 13, "name": "unused"},
    ]
    content["annotations"][1]["category_id"] = 90
    write_coco(root, content)
    dataset = load()
    assert dataset.classes == ["background", "cat", "unused", "dog"]
    assert dataset.source_class_ids == ["", "1", "13", "90"]
    assert dataset.boxes.labels.tolist() == [1, 3]


def test_a_crowd_is_difficult(root, load, content):
    content["annotations"][1]["iscrowd"] = 1
    write_coco(root, content)
    assert load().boxes.difficult.tolist() == [False, True]


def test_a_missing_image(root, refusal, content):
    write_coco(root, content)
    (root / "train2017/b.jpg").unlink()
    assert says(refusal(), "image 8", "b.jpg", f"under {root}")


def test_a_download_that_was_cut_short(root, refusal, content):
    write(write_coco(root, content), json.dumps(content)[:-9])
    assert says(refusal(), "instances_train2017.json", "not valid JSON", "line 1")


@pytest.mark.parametrize(
    "unusual", [{}, {"attributes": {"occluded": False}}, {"bbox": ["8", "4", "40", "20"]}]
)
def test_an_images_boxes_keep_the_files_order(root, load, content, unusual):
    cat, dog = content["annotations"]
    write_coco(
        root, content | {"annotations": [dog, cat | unusual, cat | {"image_id": 8}, dog | {"iscrowd": 1}]}
    )
    dataset = load()
    assert all_boxes(dataset) == [[CAT], [DOG, CAT, DOG]]
    assert dataset.boxes.difficult.tolist() == [False, False, False, True]


@pytest.mark.parametrize("outline", [[[1, 2.5, 3], [4, 5, 6]], [], {"counts": [1, 2], "size": [40, 80]}])
def test_outlines_change_neither_boxes_nor_the_line_of_an_error(root, load, refusal, content, outline):
    first, last = content["annotations"]
    content["annotations"] = [{"segmentation": outline} | first, last | {"segmentation": outline}]
    text = json.dumps(content, indent=1)
    file = write(write_coco(root, content), text)
    assert all_boxes(load()) == [[CAT], [DOG]]
    write(file, text[:-1])
    assert f"line {len(text.splitlines())} " in refusal()


def test_categories_named_by_numbers_stay_apart(root, load, content):
    write_coco(root, content | {"categories": [{"id": 1, "name": 0}, {"id": 2, "name": 1}]})
    assert all_boxes(load()) == [[("0", *CAT[1:])], [("1", *DOG[1:])]]
