"""Each target has its own boxes' fields and oriented boxes."""

import pytest
import torch

from augfeed import OptionError
from augfeed.torch import FeedDataset
from tests.feeders import write_yaml
from tests.harness import FeederProcess

TRACK = 2**62 + 1
BOX = """<box label="cat" xtl="8" ytl="10" xbr="28" ybr="20" rotation="90">
<attribute name="track">{}</attribute><attribute name="size">0.5</attribute></box>"""


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    root, images = tmp_path_factory.mktemp("tracked"), ""
    for name, tracks in [("a", [TRACK, 7]), ("b", []), ("c", [9])]:
        (root / f"{name}.ppm").write_bytes(b"P6\n64 32\n255\n" + name.encode() * (64 * 32 * 3))
        images += f'<image name="{name}.ppm">{"".join(map(BOX.format, tracks))}</image>'
    (root / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    recipe = {"train": {"shuffle": False, "batch_size": 3, "steps": [{"flip": {"p": 0}}]}}
    with FeederProcess(root, "--recipe", write_yaml(root.parent / "tracked.yaml", recipe)) as process:
        yield process


@pytest.mark.parametrize("targets", [True, "hf"])
def test_targets_have_fields_and_oriented_boxes(tracked, targets):
    options = {"fields": {"track": "track", "weight": "size"}, "oriented_boxes": True}
    with FeedDataset(tracked.address, targets=targets, **options) as feed:
        batch = next(iter(feed))
    own = batch["labels"] if targets == "hf" else batch[1]
    assert [target["track"].tolist() for target in own] == [[TRACK, 7], [], [9]]
    assert (own[2]["weight"].dtype, own[2]["weight"].tolist()) == (torch.float64, [0.5])
    assert sorted(own[2]["oriented_boxes"][0].round().tolist()) == [[13, 5], [13, 25], [23, 5], [23, 25]]


@pytest.mark.parametrize("targets", [True, "hf"])
def test_a_field_cannot_take_a_key_of_the_targets(tracked, targets):
    with (
        FeedDataset(tracked.address, targets=targets, fields=["size"]) as feed,
        pytest.raises(OptionError, match="'size', which is a key of the targets already"),
    ):
        next(iter(feed))
