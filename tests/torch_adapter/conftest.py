"""These tests need torch and the frameworks, so `make test` leaves them to `make test-torch`."""

import os

import pytest
import torch

from augfeed.torch import FeedDataset
from tests.torch_adapter import scored

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GLOO_SOCKET_IFNAME": "lo"}
torch.set_num_threads(1)  # the models are tiny, and the feeders need the other cores


@pytest.fixture
def dataset(feeder, stack):
    return lambda feed="ssd", **options: stack.enter_context(
        FeedDataset(feeder.address, feed=feed, **options)
    )


@pytest.fixture(scope="session")
def scored_feeder(tmp_path_factory):
    with scored.start(tmp_path_factory.mktemp("scored")) as process:
        yield process
