"""The figures are those of the samples' SOURCES.md."""

import json
import shutil
from collections import Counter

import cv2
import numpy as np
import pytest

from tests.server.datasets.helpers import boxes_of, sample_of, write, write_image


def class_counts(dataset):
    return Counter(dataset.classes[label] for label in dataset.boxes.labels)


def sorted_boxes(dataset):
    rows = [
        (name.rpartition("/")[2], *box)
        for index, name in enumerate(dataset.names)
        for box in boxes_of(dataset, index, digits=9)
    ]
    rows.sort(key=lambda row: (*row[:2], *map(round, row[2:])))
    return [row[:2] for row in rows], np.array([row[2:] for row in rows])


@pytest.mark.parametrize(
    "form", ["pascalvoc_format", "imagenet_format", "coco_format_v1", "coco_format_v2", "yolo_format"]
)
def test_voc100s_five_forms_agree(real_samples, load, form):
    images, labels = real_samples / "voc100/images", real_samples / "voc100/gts"
    dataset = load(images, labels=labels / form)
    names, corners = sorted_boxes(dataset)
    voc_names, voc_corners = sorted_boxes(load(images, labels=labels / "pascalvoc_format"))
    assert (len(dataset.names), len(names)) == (100, 273)
    assert names == voc_names
    assert np.abs(corners - voc_corners.round()).max() < 0.001
    assert corners.round().sum(axis=0).tolist() == [43920, 34405, 85597, 79315]
    assert dataset.boxes.difficult.sum() == (38 if form == "pascalvoc_format" else 0)
    counts = [count for _, count in sorted(class_counts(dataset).items())]
    assert counts == [15, 14, 6, 11, 13, 6, 14, 5, 15, 14, 7, 8, 7, 5, 91, 7, 10, 10, 6, 9]


@pytest.mark.parametrize(
    ("folder", "labels", "fingerprint"),
    [
        ("bccd3", None, "b84d6c65173baab8"),
        ("coco16", None, "296d34b956738eb7"),
        ("flyingchairs", None, "6bf646f712c599d8"),
        ("flyingthings3d", None, "c6ac988dd4507386"),
        ("kitti2015_stereo", None, "9e0bdb2efc614941"),
        ("kitti_flow", None, "99e4da9566d7973f"),
        ("middlebury_stereo", None, "8103973e1ef3437e"),
        ("raccoon4", None, "dbe0b54ac4cc52a2"),
        ("yolo3", None, "bc532aceae48bebf"),
        ("voc100/images", "voc100/gts/coco_format_v1", "c5aaa4316d783381"),
        ("voc100/images", "voc100/gts/coco_format_v2", "c533415346221a50"),
        ("voc100/images", "voc100/gts/imagenet_format", "c424c72591ae984d"),
        ("voc100/images", "voc100/gts/pascalvoc_format", "2ceced80fc94e397"),
        ("voc100/images", "voc100/gts/yolo_format", "02e2ed304fdd47fc"),
    ],
)
def test_fingerprints_are_those_of_the_first_release(real_samples, load, folder, labels, fingerprint):
    assert (
        load(real_samples / folder, labels=labels and real_samples / labels).fingerprint[:16] == fingerprint
    )


def test_coco16s_masks(real_samples, load):
    dataset = load(real_samples / "coco16")
    masks, content = (
        dataset.column("masks"),
        json.loads(next((real_samples / "coco16").glob("*.json")).read_text()),
    )
    (crowd,) = (each["segmentation"] for each in content["annotations"] if each["iscrowd"])
    assert (masks.runs.tolist(), masks.run_sizes[dataset.crowds].tolist()) == (
        crowd["counts"],
        [crowd["size"]],
    )
    starts = masks.point_offsets[masks.polygon_offsets[:-1][~dataset.crowds]]
    bounds = np.hstack([np.minimum.reduceat(masks.points, starts), np.maximum.reduceat(masks.points, starts)])
    assert np.abs(bounds - dataset.boxes.corners[~dataset.crowds]).max() < 0.005


