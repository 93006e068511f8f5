"""What FeedTrainer saves is enough to use the model on a new photo."""

import numpy as np
import pytest
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor

from augfeed import OptionError, Preprocessor
from augfeed.huggingface import FeedTrainer
from augfeed.torch import FeedDataset
from tests.torch_adapter.helpers import tiny_detector
from tests.torch_adapter.jobs import arguments


def trained(scored_feeder, folder, kind, **options):
    options |= {"batch_size": 2, "background": False, "targets": "hf", "feed": "coco"}
    with FeedDataset(scored_feeder.address, **options) as feed:
        trainer = FeedTrainer(tiny_detector(kind, 2)[0], arguments(folder, max_steps=1), train_dataset=feed)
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
        assert theirs.shape == ours.shape
        level = max(prepare.fields["images"]["factor"])
        assert np.abs(theirs - ours).max() < 1.01 * level  # Pillow rounds between its two passes


def test_a_recipe_that_their_processor_cannot_follow_gets_only_ours(scored_feeder, tmp_path):
    _, prepare = trained(scored_feeder, tmp_path, "rt_detr", recipe="yolo", override={"size": 96})
    assert prepare([np.zeros((30, 50, 3), np.uint8)])["images"].shape == (1, 3, 96, 96)
    assert not (tmp_path / "model/preprocessor_config.json").exists()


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
