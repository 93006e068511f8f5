import pytest

from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    DOG_ROW,
    boxes_of,
    says,
    write,
    write_image,
    write_yolo,
)


def test_ultralytics_splits(root, load):
    write_yolo(root, CAT_ROW)
    write_yolo(root, DOG_ROW, split="val")
    assert boxes_of(load()) == boxes_of(load(root / "data.yaml")) == [CAT]
    assert boxes_of(load(training=False)) == [DOG]


def test_a_configuration_from_another_computer(root, load):
    write_yolo(root, CAT_ROW + DOG_ROW)
    write(root / "data.yaml", "path: /home/someone/pets\ntrain: images/train\nnames:\n  1: 010\n  0: no\n")
    assert boxes_of(load()) == [("no", *CAT[1:]), ("010", *DOG[1:])]


def test_values_just_outside_and_repeated_rows(root, load, caplog):
    write_yolo(root, CAT_ROW + CAT_ROW + "1 0.5 0.5 1.002 0.5\n1 0.249 0.5 0.502 0.5\n")
    assert boxes_of(load()) == [CAT, ("dog", 0, 10, 80, 30), ("dog", 0, 10, 40, 30)]
    assert says(caplog.text, "repeated row merged", "box clipped", "a.txt")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 28 14 40 20", "pixels"),
        ("0 0.5 0.5 0.5", "found 3 values"),
        ("0 0.5 0.5 0.5 0.5 0.7", "rotated"),
        ("0 0,5 0,5 0,5 0,5", "'0,5', not a number"),
        ("2 0.5 0.5 0.5 0.5", "'2' is not among 0 (cat), 1 (dog)"),
    ],
)
def test_a_wrong_row(root, refusal, row, cause):
    write_yolo(root, DOG_ROW + row)
    assert says(refusal(), "a.txt", "line 2", cause)


def test_a_polygon_gives_its_bounds(root, load):
    write_yolo(root, "0 0.1 0.3 0.4 0.1 0.6 0.6\n")
    assert boxes_of(load()) == [CAT]


def test_an_empty_or_absent_label_file_means_no_boxes(root, load, caplog):
    write_yolo(root, CAT_ROW)
    write_yolo(root, "", "b")
    write_yolo(root, "", "c").unlink()
    assert load().boxes.offsets.tolist() == [0, 1, 1, 1]
    assert says(caplog.text, "no label file", "guessed, 1 image", "c.jpg")


def test_no_image_has_a_label_file(root, refusal):
    write_yolo(root, "").unlink()
    assert says(refusal(), "a.jpg", "any other image has a label file")


def test_labels_beside_the_images_with_classes_txt(root, load):
    write_image(root / "a.jpg")
    write(root / "a.txt", DOG_ROW)
    write(root / "classes.txt", "cat\ndog\n")
    dataset = load()
    assert (dataset.names, boxes_of(dataset)) == (["a"], [DOG])


def test_images_twice_in_the_path(root, load):
    write_yolo(root / "images/pets", CAT_ROW)
    assert boxes_of(load(root / "images/pets")) == [CAT]


def test_two_label_files_for_one_image(root, refusal):
    write_yolo(root, CAT_ROW)
    write(root / "images/train/a.txt", DOG_ROW)
    assert says(refusal(), "labels/train/a.txt", "images/train/a.txt")


@pytest.mark.parametrize("listed", ["data/obj/a.jpg", "/content/darknet/obj/a.jpg", r"C:\darknet\obj\a.jpg"])
def test_darknet_with_stale_paths(root, load, listed):
    write(
        root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n"
    )
    write(root / "obj.names", "cat\r\ndog\r\n")
    write(root / "train.txt", listed)
    write_image(root / "obj/a.jpg")
    write(root / "obj/a.txt", DOG_ROW)
    assert boxes_of(load()) == boxes_of(load(root / "train.txt")) == [DOG]


def test_darknets_split_counts_also_with_quotes_and_without_names(root, load):
    write(root / "obj.data", 'classes = 2\ntrain = "train.txt"\n')
    write(root / "train.txt", "a.jpg")
    for name in "ab":
        write_image(root / f"{name}.jpg")
        write(root / f"{name}.txt", DOG_ROW)
    assert load().names == ["a"]


