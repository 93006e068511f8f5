"""SSD's augmentation over a dataset, as the server runs it."""

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import array_at, launch_on
from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.crowds import CROWDS, distinct_crowds
from augfeed_augment.family import TO_SOURCE, digest, own_sources, require_crop_fits, require_sizes
from augfeed_augment.gpu import Gpu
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
from augfeed_augment.recipes import read_mean_file
from augfeed_augment.ssd.augmenter import SsdAugmenter
from augfeed_augment.ssd.bounds import resized_bounds
from augfeed_augment.ssd.boxes import follow_boxes
from augfeed_augment.ssd.geometry import locate
from augfeed_augment.ssd.plan import PLAN, draw_plans
from augfeed_augment.ssd.rendering import resample
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe, Recipe

_BLOCK_SIZE = 8
_DRAWS = {f"plans.{field}": field for field in PLAN.names or ()}
# In the order in which `_plan` returns them.
_LABELS = (
    TO_SOURCE,
    TensorSpec("boxes", "label", np.dtype(np.float32), (4,), per_box=True),
    TensorSpec("labels", "label", np.dtype(np.int64), per_box=True),
    TensorSpec("difficult", "label", np.dtype(np.bool_), per_box=True),
    TensorSpec("box_image", "box_owner", np.dtype(np.int64), per_box=True),
    TensorSpec("caffe.groups", "label", np.dtype(np.int32), per_box=True),
    TensorSpec("caffe.instances", "label", np.dtype(np.int32), per_box=True),
)
_LABEL_NAMES = [spec.name for spec in _LABELS]


class SsdProgram:
    draws_per_step = False

    @staticmethod
    def requirements(recipe: Recipe) -> Requirements:
        data = recipe.detection.annotated_data_param
        deciding = DetectionRecipe(transform_param=recipe.detection.transform_param)
        deciding.annotated_data_param.batch_sampler.extend(data.batch_sampler)
        mean_file = deciding.transform_param.mean_file
        deciding.transform_param.ClearField("mean_file")
        mean = read_mean_file(mean_file).tobytes() if mean_file else b""
        return Requirements(
            frozenset({"detection"}),
            digest(b"detection", deciding.SerializeToString(deterministic=True), mean),
            data.label_map_file,
        )

    def __init__(
        self, recipe: Recipe, annotations: Annotations, *, training: bool, mean: Array | None = None
    ) -> None:
        self._augmenter = augmenter = SsdAugmenter(recipe.detection, training=training)
        least, most = resized_bounds(augmenter.settings[0], augmenter.samplers, annotations.sizes)
        if (crop := augmenter.settings["crop"][:, ::-1]).any():
            require_crop_fits(crop[0], least, annotations.names)
            least = most = crop
        self.needs, self.truth_scale, self.pools_block = frozenset[str](), 1.0, False
        self.batchable = bool((least == most[0]).all() and (most == most[0]).all())
        self.block_size = _BLOCK_SIZE if self.batchable else 1
        self.most_pixels = int(most.prod(axis=1).max())
        shape = (augmenter.channels, *most.max(axis=0).astype(int).tolist())
        self._crowds = distinct_crowds(annotations)
        self.outputs: tuple[TensorSpec, ...] = (
            TensorSpec("images", "image", augmenter.dtype, shape),
            *_LABELS,
            *[CROWDS] * (self._crowds is not None),
        )
        mean_file = recipe.detection.transform_param.mean_file
        if mean_file and (not self.batchable or augmenter.mean.shape != shape):
            outputs = f"are {shape}" if self.batchable else "differ in size"
            raise UnfitError(
                f"mean_file {mean_file} has the shape {augmenter.mean.shape}, but the outputs {outputs}: "
                "use mean_value"
            )
        self.pixels = pb.Pixels(
            type=wire.DATA_TYPES[augmenter.dtype],
            white=255,
            mean=wire.to_tensor("mean", augmenter.mean),
            scale=augmenter.scale,
        )

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return own_sources(ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        augmenter, boxes = self._augmenter, annotations.boxes
        plans, source_sizes, sizes, rows, *values = _plan(
            augmenter.settings,
            augmenter.samplers,
            augmenter.interpolations,
            at.keys,
            sources.values,
            annotations.sizes,
            boxes.offsets,
            boxes.corners,
            boxes.labels,
            boxes.difficult,
            boxes.groups,
            boxes.instances,
        )
        draws = {name: plans[field] for name, field in _DRAWS.items()}
        labels = dict(zip(_LABEL_NAMES, values, strict=True))
        if self._crowds is not None:
            labels[CROWDS.name] = self._crowds[rows]
        return Plan(sizes, labels, draws, (plans, source_sizes))

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        augmenter, (plans, source_sizes) = self._augmenter, plan.details
        require_sizes(pixels.sizes, source_sizes, "sources")
        require_sizes(out.sizes, plan.sizes, "outputs")
        if augmenter.only_resamples:
            with launch_on(device) as launch:
                resample(augmenter.settings, plans, pixels.addresses, out.addresses, launch)
            return
        images = [
            array_at(address, (*size, 3), np.uint8, device)
            for address, size in zip(pixels.addresses[:, 0].tolist(), pixels.sizes.tolist(), strict=True)
        ]
        outputs = [
            array_at(address, (augmenter.channels, *size), augmenter.dtype, device)
            for address, size in zip(out.addresses[:, 0].tolist(), out.sizes.tolist(), strict=True)
        ]
        augmenter.render(plans, images, outputs, device)


@kernel
def _plan(
    settings: Array,
    samplers: Array,
    interpolations: Array,
    keys: Array,
    ids: Array,
    all_sizes: Array,
    offsets: Array,
    corners: Array,
    labels: Array,
    difficult: Array,
    groups: Array,
    instances: Array,
) -> tuple[Array, ...]:
    """All steps in one call, as each call has to win the GIL back."""
    sizes, spans = np.empty((len(ids), 2), np.int32), np.empty((len(ids), 2), np.int64)
    for n in range(len(ids)):
        for side in range(2):
            sizes[n, side], spans[n, side] = all_sizes[ids[n], side], offsets[ids[n] + side]
    plans = draw_plans(settings, samplers, interpolations, keys, sizes, corners, spans)
    out_sizes, to_source = locate(settings, plans)
    boxes, rows, owners = follow_boxes(settings, plans, corners, spans)
    classes, hard = np.empty(len(rows), np.int64), np.empty(len(rows), np.bool_)
    in_group, in_instance = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    for n in range(len(rows)):
        classes[n], hard[n] = labels[rows[n]], difficult[rows[n]]
        in_group[n], in_instance[n] = groups[rows[n]], instances[rows[n]]
    return plans, sizes, out_sizes, rows, to_source, boxes, classes, hard, owners, in_group, in_instance
