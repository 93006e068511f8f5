"""Our batches beside those of their own dataset, under a recipe that draws nothing."""

import logging
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from ultralytics.data.utils import IMG_FORMATS

from augfeed import OptionError
from augfeed_server.datasets.formats.yolo.given import SUFFIXES
from tests.ultralytics_adapter.helpers import (
    IDENTITY,
    before_training,
    changed,
    compare,
    losses,
    stock_dataset,
)


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("detect", {}),
        ("segment", {}),
        ("segment", {"overlap_mask": False, "mask_ratio": 2}),
        ("pose", {"fliplr": 1.0}),
    ],
)
def test_batches_and_losses_equal_theirs(shapes, task, arguments):
    ours, theirs = before_training(losses, shapes(task), task, imgsz=128, **IDENTITY | arguments)
    assert theirs.sum() > 0
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"fraction": 0.55, "classes": [0, 2], "bgr": 1.0, "flipud": 1.0},
        {"fraction": [5, 1.0], "single_cls": True, "cache": "ram"},
        {"classes": 1, "single_cls": True},
    ],
)
def test_arguments_choose_the_same_pictures_and_objects(shapes, tmp_path, arguments):
    data = changed(shapes("detect"), tmp_path, names=["same", "same", "background"])
    before_training(compare, data, imgsz=128, **IDENTITY | arguments)


def test_lists_of_folders_and_of_files_with_backgrounds_and_a_faulty_file(shapes, tmp_path):
    far = shutil.copytree(shapes("detect").parent, tmp_path / "far")
    for number in range(3, 21):
        (far / f"labels/train/{number:05}.txt").unlink()
    (far / "labels/train/00001.txt").write_text("7 0.5 0.5 0.2 0.2\n")
    (far / "list.txt").write_text("".join(f"./images/train/{n:05}.jpg\n" for n in [2, *range(20, -1, -1)]))
    data = changed(shapes("detect"), tmp_path, train=["images/val", str(far / "list.txt")])

    def files(trainer):
        compare(trainer)
        return [Path(file).name for file in stock_dataset(trainer).im_files]

    assert len(before_training(files, data, imgsz=128, **IDENTITY)) == 18 + 21


def test_an_untidy_folder_gives_their_very_pictures_and_labels(shapes, tmp_path, monkeypatch, caplog):
    assert {suffix[1:] for suffix in SUFFIXES} == IMG_FORMATS
    root = shutil.copytree(shapes("detect").parent, tmp_path / "set")
    images, labels = root / "images/train", root / "labels/train"
    picture = cv2.imread(str(images / "00001.jpg"))
    names = ["00001.png", "00002_mask.png", "mask/00003.png", "vis/00004.jpg", "classes.jpg", "images/a.jpg"]
    for name in [*names, "deep.png", "only_ours.ppm"]:
        for folder in (images, labels):
            (folder / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(images / name), picture.astype(np.uint16) * 16 if "deep" in name else picture)
        (labels / name).with_suffix(".txt").write_text("1 0.4 0.5 0.2 0.3\n")
    (images / "00005.txt").write_text("2 0.5 0.5 0.9 0.9\n")  # as a labelling tool left it
    (images / "empty.jpg").touch()
    (images / "page.jpg").write_text("<html>Not found</html>")
    (root / "lists").mkdir()
    (root / "lists/more.txt").write_text(f"{root}/images/val/00000.jpg\nset/images/val/00001.jpg\n")
    monkeypatch.chdir(tmp_path)
    data = changed(shapes("detect"), tmp_path, path=str(root), train=["images/train", "lists/more.txt"])

    def count(trainer):
        trainer.train_loader.reset()
        compare(trainer)
        return len(trainer.train_loader.dataset)

    with caplog.at_level(logging.WARNING, "augfeed"):
        assert before_training(count, data, imgsz=128, **IDENTITY) == 21 + len(names) + 1 + 2
    assert caplog.text.count("faulty-sample (dropped, 2 images)") == 1


def test_keypoints_without_visibility_or_flip_idx_are_not_flipped(shapes, tmp_path):
    root = shutil.copytree(shapes("pose").parent, tmp_path / "set", ignore=shutil.ignore_patterns("*.cache"))
    for file in root.glob("labels/*/*.txt"):
        np.savetxt(file, np.delete(np.loadtxt(file, ndmin=2), [7, 10, 13], axis=1), "%g")
    data = changed(shapes("pose"), tmp_path, path=str(root), kpt_shape=[3, 2], flip_idx=None)
    before_training(compare, data, "pose", imgsz=128, **IDENTITY | {"fliplr": 1.0})


def test_a_box_is_not_trained_as_an_empty_mask(shapes, tmp_path):
    root = shutil.copytree(shapes("segment").parent, tmp_path / "set")
    (root / "labels/train/00004.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    with pytest.raises(OptionError, match=r"00004\.jpg has only a box"):
        before_training(
            lambda trainer: list(trainer.train_loader),
            changed(shapes("segment"), tmp_path, path=str(root)),
            "segment",
            **IDENTITY,
        )
