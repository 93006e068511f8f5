"""What FeedTrainer saves is enough to use the model on a new photo."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor, RTDetrImageProcessor
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from augfeed import OptionError, Preprocessor
from augfeed.adapters.saved_model import save_image_processor
from augfeed.huggingface import FeedTrainer
from augfeed.torch import FeedDataset
from tests.torch_adapter.helpers import tiny_detector
from tests.torch_adapter.jobs import arguments


def trained(scored_feeder, folder, kind, processor=None, **options):
    options |= {"batch_size": 2, "background": False, "targets": "hf", "feed": "coco"}
    with FeedDataset(scored_feeder.address, **options) as feed:
        trainer = FeedTrainer(
            tiny_detector(kind, 2)[0],
            arguments(folder, max_steps=1),
            train_dataset=feed,
            processing_class=processor,
        )
        trainer.train()
    trainer.save_model(folder / "model")
    return feed.loader.classes, Preprocessor.load(folder / "model/preprocessor.json")


@pytest.mark.parametrize(("kind", "recipe"), [("rt_detr", "rtdetr"), ("detr", "detr")])
def test_the_models_own_processor_gives_the_test_phases_pixels(scored_feeder, tmp_path, kind, recipe):
    classes, prepare = trained(scored_feeder, tmp_path, kind, recipe=recipe, override={"size": 96})
    assert (
        list(AutoConfig.from_pretrained(tmp_path / "model").id2label.values()) == classes == prepare.classes
    )
    processor = AutoImageProcessor.from_pretrained(tmp_path / "model")
    for shape in ((150, 200, 3), (60, 40, 3), (100, 400, 3)):
        photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
        theirs, ours = processor(photo, return_tensors="np")["pixel_values"], prepare([photo])["images"]
        assert ours.shape[2:] == tuple(-(-side // 32) * 32 for side in theirs.shape[2:])  # as in training
        ours = ours[..., : theirs.shape[2], : theirs.shape[3]]
        level = max(prepare.fields["images"]["factor"])
        assert np.abs(theirs - ours).max() < 1.01 * level  # Pillow rounds between its two passes


def test_every_detector_gets_a_processor_that_matches_or_none(scored_feeder, tmp_path):
    with FeedDataset(scored_feeder.address, feed="coco", recipe="rtdetr", override={"size": 96}) as feed:
        prepare = feed.preprocessor()
    photo, saved = Image.fromarray(np.random.default_rng(0).integers(0, 256, (250, 300, 3), np.uint8)), set()
    for kind in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
        (folder := tmp_path / kind).mkdir()
        if save_image_processor(prepare, kind, folder):
            saved.add(kind)
            theirs = AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="np")["pixel_values"]
            assert np.abs(theirs - prepare([photo])["images"]).max() < 1.01 / 255, kind
    assert saved >= {"rt_detr_v2", "d_fine", "dab-detr", "yolos"}


def test_no_processor_that_does_not_match_stays_unremarked(scored_feeder, tmp_path, caplog):
    small, file = {"override": {"size": 96}}, tmp_path / "model/preprocessor_config.json"
    trained(scored_feeder, tmp_path, "rt_detr", RTDetrImageProcessor(), recipe="rtdetr", **small)
    assert AutoImageProcessor.from_pretrained(file.parent).size["height"] == 96
    _, prepare = trained(scored_feeder, tmp_path, "rt_detr", recipe="yolo", **small)
    assert prepare([np.zeros((30, 50, 3), np.uint8)])["images"].shape == (1, 3, 96, 96)
    assert not file.exists()
    trained(scored_feeder, tmp_path, "rt_detr", RTDetrImageProcessor(), recipe="yolo", **small)
    assert file.exists()
    assert "processing_class may differ from the test phase" in caplog.text


@pytest.mark.parametrize("targets", [False, True, "hf"])
def test_batches_of_the_same_samples_are_told_apart(scored_feeder, targets):
    recipe = {"size": 64, "train": {"steps": [{"distort": {}}, {"resize": {}}]}}
    options = {"recipe": recipe, "subset": ":2", "shuffle": False, "batch_size": 2, "targets": targets}
    with FeedDataset(scored_feeder.address, feed="coco", **options) as feed:
        (first,), (second,) = feed, feed
        assert "of epoch 0" in feed.explain(first, 0)
        assert "of epoch 1" in feed.explain(second, 0)
        with pytest.raises(OptionError, match="several recent batches"):
            feed.explain(copy.deepcopy(first), 0)
        with pytest.raises(OptionError, match="a whole batch"):
            feed.explain(torch.zeros(2, 3, 64, 64), 0)


@pytest.mark.parametrize("targets", [False, True, "hf"])
def test_a_feed_dataset_explains_its_recent_batches(scored_feeder, targets):
    options = {"recipe": "rtdetr", "override": {"size": 64}, "batch_size": 2, "targets": targets}
    with FeedDataset(scored_feeder.address, feed="coco", **options) as feed:
        first, second, *_ = feed
        assert ": position 1 of epoch 0" in feed.explain(first, 1)
        assert ": position 2 of epoch 0" in feed.explain(second, 0)
        for _ in range(16):
            next(iter(feed))
        with pytest.raises(OptionError, match="last 16 batches"):
            feed.explain(first, 1)
