"""Files, fields and folders that could be taken for something else, or for nothing."""

import io
import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    HEIGHT,
    WIDTH,
    boxes_of,
    coco_content,
    decoding_error,
    encoded,
    flo,
    flow_field,
    noise,
    pfm,
    png,
    ramp,
    sample_of,
    says,
    voc_object,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_pair,
    write_voc,
    write_yolo,
)

MASK = png(np.tri(HEIGHT, WIDTH, dtype=np.uint8))


def test_a_mask_is_told_by_its_colours_in_any_folder(root, load):
    write(root / "ann/xml/a.xml", voc_xml(CAT))
    write(root / "ann/pixelmaps/a.png", MASK)
    write_image(root / "raw/a.png")
    assert_array_equal(sample_of(load()).images[0], noise())


def test_a_mask_beside_a_missing_photo(root, load, refusal):
    write(root / "a.xml", voc_xml(CAT, extra="<filename>a.jpg</filename>"))
    write(root / "a.png", MASK)
    assert len(load().names) == 1  # a set of drawings, whose suffixes are all written wrong
    write_image(root / "b.jpg")
    assert says(refusal(), "a.png", "as a mask does")


def test_a_filename_that_names_another_image_is_refused_unless_the_size_tells(root, load, refusal, caplog):
    write(root / "ann/1.xml", voc_xml(CAT, extra="<filename>photo.png</filename>"))
    write_image(root / "ann/1.png", 1)
    write_image(root / "img/photo.png")
    assert says(refusal(), "1.xml", "photo.png", "1.png", "accept=image-match")
    assert_array_equal(sample_of(load(accept="image-match")).images[0], noise())
    write_image(root / "ann/1.png", 1, size=(30, 30))
    assert_array_equal(sample_of(load()).images[0], noise())
    assert "as <filename> says" in caplog.text


def test_the_folder_that_an_xml_names(root, refusal):
    write(root / "ann/0001.xml", voc_xml(CAT, extra="<folder>clip2</folder>"))
    write_image(root / "img/clip1/0001.jpg")
    write_image(root / "img/clip2/0002.jpg")
    assert "not in clip2" in refusal()


def test_names_that_repeat_are_told_apart_by_cocos_path(root, load):
    content = coco_content()
    for seed, image in enumerate(content["images"]):
        image.update(file_name="1.png", path=f"/datasets/clip{seed}/1.png")
        write_image(root / f"clip{seed}/1.png", seed)
    write(root / "export.json", json.dumps(content))
    assert_array_equal(sample_of(load(), 1).images[0], noise(1))


def with_corners(**fields):
    content = coco_content()
    for annotation, box in zip(content["annotations"], (CAT, DOG), strict=True):
        annotation.update(bbox=box[1:], **fields)
    return content


def test_corners_in_a_bbox(root, load, refusal, caplog):
    for content in (with_corners(bbox_format="xyxy"), with_corners() | {"bbox_mode": "XYXY_ABS"}):
        write_coco(root, content)
        assert boxes_of(load()) == [CAT]
    write_coco(root, with_corners(area=800))
    assert "box_format=xyxy" in refusal()
    assert boxes_of(load(box_format="xyxy")) == [CAT]
    content = with_corners()
    content["annotations"][1]["bbox"] = [50, 10, 70, 30]
    write_coco(root, content)
    load()
    assert "better as two corners" in caplog.text


@pytest.mark.parametrize(
    "segmentation",
    [[[8, 4, 48, 4, 28, 24]], {"size": [HEIGHT, WIDTH], "counts": [324, 20, 1540, 1, 1315]}],
)
def test_a_mask_without_a_bbox_gives_its_bounds(root, load, segmentation):
    content = coco_content()
    content["annotations"][0].update(bbox=[], segmentation=segmentation)
    write_coco(root, content)
    assert boxes_of(load()) == [CAT]


def test_what_coco_holds_beside_its_boxes_is_said(root, load, refusal, caplog):
    content = coco_content()
    content["annotations"][0].update(vis_bbox=[1, 1, 5, 5], is_crowd=True)
    write(write_coco(root, content).with_name("more.json"), json.dumps(content))
    assert load().crowds.tolist() == [True, False]
    assert says(caplog.text, "1 under 'vis_bbox'", "more.json")
    write_coco(root, content | {"annotations": [{"image_id": 7, "segments_info": []}]})
    assert "panoptic" in refusal()


