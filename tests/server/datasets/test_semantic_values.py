"""Masks of semantic labels as people really save them."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.server.datasets.helpers import (
    decoding_error,
    encoded,
    noise,
    png,
    sample_of,
    saved,
    says,
    write,
)
from tests.server.datasets.semantic_helpers import (
    BLACK,
    GREEN,
    RED,
    array_file,
    bands,
    books_of,
    codes_of,
    labels_of,
    load_for_steps,  # noqa: F401 (a fixture)
    paletted,
    write_set,
)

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