def test_coco16(real_samples, load):
    dataset = load(real_samples / "coco16")
    counts = class_counts(dataset)
    assert (len(dataset.names), counts.total(), len(counts), len(dataset.classes)) == (16, 197, 37, 81)
    assert counts.most_common(3) == [("person", 33), ("bottle", 20), ("cup", 14)]
    assert dataset.boxes.difficult.sum() == 1
    assert ("person", 0, 35, 481, 185) in boxes_of(dataset, dataset.source_ids.index("184613"))


def test_yolo3_boxes_and_polygons(real_samples, root, load):
    boxes = load(real_samples / "yolo3")
    assert (boxes.boxes.labels - 1).tolist() == [58, 75, 4, 42, 55]
    # The polygons are numbered by COCO's category ids, which config.yaml does not name.
    shutil.copytree(real_samples / "yolo3/images", root / "images")
    polygons = load(labels=real_samples / "yolo3/labels_polygon")
    assert np.abs(polygons.boxes.corners - boxes.boxes.corners).max().round(3) <= 0.006


def test_raccoon4_with_its_grey_jpegs(real_samples, load):
    dataset = load(real_samples / "raccoon4")
    assert class_counts(dataset) == {"raccoon": 5}
    assert [sample_of(dataset, index).images[0].shape[2] for index in range(4)] == [3] * 4


def test_bccd3_loses_its_two_points(real_samples, load):
    assert class_counts(load(real_samples / "bccd3")) == {"RBC": 39, "WBC": 3, "Platelets": 2}


def assert_figures(truth, valid, lowest, highest, mean):
    known = truth[:, ~np.isnan(truth[0])].astype(float)
    assert known.shape[1] == valid
    found = [known.min(axis=1), known.max(axis=1), known.mean(axis=1)]
    np.testing.assert_allclose(found, np.reshape([lowest, highest, mean], (3, -1)), rtol=0, atol=5.1e-5)


@pytest.mark.parametrize(
    ("folder", "figures", "warp_error"),
    [
        ("flyingthings3d", (960 * 540, 1.2064, 130.3646, 62.6111), 7.2),
        ("kitti2015_stereo", (55_068, 4.8711, 65.7383, 31.0944), 11.4),
        ("middlebury_stereo", (360_593, 9.1776, 62.8773, 36.4316), 9.4),
        ("kitti_flow", (75_453, (-184.25, -7.1719), (74.6094, 53.2656), (-29.8573, 14.9843)), 16.4),
        ("flyingchairs", (512 * 384, (-75.6562, -28.7188), (38.0312, 29.0938), (-1.0448, -1.9141)), 9.4),
    ],
)
def test_stereo_and_flow(real_samples, load, folder, figures, warp_error):
    sample = sample_of(load(real_samples / folder))
    assert_figures(sample.truth, *figures)
    rows, columns = np.indices(sample.truth.shape[1:], np.float32)
    x, y = (
        (columns - sample.truth[0], rows)
        if len(sample.truth) == 1
        else sample.truth + np.stack([columns, rows])
    )
    inside = (x >= 0) & (x <= columns.max()) & (y >= 0) & (y <= rows.max())
    warped = cv2.remap(
        sample.images[1].astype(np.float32), np.nan_to_num(x), np.nan_to_num(y), cv2.INTER_LINEAR
    )
    assert np.abs(warped - sample.images[0])[inside].mean() == pytest.approx(warp_error, abs=0.1)


def test_flyingthings_right_view_and_row_order(real_samples, load):
    sample = sample_of(load(real_samples / "flyingthings3d"), right_truth=True)
    assert_figures(sample.labels["right_disparity"], 960 * 540, 1.2334, 130.3641, 65.1883)
    assert sample.truth[0, [0, -1], 0].tolist() == np.float32([17.674603, 69.82109]).tolist()


def test_middlebury_flow(real_samples, root, load):
    write_image(root / "frame.bmp", size=(388, 584))  # the sample has no images
    pairs = write(root / "pairs.txt", f"frame.bmp frame.bmp {real_samples}/middlebury_flow/flow_gt.flo")
    figures = 222_970, (-4.5757, -2.5753), (2.5754, 2.9192), (0.0641, -0.1161)
    assert_figures(sample_of(load(pairs)).truth, *figures)
