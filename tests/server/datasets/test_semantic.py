"""Semantic labels in each layout, and masks as people really save them."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets import Source
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    HEIGHT,
    WIDTH,
    boxes_of,
    decoding_error,
    encoded,
    noise,
    png,
    sample_of,
    saved,
    says,
    write,
    write_image,
    write_voc,
    write_yolo,
)

STEPS = ("detection", "semantic", "depth")  # what a step recipe can use
RED, GREEN, BLACK = (200, 0, 0), (0, 150, 10), (0, 0, 0)


@pytest.fixture
def load(load):
    return lambda *paths, tasks=STEPS, **keywords: load(*paths, tasks=tasks, **keywords)


def bands(*values, turn=0):
    """Upright bands of these values or colours. `turn` moves them, so that each sample's mask is its own."""
    columns = np.roll(np.arange(WIDTH) * len(values) // WIDTH, turn)
    return np.array(values, np.uint8)[np.tile(columns, (HEIGHT, 1))]


def paletted(indices, colours, **keywords):
    image = Image.fromarray(indices)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return saved(image, "PNG", **keywords)


def array_file(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def write_set(root, *masks, suffix=".png"):
    for at, mask in enumerate(masks):
        write_image(root / f"images/{at}.jpg", at)
        write(root / f"masks/{at}{suffix}", mask if isinstance(mask, bytes) else png(mask))


def labels_of(dataset, index=0):
    (plane,) = sample_of(dataset, index).labels["semantic"]
    assert plane.dtype == np.uint8
    return plane.tolist()


def books_of(dataset):
    books = dataset.indexes[0].books
    return [
        (own["served"], own["other_splits"], own["dropped"]) for own in (books["image"], books["label file"])
    ]


def codes_of(dataset):
    return {str(problem.code) for problem in dataset.problems}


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


INDICES = bands(0, 2, 1)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".png", paletted(INDICES, [RED, GREEN, BLACK])),  # Pillow packs it into two bits
        (".png", paletted(INDICES, [RED, GREEN, BLACK] + [BLACK] * 253)),
        (".png", paletted(INDICES, [BLACK, (128,) * 3, (255,) * 3], transparency=0)),
        (".png", png(INDICES.astype(np.uint16))),
        (".png", png(np.dstack([INDICES] * 3))),
        (".png", saved(Image.fromarray(INDICES).convert("RGBA"), "PNG")),
        (".png", saved(Image.fromarray(INDICES).convert("LA"), "PNG")),
        (".bmp", saved(Image.fromarray(INDICES), "BMP")),
        (".tif", saved(Image.fromarray(INDICES.astype(np.int32)), "TIFF")),
        (".npy", array_file(INDICES.astype(np.int64))),
        (".npy", array_file(np.asfortranarray(INDICES.astype(np.float32)))),
    ],
    ids=range(11),
)
def test_every_way_to_store_numbers_gives_the_same(root, load, suffix, content):
    write_set(root, content, suffix=suffix)
    assert labels_of(load()) == INDICES.tolist()


def test_masks_of_0_and_255_are_two_classes_in_every_split(root, load):
    for split, mask in {"train": bands(0, 255), "val": bands(0)}.items():
        write_set(root / split, mask)
    train, val = load(), load(training=False)
    assert train.classes == val.classes == ["background", "foreground"]
    assert (labels_of(train), labels_of(val)) == (bands(0, 1).tolist(), bands(0).tolist())
    assert "mask-values" in codes_of(train)
    assert load(classes=["crack"]).classes == ["background", "crack"]
    assert (
        labels_of(load(mask_values="stored")) == labels_of(load(classes=[*"abc"])) == bands(0, 255).tolist()
    )


def test_a_mask_of_one_bit(root, load):
    write_set(root, saved(Image.fromarray(bands(0, 1) > 0), "PNG"))
    assert labels_of(load()) == bands(0, 1).tolist()


def test_a_rare_value_counts_wherever_it_is(root, load):
    write_set(root, *[bands(0)] * 37, bands(0, 255), *[bands(0)] * 2)
    assert labels_of(load(), list(load().names).index("37")) == bands(0, 1).tolist()
    write_set(root, *[bands(0, 1)] * 37, bands(0, 4), *[bands(0)] * 2)
    assert len(load().classes) == 5


def test_a_rare_class_shows_that_255_is_no_foreground(root, load):
    write_set(root, *[bands(0, 255)] * 37, bands(0, 255, 1), *[bands(0)] * 2)
    assert labels_of(load(), list(load().names).index("37")) == bands(0, 255, 1).tolist()


