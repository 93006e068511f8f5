"""What the COCO reader repairs, guesses and leaves out, and that its books add up."""

import json
import random
import tracemalloc
import zipfile
from collections import Counter

import pytest

from augfeed_server.datasets import Source
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats import parsing
from augfeed_server.datasets.opening import Purpose, index_source
from tests.server.datasets.helpers import (
    CAT,
    DOG,
    HEIGHT,
    WIDTH,
    boxes_of,
    coco_content,
    says,
    write,
    write_coco,
    write_image,
)

TRIANGLE = [8, 4, 48, 4, 28, 24]
RUNS = {"size": [HEIGHT, WIDTH], "counts": [324, 20, 1540, 1, 1315]}  # both have CAT's bounds
PAINTED = {"segmentation": RUNS, "iscrowd": 1}
CVAT = {"attributes": {"occluded": False}}


def index_of(root, training=True, **options):
    return index_source(Source(root, options=options), Purpose(("detection",), training), Disk())


def amounts(index):
    found = Counter()
    for problem in index.problems:
        found[str(problem.code)] += problem.amount
    return found


def cats(*changes):
    content = coco_content()
    return content | {"annotations": [content["annotations"][0] | change for change in changes]}


@pytest.mark.parametrize("shape", [[TRIANGLE], RUNS])
@pytest.mark.parametrize("bbox", [[0] * 4, [-1] * 4, [None] * 4, [float("nan")] * 4, [8, 4, 40, 0], None])
def test_a_placeholder_beside_a_mask(root, load, bbox, shape):
    write_coco(root, cats({"bbox": bbox, "segmentation": shape}))
    assert boxes_of(load()) == [CAT]
    assert amounts(index_of(root)) == {"box-from-shape": 1}


def test_a_flat_box_beside_a_flat_polygon_is_dropped(root):
    write_coco(root, cats({}, {"bbox": [8, 4, 2, 0], "segmentation": [[8, 4, 9, 4, 10, 4]]}))
    assert index_of(root).books["object"]["dropped"] == {"box-without-area": 1}


@pytest.mark.parametrize(
    ("bbox", "keypoints", "corners"),
    [
        ([20, 30, 0, 0], [20, 30, 2, 0, 0, 0], (16, 26, 24, 34)),
        ([], [20, 30, 2, 50, 10, 1], (16, 6, 54, 34)),
        ([79, 1, 0, 0], [79, 1, 2, 0, 0, 0], (75, 0, 80, 5)),
    ],
)
def test_keypoints_without_a_box_get_one(root, load, bbox, keypoints, corners):
    write_coco(root, cats({"bbox": bbox, "keypoints": keypoints}))
    dataset = load()
    assert boxes_of(dataset) == [("cat", *corners)]
    assert (dataset.column("keypoints").points[0] * [WIDTH, HEIGHT, 1]).round(3).ravel().tolist() == keypoints
    assert amounts(index_of(root)) == {"box-from-shape": 1}


@pytest.mark.parametrize(
    ("annotations", "crowds"),
    [
        ([PAINTED | CVAT], [False]),
        ([CVAT, CVAT, PAINTED | CVAT, CVAT | {"iscrowd": 1}], [False, False, False, True]),
        ([{}, PAINTED | {"attributes": {"occluded": False, "is_crowd": True}}], [False, True]),
        ([PAINTED, PAINTED, PAINTED, {}], [False] * 4),
        ([{}, {}, {}, PAINTED, PAINTED, PAINTED], [False] * 3 + [True] * 3),
    ],
)
def test_masks_that_a_tool_has_marked_as_crowds(root, annotations, crowds):
    write_coco(root, cats(*annotations))
    index, marked = index_of(root), [bool(each.get("iscrowd")) for each in annotations]
    assert index.crowds.tolist() == index.boxes.difficult.tolist() == crowds
    assert amounts(index)["crowd-marks"] == sum(marked) - sum(crowds)
    assert index_of(root, crowds="marked").crowds.tolist() == marked
    assert not index_of(root, crowds="none").crowds.any()


def test_crowd_marks_mean_the_same_in_all_splits(root, load):
    write_coco(root, cats(PAINTED, PAINTED, PAINTED))
    write_coco(root, cats({}, {}, PAINTED), "val2017")
    assert not load(training=False).crowds.any()


def corners(count, **fields):
    return cats(*({"bbox": [40, 10, 60 + at / 10, 30]} | fields for at in range(count)))


def test_corners_are_taken_on_decisive_evidence_for_all_splits(root, load):
    write_coco(root, corners(20))
    write_coco(root, cats({"bbox": [8, 4, 48, 24]}), "val2017")
    assert boxes_of(load())[0] == ("cat", 40, 10, 60, 30)
    assert boxes_of(load(training=False)) == [CAT]
    assert amounts(index_of(root)) == {"box-format": 1}


