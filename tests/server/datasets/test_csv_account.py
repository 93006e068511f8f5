"""What the CSV reader asks about and leaves out, and that it reads a file in blocks."""

import random

import pytest

from augfeed_server.datasets.formats import packed_boxes, parsing
from tests.server.datasets.helpers import CAT, DOG, boxes_of, says, write, write_image
from tests.server.datasets.test_coco_account import amounts, index_of

BOX = "xmin,ymin,xmax,ymax"


def with_column(root, name, values):
    write_image(root / "a.jpg")
    rows = "".join(f"a.jpg,{8 + at},4,48,24,{value}\n" for at, value in enumerate(values))
    write(root / "boxes.csv", f"image,{BOX},{name}\n{rows}")


@pytest.mark.parametrize(("name", "values"), [("animal", ["cat", "dog"]), ("Art", ["3", "1", "3"])])
def test_a_column_that_looks_like_the_class_is_asked_about(root, load, refusal, name, values):
    with_column(root, name, values)
    assert says(refusal(), "boxes.csv", repr(name), "option columns")
    assert load(columns=f"image,{BOX},class").classes[1:] == sorted(set(values))
    assert load(columns=f"image,{BOX},{name}").classes[1:] == ["object"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Target", [1, 1]),
        ("source", ["usask", "inrae"]),
        ("occluded", [0, 1]),
        ("checked", [True, False]),
        ("row", [0, 1, 2, 3]),
        ("sharpness", [0.25, 0.5]),
    ],
)
def test_a_table_without_a_class_is_served(root, load, name, values):
    with_column(root, name, values)
    assert load().classes[1:] == ["object"]


def test_the_books_hold_every_row(root):
    for name in "abcd":
        write_image(root / f"{name}.jpg")
    rows = ["train,a", "train,a", "train,b", "val,c", ",d"]
    text = "".join(f"{row}.jpg,cat,{at},4,48,24\n" for at, row in enumerate(rows))
    write(root / "boxes.csv", f"split,image,class,{BOX}\n{text}train,b.jpg,cat,8,four,48,24\n")
    index = index_of(root, faulty_samples="skip")
    dropped = {"faulty-sample": 2, "unlisted-image": 1}
    assert index.books["object"] == {"found": 6, "served": 2, "other_splits": 1, "dropped": dropped}
    assert amounts(index) == {"faulty-sample": 1, "unlisted-image": 1}
    assert (index.books["image"]["found"], index.books["image"]["other_splits"]) == (4, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_of_many_blocks_and_pages(root, load, refusal, monkeypatch, encoding):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 7)
    monkeypatch.setattr(packed_boxes, "_PAGE_ROWS", 20)
    rng = random.Random(0)
    rows = [(rng.choice("abcdefg"), rng.choice([CAT, DOG])) for _ in range(100)]
    for name in "abcdefg":
        write_image(root / f"train/{name}.jpg")
    write(root / "class-descriptions.csv", "/m/cat,cat\n/m/dog,dog\n")
    text = "ImageID,LabelName,left,top,w,h,note\r\n" + "".join(
        f'{image},/m/{box[0]},{box[1]},{box[2]},40,20,"caf\u00e9\r\n"\r\n' for image, box in rows
    )
    file = write(root / "train.csv", text, encoding)
    dataset = load()
    assert sorted(dataset.names) == list("abcdefg")
    for at, name in enumerate(dataset.names):
        assert boxes_of(dataset, at) == [box for image, box in rows if image == name]
    write(file, text + "a,/m/cat,8,four,40,20,", encoding)
    assert says(refusal(), "line 202", "four")
