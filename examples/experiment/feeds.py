"""The experiment's generated scenes, and one feed for each way of augmenting them."""

from pathlib import Path
from typing import Any

import yaml

from augfeed_server.demo import scenes
from examples.detectors import SMALL_SIDE

HELD_OUT = "held-out"
FRAME = (96, 160)  # height and width of a stereo scene

_RESIZE = {"resize_param": {"height": SMALL_SIDE, "width": SMALL_SIDE}}
_CROP = {"crop_width": 128, "crop_height": 64}  # about the preset's share of the frame

# Overrides of the preset's train phase. None takes the test phase instead, which draws nothing.
VARIANTS: dict[str, dict[str, dict[str, Any] | None]] = {
    "detector": {
        "none": None,
        "no-zoom-out": {"detection": {"transform_param": {**_RESIZE, "expand_param": None}}},
        "preset": {"detection": {"transform_param": _RESIZE}},
    },
    "stereo": {"none": None, "preset": {"pair": {"first": _CROP}}},
}
_BASES = {
    "detector": {"preset": "ssd300", "test": {"detection": {"transform_param": _RESIZE}}},
    "stereo": {"preset": "dispnet", "test": {"pair": {"pad_to_multiple": 8}}},
}


def write_feeds(folder: Path, *, images: int, pairs: int, held_out: int) -> Path:
    """Returns the file for `augfeed serve --config`. A feed is called TASK-VARIANT."""
    scenes.write_detection(folder / "detector" / "train", images, seed=1)
    scenes.write_detection(folder / "detector" / HELD_OUT, held_out, seed=2)
    scenes.write_stereo(folder / "stereo" / "train", pairs, seed=1, size=FRAME)
    scenes.write_stereo(folder / "stereo" / HELD_OUT, held_out, seed=2, size=FRAME)
    feeds = {}
    for task, variants in VARIANTS.items():
        for variant, train in {**variants, HELD_OUT: None}.items():
            name = f"{task}-{variant}"
            recipe = _BASES[task] | ({"train": train} if train else {})
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe))
            feeds[name] = {
                "recipe": f"{name}.yaml",
                "phase": "train" if train else "test",
                "datasets": [{"path": f"{task}/{HELD_OUT if variant == HELD_OUT else 'train'}"}],
            }
            if task == "detector":
                feeds[name]["classes"] = list(scenes.SHAPES)  # even if a few scenes lack one
    (folder / "feeds.yaml").write_text(yaml.safe_dump({"feeds": feeds}))
    return folder / "feeds.yaml"