def test_corners_are_asked_about_on_less(root, load, refusal):
    write_coco(root, corners(3))
    assert says(refusal(), "better as two corners", "box_format=xyxy")
    assert boxes_of(load(box_format="xyxy"))[0] == ("cat", 40, 10, 60, 30)
    write_coco(root, coco_content())
    write_coco(root, corners(20), "val2017")
    assert "box_format=xyxy" in refusal(training=False)


def test_an_ignored_image_is_left_out_with_its_objects(root, load):
    content = cats({}, {"image_id": 8}, {"image_id": 8})
    content["images"][1]["ignore"] = 1
    write_coco(root, content)
    index = index_of(root)
    assert (index.names, amounts(index)) == (["a"], {"ignored-image": 1})
    assert index.books["object"]["dropped"] == {"ignored-image": 2}
    assert index.books["image"]["found"] == 2


def test_an_image_under_two_ids(root, load, refusal):
    content = coco_content()
    content["images"][1]["file_name"] = "a.jpg"
    write_coco(root, content)
    (root / "train2017/b.jpg").unlink()
    assert (load().names, boxes_of(load())) == (["a"], [CAT, DOG])
    assert "partial-image" in refusal(training=False)


def test_an_empty_list_of_annotations_is_refused_but_none_is_not(root, load, refusal):
    content = cats()
    content["images"].append({"id": 9, "file_name": "c.jpg"})
    write_image(root / "train2017/c.jpg")
    write_coco(root, content)
    assert "no-objects" in refusal()
    del content["annotations"]
    write_coco(root, content)
    assert len(load().names) == 3
    write_coco(root, content | {"annotation": coco_content()["annotations"]})
    assert "no list of annotations" in refusal()


@pytest.mark.parametrize(
    ("served", "other"),
    [
        ("instances_train2017", "person_keypoints_train2017"),
        ("instances_train2017", "labels_train2017"),
        ("train2017", "fixed"),
        ("train", "train_2"),
    ],
)
def test_a_second_file_of_the_split_is_reported(root, served, other):
    file = write_coco(root, coco_content())
    file = file.rename(file.with_stem(served))
    write(file.with_stem(other), file.read_bytes())
    write(file.with_stem("captions_train2017"), '{"info": 1}')
    (problem,) = (each for each in index_of(root).problems if str(each.code) == "other-label-file")
    assert problem.file == str(file.with_stem(other))


def test_the_books_hold_every_annotation(root):
    strays = [{"image_id": 99}] * 3
    write_coco(root, cats({}, {"category_id": 5}, {"image_id": 8}, {"image_id": 8, "bbox": [1]}, *strays))
    books = index_of(root, faulty_samples="skip", unknown_classes="skip").books
    dropped = {"unknown-class": 1, "faulty-sample": 5}
    assert books["object"] == {"found": 7, "served": 1, "other_splits": 0, "dropped": dropped}
    assert (books["image"]["found"], books["image"]["served"]) == (2, 1)


def many(count):
    rng = random.Random(0)
    boxes = [
        (rng.choice([7, 8]), rng.randrange(30), rng.randrange(20), rng.randint(1, 2)) for _ in range(count)
    ]
    annotations = [
        {"image_id": image, "category_id": category, "bbox": [x, y, 9, 9], "id": at}
        | {"segmentation": [[x, y, x + 9, y, x, y + 9]]}
        for at, (image, x, y, category) in enumerate(boxes)
    ]
    expected = [
        [
            (("cat", "dog")[category - 1], x, y, x + 9, y + 9)
            for image, x, y, category in boxes
            if image == own
        ]
        for own in (7, 8)
    ]
    return coco_content() | {"annotations": annotations}, expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("seed", range(4))
def test_a_file_of_many_pieces_in_any_order(root, load, refusal, monkeypatch, seed, encoding):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 100)
    content, expected = many(50)
    content["annotations"][20]["area"] = float("nan")
    content = dict(random.Random(seed).sample(list(content.items()), 3))
    file = write(write_coco(root, content), json.dumps(content, indent=seed or None), encoding)
    with zipfile.ZipFile(root.parent / "set.zip", "w", zipfile.ZIP_DEFLATED * (seed % 2)) as archive:
        for member in root.rglob("*.*"):
            archive.write(member, member.relative_to(root))
    for dataset in (load(), load(root.parent / "set.zip")):
        assert [boxes_of(dataset, 0), boxes_of(dataset, 1)] == expected
        assert (dataset.column("masks").points[::3] == dataset.boxes.corners[:, :2]).all()
    content["annotations"][40]["category_id"] = 3
    write(file, json.dumps(content))
    assert says(refusal(), "annotation 41 (id 40)", "'3' is not among")
    content["annotations"][45] = "box"
    write(file, json.dumps(content))
    assert says(refusal(), "not COCO's JSON", "$.annotations[45]")


def test_the_file_is_never_in_memory_whole(root, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 1 << 14)
    file = write_coco(root, cats(*[{"segmentation": [TRIANGLE * 200]}] * 1000))
    index_of(root)  # imports and compiles
    tracemalloc.start()
    index = index_of(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(index.boxes.labels) == 1000
    assert peak < file.stat().st_size / 4
