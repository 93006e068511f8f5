"""Semantic labels in each layout."""

import json
import zipfile

import numpy as np
import pytest

from augfeed_server.datasets import Source
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    HEIGHT,
    WIDTH,
    boxes_of,
    noise,
    png,
    sample_of,
    says,
    write,
    write_image,
    write_voc,
    write_yolo,
)
from tests.server.datasets.semantic_helpers import (
    BLACK,
    bands,
    books_of,
    codes_of,
    labels_of,
    load_for_steps,  # noqa: F401 (a fixture)
    paletted,
    write_set,
)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png"),
        ("{split}/images/{n}.png", "{split}/labels/{n}.png"),
        ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png"),
        ("{split}_images/{n}.jpg", "{split}_masks/{n}_mask.png"),
        ("{split}/{n}.png", "{split}_labels/{n}_L.png"),
        ("{split}/{n}.png", "{split}annot/{n}.png"),
        ("{split}/a{n}_jpg.rf.0123456789abcde{n}.jpg", "{split}/a{n}_jpg.rf.0123456789abcde{n}_mask.png"),
        ("{split}/scene{n}/rgb/0.jpg", "{split}/scene{n}/Annotations/0.jpg.png"),
        ("{split}/Images/img_{n}.jpg", "{split}/Ground Truth/gt_{n}.png"),
        ("{split}/images/{word}_1.jpg", "{split}/masks/{word}_1_mask.png"),
        ("images/{split}/{split}{n}.jpg", "masks/{split}{n}.png"),
    ],
)
def test_folders_pair_each_picture_with_its_own_mask(root, load, image, mask):
    for split, numbers in {"train": (0, 1, 2), "val": (3, 4)}.items():
        for n in numbers:
            parts = {"split": split, "n": n, "word": ["frame", "image", "img", "photo", "rgb"][n]}
            write_image(root / image.format(**parts), n)
            write(root / mask.format(**parts), png(bands(0, 1, 255, 2, turn=n)))
    for training, numbers in ((True, (0, 1, 2)), (False, (3, 4))):
        dataset = load(training=training)
        assert (dataset.task, dataset.classes) == ("semantic", ["0", "1", "2"])
        assert [labels_of(dataset, at) for at in range(len(numbers))] == [
            bands(0, 1, 255, 2, turn=n).tolist() for n in numbers
        ]
        assert books_of(dataset) == [(len(numbers), 5 - len(numbers), {})] * 2
        assert codes_of(dataset) == {"class-numbers"}


def test_lists_of_splits_labels_elsewhere_and_an_archive(root, load, tmp_path):
    write_set(root, *(bands(0, 1, turn=n) for n in range(4)))
    write(root / "train.txt", "0\n1\n3\n")
    write(root / "val.txt", "2\n")
    assert books_of(load()) == [(3, 1, {})] * 2
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for file in root.rglob("*.*"):
            archive.write(file, file.relative_to(tmp_path))
    assert labels_of(load(tmp_path / "set.zip", training=False)) == bands(0, 1, turn=2).tolist()
    (root / "masks").rename(tmp_path / "drawn")
    assert labels_of(load(labels=tmp_path / "drawn"), 2) == bands(0, 1, turn=3).tolist()


def test_pictures_and_masks_without_a_partner_are_counted(root, load, refusal):
    write_set(root, *[bands(0, 1)] * 8)
    (root / "masks/0.png").unlink()
    (root / "images/1.jpg").unlink()
    assert books_of(load()) == [(6, 0, {"unlisted-image": 1}), (6, 0, {"unused-label-file": 1})]
    for n in (2, 3, 4, 5):
        (root / f"masks/{n}.png").unlink()
    assert says(refusal(), "5 of 7 images are unlisted-image")


def test_two_folders_of_masks_need_a_choice(root, load, refusal):
    write_set(root, bands(0, 1))
    write(root / "annotations/0.png", png(bands(1, 0)))
    assert says(refusal(), "--labels", "masks/0.png", "annotations/0.png")
    assert labels_of(load(labels=root / "annotations")) == bands(1, 0).tolist()


def test_ade20k_loses_its_zero(root, load):
    for split in ("training", "validation"):
        write_image(root / f"images/{split}/ADE_{split}_1.jpg")
        write(root / f"annotations/{split}/ADE_{split}_1.png", png(bands(0, 1, 150)))
    rows = [f"{n}\t0.1\t11\t1\t{'wall, side' if n == 1 else n}" for n in range(1, 151)]
    write(root / "objectInfo150.txt", "\n".join(["Idx\tRatio\tTrain\tVal\tName", *rows]))
    dataset = load(training=False)
    assert (dataset.classes[0], len(dataset.classes)) == ("wall", 150)
    assert labels_of(dataset) == bands(255, 0, 149).tolist()
    assert labels_of(load(mask_values="stored")) == bands(0, 1, 150).tolist()
    (root / "objectInfo150.txt").unlink()
    assert labels_of(load(mask_values="reduce-zero")) == labels_of(dataset)


