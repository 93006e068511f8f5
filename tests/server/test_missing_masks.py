"""Boxes without a mask, masks that are cropped away or lie elsewhere, and what the trainer hears of it."""

import json
import logging

import cv2
import numpy as np
import pytest

from augfeed import Loader, local
from tests.feeders import augfeed, feed, take, write_yaml
from tests.harness import FeederProcess

CROP = {"fixed_crop": {"size": 40, "place": "CENTRE"}}
# Of an image of 100 x 100. The crop shows a part of the first one's box, and nothing of its L.
OBJECTS = [
    {"bbox": [0, 0, 50, 50], "segmentation": [[0, 0, 50, 0, 50, 10, 10, 10, 10, 50, 0, 50]]},
    {"bbox": [40, 40, 20, 20], "segmentation": [[40, 40, 60, 40, 60, 60, 40, 60]]},
    {"bbox": [35, 35, 10, 10]},
    {"bbox": [60, 32, 6, 6], "segmentation": [[60, 32, 66, 32, 66, 38, 60, 38]]},
]
WIPE = """
from augfeed_augment.plugins import pixel_step

@pixel_step
def wipe(sample, rng):
    sample.keep([2, 1, 0])
    sample.masks[:, :, 30:] = False
    return sample
"""


def write_coco(root, objects):
    root.mkdir()
    cv2.imwrite(str(root / f"{root.name}.png"), np.zeros((100, 100, 3), np.uint8))
    content = {
        "images": [{"id": 1, "file_name": f"{root.name}.png", "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "valve"}],
        "annotations": [
            {"id": at, "image_id": 1, "category_id": 1, **each} for at, each in enumerate(objects)
        ],
    }
    (root / "annotations.json").write_text(json.dumps(content))
    return root


def recipe(*steps):
    return {"train": {"shuffle": False, "batch_size": 1, "steps": [CROP, *steps]}}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    (root / "wipe.py").write_text(WIPE)
    own, bare = write_coco(root / "own", OBJECTS), write_coco(root / "bare", [{"bbox": [40, 40, 80, 9]}])
    crop = write_yaml(root / "crop.yaml", recipe())
    wipe = write_yaml(root / "wipe.yaml", recipe({"plugin": {"use": "wipe"}}))
    feeds = {"own": feed(crop, own), "joined": feed(crop, own, bare), "wiped": feed(wipe, own)}
    config = write_yaml(root / "feeds.yaml", {"feeds": feeds})
    with FeederProcess("--config", config, "--plugin", root / "wipe.py", "--workers", 1) as process:
        yield process.address


def first(address, name, **options):
    with Loader(address, feed=name, timeout=120, **options) as loader:
        return take(loader, 1)[0]


def test_a_box_goes_with_its_mask_and_one_without_a_mask_is_marked(address):
    assert len(first(address, "own")["boxes"]) == 4
    batch = first(address, "own", masks=True)
    assert batch["masks"].sum(axis=(1, 2)).tolist() == [400, 0, 36]
    assert batch["has_mask"].tolist() == [True, False, True]
    fixed = first(address, "joined", labels=["masks"], batch_size=2, max_boxes=4)
    assert fixed["has_mask"].tolist() == [[True, False, True, False], [False] * 4]
    assert fixed["box_valid"].sum(axis=1).tolist() == [3, 1]


def test_a_box_goes_if_a_pixel_step_wipes_its_mask(address):
    batch = first(address, "wiped", masks=True)
    assert (batch["masks"].sum(axis=(1, 2)).tolist(), batch["has_mask"].tolist()) == ([0, 400], [False, True])


def test_both_ways_to_ask_for_masks_share_their_states(address):
    with (
        Loader(address, feed="own", masks=True) as one,
        Loader(address, feed="own", labels=["masks"]) as other,
    ):
        assert one.state_dict() == other.state_dict()


def test_the_trainer_hears_of_the_problems_of_what_it_asks_for(address, caplog):
    def problems(**options):
        caplog.clear()
        with Loader(address, feed="joined", **options) as loader, caplog.at_level(logging.WARNING, "augfeed"):
            take(loader, 2)
            return {problem.code: (problem.outcome, problem.count) for problem in loader.problems}

    clipped = {"box-clipped": ("repaired", 1)}
    assert problems(masks=True) == clipped | {"missing-label": ("noted", 2)}
    assert [message.split()[2] for message in caplog.messages] == ["box-clipped", "missing-label"]
    assert problems(rank=1, world_size=2) == clipped
    assert not caplog.messages


def test_a_path_in_labels_is_still_the_private_feeders(tmp_path):
    root = write_coco(tmp_path / "own", OBJECTS)
    labels = (root / "annotations.json").rename(tmp_path / "elsewhere.json")
    with local(root, labels=labels, recipe=recipe(), masks=True, progress=False) as loader:
        assert [(problem.code, problem.count) for problem in loader.problems] == [("missing-label", 1)]


@pytest.mark.parametrize(("order", "speck", "strays"), [("F", False, 0), ("F", True, 0), ("C", False, 2)])
def test_run_lengths_far_outside_their_box_are_reported(tmp_path, order, speck, strays):
    objects = [OBJECTS[1]]
    for x, y, width, height in ([70, 5, 20, 10], [5, 60, 12, 40]):
        mask = np.zeros((100, 100), int)
        mask[y : y + height, x : x + width], mask[50, 50] = 1, speck
        changes = np.flatnonzero(np.diff(mask.ravel(order), prepend=0))
        runs = {"size": [100, 100], "counts": np.diff([0, *changes, mask.size]).tolist()}
        objects += [{"bbox": [x, y, width, height], "segmentation": runs}, OBJECTS[3]]
    report = json.loads(augfeed("check", write_coco(tmp_path / "own", objects), "--json").stdout)
    found = [each["message"] for each in report["problems"] if "outside its box" in each["message"]]
    assert found == ["mask lies far outside its box: 2 boxes, first in own"] * bool(strays)
