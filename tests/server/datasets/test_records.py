"""Records of objects, as Hugging Face's image folders have them."""

import json

import pytest

from tests.server.datasets.helpers import CAT, boxes_of, says, write, write_image

DOG = ("dog", 40, 20, 70, 38)  # as corners, its values would end before they start
BOXES = [[8, 4, 40, 20], [40, 20, 30, 18]]
CARD = """---
dataset_info:
  features:
  - name: label
    dtype: {class_label: {names: {'0': sun, '1': rain}}}
  - name: objects
    sequence:
    - name: bbox
      sequence: float32
    - name: category
      dtype: {class_label: {names: {'0': dog, '1': no, '2': cat}}}
---
"""


@pytest.fixture
def folder(root):
    def folder(*records):
        write_image(root / "a.jpg")
        lines = (
            each if isinstance(each, str) else json.dumps({"file_name": "a.jpg"} | each) for each in records
        )
        write(root / "metadata.jsonl", "\n".join(lines))

    return folder


@pytest.mark.parametrize(
    "record",
    [
        {
            "objects": {"bbox": BOXES, "category": ["cat", "dog"], "bbox_id": [1, 2]},
            "width": 80,
            "height": 40,
        },
        {"objects": [{"bbox": BOXES[0], "label": "cat"}, {"bbox": BOXES[1], "label": "dog"}]},
        {"annotations": {"bbox": [[box] for box in BOXES], "category_id": [0, 1], "name": ["cat", "dog"]}},
        {"detection": {"instances": {"bbox": BOXES, "category": ["cat", "dog"]}}},
        {
            "label": [
                {"label": "cat", "topX": 0.1, "topY": 0.1, "bottomX": 0.6, "bottomY": 0.6},
                {"label": "dog", "topX": 0.5, "topY": 0.5, "bottomX": 0.875, "bottomY": 0.95},
            ]
        },
        {"objects": json.dumps({"bbox": BOXES, "category": ["cat", "dog"]})},
        {"boxes": BOXES, "labels": ["cat", "dog"], "width": 80, "height": 40},
        {
            "faces": {
                "xmin": [8, 40],
                "ymin": [4, 20],
                "xmax": [48, 70],
                "ymax": [24, 38],
                "class": ["cat", "dog"],
            }
        },
        {
            "objects": [
                {"label": "cat", "box": {"left": 8, "top": 4, "width": 40, "height": 20}},
                {"label": "dog", "box": {"left": 40, "top": 20, "width": 30, "height": 18}},
            ]
        },
    ],
)
def test_ways_to_write_one_record(root, folder, load, caplog, record):
    folder(record)
    assert boxes_of(load()) == boxes_of(load(labels=root / "metadata.jsonl")) == [CAT, DOG]
    assert "unused" not in caplog.text


def test_the_dataset_card_names_the_classes(root, folder, load):
    folder({"image_id": 7, "objects": {"bbox": BOXES, "category": [2, 0], "iscrowd": [False, True]}})
    write(root / "README.md", CARD)
    dataset = load()
    assert (boxes_of(dataset), dataset.classes[1:]) == ([CAT, DOG], ["dog", "no", "cat"])
    assert (dataset.boxes.difficult.tolist(), list(dataset.source_ids)) == ([False, True], ["7"])


def test_what_is_not_served_is_said(folder, load, caplog):
    objects = {"bbox": BOXES, "category": ["cat", "dog"], "segmentation": [[[1, 2, 3, 4, 5, 6]], []]}
    folder(
        {"objects": objects, "parts": [{"bbox": BOXES[0]}]}, {"objects": {"bbox": []}}, {"objects": None}, {}
    )
    assert load(accept="partial-image").boxes.offsets.tolist() == [0, 2, 2, 2, 2]
    assert says(caplog.text, "'parts' left unused", "without objects")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"objects": {"bbox": BOXES, "category": ["cat"]}}, "differ in length"),
        ({"objects": {"bbox": [[1, 2, 3]], "category": ["cat"]}}, "not four numbers"),
        ({"objects": {"bbox": [[1, 2, 3, None]], "category": ["cat"]}}, "is missing"),
        ({"objects": {"bbox": BOXES[:1], "category": [None]}}, "class is missing"),
        ({"objects": [{"points": [1, 2]}]}, "no bbox"),
        ('{"file_name": "a.jpg", "obj', "not valid JSON"),
        ("[1]", "file_name"),
    ],
)
def test_a_wrong_record_is_named_by_its_line(folder, load, refusal, record, words):
    folder({"objects": {"bbox": BOXES, "category": ["cat", "dog"]}}, record)
    assert says(refusal(), "metadata.jsonl", "line 2", words)
    assert boxes_of(load(faulty_samples="skip")) == [CAT, DOG]


def test_a_record_for_each_box(folder, load):
    folder({"bbox": BOXES[0], "label": "cat"}, {"bbox": BOXES[1], "label": "dog"})
    assert (load().names, boxes_of(load())) == (["a"], [CAT, DOG])
