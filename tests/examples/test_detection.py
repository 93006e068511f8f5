import math
import re

import numpy as np
import pytest
import torch

from augfeed import MismatchError
from augfeed.torch import FeedDataset
from examples.detection_scores import boxes_in_source, detect, mean_average_precision
from examples.detectors import small_ssd
from tests.examples.helpers import ROOT, TRAINING, annotated_boxes, python
from tests.torch_adapter.helpers import master_address


def test_a_run_resumed_inside_an_epoch_ends_with_the_same_weights(example, scenes_feeder, tmp_path):
    def train(checkpoint, *more):
        return example("train_ssd", scenes_feeder.address, "--epochs", 2, "--checkpoint", checkpoint, *more)

    whole = train(tmp_path / "whole.pt").splitlines()
    train(tmp_path / "parts.pt", "--stop-after", 2)
    assert train(tmp_path / "parts.pt").splitlines() == ["resuming at epoch 0, sample 16", *whole]
    assert [line.split(":")[0] for line in whole] == ["epoch 0", "epoch 1"]
    one, other = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "parts.pt"))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_checkpoint_of_another_feed_is_refused_as_such(example, scenes_feeder, feeder, tmp_path):
    step = ("--batch-size", 2, "--stop-after", 1, "--checkpoint", tmp_path / "ssd.pt")
    example("train_ssd", scenes_feeder.address, *step)
    feeds = ("--feed", "ssd300", "--validation-feed", "ssd-test")
    with pytest.raises(MismatchError, match="for other samples"):
        example("train_ssd", feeder.address, "--model", "vgg", *feeds, *step)


def test_the_papers_ssd300_takes_a_step(example, feeder, tmp_path):
    feeds = ("--feed", "ssd300", "--validation-feed", "ssd-test")
    step = ("--batch-size", 1, "--stop-after", 1, "--checkpoint", tmp_path / "vgg.pt")
    example("train_ssd", feeder.address, "--model", "vgg", *feeds, *step)
    saved = torch.load(tmp_path / "vgg.pt")
    assert saved["feed"]["position"] == 1
    gradient = saved["optimizer"]["state"][0]["exp_avg"]
    assert 0 < gradient.abs().max() < math.inf


def test_validation_is_in_the_annotations_own_pixels(scenes, scenes_feeder):
    with FeedDataset(scenes_feeder.address, feed="shapes-test", targets=True) as feed:
        truths, _ = detect(small_ssd(len(feed.loader.classes)), feed)
        stems = feed.loader.source_ids
    for stem, boxes in annotated_boxes(scenes / "shapes-test").items():
        scored = [truth["bbox"] for truth in truths if stems[truth["image_id"]] == stem]
        expected = [[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in boxes]
        np.testing.assert_allclose(sorted(scored), sorted(expected), atol=0.01)


def test_boxes_that_augmentation_left_whole_map_back_to_their_annotations(scenes, scenes_feeder):
    annotated, mirrored = annotated_boxes(scenes / "shapes"), set()
    with FeedDataset(scenes_feeder.address, feed="shapes", batch_size=TRAINING, targets=True) as feed:
        for target in next(iter(feed))[1]:
            boxes = target["boxes"][((target["boxes"] > 1) & (target["boxes"] < 95)).all(dim=1)]
            originals = torch.tensor(annotated[feed.loader.source_ids[target["image_id"]]])
            for box in boxes_in_source(boxes, target["to_source"]):
                # SSD cuts its windows at whole pixels, but moves the boxes by the unrounded ones.
                assert (originals - box).abs().amax(dim=1).min() < 2.5
                mirrored.add(bool(target["to_source"][0, 0] < 0))
    assert mirrored == {False, True}


def test_small_objects_are_scored_apart():
    def record(image, side, score=1.0):
        box = {"bbox": [0, 0, side, side], "area": side**2, "iscrowd": 0}
        return {"image_id": image, "category_id": 1, "score": score, **box}

    small, large = record(0, 40), record(1, 200, score=0.5)
    assert mean_average_precision([small, large], [large]) == pytest.approx(
        {"map": 0.5, "map50_all": 0.5, "map50_small": 0, "map50_large": 1}, abs=0.01
    )
    assert mean_average_precision([small, large], [])["map"] == 0
    in_an_empty_image = record(2, 200)
    assert mean_average_precision([large], [large, in_an_empty_image])["map"] == pytest.approx(0.5)


# Runs the example, and saves the model that each rank validates.
SAVING_RANK = """
import os, pathlib, torch
from examples import detection_scores, train_ddp

def detect(model, feed):
    records = detection_scores.detect(model, feed)
    torch.save(model.state_dict(), pathlib.Path(__file__).with_name(os.environ["RANK"] + ".pt"))
    return records

train_ddp.detect = detect
train_ddp.main()
"""


def test_two_ranks_share_each_epoch_and_validate_one_model(
    scenes, scenes_feeder, monkeypatch, stack, tmp_path
):
    (tmp_path / "rank.py").write_text(SAVING_RANK)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    host, port = stack.enter_context(master_address())
    torchrun = (
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-addr={host}",
        f"--master-port={port}",
    )
    output = python("-m", *torchrun, tmp_path / "rank.py", scenes_feeder.address, "--epochs", 2)
    boxes = sum(map(len, annotated_boxes(scenes / "shapes-test").values()))
    epochs = re.findall(r"samples by rank \[(\d+), (\d+)\], mAP [\d.]+ on (\d+) boxes", output)
    assert epochs == [(str(TRAINING - 8), "8", str(boxes))] * 2
    torch.testing.assert_close(*(torch.load(tmp_path / f"{rank}.pt") for rank in "01"), rtol=0, atol=0)
