"""Masks and keypoints in the formats that list many images. COCO's file of the same objects is the model."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed_server.datasets import DatasetError, Source
from augfeed_server.datasets.inspection import Inspection
from augfeed_server.datasets.opening import Purpose
from tests.server.datasets import conversions
from tests.server.datasets.conversions import CVAT_POSE, cvat_box, cvat_brush, cvat_skeleton
from tests.server.datasets.helpers import (
    CAT,
    HEIGHT,
    WIDTH,
    boxes_of,
    coco_content,
    says,
    write,
    write_coco,
    write_image,
)
from tests.server.datasets.test_conversions import generated
from tests.server.datasets.test_cvat import image

FORMATS = [conversions.cvat, conversions.jsonl, conversions.parquet, conversions.webdataset]
each_format = pytest.mark.parametrize("convert", FORMATS, ids=lambda convert: convert.__name__)


def run_lengths(inside):
    changes = np.flatnonzero(np.diff(inside.T.ravel().astype(int), prepend=0))
    return {"size": list(inside.shape), "counts": np.diff([0, *changes, inside.size]).tolist()}


def with_shapes(picture, random):
    more = []
    for _, x0, y0, x1, y1 in picture.boxes:
        inside = np.zeros((picture.height, picture.width), bool)
        inside[y0:y1, x0:x1] = random.random((y1 - y0, x1 - x0)) < 0.7
        inside[y0, x0] = True
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        halves = [[x0, y0, x, y0, x0, y], [x1, y1, x, y1, x1, y]]
        mask = [halves[:1], halves, run_lengths(inside), None][random.integers(4)]
        keypoints = [x, y, 2, x0 + 0.25, y, 1, *[[0, 0, 0], [x, y1, 2]][random.integers(2)]]
        own = {"segmentation": mask, "keypoints": keypoints if random.random() < 0.8 else None}
        more.append({key: value for key, value in own.items() if value})
    return picture._replace(more=more)


def filled(masks, row, height, width):
    """A pixel is inside a polygon if a ray from near its centre crosses an odd number of edges."""
    if len(runs := masks.runs[slice(*masks.run_offsets[row : row + 2])]):
        return (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(width, height).T
    inside, (y, x) = np.zeros((height, width), bool), np.mgrid[:height, :width][..., None] + 0.5001
    for polygon in range(*masks.polygon_offsets[row : row + 2]):
        points = masks.points[slice(*masks.point_offsets[polygon : polygon + 2])] * [width, height]
        (x0, y0), (x1, y1) = points.T, np.roll(points, 1, axis=0).T
        is_left = ((x - x0) * (y1 - y0) < (y - y0) * (x1 - x0)) == (y1 > y0)
        inside |= (((y0 > y) != (y1 > y)) & is_left).sum(axis=-1) % 2 == 1
    return inside


def masks_of(dataset):
    column, sizes = dataset.column("masks"), dataset.sizes.repeat(np.diff(dataset.boxes.offsets), axis=0)
    return [filled(column, row, *size) for row, size in enumerate(sizes.tolist())]


def keypoints_of(dataset):
    return (dataset.column("keypoints").points * [WIDTH, HEIGHT, 1]).round(3).tolist()


def assert_same_shapes(ours, theirs, kinds):
    assert ours.kinds == theirs.kinds == kinds
    assert_allclose(ours.boxes.corners, theirs.boxes.corners, atol=1e-6)
    for own, other in zip(masks_of(ours), masks_of(theirs), strict=True):
        assert_array_equal(own, other)


@each_format
def test_shapes_are_those_of_coco_and_the_books_balance(convert, root, load, tmp_path):
    random = np.random.default_rng(1)
    pictures = [with_shapes(picture, random) for picture in generated()]
    convert(root, pictures)
    conversions.coco(tmp_path / "coco", pictures)
    ours, theirs = load(), load(tmp_path / "coco")
    assert_same_shapes(ours, theirs, {"masks", "keypoints"})
    assert_array_equal(ours.column("keypoints").points, theirs.column("keypoints").points)
    assert ours.column("keypoints").flipped.tolist() == ([0, 2, 1] if convert is FORMATS[0] else [-1] * 3)

    inspection = Inspection(Source(root), Purpose(("detection",), training=True))
    objects = [more for picture in pictures for more in picture.more]
    assert inspection.books["object"] == {
        "found": len(objects),
        "served": len(objects),
        "other_splits": 0,
        "dropped": {},
    }
    assert inspection.kind_counts() == {
        kind: sum(key in more for more in objects)
        for kind, key in [("masks", "segmentation"), ("keypoints", "keypoints")]
    }
    assert not [each for each in inspection.problems if each.is_error or "unused" in each.message]


def coco16(samples):
    content = json.loads((samples / "coco16/instances_train2017_small.json").read_text())
    for each in content["images"]:
        own = [annotation for annotation in content["annotations"] if annotation["image_id"] == each["id"]]
        boxes = [("thing", x, y, x + w, y + h) for x, y, w, h in (annotation["bbox"] for annotation in own)]
        more = [{key: annotation[key] for key in ("segmentation", "id")} for annotation in own]
        data = (samples / "coco16/train_2017_small" / each["file_name"]).read_bytes()
        yield conversions.Picture(each["file_name"][:-4], data, each["height"], each["width"], boxes, more)


@each_format
def test_cocos_published_masks_and_ids(convert, real_samples, root, load):
    convert(root, sorted(coco16(real_samples)))
    ours, theirs = load(), load(real_samples / "coco16")
    ids = [dataset.column("fields.id").values.tolist() for dataset in (ours, theirs)]
    assert sorted(ids[0]) == sorted(ids[1])
    masks, sizes = theirs.column("masks"), theirs.sizes.repeat(np.diff(theirs.boxes.offsets), axis=0)

    def shape(masks, row, size):
        if (
            len(
                starts := masks.point_offsets[masks.polygon_offsets[row] : masks.polygon_offsets[row + 1] + 1]
            )
            > 1
        ):
            return masks.points[starts[0] : starts[-1]]
        return filled(masks, row, *size)

    for row, own in enumerate(map(ids[0].index, ids[1])):
        assert_array_equal(shape(ours.column("masks"), own, sizes[row]), shape(masks, row, sizes[row]))


def write_records(root, *objects, name="train/metadata.jsonl"):
    """Each has CAT's box, and a picture of its own."""
    lines = []
    for at, own in enumerate(objects):
        write_image(root / f"train/{at}.jpg", at)
        item = {"xmin": 8, "ymin": 4, "xmax": 48, "ymax": 24, "label": "cat"} | own
        lines.append(json.dumps({"file_name": f"{at}.jpg", "objects": [item]}))
    return write(root / name, "\n".join(lines))


