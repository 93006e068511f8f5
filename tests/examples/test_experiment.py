import json

import numpy as np

from examples.experiment.feeds import write_feeds
from tests.examples.helpers import python


def test_one_command_reports_every_variant_with_its_spread(tmp_path):
    sizes = ("--images", 8, "--pairs", 4, "--held-out", 6, "--detector-steps", 3, "--stereo-steps", 3)
    output = python("-m", "examples.experiment", "--seeds", 2, *sizes, "--output", tmp_path)
    runs = json.loads((tmp_path / "runs.json").read_text())
    assert len({(run["task"], run["variant"], run["seed"]) for run in runs}) == 5 * 2
    assert all(0 < run["waited"] < 1 for run in runs)
    errors = [run["epe"] for run in runs if (run["task"], run["variant"]) == ("stereo", "preset")]
    assert errors[0] != errors[1]
    assert f"| preset | {np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f} |" in output
    assert (tmp_path / "experiment.png").read_bytes().startswith(b"\x89PNG")


def test_each_variant_augments_as_its_name_says(tmp_path, serve, connect):
    address = serve("--config", write_feeds(tmp_path, images=16, pairs=4, held_out=4)).address

    def two_epochs(feed):
        loader = connect(feed, address, batch_size=16, shuffle=False)
        return [*loader, *loader]

    def zooms_out(batch):
        shown = np.abs(batch["to_source"][:, 0, 0]) * batch["images"].shape[3]
        return (shown > batch["sizes"][:, 1] + 1).any()

    for feed, key, varies in [
        ("detector-none", "images", False),
        ("detector-no-zoom-out", "images", True),
        ("detector-preset", "images", True),
        ("stereo-none", "left", False),
        ("stereo-preset", "left", True),
    ]:
        first, second = two_epochs(feed)
        assert (first[key] != second[key]).any() == varies, feed
        if key == "images":
            assert zooms_out(first) == (feed == "detector-preset"), feed
    for task, key in (("detector", "images"), ("stereo", "left")):
        seen, held_out = (two_epochs(f"{task}-{name}")[0][key] for name in ("none", "held-out"))
        assert not any(np.array_equal(one, other) for one in seen for other in held_out)
