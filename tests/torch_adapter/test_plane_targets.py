"""Semantic labels and depth, as torchvision's and Hugging Face's models take them."""

import pytest
import torch
from transformers import GLPNConfig, GLPNForDepthEstimation

from augfeed import OptionError
from augfeed.torch import FeedDataset
from tests.harness import FeederProcess
from tests.server.plane_sets import GREY, LABELS, MEAN, METRES, STD, write_plane_sets


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    feeds = write_plane_sets(tmp_path_factory.mktemp("planes"))
    with FeederProcess("--config", feeds, "--workers", 1, "--queue-memory", "64M") as process:
        yield process.address


def flipped(plane):
    return torch.from_numpy(plane).flip(-1)


@pytest.mark.parametrize(
    ("name", "expected"), [("semantic", flipped(LABELS).long()), ("depth", flipped(METRES)[None])]
)
def test_images_are_normalised_since_these_models_do_not_do_it(address, name, expected):
    with FeedDataset(address, feed=name, batch_size=1, targets=True) as train, train.validation() as valid:
        for images, labels in (next(iter(train)), next(iter(valid))):
            torch.testing.assert_close(labels[0], expected)
            assert images[0, :, 5, 5].tolist() == pytest.approx([(GREY / 255 - MEAN) / STD] * 3)


def test_labels_at_the_sources_size_are_not_dropped_in_silence(address):
    with (
        FeedDataset(
            address, feed="depth", batch_size=1, targets="hf", override={"source_labels": True}
        ) as feed,
        pytest.raises(OptionError, match="source_labels"),
    ):
        next(iter(feed))


def test_a_depth_model_takes_the_batch(address):
    small = {"depths": [1] * 4, "hidden_sizes": [8, 8, 10, 16], "decoder_hidden_size": 8}
    with FeedDataset(address, feed="depth", batch_size=2, targets="hf") as feed:
        batch = next(iter(feed))
        torch.testing.assert_close(batch["labels"][1], flipped(METRES))
        assert GLPNForDepthEstimation(GLPNConfig(**small))(**batch).loss.isfinite()
