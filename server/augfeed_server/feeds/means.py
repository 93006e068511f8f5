"""The mean that a recipe leaves to its data: estimated once from augmented samples, then frozen."""

import logging
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.programs import requirements_of
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets import Dataset
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.building import Design, Serving, build_feed
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources.errors import PendingError, UnavailableError
from augfeed_server.storage.private import create_file, make_folder
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_SAMPLES = 256
_DECIMALS = 3
NO_MEAN = np.zeros((3, 1, 1), np.float32)


def without_mean(data: FeedData, recipe: Recipe) -> Feed:
    """The feed from which a training recipe's mean is estimated."""
    return build_feed(data, Design(recipe, training=True, mean=NO_MEAN), Serving())


def estimate_mean(feed: Feed, recipe: Recipe, *, waits: bool = True) -> Array:
    """The mean over all images of the first samples under seed 0. Raises PendingError unless `waits`."""
    per_pixel = requirements_of(recipe).estimated_mean == "pixel"
    log.info("feed %s: estimating the mean from %d augmented samples", feed.name, _SAMPLES)
    blocks, total = max(1, _SAMPLES // feed.program.block_size), np.empty(0)
    for number in range(blocks):
        images, axes = _images(feed, number, waits), 0 if per_pixel else (0, 2, 3)
        mean = sum(images[1:], images[0]).mean(axis=axes, dtype=np.float64, keepdims=True)[0] / len(images)
        if number and mean.shape != total.shape:
            raise SetupError("frames of different sizes have no mean image: set `mean_per_pixel: false`")
        total = total + mean if number else mean
    return np.round(total / blocks, _DECIMALS).astype(np.float32)


def _images(feed: Feed, number: int, waits: bool) -> list[Array]:
    while True:
        try:
            block = render_block(feed, BlockKey(0, True, number))
            return [block[spec.name] for spec in feed.layout.planes if spec.role == "image"]
        except PendingError:  # the log has named the file
            if not waits:
                raise
            time.sleep(1)
        except UnavailableError as error:
            raise SetupError(f"cannot estimate the mean: {error}") from error


class MeanStore:
    """The means that one training recipe has on the datasets that it was served from."""

    def __init__(self, state_dir: Path, recipe_digest: str) -> None:
        self._folder = state_dir / "means" / recipe_digest

    def all(self) -> list[Array]:
        return [mean for path in sorted(self._folder.glob("*.npz")) if (mean := _read(path)) is not None]

    def get(self, dataset: Dataset) -> Array | None:
        return _read(self._path(dataset))

    def put(self, dataset: Dataset, mean: Array) -> None:
        try:
            make_folder(self._folder)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                with create_file(file := Path(scratch, "mean.npz")) as stream:
                    np.savez(stream, version=_FORMAT_VERSION, mean=mean)
                file.replace(self._path(dataset))
        except OSError as error:
            log.warning("cannot keep the mean, so the next start estimates it again: %s", error)

    def _path(self, dataset: Dataset) -> Path:
        return self._folder / f"{dataset.fingerprint}.npz"


def _read(path: Path) -> Array | None:
    try:
        with np.load(path) as stored:
            return np.asarray(stored["mean"]) if stored["version"] == _FORMAT_VERSION else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None  # absent or damaged: the estimate is repeatable