@pytest.mark.parametrize(
    "written",
    [
        [10, 6, 2, 0, 0, 0, 40, 20, 2],
        [[10, 6, 2], [0, 0, 0], [40, 20, 2]],
        [[10, 6], [-1, -1], [40, 20]],
        [[10, 6], [None, None], [40, 20]],
        [10, 6, 0, 0, 40, 20],
        [{"x": 10, "y": 6}, {"x": 0, "y": 0}, {"x": 40, "y": 20}],
        "[10, 6, 2, 5, 5, 0, 40, 20, 2]",
    ],
)
def test_a_records_keypoints_in_each_usual_form(root, load, written):
    write_records(root, {"keypoints": written}, {"keypoints": []})
    assert keypoints_of(load()) == [[[10, 6, 2], [0, 0, 0], [40, 20, 2]], [[0, 0, 0]] * 3]


@pytest.mark.parametrize(
    ("key", "written"),
    [
        ("segmentation", [8, 4, 48, 4, 48, 24, 8, 24]),
        ("polygon", [[8, 4], [48, 4], [48, 24], [8, 24]]),
        ("Polygons", [[{"x": x, "y": y} for x, y in [(8, 4), (48, 4), (48, 24), (8, 24)]]]),
        ("mask", {"size": [40, 80], "counts": [324, *[20] * 79, 1296]}),
    ],
)
def test_a_records_mask_in_each_usual_form(root, load, key, written):
    write_records(root, {key: written})
    expected = np.zeros((HEIGHT, WIDTH), bool)
    expected[4:24, 8:48] = True
    assert_array_equal(masks_of(load())[0], expected)


@pytest.mark.parametrize(
    ("objects", "kind", "words"),
    [
        ([{"segmentation": [[8, 4, 48, 4, 48]]}], "masks", "line 1, object 1: cannot read its segmentation"),
        ([{"keypoints": [[10, 6, 7]]}], "keypoints", "not a visibility"),
        ([{"keypoints": [[10, 6, 2]]}, {"keypoints": [[10, 6]]}], "keypoints", "write them all alike"),
        ([{"keypoints": [0.2, 0.3, 2]}], "keypoints", "only one is in fractions"),
    ],
)
def test_a_wrong_shape_stops_only_those_who_ask_for_it(root, load, objects, kind, words):
    write_records(root, *objects)
    dataset = load()
    assert boxes_of(dataset) == [CAT]
    with pytest.raises(DatasetError, match=words):
        dataset.column(kind)


def test_a_list_of_shapes_must_be_as_long_as_that_of_boxes(root, load):
    write_image(root / "a.jpg")
    objects = {"bbox": [CAT[1:]] * 2, "label": ["cat", "dog"], "segmentation": [[8, 4, 48, 4, 48, 24]]}
    write(root / "metadata.jsonl", json.dumps({"file_name": "a.jpg", "objects": objects}))
    with pytest.raises(DatasetError, match="its list has 1 items for 2 boxes"):
        load(box_format="xyxy").column("masks")


