"""The DETR examples, with a tiny random model, so that nothing is downloaded."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.trainer_utils import get_last_checkpoint

from tests.client import painted
from tests.torch_adapter.helpers import tiny_detector, tiny_detr


def save_model(folder):
    torch.manual_seed(0)
    model = transformers.DetrForObjectDetection(tiny_detr(91))
    model.class_labels_classifier.bias.data[painted.CATEGORY_IDS[0]] = 5  # so that it has something to score
    model.save_pretrained(folder)
    transformers.DetrImageProcessor().save_pretrained(folder)
    return folder


def last_state(folder):
    return json.loads((Path(get_last_checkpoint(folder)) / "trainer_state.json").read_text())


def steps_of_an_epoch(folder):
    return last_state(folder)["global_step"] // 2


@pytest.mark.parametrize(("kind", "recipe"), [("rt_detr", "rtdetr"), ("yolos", "detr")])
def test_other_models_get_their_own_recipe_and_a_score(example, scenes_feeder, tmp_path, kind, recipe):
    for part in tiny_detector(kind, 91):
        part.save_pretrained(tmp_path / "model")
    options = ["--size", 96, "--epochs", 1, "--batch-size", 8, "--output", tmp_path / "out"]
    output = example("train_detr", scenes_feeder.address, "--model", tmp_path / "model", *options)
    assert last_state(tmp_path / "out")["stateful_callbacks"]["augfeed"]["choices"]["recipe"] == recipe
    assert "eval_map" in output


def test_fine_tuning_resumes_to_the_same_weights(example, scenes_feeder, tmp_path):
    def train(name):
        options = ["--size", 96, "--epochs", 2, "--batch-size", 4, "--save-every", 1, "--rate", 1e-3]
        example("train_detr", scenes_feeder.address, "--model", model, "--output", tmp_path / name, *options)
        return load_file(tmp_path / name / "model.safetensors")

    model = save_model(tmp_path / "model")
    whole = train("whole")
    for step in (3, steps_of_an_epoch(tmp_path / "whole")):  # within an epoch, and at its end
        checkpoint = tmp_path / f"whole/checkpoint-{step}"
        shutil.copytree(checkpoint, tmp_path / str(step) / checkpoint.name)
        torch.testing.assert_close(train(str(step)), whole, atol=0, rtol=0)
        assert not (tmp_path / str(step) / "checkpoint-1").exists()
        before = load_file(checkpoint / "model.safetensors")
        assert not torch.equal(
            before["class_labels_classifier.weight"], whole["class_labels_classifier.weight"]
        )


def test_scoring_runs_both_ways(example, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    painted.write(images := tmp_path / "coco")
    options = ["--model", save_model(tmp_path / "model"), "--batch-sizes", 4]
    output = example("score_detr", images, images / "instances.json", *options)
    assert re.search(r"batches of 4: mAP 0\.\d+ by augfeed, 0\.\d+ by the processor", output)
