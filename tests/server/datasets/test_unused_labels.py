"""What looks like an annotation is served as it was meant, or counted and said."""

import json

import numpy as np
import pytest

from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    boxes_of,
    coco_content,
    encoded,
    noise,
    says,
    voc_object,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
)

BOX = "<bndbox><xmin>8</xmin><ymin>4</ymin><xmax>48</xmax><ymax>24</ymax></bndbox>"
POINTS = [(8, 10), (30, 4), (48, 24)]


def cat(shape):
    return f"<object><name>cat</name>{shape}</object>"


@pytest.mark.parametrize(
    "text",
    [
        f"<outputs><objects>{cat(BOX)}</objects></outputs>",
        f"<object><item><name>cat</name>{BOX}</item></object>",
        f"<object><class>cat</class>{BOX}</object>",
        cat('<bndbox xmin="8" ymin="4" xmax="48" ymax="24"/>'),
        cat(BOX.replace("<bndbox>", "").replace("</bndbox>", "")),
        cat(BOX + "<polygon><x1>0</x1><y1>0</y1></polygon>"),
        cat(f"<polygon>{''.join(f'<pt><x>{x}</x><y>{y}</y></pt>' for x, y in POINTS)}</polygon>"),
        cat(f"<points>{';'.join(f'{x},{y}' for x, y in POINTS)}</points>"),
        cat("<bndbox><x0>8</x0><y0>10</y0><x1>30</x1><y1>4</y1><x2>48</x2><y2>24</y2></bndbox>"),
        cat(BOX) + voc_object(*DOG, extra="<deleted>1</deleted>"),
    ],
)
def test_dialects_of_voc(root, load, text):
    write_voc(root, text)
    assert boxes_of(load()) == [CAT]


def test_objects_within_an_object_and_names_in_turn(root, load):
    write_voc(root, cat(BOX + voc_object(*DOG)))
    write_voc(root, (cat(BOX) + voc_object(*DOG)).replace("</object><object>", ""), name="b")
    dataset = load()
    assert boxes_of(dataset, 0) == boxes_of(dataset, 1) == [CAT, DOG]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (cat(f"{BOX}<part><name>head</name>{BOX}</part>"), "part"),
        (cat(BOX) + f"<region>{BOX}</region>", "region"),
    ],
)
def test_boxes_that_are_no_objects_are_counted(root, load, caplog, text, place):
    write_voc(root, text)
    assert boxes_of(load()) == [CAT]
    assert says(caplog.text, f"<{place}> left unused", "a.xml")


def test_an_object_without_a_shape(root, refusal):
    write_voc(root, cat("<circle>3</circle>"))
    assert says(refusal(), "a.xml", "no <bndbox>", "circle")


def test_annotations_that_no_list_names(root, load, caplog):
    for name in "abc":
        write_voc(root, CAT, name=name)
    write(root / "ImageSets/Main/train.txt", "a")
    write(root / "ImageSets/Main/val.txt", "b")
    assert load().names == ["a"]
    assert says(caplog.text, "no list names", "dropped, 1 label file", "c.xml")


def test_fractions_in_place_of_pixels(root, load, refusal, caplog):
    write_voc(root, ("cat", 0.1, 0.1, 0.6, 0.6))
    assert boxes_of(load()) == [CAT]
    assert "taken as fractions" in caplog.text
    write_voc(root, DOG, name="b")
    assert says(refusal(), "a.xml", "fractions")


@pytest.mark.parametrize(
    ("change", "difficult"),
    [
        ({"bbox": [20, 10, 60, 30], "bbox_mode": "BoxMode.XYXY_ABS"}, False),
        ({"bbox_mode": 1, "ignore": "0", "area": float("nan")}, False),
        ({"ignore": True}, True),
        ({"difficult": 1}, True),
        ({"attributes": {"difficult": True, "angle": "front"}}, True),
    ],
)
def test_fields_beside_a_bbox(root, load, change, difficult):
    content = coco_content()
    content["annotations"][1] |= change
    write_coco(root, content)
    dataset = load()
    assert (boxes_of(dataset, 1), dataset.boxes.difficult.tolist()) == ([DOG], [False, difficult])


@pytest.mark.parametrize("change", [{"bbox_mode": 4}, {"rotation": 30}])
def test_a_bbox_of_another_kind(root, refusal, change):
    content = coco_content()
    content["annotations"][1] |= change
    write_coco(root, content)
    assert says(refusal(), "annotation 2", next(iter(change))[:5])


def test_boxes_under_another_key(root, load, caplog):
    write_coco(root, coco_content() | {"ignore_regions": [{"image_id": 7, "bbox": [1, 1, 5, 5]}]})
    assert len(load().boxes.labels) == 2
    assert says(caplog.text, "outside the annotations left unused", "instances_train2017.json")


