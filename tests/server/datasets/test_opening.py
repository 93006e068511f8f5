"""Recognising a format, options, and the stored index."""

import os
import shutil

import numpy as np
import pytest

from augfeed_server.datasets import Source, default_state_dir, open_dataset
from augfeed_server.datasets.options import Options
from tests.server.datasets.helpers import (
    CAT,
    DOG,
    boxes_of,
    coco_content,
    says,
    write,
    write_coco,
    write_image,
    write_voc,
)


def test_nothing_found_names_the_place(root, refusal):
    assert says(refusal(root / "gone"), root / "gone", "no such file or folder")
    assert says(refusal(), root, "empty")
    write_image(root / "a.jpg")
    assert says(refusal(), root, "no labels", "--labels")


def test_the_format_settles_doubt(root, load, refusal):
    write_voc(root, DOG)
    write_coco(root, coco_content())
    assert says(refusal(), "voc or coco", "--format")
    assert boxes_of(load(format="voc")) == [DOG]
    assert boxes_of(load(format="coco")) == [CAT]
    assert says(refusal(format="pascal"), "'pascal'", "voc, coco")


def test_wrong_options_name_the_right_ones(root, refusal):
    write_voc(root, CAT)
    assert says(refusal(exiff="stored"), "'exiff'", "exif,")
    assert says(refusal(exif="yes"), "'yes'", "displayed or stored")
    assert says(refusal(max_truth="far"), "'far'", "positive number")


@pytest.fixture
def index(root, tmp_path, load):
    """The stored index of a VOC set with one repair."""
    write_voc(root, CAT, ("cat", 5, 5, 5, 5))
    load()
    (file,) = (tmp_path / "state").rglob("*.npz")
    return file


def test_a_second_start_reuses_the_index_and_repeats_its_repairs(index, load, caplog):
    caplog.clear()
    before = index.stat()
    assert boxes_of(load()) == [CAT]
    assert index.stat().st_ino == before.st_ino
    assert "without area" in caplog.text


@pytest.mark.usefixtures("index")
def test_every_kind_of_change_is_noticed(root, load, refusal):
    label = root / "Annotations/a.xml"
    before = label.stat()
    label.write_text(label.read_text().replace("cat", "cow"))
    os.utime(label, ns=(before.st_atime_ns, before.st_mtime_ns))  # as rsync and unzip do
    assert load().classes == ["background", "cow"]
    write_voc(root, DOG, name="b")
    assert load().names == ["a", "b"]
    write(root / "ImageSets/Main/train.txt", "b")
    assert load().names == ["b"]
    write_image(root / "JPEGImages/b.jpg", size=(9, 9))
    assert "9x9" in refusal()
    (root / "JPEGImages/b.jpg").unlink()
    assert "no image" in refusal()


def with_a_changed_corner(data):
    return data.replace(np.float32([0.1, 0.1, 0.6, 0.6]).tobytes(), np.float32([0, 0, 1, 1]).tobytes())


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-40], with_a_changed_corner])
def test_a_damaged_index_is_rebuilt(index, load, damage):
    damaged = damage(index.read_bytes())
    assert damaged != index.read_bytes()
    index.write_bytes(damaged)
    assert boxes_of(load()) == [CAT]
    assert index.read_bytes() != damaged


def test_an_index_of_another_version_is_rebuilt(index, load):
    with np.load(index) as stored:
        arrays = dict(stored)
    np.savez(
        index, **arrays | {"version": arrays["version"] + 1, "box_corners": np.zeros((1, 4), np.float32)}
    )
    assert boxes_of(load()) == [CAT]


def test_without_a_writable_state_dir_it_still_serves(root, tmp_path, load, caplog):
    write_voc(root, CAT)
    write(tmp_path / "state", "a file")
    assert boxes_of(load()) == [CAT]
    assert "cannot keep the index" in caplog.text


def test_nothing_is_written_into_the_dataset(root, load):
    write_voc(root, CAT)
    before = sorted(root.rglob("*"))
    load()
    open_dataset([Source(root)], tasks=["detection"], training=True, state_dir=root / "state")
    assert sorted(root.rglob("*")) == before


def test_the_default_state_dir_is_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_state_dir() == tmp_path / "augfeed"


def test_the_fingerprint_follows_content_and_not_place_or_time(root, tmp_path, load):
    write_voc(root, CAT)
    original = load().fingerprint
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert load().fingerprint == load(copy).fingerprint == original
    write_image(copy / "JPEGImages/a.jpg", seed=1)
    write_voc(root, ("cat", 9, 4, 48, 24))
    assert len({original, load().fingerprint, load(copy).fingerprint}) == 3


@pytest.mark.parametrize("value", [False, "false", "False", "FALSE"])
def test_a_yes_or_no_option_may_have_capitals(value):
    assert Options({"sparse": value}).given == {"sparse": "false"}
