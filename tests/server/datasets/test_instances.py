"""Masks, keypoints and crowds."""

import json
from itertools import pairwise

import pytest
from typer.testing import CliRunner

from augfeed_server.cli import app
from augfeed_server.datasets import DatasetError, Source
from augfeed_server.datasets.labels.keypoint_flips import swaps_by_name
from tests.server.datasets.helpers import (
    CAT_ROW,
    HEIGHT,
    WIDTH,
    coco_content,
    encoded,
    noise,
    says,
    write,
    write_coco,
    write_voc,
    write_yolo,
)

TRIANGLE = [8, 4, 48, 4, 28, 24]
CORNER = [8, 20, 12, 20, 8, 24]
RUNS = [810, 20, 20, 20, 1000, 3, 1327]
PACKED = "Zi0d0d00dn0_OW:"  # RUNS, as pycocotools writes them
FACE = ["nose", "left_eye", "right_eye"]
POINTS = [28, 14, 2, 40, 8, 1, 5, 5, 0]


def coco(root, first=None, second=None, names=None):
    content = coco_content()
    content["annotations"][0].update(first or {})
    content["annotations"][1].update(second or {})
    content["categories"][0]["keypoints"] = names
    write_coco(root, content)
    return content


def polygons(dataset, box):
    """In pixels."""
    masks = dataset.column("masks")
    starts = masks.point_offsets[masks.polygon_offsets[box] : masks.polygon_offsets[box + 1] + 1]
    points = (masks.points * [WIDTH, HEIGHT]).round(3)
    return [points[start:stop].ravel().tolist() for start, stop in pairwise(starts)]


def runs(dataset, box):
    masks = dataset.column("masks")
    return masks.runs[masks.run_offsets[box] : masks.run_offsets[box + 1]].tolist()


def points(dataset, box=0):
    return (dataset.column("keypoints").points[box] * [WIDTH, HEIGHT, 1]).round(3).ravel().tolist()


def asking(call):
    with pytest.raises(DatasetError) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize("counts", [RUNS, PACKED])
def test_polygons_and_both_kinds_of_run_lengths(root, load, counts):
    crowd = {"segmentation": {"size": [HEIGHT, WIDTH], "counts": counts}, "iscrowd": 1}
    coco(root, {"segmentation": [TRIANGLE, CORNER]}, crowd)
    for dataset in (load(), load(), load(max_side=20)):  # the second from the stored index
        assert set(dataset.kinds) == {"masks"}
        assert [polygons(dataset, 0), polygons(dataset, 1)] == [[TRIANGLE, CORNER], []]
        assert [runs(dataset, 0), runs(dataset, 1)] == [[], RUNS]
        assert dataset.column("masks").run_sizes[1].tolist() == [HEIGHT, WIDTH]
        assert dataset.crowds.tolist() == dataset.boxes.difficult.tolist() == [False, True]


