"""The same oriented boxes in each format that has them."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from augfeed_server.datasets import DatasetError, Source
from tests.server.datasets.conversions import cvat_box
from tests.server.datasets.helpers import (
    CAT,
    boxes_of,
    coco_content,
    says,
    voc_object,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_yolo,
)
from tests.server.datasets.test_account import amounts
from tests.server.datasets.test_cvat import image as cvat_image
from tests.server.datasets.test_cvat import write_cvat

# A box of 30 x 10 about (30, 20), turned clockwise so that its long side goes 4 right for each 3 down.
TURN = math.atan2(3, 4)
SHIP = np.array([[21, 7], [45, 25], [39, 33], [15, 15]])
UPRIGHT = np.array([[8, 4], [48, 4], [48, 24], [8, 24]])  # CAT
SIZE = [80, 40]


def row(corners, size=SIZE):
    return " ".join(f"{value:.6f}" for value in np.divide(corners, size).ravel())


def yolo(root):
    write_yolo(root, f"1 {row(SHIP)}\n0 {row(UPRIGHT)}\n")


def ultralytics(root):
    rows = [[label, *(corners / SIZE).ravel()] for label, corners in ((1, SHIP), (0, UPRIGHT))]
    about = {"type": "dataset", "class_names": {"0": "cat", "1": "dog"}}
    image = {"type": "image", "file": "a.jpg", "split": "train", "annotations": {"obb": rows}}
    write_image(root / "images/train/a.jpg")
    write(root / "set.ndjson", f"{json.dumps(about)}\n{json.dumps(image)}\n")


def dota(root):
    write_image(root / "train/images/a.png")
    rows = ["imagesource:GoogleEarth", "gsd:0.14", f"{row(SHIP, 1)} dog 0", f"{row(UPRIGHT, 1)} cat 0"]
    write(root / "train/labelTxt/a.txt", "\r\n".join(rows))


def robndbox(**changes):
    values = {"cx": 30, "cy": 20, "w": 30, "h": 10, "angle": TURN} | changes
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    return f"<object><type>robndbox</type><name>dog</name><robndbox>{box}</robndbox></object>"


def rolabelimg(root, ship=None):
    write_image(root / "a.jpg")
    write(root / "a.xml", voc_xml(ship or robndbox(), CAT))


def cvat_voc(root):
    def rotation(degrees):
        return (
            f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
        )

    write_image(root / "a.jpg")
    ship = voc_object("dog", 15, 15, 45, 25, rotation(math.degrees(TURN)))
    write(root / "a.xml", voc_xml(ship, voc_object(*CAT, rotation(0.0))))


def cvat(root):
    write_image(root / "images/a.jpg")
    ship = cvat_box("dog", 15, 15, 45, 25, f'rotation="{math.degrees(TURN)}"')
    write_cvat(root, cvat_image("a.jpg", ship, cvat_box(*CAT, 'rotation="0.00"')))


def cvat_coco(root, **changes):
    content, attributes = coco_content(), {"occluded": False, "rotation": math.degrees(TURN)}
    ship = {"id": 2, "image_id": 7, "category_id": 2, "bbox": [15, 15, 30, 10], "segmentation": []}
    cat = content["annotations"][0] | {"attributes": attributes | {"rotation": 0.0}}
    write_coco(root, content | {"annotations": [ship | {"attributes": attributes} | changes, cat]})


def closed_polygons(root):
    write_yolo(root, f"1 {row([*SHIP, SHIP[0]])}\n0 {row(UPRIGHT)}\n")


WRITERS = [yolo, closed_polygons, ultralytics, dota, rolabelimg, cvat, cvat_voc, cvat_coco]


def corners_of(dataset):
    return dataset.column("oriented_boxes").points * SIZE


@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_gives_the_corners_and_their_bounds(root, load, writer):
    writer(root)
    for dataset in (load(), load()):  # the second has the stored index
        assert boxes_of(dataset) == [("dog", 15, 7, 45, 33), CAT]
        ship, cat = corners_of(dataset)
        assert_allclose(ship, SHIP, atol=1e-3)
        assert np.isnan(cat).all() or np.allclose(cat, UPRIGHT, atol=1e-3)
        assert dataset.indexes[0].books["object"] == {
            "found": 2,
            "served": 2,
            "other_splits": 0,
            "dropped": {},
        }
        (problem,) = dataset.problems_with([])
        assert says(f"{problem.code} {problem.message}", "rotated-box", "oriented_boxes=True")
        assert not dataset.problems_with(["oriented_boxes"])


def test_dotas_classes_may_have_spaces_and_digits(root, load, refusal):
    def write_rows(*tails):
        write(
            root / "labelTxt/a.txt",
            "acquisition dates: 2016\n" + "".join(f"{row(SHIP, 1)} {t}\n" for t in tails),
        )

    write_image(root / "images/a.png")
    write_rows("small vehicle 0", "storage tank", "737 1", "2door 2")
    dataset = load()
    assert [box[0] for box in boxes_of(dataset)] == ["small vehicle", "storage tank", "737", "2door"]
    assert dataset.boxes.difficult.tolist() == [False, False, True, True]
    for tail in ("ship 0.93", "ship 0 17", "0.5"):
        write_rows("ship", tail)
        assert says(refusal(), "line 3", "expected DOTA's four corners")


@pytest.mark.parametrize("change", [{"attributes": {"rotation": 30}}, {"segmentation": [[1, 1, 9, 1, 9, 9]]}])
def test_a_rotation_in_coco_that_is_not_of_cvats_rectangle(root, refusal, change):
    cvat_coco(root, **change)
    assert says(refusal(), "annotation 1", "rotated box")


def test_one_without_area_is_noted(root, load):
    write_yolo(root, f"0 {row(SHIP)}\n0 {row([[10, 10], [22, 19], [34, 28], [14, 13]])}\n")
    dataset = load(long_rows="oriented")
    assert len(corners_of(dataset)) == 2
    assert "without area kept: 1 box" in dataset.problems_with(["oriented_boxes"])[-1].message


def test_they_stay_with_their_boxes_when_others_are_dropped(root, load):
    write_image(root / "a.jpg")
    others = robndbox(w=0), robndbox(cx=300), robndbox().replace("dog", "bird")
    write(root / "a.xml", voc_xml(*others, robndbox()))
    dataset = load(classes=["dog"], unknown_classes="skip")
    assert_allclose(corners_of(dataset), [SHIP], atol=1e-3)
    assert amounts(dataset).items() >= {"box-without-area": 1, "box-outside": 1, "unknown-class": 1}.items()


def test_corners_past_the_edge_are_kept(root, load):
    rolabelimg(root, robndbox(cy=30))
    dataset = load()
    assert boxes_of(dataset)[0] == ("dog", 15, 17, 45, 40)
    assert_allclose(corners_of(dataset)[0], np.add(SHIP, [0, 10]), atol=1e-3)


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [0, 2, 1, 3]])
def test_corners_whose_sides_cross_are_put_in_order(root, load, order):
    dart = [[10, 10], [50, 20], [10, 30], [20, 20]]
    write_yolo(root, f"0 {row(SHIP[order])}\n0 {row(dart)}\n")
    assert_allclose(corners_of(dataset := load(long_rows="oriented")), [SHIP, dart], atol=1e-3)
    assert says(dataset.problems_with(["oriented_boxes"])[0].message, "sides crossed", "1 box")


def test_other_polygons_are_oriented_boxes_only_if_an_option_says_so(root, load):
    write_yolo(root, f"0 {row([*SHIP[:3], [27, 24], SHIP[3]])}\n1 {row(SHIP[::-1] + 1)}\n")
    with pytest.raises(DatasetError, match="has no oriented_boxes"):
        corners_of(load())
    rectangle = corners_of(load(long_rows="oriented"))[0]
    assert_allclose(sorted(rectangle.tolist()), sorted(SHIP.tolist()), atol=1e-3)


def test_a_joined_dataset_without_them_is_said_to_be_upright(root, load):
    yolo(root / "one")
    write_yolo(root / "other", "0 0.35 0.35 0.5 0.5\n", name="b")
    dataset = load(Source(root / "one"), Source(root / "other"))
    assert np.isnan(corners_of(dataset)).all(axis=(1, 2)).tolist() == [False, False, True]
    assert "1 box are served upright" in dataset.problems_with(["oriented_boxes"])[0].message


def test_a_validation_split_may_have_only_upright_ones(root, load):
    yolo(root / "one")
    write_yolo(root / "other", "0 0.35 0.35 0.5 0.5\n", name="b")
    dataset = load(root / "other").numbered_like(load(root / "one"))
    assert "oriented_boxes" in dataset.kinds
    assert np.isnan(corners_of(dataset)).all(axis=(1, 2)).tolist() == [True]


@pytest.mark.parametrize(
    ("ship", "cause"),
    [
        (robndbox(angle=36.87), "looks like degrees"),
        (robndbox(w=-30), "negative"),
        (robndbox(angle="left"), "angle is 'left'"),
        (robndbox().replace("robndbox>", "bndbox>"), "any unit or direction"),
    ],
)
def test_a_rotated_box_that_may_mean_something_else(root, refusal, ship, cause):
    rolabelimg(root, ship)
    assert says(refusal(), "a.xml", "line 2", cause)