@pytest.mark.parametrize(
    ("xml", "said"),
    [
        ('<target label="dog" xmin="8" ymin="4" xmax="48" ymax="24"/>', "<target>"),
        ("<ships><ship><box_xmin>1</box_xmin><box_ymin>1</box_ymin></ship></ships>", "<ship>"),
        ("<region><rect><left>1</left><top>1</top></rect></region>", "<rect>"),
        (voc_object(*DOG, "<keypoints><x1>9</x1><y1>9</y1></keypoints>"), "<keypoints>"),
        (voc_object(*DOG, "<polygon><x1>9</x1><y1>9</y1></polygon>"), "polygon left unused"),
    ],
)
def test_other_shapes_in_an_xml_are_counted(root, load, caplog, xml, said):
    write_voc(root, CAT, xml)
    assert boxes_of(load())[0] == CAT
    assert said in caplog.text


def test_xml_as_other_tools_save_it(root, load, caplog):
    write_image(root / "a.jpg")
    item = voc_object("cat", 8, 4, 48, 24).replace("object>", "item>")
    write(root / "a.jpg.xml", f"<doc><outputs><object>{item}</object></outputs></doc>")
    write(root / "a.jpg.aux.xml", "<PAMDataset/>")
    assert boxes_of(load()) == [CAT]
    assert says(caplog.text, "no annotation", "a.jpg.aux.xml")


def test_a_decimal_comma_is_named(root, refusal):
    write_voc(root, ("cat", 8, 4, "48,5", 24))
    assert "decimal point" in refusal()


def test_a_box_before_its_polygon(root, load):
    write_yolo(
        root, f"{CAT_ROW.strip()} 0.1 0.1 0.6 0.1 0.35 0.6\n1 .5 .5 .5 .5 .25 .25 .75 .25 .75 .75 .3 .7"
    )
    dataset = load()
    assert boxes_of(dataset) == [CAT, DOG]
    assert len(dataset.column("masks").points) == 7


def stems(dataset):
    return [name.rpartition("/")[2] for name in dataset.names]


@pytest.mark.parametrize("label", [("xml", voc_xml(CAT)), ("txt", CAT_ROW)], ids=["voc", "yolo"])
@pytest.mark.parametrize(
    ("images", "labels"), [("{}_images", "{}_labels"), ("{} Set", "{} Set"), ("images_{}", "labels_{}")]
)
def test_folders_of_splits_with_longer_names(root, load, label, images, labels):
    for split, name in (("train", "a"), ("eval", "b")):
        write_image(root / images.format(split) / f"{name}.jpg")
        write(root / labels.format(split) / f"{name}.{label[0]}", label[1])
    assert (stems(load()), stems(load(training=False))) == (["a"], ["b"])


def test_splits_that_only_the_images_have(root, load):
    for split, name in (("train", "a"), ("val", "b")):
        write_image(root / f"images/{split}/{name}.jpg")
        write(root / f"annotations/{name}.xml", voc_xml(CAT))
    assert (stems(load()), stems(load(training=False))) == (["a"], ["b"])


@pytest.mark.parametrize("label", [("xml", voc_xml(CAT)), ("txt", CAT_ROW)], ids=["voc", "yolo"])
@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("{}.txt", "{}"),
        ("autosplit_{}.txt", "./images/{}.jpg"),
        ("lists/{}_list.txt", "C:\\x\\{0}.jpg {0}.xml"),
    ],
)
def test_lists_of_splits_beside_the_files(root, load, caplog, label, file, line):
    for name in "abc":
        write_image(root / f"images/{name}.jpg")
        write(root / f"labels/{name}.{label[0]}", label[1])
    write(root / file.format("train"), "\n".join(map(line.format, "ab")))
    write(root / file.format("val"), line.format("c"))
    assert (stems(load()), stems(load(training=False))) == (["a", "b"], ["c"])
    assert stems(load(include=write(root.parent / "own.txt", "a\nc"))) == ["a", "c"]
    write(root / file.format("train"), line.format("a"))
    assert stems(load()) == ["a", "b", "c"]
    assert "lists of splits left unused" in caplog.text


def test_middleburys_eval_data_has_no_flow(root, load):
    for scene in ("other-data/Venus", "eval-data/Army"):
        for frame in (10, 11):
            write_image(root / scene / f"frame{frame}.png")
    write(root / "other-gt-flow/Venus/flow10.flo", flo(flow_field()))
    assert stems(load()) == stems(load(training=False)) == ["Venus"]


def test_strays_beside_yolo(root, load):
    write_image(root / "images/a.jpg")
    write(root / "labels/a.txt", CAT_ROW)
    write(root / "classes.txt", "cat")
    write_image(root / "runs/detect/train/results.png")
    write(root / "gallery.json", json.dumps({"images": [{"url": "x"}], "categories": ["pets"]}))
    assert boxes_of(load()) == [CAT]


