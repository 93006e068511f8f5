import re

import numpy as np
from PIL import Image
from transformers import SegformerForSemanticSegmentation, SegformerImageProcessor

from augfeed.torch import FeedDataset


def test_a_small_segformer_learns_the_regions(example, scenes_feeder, tmp_path):
    output = example("train_segformer", scenes_feeder.address, "--epochs", 40, "--output", tmp_path)
    before, after = map(float, re.search(r"mean IoU: (\S+) before training, (\S+) after", output).groups())
    # To tell only sky from land would score under two thirds.
    assert before < 0.4 < 0.67 < after
    assert SegformerForSemanticSegmentation.from_pretrained(tmp_path).config.id2label == {
        0: "sky",
        1: "land",
        2: "shape",
    }


def test_the_test_phase_gives_what_the_models_processor_does(scenes, scenes_feeder):
    processor = SegformerImageProcessor(size={"height": 64, "width": 64})
    with FeedDataset(scenes_feeder.address, feed="regions-test", batch_size=1, targets="hf") as feed:
        for name, batch in zip(feed.loader.sample_names, feed, strict=True):
            files = scenes / f"regions-test/images/{name}.jpg", scenes / f"regions-test/masks/{name}.png"
            theirs = processor(*map(Image.open, files), return_tensors="pt")
            assert np.mean((batch["labels"] == theirs["labels"]).numpy()) >= 0.99
            assert (batch["pixel_values"] - theirs["pixel_values"]).abs().max() * 0.224 * 255 < 1.1  # levels
