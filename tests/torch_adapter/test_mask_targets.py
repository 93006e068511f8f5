"""A model is never given an empty mask for an object that the dataset has no mask of."""

import pytest

from augfeed.torch import FeedDataset
from tests.server.test_missing_masks import OBJECTS, recipe, write_coco


@pytest.mark.parametrize("targets", [True, "hf"])
def test_boxes_without_a_mask_are_left_out_of_targets(tmp_path, targets):
    root = write_coco(tmp_path / "own", OBJECTS)
    with FeedDataset.local(root, recipe=recipe(), labels=["masks"], targets=targets, progress=False) as feed:
        batch = next(iter(feed))
    (target,) = batch["labels"] if targets == "hf" else batch[1]
    assert (target["masks"].sum(dim=(1, 2)).tolist(), len(target["boxes"])) == ([400, 36], 2)
