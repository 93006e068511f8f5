"""The preset yolo beside the figures of Ultralytics' own dataset, on 16 photos of COCO."""

import json

import cv2
import numpy as np
import pytest

from tests.augment.steps.helpers import masks_of, positions
from tests.augment.steps.yolo_helpers import MOST_GAP, measure, server_of, yolo
from tests.reference import figures, share_gap

FIGURES = figures("ultralytics/distributions")
OVERRIDES = {
    "detect_default": {},
    "detect_closed": {"mosaic.p": 0},
    "segment_default": {},
    "segment_copy_paste": {"mirror_paste": {"p": 1, "share": 0.5}},
}


@pytest.fixture
def coco(real_samples):
    """The photos, and their objects as boxes and as polygons."""
    folder = real_samples / "coco16"
    listing = json.loads(next(folder.glob("*.json")).read_text())
    images, boxes, polygons = [], [], []
    for entry in listing["images"]:
        images.append(cv2.imread(str(next(folder.glob(f"*/{entry['file_name']}")))))
        own = [
            each for each in listing["annotations"] if each["image_id"] == entry["id"] and not each["iscrowd"]
        ]
        boxes.append([np.cumsum(np.reshape(each["bbox"], (2, 2)), axis=0).ravel() for each in own])
        longest = [max(each["segmentation"], key=len) for each in own]
        polygons.append([np.reshape(each, (-1, 2)) / images[-1].shape[1::-1] for each in longest])
    return images, {"boxes": boxes, "polygons": polygons}


def mask_shares(server, samples):
    plan = server.plan(positions(samples))
    covered = np.zeros((samples, 160, 160), bool)
    for mask, owner in zip(masks_of(plan), plan.labels["box_image"], strict=True):
        covered[owner] |= mask[2::4, 2::4]
    return covered.mean(axis=(1, 2))


@pytest.mark.parametrize("name", FIGURES["settings"])
def test_every_quantity_is_distributed_as_in_ultralytics(coco, name):
    (images, labels), theirs = coco, FIGURES["settings"][name]
    recipe, given = yolo(**OVERRIDES[name]), {theirs["labels"]: labels[theirs["labels"]]}
    ours = {}
    if "mask_share" in theirs["statistics"]:
        ours["mask_share"] = mask_shares(server_of(recipe, images, kinds=["masks"], **given), 1600)
    recipe.steps.add(resize={"size": [160], "filter": "LINEAR"})  # their means take every fourth pixel too
    ours |= measure(server_of(recipe, images, **given), 3200, stride=1)
    gaps = {
        each: share_gap(ours[each], figure["quantiles"], levels=FIGURES["levels"])
        for each, figure in theirs["statistics"].items()
    }
    assert {each: gap for each, gap in gaps.items() if gap > MOST_GAP} == {}
