"""Writes generated scenes, small recipes and a feeds.yaml, so that the examples need no dataset."""

import argparse
from pathlib import Path

import yaml

from augfeed_server.demo import scenes

_RESIZE = {"detection": {"transform_param": {"resize_param": {"height": 96, "width": 96}}}}
_RECIPES = {
    "shapes": {"preset": "ssd300", "train": _RESIZE, "test": _RESIZE},
    "regions": {"preset": "segformer", "size": 64},
    "stereo": {"preset": "dispnet", "train": {"pair": {"first": {"crop_width": 128, "crop_height": 64}}}},
    "flow": {"preset": "raft-sintel", "size": 128, "train": {"batch_size": 4}},
}


def write_scenes(folder: Path, training: int, validation: int) -> Path:
    """Returns the file for `augfeed serve --config`."""
    feeds: dict[str, dict[str, object]] = {}
    for seed, (suffix, phase, count) in enumerate([("", "train", training), ("-test", "test", validation)]):
        scenes.write_detection(folder / f"shapes{suffix}", count, seed=seed)
        scenes.write_semantic(folder / f"regions{suffix}", count, seed=seed)
        scenes.write_stereo(folder / f"stereo{suffix}", count, seed=seed, size=(96, 160))
        scenes.write_flow(folder / f"flow{suffix}", count, seed=seed, size=(150, 180))
        for name in _RECIPES:
            datasets = [{"path": name + suffix}]
            feeds[name + suffix] = {"recipe": f"{name}.yaml", "phase": phase, "datasets": datasets}
        feeds[f"shapes{suffix}"]["classes"] = list(scenes.SHAPES)  # even if a few scenes lack one
    # A mix. Its second dataset is repeated, has other scales, and takes the steps for sparse truth.
    scenes.write_flow(folder / "flow-few", 2, seed=2, size=(132, 220))
    few = {"path": "flow-few", "repeat": 4, "options": {"sparse": True}, "override": {"scale.high": 0.3}}
    feeds["flow"]["datasets"] = [{"path": "flow"}, few]
    for name, content in {**_RECIPES, "feeds": {"feeds": feeds}}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return folder / "feeds.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--training", type=int, default=256, help="scenes of each task")
    parser.add_argument("--validation", type=int, default=32)
    options = parser.parse_args()
    print(f"augfeed serve --config {write_scenes(options.folder, options.training, options.validation)}")


if __name__ == "__main__":
    main()
