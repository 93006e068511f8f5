"""Which reader takes a dataset that several could read."""

import pytest

from augfeed_server.datasets.formats import registry
from augfeed_server.datasets.reader import Annotated, Listing, Reader
from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    DOG,
    boxes_of,
    says,
    write,
    write_image,
    write_voc,
    write_yolo,
)

DOG_TABLE = "filename,class,xmin,ymin,xmax,ymax\na.jpg,dog,20,10,60,30\n"


@pytest.mark.parametrize(
    "write_first", [lambda root: write_voc(root, CAT), lambda root: write_yolo(root, CAT_ROW)]
)
def test_a_first_release_format_stays_and_the_other_is_said(root, load, caplog, write_first):
    write_first(root)
    write(root / "boxes.csv", DOG_TABLE)
    assert boxes_of(load()) == [CAT]
    assert "--format csv reads them" in caplog.text
    assert boxes_of(load(format="csv")) == [DOG]


def test_a_yaml_alone_does_not_make_a_csv_yolos(root, load):
    write_yolo(root, "").unlink()
    table = write(root / "boxes.csv", DOG_TABLE)
    assert boxes_of(load()) == boxes_of(load(labels=table)) == [DOG]


@pytest.mark.parametrize("name", ["csv", "mine"])
def test_a_plug_in_wins_over_a_later_reader(root, load, monkeypatch, name):
    def read(request):
        return Listing("detection", [Annotated("a", request.path / "a.jpg", [(*CAT, False)], "boxes.csv")])

    reader = Reader(name, "Mine", ["detection"], lambda ask: ask.disk.is_file(ask.path / "boxes.csv"), read)
    monkeypatch.setattr(registry, "plugged_in", lambda: {"mine 1.0": reader})
    write_image(root / "a.jpg")
    table = write(root / "boxes.csv", DOG_TABLE)
    assert boxes_of(load()) == boxes_of(load(format=name)) == [CAT]
    table.rename(root / "other.csv")
    assert boxes_of(load()) == [DOG]


def test_images_are_served_without_labels_only_if_asked(root, load, refusal, caplog):
    for name in ("train/a.jpg", "test/b.png"):
        write_image(root / name)
    write(root / "c.heic", "")
    assert "--format images" in refusal()
    dataset = load(format="images", training=False)
    assert (list(dataset.names), len(dataset.boxes.labels)) == (["test/b", "train/a"], 0)
    assert "c.heic" in caplog.text
    assert "training" not in caplog.text
    assert list(load(format="images", split="test").names) == ["test/b"]
    assert load(root / "train/a.jpg", format="images", classes=["cat"]).classes == ["background", "cat"]
    assert says(refusal(format="images", labels=root / "test"), "reads no labels")