def test_cityscapes_ids_become_its_19_classes(root, load):
    ids = np.resize(np.arange(34, dtype=np.uint8), (HEIGHT, WIDTH))
    for split in ("train", "val", "test"):
        name = f"{split}/ulm/ulm_{split}_000019"
        write_image(root / f"leftImg8bit_trainvaltest/leftImg8bit/{name}_leftImg8bit.png", len(split))
        for ending, values in {
            "labelIds": ids,
            "instanceIds": ids.astype(np.uint16),
            "color": noise(),
        }.items():
            write(root / f"gtFine_trainvaltest/gtFine/{name}_gtFine_{ending}.png", png(values))
    kept = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]
    for dataset in (load(), load(training=False)):
        assert labels_of(dataset) == [
            [kept.index(n) if n in kept else 255 for n in row] for row in ids.tolist()
        ]
        assert (dataset.classes[0], dataset.classes[13], len(dataset.classes)) == ("road", "car", 19)
        assert (books_of(dataset), dataset.problems) == ([(1, 2, {}), (1, 1, {})], [])
    assert sample_of(load(split="test")).labels == {}


def test_voc_stays_detection_unless_masks_are_asked_for(root, load, refusal):
    home = root / "VOC2012"
    a, b, c, *_ = names = [f"2007_{number:06}" for number in range(7)]
    for name in names:
        write_voc(home, CAT, name=name)
    colours = [BLACK] * 256
    colours[8], colours[255] = (64, 0, 0), (224, 224, 192)
    for folder in ("SegmentationClass", "SegmentationObject"):
        write(home / folder / f"{a}.png", paletted(bands(0, 8, 255), colours))
        write(home / folder / f"{b}.png", png(bands(colours[8], colours[255])))
    write(home / "ImageSets/Segmentation/train.txt", a)
    write(home / "ImageSets/Segmentation/val.txt", b)
    assert boxes_of(load()) == [CAT]
    assert "task=semantic" in str(load().problems[0])
    train, val = load(tasks=["semantic"]), load(task="semantic", training=False)
    assert (labels_of(train), labels_of(val)) == (bands(0, 8, 255).tolist(), bands(8, 255).tolist())
    assert (train.classes[0], train.classes[8], len(train.classes)) == ("background", "cat", 21)
    assert books_of(train) == [(1, 1, {"other-image": 5}), (1, 1, {})]
    write(home / "ImageSets/Segmentation/train.txt", f"{a}\n{c}\n")
    assert says(refusal(task="semantic"), "train.txt", "line 2", "no mask")


def test_ones_own_set_in_vocs_folders_does_not_get_its_classes(root, load):
    write_image(root / "VOC2007/JPEGImages/000001.jpg")
    write(root / "VOC2007/SegmentationClass/000001.png", png(bands(0, 255)))
    assert (load().classes, labels_of(load())) == (["background", "foreground"], bands(0, 1).tolist())


def test_boxes_go_first_and_a_wrong_recipe_is_named(root, load, refusal):
    label = write_yolo(root, CAT_ROW)
    write(root / "masks/train/a.png", png(bands(0, 1)))
    assert (load().task, load(task="semantic").task) == ("detection", "semantic")
    label.unlink()
    assert load().task == "semantic"
    (root / "data.yaml").unlink()
    assert says(refusal(tasks=["detection"]), "holds semantic data", "needs detection")


def test_ultralytics_yaml(root, load, refusal):
    for split in ("train", "val"):
        write_image(root / f"images/{split}/a.jpg", len(split))
        write(root / f"drawn/{split}/a.png", paletted(bands(0, 1, 2), [BLACK, (7,) * 3, (1,) * 3]))
    content = {"masks_dir": "drawn", "label_mapping": {-1: "ignore_label", 0: "ignore_label", 7: 0}}
    text = json.dumps(content | {"train": "images/train", "val": "images/val", "names": ["road", "car"]})
    given = json.dumps(content | {"train": [str(root / "images/train")], "nc": 2})
    file = write(root / "city.yaml", text)
    by_option = load(Source(root / "images/train", format="semantic-yaml", options={"yaml": given}))
    for dataset in (load(), load(file, training=False), by_option):
        assert labels_of(dataset) == bands(255, 0, 1).tolist()
    assert (load().classes, books_of(load())) == (["road", "car"], [(1, 1, {})] * 2)
    assert list(by_option.names) == [str(root / "images/train/a.jpg")]
    write(file, text.replace('"7": 0', '"7": 5'))
    assert says(refusal(), "city.yaml", "class 5")


def test_a_list_of_pictures_and_masks(root, load):
    write_set(root, bands(0, 1), bands(1, 0), bands(0, 0, 1))
    write(root / "val.txt", "/images/0.jpg /masks/0.png\n")
    dataset = load(write(root / "train.txt", "/images/2.jpg /masks/2.png\n/images/1.jpg /masks/1.png\n"))
    assert labels_of(dataset) == bands(0, 0, 1).tolist()
    assert books_of(dataset)[1] == (2, 1, {})
    table = write(root / "all.csv", "id,mask,image\nfirst,masks/1.png,images/1.jpg\n")
    assert labels_of(load(table)) == bands(1, 0).tolist()