def test_a_stale_path_that_two_files_fit(root, refusal):
    for folder in ("one", "other"):
        write_image(root / folder / "a.jpg")
        write(root / folder / "a.txt", DOG_ROW)
    assert says(refusal(write(root / "train.txt", "gone/a.jpg")), "train.txt", "one/a.jpg", "other/a.jpg")


def test_without_names_classes_are_numbers(root, load):
    write_yolo(root, DOG_ROW)
    (root / "data.yaml").unlink()
    assert load().classes == ["background", "0", "1"]
    assert boxes_of(load(classes=["cat", "dog"])) == [DOG]


def test_folders_whose_class_lists_disagree(root, load, refusal):
    """labelImg writes a list into each folder, in the order in which the classes were first drawn."""
    for split in ("train", "val"):
        write(write_yolo(root, CAT_ROW, split=split).with_name("classes.txt"), "cat\ndog\n")
    (root / "data.yaml").unlink()
    write(root / "labels/val/classes.txt", "cat\n")
    assert boxes_of(load(training=False)) == [CAT]
    write(root / "labels/val/classes.txt", "dog\ncat\n")
    assert says(refusal(training=False), "val/classes.txt", "class 0 is 'dog'", "'cat'", "train/classes.txt")
    assert boxes_of(load(training=False, labels=root / "labels/val")) == [("dog", *CAT[1:])]
    write(root / "classes.txt", "cat\ndog\n")
    assert boxes_of(load(training=False)) == [CAT]


@pytest.mark.parametrize("training", [True, False])
def test_stale_paths_never_make_two_splits_one(root, refusal, training):
    write_yolo(root, CAT_ROW)
    write_yolo(root, DOG_ROW, "b", split="val")
    write(root / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]\n")
    assert says(refusal(training=training), "data.yaml", "/images', which is not under")


def test_a_split_is_found_under_a_stale_parent_named_like_one(root, load):
    write_yolo(root, CAT_ROW)
    write(root / "data.yaml", "path: /test/pets\ntrain: images\nval: val/images\nnames: [cat, dog]\n")
    assert boxes_of(load()) == [CAT]


def test_a_missing_image_in_the_list_of_a_configuration(root, load, refusal):
    write_yolo(root, CAT_ROW)
    write(root / "data.yaml", "train: train.txt\nnames: [cat]\n")
    write(root / "train.txt", "images/train/a.jpg\nimages/train/b.jpg\nimages/train/a.jpg\n")
    assert says(refusal(), "train.txt", "line 2", "b.jpg")
    assert load(faulty_samples="skip").names == ["train/a"]


def test_rows_of_pixels_are_called_so_whatever_their_length(root, refusal):
    write_yolo(root, "8,4,40,20,1,4,0,0")  # VisDrone's
    assert "look like pixels" in refusal()
    assert "keypoints" not in refusal()


def test_a_yaml_that_is_given_as_text(root, load, tmp_path, caplog):
    write_yolo(root, CAT_ROW)
    write_yolo(root, DOG_ROW, "a-1")
    write_yolo(tmp_path / "far", DOG_ROW)
    listed = write(tmp_path / "far/list.txt", "./images/train/a.jpg\n")
    dataset = load(format="yolo", yaml=f"train: [{root}/images/train, {listed}, {listed}]")
    far = str(tmp_path / "far/images/train/a.jpg")
    names = list(dataset.names)
    assert [names[0], *names[2:]] == [
        far,
        str(root / "images/train/a-1.jpg"),
        str(root / "images/train/a.jpg"),
    ]
    assert [boxes_of(dataset, at)[0][0] for at in range(4)] == ["1", "1", "1", "0"]
    assert "named by their numbers" not in caplog.text


def test_under_a_given_yaml_nothing_that_ultralytics_reads_is_left_out_in_silence(root, refusal):
    write_yolo(root, CAT_ROW)
    given = {"format": "yolo", "yaml": f"train: {root}/images/train"}
    (root / "labels").rename(root / "Labels")
    assert says(refusal(**given), "has a label file", "labels/train/a.txt")
    write(root / "images/train/b.avif", b"")
    assert says(refusal(**given), "b.avif", "save 1 such file as JPEG or PNG")