def test_a_foreground_that_is_1_here_and_255_there_is_refused(root, load, refusal):
    write_set(root / "train", bands(0, 1))
    write_set(root / "val", bands(0, 255))
    write(root / "id2label.json", '{"0": "wall", "1": "crack"}')
    assert says(refusal(training=False), "val/masks/0.png", "may be one class", "mask_values=stored")
    assert labels_of(load(training=False, mask_values="stored")) == bands(0, 255).tolist()


@pytest.mark.parametrize("names", [["wall", "sky"], ["other", "wall", "sky"]])
def test_reduce_zero_takes_numbered_names_from_before_or_after_the_fall(root, load, names):
    write_set(root, *[bands(0, 1)] * 37, bands(0, 2), *[bands(0, 1)] * 2)
    write(root / "id2label.json", json.dumps(dict(enumerate(names))))
    dataset = load(mask_values="reduce-zero")
    assert (dataset.classes, labels_of(dataset)) == (["wall", "sky"], bands(255, 0).tolist())


def test_soft_edges_and_jpegs_are_refused_until_an_option_parts_them(root, load, refusal):
    soft = bands(0, 255)
    soft[:, 39:41] = 90, 170
    write_set(root, soft)
    assert says(refusal(), "masks/0.png", "soft edges", "mask_values=binary")
    assert labels_of(load(mask_values="binary")) == bands(0, 1).tolist()
    (root / "masks/0.png").unlink()
    write_set(root, saved(Image.fromarray(bands(0, 255, turn=3)), "JPEG"), suffix=".jpg")
    assert says(refusal(), "masks/0.jpg", "JPEG", "mask_values=binary")
    assert labels_of(load(mask_values="binary")) == bands(0, 1, turn=3).tolist()


def test_shades_of_grey_need_their_list(root, load, refusal):
    write_set(root, bands(0, 255, 128))
    assert "mask_values=0,128,255" in refusal()
    assert labels_of(load(mask_values="0,128,255")) == bands(0, 2, 1).tolist()
    assert labels_of(load(mask_values=[128, 0])) == bands(1, 255, 0).tolist()
    assert says(refusal(mask_values="0,grey"), "option mask_values", "reduce-zero")


def test_colours_need_a_list_or_a_file(root, load, refusal):
    write_set(root, png(bands(BLACK, RED, GREEN)), png(bands(BLACK)))
    assert says(refusal(), "masks/0.png", "mask_values=#000000,#00960a,#c80000")
    listed = load(mask_values="#000000,#C80000,#00960a", classes=["soil", "rose", "leaf"])
    write(root / "class_dict.csv", "name,r,g,b\nsoil,0,0,0\nrose, 200, 0, 0\nleaf,0,150,10\n")
    for dataset in (listed, load()):
        assert dataset.classes == ["soil", "rose", "leaf"]
        assert (labels_of(dataset), labels_of(dataset, 1)) == (bands(0, 1, 2).tolist(), bands(0).tolist())
    write(root / "masks/1.png", png(bands(BLACK, (1, 2, 3))))
    assert says(refusal(), "masks/1.png", "#010203")
    assert labels_of(load(unknown_classes="skip"), 1) == bands(0, 255).tolist()


def test_palettes_that_differ_are_not_taken_by_index(root, load, refusal):
    write_set(root, paletted(bands(0, 1), [BLACK, RED]), paletted(bands(0, 1), [BLACK, GREEN]))
    assert says(refusal(), "palette", "mask_values=#000000,#00960a,#c80000")
    write(
        root / "labelmap.txt",
        "# label:color_rgb:parts:actions\nsoil:0,0,0::\nrose:200,0,0::\nleaf:0,150,10::",
    )
    assert labels_of(load(), 1) == bands(0, 2).tolist()


@pytest.mark.parametrize("training", [True, False])
def test_a_palette_in_another_order_than_the_classes_goes_by_its_colours(root, load, training):
    write_set(root / "train", paletted(bands(0, 1, 2), [BLACK, RED, GREEN]))
    write_set(root / ("train" if training else "val"), paletted(bands(0, 1, 2), [BLACK, GREEN, RED]))
    write(root / "class_dict.csv", "name,r,g,b\nsoil,0,0,0\nrose,200,0,0\nleaf,0,150,10\n")
    assert labels_of(load(training=training)) == bands(0, 2, 1).tolist()


def test_ignored_pixels_that_are_black_in_the_palette_stay_ignored(root, load):
    write_set(root, paletted(bands(0, 1, 255), [BLACK, RED, *[BLACK] * 254]))
    write(root / "class_dict.csv", "name,r,g,b\nsoil,0,0,0\nrose,200,0,0\n")
    assert labels_of(load()) == bands(0, 1, 255).tolist()


