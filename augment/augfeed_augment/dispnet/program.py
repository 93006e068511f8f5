"""DispNet's and FlowNet's augmentation over a dataset, as the server runs it. A block is one run."""

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import launch_on
from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.dispnet import statistics
from augfeed_augment.dispnet.coefficients import MIRROR
from augfeed_augment.dispnet.jobs import locate
from augfeed_augment.dispnet.plan import compile_layers, draw_coefficients
from augfeed_augment.dispnet.rendering import Samples, render
from augfeed_augment.dispnet.settings import compile_settings
from augfeed_augment.family import (
    PAIR_TASKS,
    TO_SOURCE,
    VIEWS,
    digest,
    own_sources,
    require_crop_fits,
    require_sizes,
)
from augfeed_augment.gpu import Gpu
from augfeed_augment.labels import RIGHT_DISPARITY, TRUTH_OF
from augfeed_augment.program import (
    Annotations,
    PixelTable,
    Plan,
    Positions,
    Ragged,
    Requirements,
    TensorSpec,
    UnfitError,
)
from augfeed_augment.recipes import warn_if_unrectified
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import Recipe

_FLOAT = np.dtype(np.float32)


class DispNetProgram:
    draws_per_step = False

    @staticmethod
    def requirements(recipe: Recipe) -> Requirements:
        pair, first = recipe.pair, recipe.pair.first
        return Requirements(
            frozenset([PAIR_TASKS[pair.truth]] if pair.HasField("truth") else PAIR_TASKS.values()),
            digest(b"pair %d" % recipe.batch_size, pair.SerializeToString(deterministic=True)),
            estimated_mean=("pixel" if first.mean_per_pixel else "channel") if first.recompute_mean else None,
        )

    def __init__(
        self, recipe: Recipe, annotations: Annotations, *, training: bool, mean: Array | None = None
    ) -> None:
        """The kernels subtract a `mean` of (3, 1, 1), and the client one of (3, h, w)."""
        pair, stereo = recipe.pair, annotations.task == "stereo"
        if stereo:
            warn_if_unrectified(recipe)
        if mean is None:
            mean = np.resize(np.array(pair.first.mean, np.float32), (3, 1, 1))
        per_channel = mean.shape[1:] == (1, 1)
        subtracted = mean.ravel() if per_channel else np.zeros(3)
        self._settings = compile_settings(pair, stereo=stereo, mean=subtracted)
        self._layers = compile_layers(pair, training=training)
        crops = bool((crop := self._settings["crop"][0, ::-1]).all())
        swaps_views = stereo and crops and bool(self._layers["generators"][0, MIRROR]["kind"])
        if swaps_views and RIGHT_DISPARITY.name not in annotations.kinds:
            raise UnfitError(
                "mirroring a stereo pair needs the right view's disparity, which this dataset lacks: "
                "remove `mirror`"
            )
        if crops:
            require_crop_fits(crop, annotations.sizes, annotations.names)
            sizes = np.broadcast_to(crop, annotations.sizes.shape)
        else:
            sizes = -(-annotations.sizes // pair.pad_to_multiple) * pair.pad_to_multiple
        if not per_channel and (sizes != mean.shape[1:]).any():
            raise UnfitError(
                "the mean image does not have the size of every output: set `mean_per_pixel: false`"
            )
        self._kept = statistics.empty_table(min(len(sizes), statistics.MOST_KEPT))

        truth = TRUTH_OF[annotations.task]
        self.needs = frozenset([truth.name, *[RIGHT_DISPARITY.name] * swaps_views])
        (first, second), size = VIEWS[annotations.task], sizes.max(axis=0).tolist()
        self.outputs: tuple[TensorSpec, ...] = (
            TensorSpec(first, "image", _FLOAT, (3, *size)),
            TensorSpec(second, "image", _FLOAT, (3, *size)),
            TensorSpec(truth.name, "truth", _FLOAT, (truth.channels, *size)),
            TensorSpec("valid", "valid", np.dtype(np.bool_), (1, *size)),
            TO_SOURCE,
        )
        self.truth_scale = pair.truth_scale * pair.source_truth_scale
        self.block_size = recipe.batch_size if crops else 1
        self.most_pixels = int(sizes.prod(axis=1, dtype=np.int64).max())
        self.batchable = True  # the client pads whole frames of different sizes
        self.pools_block = self.block_size > 1
        self.pixels = pb.Pixels(
            type=pb.DATA_TYPE_FLOAT32,
            white=255 * pair.image_scale,
            mean=wire.to_tensor("mean", mean),
            scale=1,
            normalised=per_channel,
            subtracted_first=np.array([*pair.subtract, 0, 0, 0][:3]) * pair.image_scale
            if any(pair.subtract[:3])
            else (),
        )

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return own_sources(ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        ids = sources.values
        runs, source_sizes, sizes, coefficients, to_source = _plan(
            self._settings,
            self._layers,
            at.keys,
            at.epochs,
            at.positions,
            ids,
            annotations.sizes,
            annotations.epoch_length or len(annotations.sizes),
            self.block_size,
        )
        samples = Samples(at.keys, coefficients, runs, ids)
        return Plan(sizes, {"to_source": to_source}, {"coefficients": coefficients}, (samples, source_sizes))

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        samples, source_sizes = plan.details
        require_sizes(pixels.sizes, source_sizes, "sources")
        require_sizes(out.sizes, plan.sizes, "outputs")
        with launch_on(device) as launch:
            render(self._settings, samples, pixels, out, self._kept, device, launch)


@kernel
def _plan(
    settings: Array,
    layers: Array,
    keys: Array,
    epochs: Array,
    positions: Array,
    ids: Array,
    all_sizes: Array,
    epoch_length: int,
    run_length: int,
) -> tuple[Array, ...]:
    """All steps in one call, as each call has to win the GIL back."""
    sizes, iterations = np.empty((len(ids), 2), np.int32), np.empty(len(ids), np.int64)
    runs = np.empty(len(ids), np.int64)
    for n in range(len(ids)):
        sizes[n, 0], sizes[n, 1] = all_sizes[ids[n], 0], all_sizes[ids[n], 1]
        iterations[n] = (epochs[n] * epoch_length + positions[n]) // run_length + 1
        runs[n] = n // run_length
    coefficients = draw_coefficients(settings, layers, keys, sizes, iterations)
    out_sizes, to_source = locate(settings, coefficients, sizes)
    return runs, sizes, out_sizes, coefficients, to_source
