"""The preset `rfdetr` and its example, beside the installed RF-DETR."""

import csv
import json
import math
import sys

import cv2
import numpy as np
import pytest
import torch
from rfdetr.config import RFDETRNanoConfig, TrainConfig
from rfdetr.training import RFDETRDataModule

from augfeed.torch import FeedDataset
from examples import train_rfdetr
from tests.augment.steps.helpers import photo, positions
from tests.augment.steps.test_reference import BOXES, MOST_GAP, SIZE, preset, server_of
from tests.harness import FeederProcess
from tests.reference import share_gap

PICTURES, THEIR_DRAWS = 8, 3000
LEVEL = 1 / 255 / 0.224  # the most that one level is after normalising


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In Roboflow's layout. Every picture has the reference's four boxes."""
    root, (width, height) = tmp_path_factory.mktemp("rfdetr"), SIZE.tolist()
    images = [{"id": n, "file_name": f"{n}.png", "width": width, "height": height} for n in range(PICTURES)]
    objects = [
        {"image_id": n, "category_id": label, "bbox": [x, y, right - x, bottom - y], "iscrowd": 0}
        for n in range(PICTURES)
        for label, (x, y, right, bottom) in enumerate(BOXES.tolist(), 1)
    ]
    coco = {
        "images": images,
        "annotations": [
            each | {"id": n, "area": math.prod(each["bbox"][2:])} for n, each in enumerate(objects, 1)
        ],
        "categories": [{"id": n, "name": f"class {n}", "supercategory": "all"} for n in (1, 2, 3, 4)],
    }
    for first, split in ((0, "train"), (PICTURES, "valid")):
        (root / split).mkdir()
        (root / split / "_annotations.coco.json").write_text(json.dumps(coco))
        for image in images:
            cv2.imwrite(root / split / image["file_name"], photo(height, width, seed=first + image["id"]))
    return root


@pytest.fixture(scope="module")
def address(folder):
    with FeederProcess(folder, "--recipe", "rfdetr", "--workers", 1) as feeder:
        yield feeder.address


def their_data(folder, model, **changes):
    # Where Albumentations is installed, RF-DETR would otherwise draw from a generator that takes no seed.
    settings = {"num_workers": 0, "batch_size": 2, "augmentation_backend": "torchvision", **changes}
    data = RFDETRDataModule(model, TrainConfig(dataset_dir=str(folder), tensorboard=False, **settings))
    data.setup("fit")
    torch.manual_seed(0)
    return data


def quantities(boxes, labels, owners, pictures):
    """Boxes are centres and sides in 0..1, and labels count from 0."""
    found = dict(zip(("cx", "cy", "width", "height"), boxes.T, strict=True))
    pairs = np.flatnonzero((labels[:-1] == 0) & (labels[1:] == 1) & (owners[:-1] == owners[1:]))
    large = boxes[labels == 1]
    return found | {
        "boxes": np.bincount(owners, minlength=pictures),
        "labels": labels,
        "flipped": np.float32(boxes[pairs, 0] > boxes[pairs + 1, 0]),
        "one box's shape": large[:, 2] / large[:, 3],
        "one box's area": large[:, 2] * large[:, 3],
    }


def test_every_quantity_is_distributed_as_in_rfdetr(folder):
    # Boxes are shares of the picture, so a small one saves time and changes nothing.
    model = RFDETRNanoConfig(pretrain_weights=None, num_classes=4, resolution=64)
    dataset = their_data(folder, model, multi_scale="off").train_dataloader().dataset
    targets = [dataset[0][1] for _ in range(THEIR_DRAWS)]
    boxes, labels = (np.concatenate([each[key].numpy() for each in targets]) for key in ("boxes", "labels"))
    owners = np.repeat(np.arange(THEIR_DRAWS), [len(each["labels"]) for each in targets])
    theirs = quantities(boxes, labels, owners, THEIR_DRAWS)

    def gaps(recipe):
        drawn = server_of(recipe).plan(positions(12_000)).labels
        low, high = np.hsplit(drawn["boxes"], 2)
        boxes = np.hstack([(low + high) / 2, high - low])
        ours = quantities(boxes, drawn["labels"] - 1, drawn["box_image"], 12_000)
        quantiles = {name: np.percentile(theirs[name], range(101), method="nearest") for name in theirs}
        return {name: share_gap(ours[name], quantiles[name], 1e-4) for name in theirs}

    assert {name: gap for name, gap in gaps(preset("rfdetr")).items() if gap > MOST_GAP} == {}
    assert max(gaps(preset("rfdetr", size_crop={"square": False})).values()) > MOST_GAP


@pytest.mark.parametrize("name", train_rfdetr.MODELS)
def test_batches_are_as_rfdetr_makes_them(folder, address, name):
    model = train_rfdetr.MODELS[name](pretrain_weights=None, num_classes=4)
    options = train_rfdetr.feed_options(model)
    if name == "small":
        del options["override"]  # which is the preset as it is
    data = their_data(folder, model)
    with FeedDataset(address, batch_size=2, **options) as feed, feed.validation() as validation:
        (training, _), (images, targets) = (
            train_rfdetr.as_rfdetr(next(iter(each))) for each in (feed, validation)
        )
    assert training.tensors.shape == next(iter(data.train_dataloader()))[0].tensors.shape
    their_images, their_targets = next(iter(data.val_dataloader()))
    torch.testing.assert_close(images.tensors, their_images.tensors, atol=1.01 * LEVEL, rtol=0)
    torch.testing.assert_close(images.mask, their_images.mask)
    for ours, theirs in zip(targets, their_targets, strict=True):
        torch.testing.assert_close(ours, {key: theirs[key] for key in ours}, atol=1e-5, rtol=1e-4)


def test_the_example_trains_and_scores_rfdetrs_own_model(address, tmp_path, monkeypatch):
    options = ["--feed", "rfdetr", "--subset", "", "--model", "nano", "--resolution", 64, "--random-weights"]
    options += ["--epochs", 1, "--batch-size", 2, "--output", tmp_path]
    monkeypatch.setattr(sys, "argv", ["train_rfdetr", address, *map(str, options)])
    train_rfdetr.main()
    with (tmp_path / "metrics.csv").open() as file:
        last = {name: float(value) for row in csv.DictReader(file) for name, value in row.items() if value}
    assert last["step"] == PICTURES // 2 - 1
    assert 0 < last["train/loss"] < math.inf
    assert 0 <= last["val/mAP_50_95"] <= 1
