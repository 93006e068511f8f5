"""Feeders on generated data. Each is a process of its own, as in real use, so a crash is only a finding."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import yaml

from augfeed import FeedError, Loader
from augfeed_server.demo import scenes

_START_SECONDS = 300  # the very first start compiles
_PHOTOS = 16
_PR_SET_PDEATHSIG = 1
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


def write_feeds(folder: Path, *, for_gpus: bool) -> Path:
    """A GPU decodes "jpeg" itself. The other feeds give each of its kernels the CPU's decoded pixels."""
    scenes.write_detection(folder / "jpeg", _PHOTOS)
    feeds = {"jpeg": _feed("ssd300", "jpeg")}
    if for_gpus:
        shutil.copytree(folder / "jpeg", folder / "photos")
        for file in map(str, (folder / "photos").rglob("*.jpg")):
            cv2.imwrite(file, cv2.imread(file), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])  # type: ignore[arg-type]
        _write_polygons(folder / "photos", folder / "polygons")
        scenes.write_stereo(folder / "pairs", 1, size=(180, 320))
        for name, recipe in {"steps": _STEPS, "dispnet": _DISPNET, "raft": _RAFT}.items():
            (folder / f"{name}.yaml").write_text(recipe)
        compared = {
            "ssd": _feed("ssd300", "photos"),
            "dispnet": _feed("dispnet.yaml", "pairs"),
            "steps": _feed("steps.yaml", "polygons"),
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
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log

    def said(self, pattern: str) -> str:
        """The pattern's first group in the log, or ""."""
        found = re.search(pattern, self._log.read_text(errors="replace"))
        return found[1] if found else ""

    def address(self) -> str:
        """Waits for it to serve. Raises FeedError with its last words if it does not, or no longer."""
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if address := self.said(r"serving on (\S+)\n"):
                return address
            time.sleep(0.05)
        status = self._process.returncode
        ending = "does not start" if status is None else f"ended with the status {status}"
        raise FeedError(f"the feeder {ending}: {self.said(r'(.*)$')}")

    def loader(self, feed: str, **options: Any) -> Loader:
        return Loader(self.address(), feed=feed, rank=0, world_size=1, timeout=20, **options)


@contextlib.contextmanager
def start_feeder(config: Path, device: str) -> Iterator[Feeder]:
    """Returns at once, so that several start side by side."""
    folder = config.with_name(device.replace(":", ""))
    folder.mkdir()
    command = [sys.executable, "-m", "augfeed_server", "serve", "--config", str(config), "--device", device]
    command += ["--listen", "127.0.0.1:0", "--metrics", "off", "--state-dir", str(folder)]
    command += ["--cache", "0", "--queue-memory", "256MiB", "--gpu-memory", "1GiB"]
    # The user's settings are for their own feeder.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AUGFEED_")}
    end_with_us = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=variables, preexec_fn=end_with_us) as process,
    ):
        try:
            yield Feeder(process, folder / "log")
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