def test_a_validation_split_with_another_palette_is_refused(root, refusal):
    write_set(root / "train", paletted(bands(0, 1, 2), [BLACK, RED, GREEN]))
    write_set(root / "val", paletted(bands(0, 1, 2), [BLACK, GREEN, RED]))
    write(root / "id2label.json", '{"0": "soil", "1": "rose", "2": "leaf"}')
    assert says(refusal(training=False), "val/masks/0.png", "palette")


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        ("name,r,g,b\na,0,0,0\nb,200,0,0\nc,0,150,10\nTotal,200,150,10", "c"),
        ("name,r,g,b\na,0,0,0\nb,200,0,0\nc,200,150,10\nTOTAL,400,150,10", "c"),
        ("name,r,g,b\na,0,0,0\nb,200,0,0\ntotal,0,150,10", "total"),
        ("id,name,pixels\n0,a,5\n1,b,5\n2,c,5\nTotal,,15", "c"),
        ("id,name\n0,a\n1,b\n2,c\n3,total", "total"),
    ],
)
def test_a_row_of_sums_is_no_class(root, load, rows, last):
    write_set(root, INDICES)
    write(root / "class_dict.csv", rows)
    assert load().classes[-1] == last


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n2, dog\n"),
        ("classes.txt", "background\ncat\ndog\n"),
        ("classes.txt", "cat\ndog\n"),
        ("labels.txt", "2: dog\n1: cat\n"),
        ("id2label.json", json.dumps({"0": "background", "1": "cat", "2": "dog", "255": "void"})),
        ("data.yaml", "names: [background, cat, dog]"),
    ],
)
def test_class_names(root, load, name, content):
    write_set(root, INDICES)
    write(root / name, content)
    assert (load().classes, labels_of(load())) == (["background", "cat", "dog"], INDICES.tolist())


def test_classes_renumber_named_ones_so_that_sets_can_be_joined(root, load, refusal):
    for name, names in {"a": "sky\nroad\n", "b": "road\ncar\n"}.items():
        write_set(root / name, bands(0, 1))
        write(root / name / "classes.txt", names)
    assert says(refusal(root / "a", root / "b"), "label 0", "`classes`")
    joined = load(root / "a", root / "b", classes=["car", "road", "sky"])
    assert [labels_of(joined, at) for at in (0, 1)] == [bands(2, 1).tolist(), bands(1, 0).tolist()]
    assert says(refusal(root / "a", classes=["road"]), "classes lacks sky")


def test_a_value_of_no_class_is_never_served(root, load, refusal):
    write_set(root, bands(0, 1), bands(0, 7))
    write(root / "id2label.json", '{"0": "sky", "1": "road"}')
    assert says(refusal(), "masks/1.png", "have 7", "2 classes")
    assert says(decoding_error(load(faulty_samples="skip"), 1), "masks/1.png", "7 at x=40, y=0")


def test_masks_without_any_class_are_refused(root, refusal):
    hidden = np.dstack([bands(BLACK), bands(0, 255)])
    write_set(root, *[saved(Image.fromarray(hidden), "PNG")] * 3)
    assert says(refusal(), "every pixel has the label 0", "accept=mask-values")


def test_a_mask_of_another_size(root, load, refusal):
    write_set(root, bands(0, 1), bands(0, 1)[::2, ::2])
    assert says(refusal(), "masks/1.png", "40x20", "80x40")
    assert books_of(load(faulty_samples="skip")) == [(1, 0, {"faulty-sample": 1})] * 2


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_turned_photo_follows_its_mask(root, load, is_turned):
    picture, mask = noise(), bands(0, 1)
    write(root / "images/0.png", encoded(picture, orientation=6))
    picture, mask = (np.rot90(each, -is_turned) for each in (picture, mask))
    write(root / "masks/0.png", png(mask))
    assert np.array_equal(sample_of(load()).images[0], picture)
    assert labels_of(load()) == mask.tolist()


def test_the_fingerprint_covers_masks_and_their_meaning(root, load):
    write_set(root, bands(0, 1, 2))
    first = load(classes=[*"abc"]).fingerprint
    assert load(classes=[*"abc"]).fingerprint == first  # from the stored index
    assert load(classes=[*"abc"], mask_values="2,1,0").fingerprint != first
    write_set(root, bands(0, 2, 1))
    assert load(classes=[*"abc"]).fingerprint != first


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
