import re

import torch
import yaml
from torch.nn import functional

from augfeed.torch import FeedDataset
from tests.examples.helpers import TRAINING
from tests.feeders import write_yaml


def errors(output):
    return [float(error) for error in re.findall(r"end-point error ([\d.]+)", output)]


def test_the_network_learns(example, scenes_feeder):
    untrained, *trained = errors(example("train_dispnet", scenes_feeder.address, "--epochs", 4))
    assert len(trained) == 4
    assert trained[-1] < untrained


def test_augmented_views_match_best_at_the_served_disparity(scenes_feeder):
    """What a network can learn from. Wrongly scaled or shifted truth would match better when corrected."""
    with FeedDataset(scenes_feeder.address, feed="stereo", batch_size=TRAINING) as feed:
        batch = next(iter(feed))
    height, width = batch["left"].shape[2:]
    y, x = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")

    def mismatch(factor, offset):
        shifted = x - (batch["disparity"][:, 0] * factor + offset) * 2 / (width - 1)
        grid = torch.stack([shifted, y.expand_as(shifted)], dim=-1)
        warped = functional.grid_sample(batch["right"], grid, mode="bicubic", align_corners=True)
        return (warped - batch["left"])[..., width // 4 :].abs().mean()

    assert mismatch(1, 0) < min(mismatch(0.85, 0), mismatch(1.15, 0), mismatch(1, -1), mismatch(1, 1))


def test_a_sweeps_jobs_share_what_is_rendered(example, scenes, serve):
    # A shared feeder may still be rendering for an earlier job, and its full queue drops what one job leaves.
    feeds = yaml.safe_load((scenes / "feeds.yaml").read_text())["feeds"]
    own = {"feeds": {name: feeds[name] for name in ("stereo", "stereo-test")}}
    feeder = serve("--config", write_yaml(scenes / "sweep.yaml", own), "--workers", 1)
    output = example("sweep", feeder.address, "--rates", 0, 0.001, "--epochs", 6, "--seed", 7)
    standing_still, learning = errors(output)
    assert learning < standing_still
    one_job, rendered = 6 * TRAINING, feeder.metric("augfeed_samples_rendered_total", feed="stereo")
    assert one_job <= rendered < 1.5 * one_job  # the feeder also renders a little ahead
