import pytest

from tests.server.datasets.conversions import kitti_row
from tests.server.datasets.helpers import CAT, DOG, boxes_of, says, write, write_image

DONT_CARE = "DontCare -1 -1 -10 1.00 2.00 9.00 9.00 -1 -1 -1 -1000 -1000 -1000 -10\n"


def test_as_downloaded(root, load, caplog):
    for folder in ("data_object_image_2/training/image_2", "data_object_image_3/training/image_3"):
        write_image(root / folder / "000000.png")
    write_image(root / "data_object_image_2/testing/image_2/000000.png")
    write(root / "data_object_calib/training/calib/000000.txt", "P0:" + " 7.07e+02" * 12)
    write(root / "data_object_label_2/training/label_2/000000.txt", kitti_row(*CAT) + DONT_CARE)
    dataset = load()
    assert (boxes_of(dataset), dataset.classes[1:]) == ([CAT], ["cat"])
    assert dataset.place(0).endswith("training/image_2/000000.png")
    assert "DontCare" in caplog.text
    assert "guessed" not in caplog.text


def test_lists_divide_the_training_set(root, load, caplog):
    for at, box in enumerate([CAT, DOG, DOG]):
        write_image(root / f"training/image_2/{at:06}.png")
        write(root / f"training/label_2/{at:06}.txt", kitti_row(*box))
    for split, ids in {"train": "000000", "val": "000001", "test": "000000\n000001\n000002"}.items():
        write(root / f"ImageSets/{split}.txt", ids)
    assert (list(load().names), list(load(training=False).names)) == (["000000"], ["000001"])
    assert says(caplog.text, "no list names", "000002.txt")


def test_an_empty_file_and_an_image_without_one(root, load, caplog):
    for name in "abc":
        write_image(root / f"images/{name}.jpg")
    write(root / "labels/a.txt", "")
    write(root / "labels/b.txt", kitti_row(*CAT).replace("\n", " 0.8\n"))
    dataset = load()
    assert [boxes_of(dataset, at) for at in range(len(dataset.names))] == [[], [CAT]]
    assert says(caplog.text, "c.jpg", "prediction")


@pytest.mark.parametrize("row", ["cat 0 0 0 8 4 48 24", kitti_row("zone 2", *CAT[1:])])
def test_a_row_of_another_length_is_refused(root, refusal, row):
    write_image(root / "images/a.jpg")
    write(root / "labels/a.txt", kitti_row(*DOG) + row)
    assert says(refusal(), "a.txt", "line 2", "14 numbers")
