"""Renders a few blocks under every preset, which leaves their kernels in Numba's cache."""

import itertools
import logging
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import PRESETS, Phase, load_recipe
from augfeed_server.datasets import Source
from augfeed_server.demo import scenes
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources.cache import DecodedCache

PHASES: tuple[Phase, ...] = ("train", "test")
# Early and late, since schedules switch steps on and off. Not every block draws each.
BLOCKS = [*range(8), *range(100_000, 100_008)]
KITTI = (376, 1242)  # the largest crops need its frames


def write_depth(root: Path, images: Path) -> None:
    shutil.copytree(images, root / "images")
    (root / "depth").mkdir()
    for image in images.iterdir():
        cv2.imwrite(str(root / f"depth/{image.stem}.png"), np.full(KITTI, 3000, np.uint16))


def main(folder: Path) -> None:
    scenes.write_detection(folder / "detection", 8)
    scenes.write_stereo(folder / "stereo", 2, size=(540, KITTI[1]))
    scenes.write_flow(folder / "flow", 2)
    scenes.write_semantic(folder / "semantic", 2, size=KITTI)
    write_depth(folder / "depth", folder / "semantic/images")
    opener = FeedOpener(folder / "state", DecodedCache(256 << 20))
    for preset, phase in itertools.product(PRESETS, PHASES):
        tasks = requirements_of(load_recipe(preset, phase)).tasks
        task = "detection" if "detection" in tasks else min(tasks)
        source = Source(folder / task, options={"depth_scale": "1000"} if task == "depth" else {})
        feed = opener.open(FeedConfig(preset, preset, [source], phase))
        for number in BLOCKS:
            render_block(feed, BlockKey(0, True, number))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each test feed would warn that it has training's samples
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