@pytest.mark.parametrize(
    "written",
    [
        TRIANGLE,
        [[8, 4], [48, 4], [28, 24]],
        [[[8, 4], [48, 4], [28, 24]]],
        [[1, 2], [], [*map(str, TRIANGLE)]],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_polygons_as_tools_write_them(root, load, written, encoding):
    content = coco(root, {"segmentation": written, "area": float("nan")})
    write(root / "annotations/instances_train2017.json", json.dumps(content, indent=1), encoding)
    assert polygons(load(), 0) == [TRIANGLE]


def test_masks_follow_the_boxes_that_are_kept(root, load, tmp_path):
    content = coco_content()
    content["annotations"] = [
        {"image_id": 8, "category_id": 1, "bbox": [8, 4, 0, 0], "segmentation": [[1, 1, 2, 1, 3, 1]]},
        {"image_id": 7, "category_id": 1, "bbox": [8, 20, 4, 4], "segmentation": [CORNER]},
        {"image_id": 8, "category_id": 9, "bbox": [8, 4, 9, 9], "segmentation": [[1, 1, 3, 3, 1, 3]]},
        {"image_id": 8, "category_id": 2, "bbox": [8, 4, 40, 20], "segmentation": [TRIANGLE]},
    ]
    write_coco(root, content)
    both = load(unknown_classes="skip")
    assert [polygons(both, 0), polygons(both, 1)] == [[CORNER], [TRIANGLE]]
    one = load(unknown_classes="skip", include=write(tmp_path / "keep.txt", "b"))
    assert polygons(one, 0) == [TRIANGLE]


def test_a_turned_photo_has_its_polygons_where_its_boxes_are(root, load):
    coco(root, {"segmentation": [TRIANGLE]})
    write(root / "train2017/a.jpg", encoded(noise(size=(WIDTH, HEIGHT)), "JPEG", orientation=6))
    assert polygons(load(), 0) == [TRIANGLE]


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([[1, 2, 3, 4, 5, 6, 7]], "7 numbers"),
        ([[1, 2, 3, 4, 5, "x"]], "not a list of numbers"),
        ("mask.png", "neither polygons"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 5]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": "b'~'"}, "not COCO's compressed"),
        ({"size": [WIDTH, HEIGHT], "counts": RUNS}, "is 40x80, but its image is 80x40"),
        ({"counts": RUNS}, "a size"),
    ],
)
def test_a_wrong_mask_stops_only_those_who_ask(root, load, segmentation, cause):
    coco(root, {"segmentation": [TRIANGLE]}, {"segmentation": segmentation})
    dataset = load()
    assert says(asking(lambda: dataset.column("masks")), "instances_train2017.json", cause)
    lenient = load(faulty_samples="skip")
    assert (polygons(lenient, 0), polygons(lenient, 1), runs(lenient, 1)) == ([TRIANGLE], [], [])


def test_missing_and_stray_masks_are_said(root, load, caplog):
    coco(root, {"segmentation": [[0.1, 0.1, 0.6, 0.1, 0.35, 0.6]]})
    dataset = load()
    assert "mask" not in caplog.text.replace(str(root), "")
    with pytest.raises(DatasetError, match=r"far outside its box.*accept=mask-outside-box"):
        dataset.column("masks")
    load(accept="mask-outside-box").column("masks")
    assert says(caplog.text, "box without a mask", "far outside its box")


def test_a_dataset_without_any_says_so(root, load):
    coco(root, {"segmentation": [], "keypoints": [0, 0, 0]}, {"segmentation": [[]]}, FACE)
    dataset = load()
    assert not dataset.kinds
    assert "has no masks" in asking(lambda: dataset.column("masks"))


def test_labels_that_changed_before_the_first_ask_are_refused(root, load):
    coco(root, {"segmentation": [TRIANGLE]})
    dataset = load()
    coco(root, {"segmentation": [CORNER], "bbox": [8, 20, 4, 4]})
    assert "changed" in asking(lambda: dataset.column("masks"))


def test_the_digest_covers_what_the_fingerprint_does_not(root, load):
    seen = []
    for first in ({"difficult": 1}, {"iscrowd": 1}, {"iscrowd": 1, "segmentation": [CORNER]}):
        coco(root, {"segmentation": [TRIANGLE]} | first)
        dataset = load()
        seen.append((dataset.fingerprint, dataset.digest(), dataset.digest(["masks"])))
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [1, 2, 3]


def test_keypoints_of_coco(root, load):
    coco(root, {"keypoints": POINTS}, names=FACE)
    (root / "annotations/instances_train2017.json").rename(
        root / "annotations/person_keypoints_train2017.json"
    )
    dataset = load()
    assert points(dataset) == [28, 14, 2, 40, 8, 1, 0, 0, 0]
    assert points(dataset, 1) == [0] * 9
    assert dataset.column("keypoints").flipped.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("names", "swaps"),
    [
        (["RShoulder", "Neck", "LShoulder"], [2, 1, 0]),
        (["eye_l", "eye_r", "tail"], [1, 0, 2]),
        (["top-left", "top-right", "Bottom Right", "Bottom Left"], [1, 0, 3, 2]),
        (["lefteye", "righteye"], [1, 0]),
        (["centre"], [0]),
        (["1", "2", "3"], None),
        (["links", "rechts"], None),
        (["left_eye", "right_eye", "left_ear"], None),
    ],
)
def test_sides_are_told_from_names(names, swaps):
    assert swaps_by_name(names) == swaps


