"""Detection blocks."""

from collections.abc import Sequence

import numpy as np

from augfeed_augment.gpu import Gpu
from augfeed_augment.jit import Array
from augfeed_augment.ssd import SsdAugmenter
from augfeed_augment.ssd.bounds import resized_bounds
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe
from augfeed_server.datasets import Dataset
from augfeed_server.errors import SetupError
from augfeed_server.feeds.blocks import Draft, lay_out
from augfeed_server.feeds.crops import require_crop_fits

_BLOCK_SIZE = 8


class DetectionTask:
    needs_right_truth = False

    def __init__(self, recipe: DetectionRecipe, dataset: Dataset, *, training: bool) -> None:
        self._boxes = dataset.boxes
        self._augmenter = augmenter = SsdAugmenter(recipe, training=training)
        least, most = resized_bounds(augmenter.settings[0], augmenter.samplers, dataset.sizes)
        if (crop := augmenter.settings["crop"][:, ::-1]).any():
            require_crop_fits(crop[0], least, dataset.names)
            least = most = crop
        self.batchable = bool((least == most[0]).all() and (most == most[0]).all())
        self.block_size = _BLOCK_SIZE if self.batchable else 1
        self.most_pixels = int(most.prod(axis=1).max())
        self.layout = {"images": (augmenter.channels, augmenter.dtype)}
        if recipe.transform_param.mean_file:
            self._check_mean_file(recipe.transform_param.mean_file, most[0])
        mean = wire.to_tensor("mean", augmenter.mean)
        self.pixels = pb.Pixels(
            type=wire.DATA_TYPES[augmenter.dtype], white=255, mean=mean, scale=augmenter.scale
        )

    def _check_mean_file(self, path: str, size: Array) -> None:
        shape, wanted = self._augmenter.mean.shape, (self._augmenter.channels, int(size[0]), int(size[1]))
        if not self.batchable or shape != wanted:
            outputs = f"are {wanted}" if self.batchable else "differ in size"
            raise SetupError(
                f"mean_file {path} has the shape {shape}, but the outputs {outputs}: use mean_value"
            )

    def plan(self, draft: Draft) -> tuple[Array, Draft]:
        block, boxes = draft.block, self._boxes
        ids = block.labels["ids"]
        spans = np.column_stack((boxes.offsets[ids], boxes.offsets[ids + 1]))
        plans = self._augmenter.plan(draft.keys, block.labels["sizes"], boxes.corners, spans)
        corners, rows, owners = self._augmenter.boxes(plans, boxes.corners, spans)
        out_sizes, block.labels["to_source"] = self._augmenter.locate(plans)
        block.boxes = {
            "boxes": corners,
            "labels": boxes.labels[rows].astype(np.int64),
            "difficult": boxes.difficult[rows],
            "box_image": owners,
            "caffe.groups": boxes.groups[rows],
            "caffe.instances": boxes.instances[rows],
        }
        block.plans = {f"plans.{name}": plans[name] for name in plans.dtype.names or ()}
        lay_out(draft, self.layout, *out_sizes[0])
        return plans, draft

    def render(self, planned: Sequence[tuple[Array, Draft]], gpu: Gpu | None) -> None:
        plans = np.concatenate([plans for plans, _ in planned], dtype=planned[0][0].dtype)
        images = [sample.images[0] for _, draft in planned for sample in draft.samples]
        outputs = [out for _, draft in planned for out in draft.block.planes["images"]]
        self._augmenter.render(plans, images, outputs, gpu)