def test_a_caffe_json_with_its_boxes_under_another_key(root, load, refusal):
    write_image(root / "a.jpg")
    listed = write(root / "list.txt", "a.jpg;a.json")
    write(root / "a.json", json.dumps({"annotations": [{"category_id": "cat", "bbox": [8, 4, 40, 20]}]}))
    assert boxes_of(load(listed)) == [CAT]
    write(root / "a.json", json.dumps({"shapes": [{"label": "cat"}]}))
    assert says(refusal(listed), "a.json", "'shapes'")


@pytest.mark.parametrize(
    "points",
    [
        "0.2 0.2 0.5 0.2 0.35 0.35 0.25 0.5 0.45 0.5",
        "0.2 0.2 2 0.5 0.2 1 0 0 0",
        "0.2 0.2 1 0.5 0.2 1",
        "0.2 0.2 0 0 0.5 0.4",
        "0.2 0.2 -1 -1",
    ],
)
def test_keypoints_are_no_polygon(root, load, points):
    write_yolo(root, f"{CAT_ROW.strip()} {points}")
    assert boxes_of(load()) == [CAT]
    assert set(load().kinds) == {"keypoints"}


def test_rows_that_could_be_either_need_the_option(root, load, refusal):
    write_yolo(root, "0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.5")
    assert says(refusal(), "a.txt", "long_rows")
    assert boxes_of(load(long_rows="polygons")) == [("cat", 32, 16, 48, 24)]
    assert boxes_of(load(long_rows="keypoints")) == [("cat", 8, 8, 56, 24)]


def test_no_rotated_rectangle_is_taken_for_keypoints(root, load):
    """Alone in a dataset, so that the other rows cannot help."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        turn = np.exp(1j * rng.uniform(0, 2 * np.pi))
        sides = rng.uniform(0.02, 0.12, 2) * [[1, 1], [1, -1], [-1, -1], [-1, 1]]
        corners = complex(*rng.uniform(0.25, 0.55, 2)) + turn * (sides[:, 0] + 1j * sides[:, 1])
        write_yolo(root, "0 " + " ".join(f"{corner.real} {corner.imag}" for corner in corners))
        bounds = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
        np.testing.assert_allclose(load().boxes.corners[0], bounds, atol=1e-6)


@pytest.mark.parametrize(
    "row", ["0,0.35,0.35,0.5,0.5", "0; 0.35; 0.35; 0.5; 0.5;", "0, 0.35, 0.35, 0.5, 0.5"]
)
@pytest.mark.parametrize("name", ["a.TXT", "a.jpg.txt"])
def test_label_files_as_other_tools_write_them(root, load, row, name):
    file = write_yolo(root, row)
    file.rename(file.with_name(name))
    assert boxes_of(load()) == [CAT]


@pytest.mark.parametrize("stray", ["labels/train/gone.txt", "labels/train/night/a.txt"])
def test_a_label_file_without_an_image_is_counted(root, load, caplog, stray):
    write_yolo(root, CAT_ROW)
    write_yolo(root, CAT_ROW, "b", split="val")
    write(root / stray, CAT_ROW)
    assert load().names == load(labels=root / "labels").names == ["train/a"]
    assert sum(says(line, "left unused", "dropped, 1 label file", stray) for line in caplog.messages) == 2


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_dota_rows_without_a_yaml(root, load, caplog, line_end):
    write_image(root / "images/a.png")
    write(
        root / "labelTxt/a.txt",
        line_end.join(["imagesource:GoogleEarth", "gsd:0.1", "8 10 30 4 48 20 20 24 cat 1", ""]),
    )
    dataset = load()
    assert (boxes_of(dataset), dataset.boxes.difficult.tolist()) == ([CAT], [True])
    assert "served as their bounds" in caplog.text


def test_the_exif_option_against_a_declared_size(root, load, refusal):
    image = encoded(noise(), "JPEG", orientation=6)
    write_voc(root, ("cat", 1, 2, 30, 39), image=image, size=(40, 80))
    assert says(refusal(exif="displayed"), "a.xml", "80x40", "40x80", "boxes_refer_to")
    assert load(exif="displayed", boxes_refer_to="image").sizes.tolist() == [[80, 40]]
    assert load(exif="displayed", boxes_refer_to="declared").sizes.tolist() == [[40, 80]]
    write_voc(root, ("cat", 1, 2, 30, 70), image=image, size=(40, 80))  # fits only the turned picture
    assert boxes_of(load(exif="displayed")) == [("cat", 1, 2, 30, 70)]