def test_unknown_sides_are_said_and_can_be_given(root, load, refusal, caplog):
    coco(root, {"keypoints": POINTS}, names=["1", "2", "3"])
    assert load().column("keypoints").flipped.tolist() == [-1] * 3
    assert "flip_idx" in caplog.text
    assert load(flip_idx="2,1,0").column("keypoints").flipped.tolist() == [2, 1, 0]
    assert "has 3 keypoints" in asking(lambda: load(flip_idx=[1, 0]).column("keypoints"))
    assert "flip_idx" in refusal(flip_idx="1,2,0")


def test_polygons_of_yolo(root, load):
    write_yolo(root, "1 0.5 0.5 0.5 0.5\n0 0.1 0.1 0.6 0.1 0.35 0.6\n0 0.1 0.1 0.6 0.1 0.35 0.6\n")
    dataset = load()
    assert [polygons(dataset, 0), polygons(dataset, 1)] == [[], [TRIANGLE]]


@pytest.mark.parametrize(
    ("row", "shape", "second"),
    [
        ("0.35 0.35 2 0.5 0.2 1 0.1 0.1 0", "kpt_shape: [3, 3]", 1),
        ("0.35 0.35 2 0.5 0.2 1 0 0 0", "", 1),
        ("0.35 0.35 0.5 0.2 0 0", "kpt_shape: [3, 2]", 2),
        ("0.35 0.35 0.5 0.2 -1 -1", "", 2),
    ],
)
def test_keypoints_of_yolo(root, load, row, shape, second):
    write_yolo(root, f"{CAT_ROW.strip()} {row}")
    write(root / "data.yaml", f"train: images/train\nnames: [cat]\n{shape}\nflip_idx: [0, 2, 1]")
    dataset = load()
    assert points(dataset) == [28, 14, 2, 40, 8, second, 0, 0, 0]
    assert dataset.column("keypoints").flipped.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("row", "yaml", "cause"),
    [
        ("0.3 0.3 2", "kpt_shape: [2, 3]", "2 keypoints of 3 values"),
        ("28 14 2 40 8 1", "kpt_shape: [2, 3]", "look like pixels"),
        ("0.3 0.3 2 0.4 0.4 2", "kpt_shape: [2, 3]\nflip_idx: [0, 2, 1]", "flip_idx"),
    ],
)
def test_wrong_keypoints_of_yolo(root, load, row, yaml, cause):
    write_yolo(root, f"{CAT_ROW.strip()} {row}")
    write(root / "data.yaml", f"train: images/train\nnames: [cat]\n{yaml}")
    assert cause in asking(lambda: load().column("keypoints"))


def test_joined_datasets(root, load, caplog):
    crowd = {"segmentation": {"size": [HEIGHT, WIDTH], "counts": RUNS}}
    coco(root / "one", {"segmentation": [CORNER], "keypoints": POINTS}, crowd, FACE)
    write_voc(root / "two", ("cat", 1, 1, 9, 9, "<difficult>1</difficult>"))
    coco(root / "three", crowd, {"segmentation": [TRIANGLE]})
    dataset = load(*(Source(root / name) for name in ("one", "two", "three")))
    assert [polygons(dataset, box) for box in range(5)] == [[CORNER], [], [], [], [TRIANGLE]]
    assert [runs(dataset, box) for box in range(5)] == [[], RUNS, [], RUNS, []]
    assert says(caplog.text, "VOC has no masks", "1 box")
    assert dataset.column("keypoints").points.any(axis=(1, 2)).tolist() == [True, False, False, False, False]
    assert not dataset.crowds.any()
    coco(root / "three", {"keypoints": POINTS}, names=FACE[::-1])
    assert "cannot join keypoints" in asking(lambda: load(root / "one", root / "three").column("keypoints"))


def test_check_counts_them(root):
    coco(root, {"segmentation": [TRIANGLE], "keypoints": POINTS}, {"segmentation": [TRIANGLE]}, FACE)
    assert says(CliRunner().invoke(app, ["check", str(root)]).stdout, "masks: 2", "keypoints: 1")
    report = json.loads(CliRunner().invoke(app, ["check", str(root), "--json"]).stdout)
    assert (report["masks"], report["keypoints"], report["problems"]) == (2, 1, [])
