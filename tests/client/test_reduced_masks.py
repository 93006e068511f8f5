"""Reduced masks and index maps, as a trainer gets them."""

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed import local
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from tests.augment.steps.test_reduced_masks import filled, shrunk
from tests.client import painted as truth
from tests.client.test_step_batches import TRANSPORTS, padded
from tests.feeders import augfeed, write_yaml
from tests.server.test_missing_masks import write_coco


def reduced(**settings):
    return {"masks": True, "override": {"output.reduced_masks": settings}}


def small_masks(number, ratio, batch_size):
    size = truth.size(number)
    masks = [shrunk(filled(each / size[::-1], size), ratio) for each in truth.triangles(number)]
    masks = np.array(masks, bool).reshape(-1, size[0] // ratio, size[1] // ratio)
    return padded(masks, np.array(batch_size) // ratio)


@TRANSPORTS
def test_reduced_masks_are_padded_like_their_pictures(painted, transport):
    for batch in painted(transport=transport, **reduced(ratio=2)):
        assert batch["has_mask"].all()
        expected = [small_masks(number, 2, batch["images"].shape[2:]) for number in batch["ids"]]
        assert_array_equal(batch["masks"], np.concatenate(expected), strict=True)


@TRANSPORTS
def test_an_index_map_takes_the_place_of_masks(painted, transport):
    for batch in painted(transport=transport, **reduced(index_map=True)):
        assert "masks" not in batch
        assert batch["index_map"].dtype == np.uint8
        for row, number in enumerate(batch["ids"]):
            masks = small_masks(number, 4, batch["images"].shape[2:])  # they do not overlap
            masks = masks[batch["labels"][batch["box_image"] == row] - 1]
            assert (np.diff(masks.sum(axis=(1, 2))) <= 0).all()
            assert_array_equal(batch["index_map"][row], np.tensordot(1 + np.arange(len(masks)), masks, 1))


def test_boxes_past_max_boxes_leave_the_index_map(painted):
    whole, cut = (next(iter(painted(max_boxes=most, **reduced(index_map=True)))) for most in (None, 1))
    assert whole["index_map"].max() == 3
    assert_array_equal(cut["index_map"], whole["index_map"] == 1)


def test_more_than_255_boxes_make_the_map_wider(tmp_path):
    squares = [(x, y, x + 3, y + 3) for y in range(0, 100, 5) for x in range(0, 100, 5)]
    objects = [{"bbox": [a, b, 3, 3], "segmentation": [[a, b, c, b, c, d, a, d]]} for a, b, c, d in squares]
    root, options = write_coco(tmp_path / "many", objects), reduced(ratio=5, index_map=True)
    with local(root, recipe=truth.AS_IT_IS, progress=False, **options) as loader:
        (batch,) = loader
    assert_array_equal(batch["index_map"], np.arange(1, 401, dtype=np.int32).reshape(1, 20, 20), strict=True)


def test_a_client_that_would_take_them_for_whole_masks_is_refused(painted_feeder):
    choices = pb.Choices(masks=True, override='{"output.reduced_masks": {"ratio": 2}}')
    job = pb.Open(feed="painted", batch_size=1, choices=choices, knows_roles=True)
    with grpc.insecure_channel(painted_feeder.address) as channel:
        responses = FeederStub(channel).Stream(
            iter([pb.StreamRequest(open=job)]), metadata=painted_feeder.metadata
        )
        with pytest.raises(grpc.RpcError, match="too old for reduced masks"):
            next(responses)


@pytest.mark.parametrize("index_map", [False, True])
def test_a_preview_draws_them(tmp_path, index_map):
    truth.write(tmp_path / "coco")
    phase = truth.AS_IT_IS["train"] | {"output": {"reduced_masks": {"index_map": index_map}}}
    recipe, sheet = write_yaml(tmp_path / "recipe.yaml", {"train": phase}), tmp_path / "sheet.png"
    done = augfeed("preview", tmp_path / "coco", "--recipe", recipe, "--output", sheet)
    assert (done.returncode, sheet.exists(), "not drawn" in done.stderr) == (0, True, False), done.stderr
