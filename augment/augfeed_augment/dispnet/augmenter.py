"""DispNet's and FlowNet's augmentation under one recipe: coefficients, pixels and ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.cpu.jit import Array, require_array
from augfeed_augment.dispnet import statistics
from augfeed_augment.dispnet.coefficients import COUNT, MIRROR
from augfeed_augment.dispnet.jobs import locate
from augfeed_augment.dispnet.plan import compile_layers, draw_coefficients
from augfeed_augment.dispnet.rendering import Samples, render
from augfeed_augment.dispnet.settings import compile_settings
from augfeed_augment.gpu import Gpu, Launch
from augfeed_augment.program import PixelTable
from augfeed_protos.v1.recipe_pb2 import PairRecipe


@dataclass(frozen=True)
class SourcePair:
    """One source sample."""

    images: tuple[Array, ...]  # two, uint8 (H, W, 3) BGR
    truth: Array | None  # float32 (1, H, W) positive disparity or (2, H, W) flow; NaN where unknown
    right_truth: Array | None = None  # needed to mirror a stereo pair
    # Each image's statistics, by (image, side). Keep this with the pair and they are measured only once.
    measured: dict[tuple[int, int], Array] | None = None


@dataclass(frozen=True)
class Run:
    """Samples that share their colour statistics, as one Caffe batch did, and the arrays that they fill."""

    keys: NDArray[np.uint64]
    coefficients: Array  # float32 (N, 2, 42)
    pairs: Sequence[SourcePair]
    first: Array  # float32 (N, 3, h, w)
    second: Array
    truth: Array  # float32 (N, 1 or 2, h, w), 0 where unknown
    valid: Array  # bool (N, 1, h, w)


class PairAugmenter:
    """Stateless, so any number of threads may share one. `mean` (B, G, R) is subtracted from both views."""

    def __init__(
        self, recipe: PairRecipe, *, stereo: bool, training: bool, mean: Sequence[float] = (0, 0, 0)
    ) -> None:
        first = recipe.first
        self.stereo = stereo
        self.crop = (first.crop_width, first.crop_height) if first.crop_width and first.crop_height else None
        self.settings = compile_settings(recipe, stereo=stereo, mean=np.array(mean))
        self.layers = compile_layers(recipe, training=training)
        mirrors = bool(self.layers["generators"][0, MIRROR]["kind"])
        self.swaps_views = stereo and self.crop is not None and mirrors

    def output_sizes(self, sizes: Array) -> Array:
        """The (height, width) served for each of these."""
        if self.crop:
            return np.broadcast_to(self.crop[::-1], sizes.shape)
        multiple = int(self.settings["pad_to_multiple"][0])
        return np.asarray(-(-sizes // multiple) * multiple)

    def plan(self, keys: NDArray[np.uint64], sizes: Array, iteration: int) -> Array:
        """Both views' encoded coefficients, (N, 2, 42). Schedules count runs from `iteration` 1."""
        return draw_coefficients(self.settings, self.layers, keys, sizes, np.full(len(keys), iteration))

    def render(self, runs: Sequence[Run], gpu: Gpu | None = None) -> list[Array]:
        """Fills the runs' arrays. Returns each run's (N, 2, 3) maps from first-view to source pixels."""
        if not runs:
            return []
        pairs, lengths = [pair for run in runs for pair in run.pairs], [len(run.pairs) for run in runs]
        keys, numbers = np.concatenate([run.keys for run in runs]), np.repeat(np.arange(len(runs)), lengths)
        coefficients = np.ascontiguousarray(np.concatenate([run.coefficients for run in runs]), np.float32)
        require_array(keys, "keys", keys.dtype, (len(pairs),))
        require_array(coefficients, "coefficients", np.float32, (len(pairs), 2, COUNT))
        sizes = np.array([pair.images[0].shape[:2] for pair in pairs], np.int32)
        out_sizes, maps = locate(self.settings, coefficients, sizes)
        planes = [
            each for run in runs for each in zip(run.first, run.second, run.truth, run.valid, strict=True)
        ]
        kept = _kept_statistics(pairs)
        with launch_on(gpu) as launch:
            sources = [self._sources(pair, launch) for pair in pairs]
            outputs = [self._outputs(*each, launch) for each in zip(planes, out_sizes.tolist(), strict=True)]
            tables = PixelTable(np.array(sources), sizes), PixelTable(np.array(outputs), out_sizes)
            samples = Samples(keys, coefficients, numbers, np.arange(len(pairs)))
            render(self.settings, samples, *tables, kept, gpu, launch)
        for n, image, side in np.argwhere(~np.isnan(kept).any(axis=3)).tolist():
            if (measured := pairs[n].measured) is not None:
                measured[image, side] = kept[n, image, side].copy()
        return np.split(maps, np.cumsum(lengths)[:-1])

    def _sources(self, pair: SourcePair, launch: Launch | None) -> list[int]:
        size = pair.images[0].shape[:2]
        for image in pair.images:
            require_array(image, "images", np.uint8, (*size, 3))
        for truth in (pair.truth, pair.right_truth):
            if truth is not None:
                require_array(truth, "the truth", np.float32, (1 if self.stereo else 2, *size))
        parts = pair.images[0], pair.images[1], pair.truth, pair.right_truth
        return [0 if part is None else source_address(part, launch) for part in parts]

    def _outputs(self, planes: Sequence[Array], size: Sequence[int], launch: Launch | None) -> list[int]:
        first, second, truth, valid = planes
        require_array(first, "outputs", np.float32, (3, *size))
        require_array(second, "outputs", np.float32, (3, *size))
        require_array(truth, "the served truth", np.float32, (1 if self.stereo else 2, *size))
        require_array(valid, "the valid mask", np.bool_, (1, *size))
        return [output_address(plane, launch) for plane in planes]


def _kept_statistics(pairs: Sequence[SourcePair]) -> Array:
    kept = statistics.empty_table(len(pairs))
    for row, pair in zip(kept, pairs, strict=True):
        for place, measured in dict(pair.measured or {}).items():
            row[place] = measured
    return kept
