"""Feeders on generated data. Each is a process of its own, as in real use, so a crash is only a finding."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import cv2
import yaml

from augfeed import Loader
from augfeed.private_feeder import Entry, PrivateFeeder
from augfeed_server.demo import scenes

_START_SECONDS = 300  # the very first start compiles
_PHOTOS = 16
# Both samplers, and every kind of layer.
_STEPS = """
size: 96
train:
  batch_size: 8
  steps:
    - mosaic: {p: 0.5, then: [{affine: {degrees: 10, perspective: 0.001}}]}
    - mirror_paste: {p: 0.5, share: 1, max_cover: 1}
    - resize: {}
    - mixup: {p: 0.5}
    - distort: {}
    - gamma: {low: 0.8, high: 1.2, p: 0.5}
    - noise: {p: 0.5}
    - eraser: {low: 8, high: 32}
    - hsv_gain: {p: 0.5}
"""
_DISPNET = "{preset: dispnet, train: {pair: {first: {crop_width: 256, crop_height: 128}}}}"
_RAFT = "{preset: raft-stereo, size: [160, 96]}"
_SEGFORMER = "{preset: segformer, size: 96}"


def write_feeds(folder: Path, *, for_gpus: bool) -> Path:
    """A GPU decodes "jpeg" itself. The other feeds give each of its kernels the CPU's decoded pixels."""
    scenes.write_detection(folder / "jpeg", _PHOTOS)
    feeds = {"jpeg": _feed("ssd300", "jpeg")}
    if for_gpus:
        shutil.copytree(folder / "jpeg", folder / "photos")
        scenes.write_semantic(folder / "maps", _PHOTOS)
        for file in (str(file) for name in ("photos", "maps") for file in (folder / name).rglob("*.jpg")):
            cv2.imwrite(file, cv2.imread(file), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])  # type: ignore[arg-type]
        _write_polygons(folder / "photos", folder / "polygons")
        scenes.write_stereo(folder / "pairs", 1, size=(180, 320))
        recipes = {"steps": _STEPS, "dispnet": _DISPNET, "raft": _RAFT, "segformer": _SEGFORMER}
        for name, recipe in recipes.items():
            (folder / f"{name}.yaml").write_text(recipe)
        compared = {
            "ssd": _feed("ssd300", "photos"),
            "dispnet": _feed("dispnet.yaml", "pairs"),
            "steps": _feed("steps.yaml", "polygons"),
            "semantic": _feed("segformer.yaml", "maps"),
            "dense": _feed("raft.yaml", "pairs"),
            "sparse": _feed("raft.yaml", "pairs", sparse="true"),
        }
        feeds |= {name: feed | {"prefetch": 1} for name, feed in compared.items()}
    (config := folder / "feeds.yaml").write_text(yaml.safe_dump({"feeds": feeds}))
    return config


def _write_polygons(photos: Path, root: Path) -> None:
    """A YOLO dataset with every shape in the middle of each photo, so that a job can ask for masks."""
    shutil.copytree(photos / "JPEGImages", root / "images")
    (root / "labels").mkdir()
    (root / "classes.txt").write_text("\n".join(scenes.SHAPES))
    outlines = [(0.5 + 0.4 * shape).round(4).ravel().tolist() for shape in scenes.SHAPES.values()]
    rows = [" ".join(map(str, [label, *outline])) for label, outline in enumerate(outlines)]
    for image in (root / "images").iterdir():
        (root / "labels" / f"{image.stem}.txt").write_text("\n".join(rows))


def _feed(recipe: str, path: str, **options: str) -> dict[str, object]:
    return {"recipe": recipe, "datasets": [{"path": path, "options": options}]}


class Feeder:
    """Starts in the background, so that several start side by side."""

    def __init__(self, config: Path, device: str) -> None:
        state = config.with_name(device.replace(":", ""))
        options = {"config": config, "device": device, "state_dir": state}
        sizes = {"cache": 0, "queue_memory": "256MiB", "gpu_memory": "1GiB"}
        # The user's settings are for their own feeder. An empty variable counts as not set.
        unset = {name: "" for name in os.environ if name.startswith("AUGFEED_")}
        self._log: list[Entry] = []
        self._process = PrivateFeeder(options | sizes, self, unset, self._log.append)
        self._address = ""

    def said(self, pattern: str) -> str:
        """The pattern's first group in the log, or ""."""
        found = re.search(pattern, "\n".join(entry["message"] for entry in self._log))
        return found[1] if found else ""

    def address(self) -> str:
        """Waits for it to serve. Raises FeedError with its last words if it does not, or no longer."""
        self._process.require_alive()
        self._address = self._address or self._process.await_start(progress=False, seconds=_START_SECONDS)
        return self._address

    def loader(self, feed: str, **options: Any) -> Loader:
        return Loader(self.address(), feed=feed, rank=0, world_size=1, timeout=20, **options)

    def close(self) -> None:
        self._process.leave(self)