def test_empty_shapes_and_paths_are_no_masks(root, load, caplog):
    write_records(root, {"segmentation": [[]], "keypoints": [0] * 6}, {"mask": "masks/1.png"})
    assert not load().kinds
    assert "'mask' left unused" in caplog.text


def test_labels_stay_with_their_boxes_when_records_are_gathered_and_classes_left_out(root, load):
    write_image(root / "a.jpg")
    write(root / "classes.txt", "cat\ndog\n")
    box = {"file_name": "a.jpg", "xmin": 8, "ymin": 4, "xmax": 48, "ymax": 24}
    own = [{"label": 0}, {"label": 7, "keypoints": [9, 9, 2]}, {"label": 1, "keypoints": [20, 10, 1]}]
    write(root / "metadata.jsonl", "\n".join(json.dumps(box | each) for each in own))
    assert keypoints_of(load(unknown_classes="skip", first_class=0)) == [[[0, 0, 0]], [[20, 10, 1]]]


def test_cocos_shapes_may_be_numbers_in_strings(root, load):
    content = coco_content()
    content["annotations"][0] |= {"segmentation": [[*"848898"]], "keypoints": [*"000962"]}
    write_coco(root, content)
    assert (load().kinds, keypoints_of(load())[0]) == ({"masks", "keypoints"}, [[0, 0, 0], [9, 6, 2]])


def write_cvat(root, content):
    write_image(root / "a.jpg")
    meta = f"<meta><task><labels>{CVAT_POSE}</labels></task></meta>"
    write(root / "annotations.xml", f"<annotations>{meta}\n{content}</annotations>")


def test_cvats_ellipses_and_groups_of_outlines(root, load):
    brushed, (y, x) = np.zeros((HEIGHT, WIDTH), bool), np.mgrid[:HEIGHT, :WIDTH] + 0.5
    brushed[5:15, 50:70] = np.random.default_rng(0).random((10, 20)) < 0.6
    shapes = [
        '<ellipse label="cat" cx="28" cy="20" rx="18" ry="7" rotation="30"/>',
        '<polygon label="cat" points="8,4;48,4;48,24;8,24" group_id="1"/>',
        cvat_brush("cat", run_lengths(brushed), 'group_id="1"'),
    ]
    write_cvat(root, image("a.jpg", *shapes))
    ellipse, group = masks_of(load())
    along, across = (x - 28) * 0.75**0.5 + (y - 20) / 2, (y - 20) * 0.75**0.5 - (x - 28) / 2
    radii = np.hypot(along / 18, across / 7)
    assert_array_equal(ellipse[abs(radii - 1) > 0.001], radii[abs(radii - 1) > 0.001] < 1)
    brushed[4:24, 8:48] = True
    assert_array_equal(group, brushed)


def test_cvats_brush_that_does_not_add_up_stops_only_those_who_ask_for_masks(root, load):
    write_cvat(
        root, image("a.jpg", '<mask label="cat" rle="0, 80" left="8" top="4" width="40" height="20"/>')
    )
    with pytest.raises(DatasetError, match="line 2: the mask's run lengths do not add up"):
        load().column("masks")


def test_cvats_skeleton_is_an_object_and_points_need_one(root, load, caplog):
    shapes = [
        cvat_skeleton([20, 10, 2, 78, 30, 1, 1, 1, 0]),
        cvat_box(*CAT, 'group_id="4"') + '<points label="cat" points="9,5;10,6" group_id="4"/>',
        '<points label="cat" points="9,5"/>',
    ]
    write_cvat(root, image("a.jpg", *shapes))
    dataset = load()
    assert boxes_of(dataset) == [CAT, ("pose", 16, 6, 80, 34)]
    assert keypoints_of(dataset) == [
        [[9, 5, 2], [10, 6, 2], [0, 0, 0]],
        [[20, 10, 2], [78, 30, 1], [0, 0, 0]],
    ]
    assert says(caplog.text, "skeleton served as its bounds", "unused-shape (dropped, 1 object)")
    assert "clipped" not in caplog.text


def test_cvats_track_of_skeletons_ends_where_its_points_are_outside(root, load):
    frames = [cvat_skeleton([20, 10, seen] * 3, f'frame="{at}"') for at, seen in enumerate((2, 0))]
    write_cvat(root, f'<track id="5" label="pose">{"".join(frames)}</track>')
    (root / "a.jpg").rename(root / "frame_000000.jpg")
    write_image(root / "frame_000001.jpg", 1)
    dataset = load()
    assert dataset.boxes.offsets.tolist() == [0, 1, 1]
    assert keypoints_of(dataset) == [[[20, 10, 2]] * 3]
    assert dataset.column("fields.track_id").values.tolist() == [5]