def tiff(values, **keywords):
    tifffile.imwrite(stream := io.BytesIO(), values, **keywords)
    return stream.getvalue()


RGB = noise()[..., ::-1]


@pytest.mark.parametrize(
    "data",
    [
        tiff(RGB.transpose(2, 0, 1) * np.uint16(257), photometric="rgb", planarconfig="separate"),
        tiff(RGB.transpose(2, 0, 1) / np.float32(255), photometric="rgb", planarconfig="separate"),
        tiff(RGB / 255, photometric="rgb"),
        tiff(np.dstack([RGB, noise(1)[..., 0]]), photometric="rgb", extrasamples=[2]),
    ],
    ids=["planes", "planes of floats", "doubles", "infrared as alpha"],
)
def test_tiffs_of_aerial_photos(root, load, data):
    write_voc(root, CAT, image=data)
    assert_array_equal(sample_of(load()).images[0], noise())


def test_boxes_that_fit_only_the_turned_photo(root, load):
    write_voc(root, box := ("cup", 5, 50, 25, 75), image=encoded(noise(), "JPEG", orientation=6))
    assert boxes_of(load()) == [box]


@pytest.mark.parametrize(
    "text",
    [
        "right,left,disparity\nsecond.png,first.png,truth.pfm",
        ",left_image,left_disp,right_image\n0,first.png,truth.pfm,second.png",
        "/first.png /second.png /truth.pfm",
    ],
)
def test_the_columns_of_a_list_go_by_its_heading(root, load, text):
    sample = sample_of(load(write(write_pair(root, pfm(ramp())), text)))
    assert_array_equal(sample.images, [noise(1), noise(2)])
    assert_array_equal(sample.truth, [ramp()])


@pytest.mark.parametrize(
    ("file", "text"),
    [("chairs_split.txt", "1\n2"), ("release/splits/a.txt", "1\n2"), ("release/a.txt", "1.0e+00\n2.0e+00\n")],
)
def test_chairs_split_file_further_away(root, load, file, text):
    for number in (1, 2):
        for frame in (1, 2):
            write_image(root / f"release/data/0000{number}_img{frame}.ppm")
        write(root / f"release/data/0000{number}_flow.flo", flo(flow_field()))
    write(root / file, text)
    assert stems(load(root / "release")) == ["00001"]


def test_stereo_folders_with_splits_inside_and_depth_beside(root, load, refusal):
    for split in ("train", "val"):
        for folder in ("left", "right", "gt_depth"):
            write_image(root / folder / split / f"{split[0]}.png")
    assert "no known layout" in refusal()
    for split in ("train", "val"):
        write(root / "disp" / split / f"{split[0]}.pfm", pfm(ramp()))
    assert (stems(load()), stems(load(training=False))) == (["t"], ["v"])


@pytest.mark.parametrize("mark", [-999, -1])
def test_marks_of_unknown_disparity(root, load, mark):
    truth = sample_of(load(write_pair(root, tiff(np.where(ramp() < 9, mark, ramp()))))).truth
    assert_array_equal(truth[0], np.where(ramp() < 9, np.nan, ramp()))


def test_disparity_in_three_channels_is_no_flow(root, load):
    assert "no flow" in decoding_error(load(write_pair(root, png(np.dstack([np.uint16(ramp() * 256)] * 3)))))


@pytest.mark.parametrize(("kind", "bbox"), [("cxcywh", [28, 14, 40, 20]), ("yxyx", [4, 8, 24, 48])])
def test_other_box_formats_in_coco(root, load, kind, bbox):
    content = coco_content()
    content["annotations"] = [content["annotations"][0] | {"bbox": bbox}]
    write_coco(root, content)
    assert boxes_of(load(box_format=kind)) == [CAT]


def test_accents_and_spaces_as_other_systems_store_them(root, load):
    content = coco_content()
    content["images"][0]["file_name"] = "caf\u00e9.jpg"
    content["categories"][0]["name"] = "big\u00a0cat"
    write_coco(root, content)
    (root / "train2017/a.jpg").rename(root / "train2017/cafe\u0301.jpg")
    assert boxes_of(load(classes=["dog", "big cat"])) == [("big cat", *CAT[1:])]


@pytest.mark.parametrize(
    ("name", "text", "cause"), [("a.xml", "", "is empty"), ("a.json", "// mine\n{}", "not valid JSON")]
)
def test_labels_too_broken_to_recognise_are_named(root, refusal, name, text, cause):
    write_image(root / "a.jpg")
    write(root / name, text)
    assert says(refusal(), name, cause)
