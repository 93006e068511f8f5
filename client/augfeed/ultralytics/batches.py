"""A batch in the form that Ultralytics' trainer takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from augfeed.batch import Array, Batch
from augfeed.errors import OptionError

ToTensor = Callable[[Any], torch.Tensor]


def for_trainer(
    batch: Batch, tensor: ToTensor, names: Sequence[str], args: Any, data: Mapping[str, Any]
) -> dict[str, Any]:
    """`tensor` takes an array to the trainer's device."""
    labels = batch.labels_on_host
    corners, owners, sizes = labels["boxes"], labels["box_image"], labels["sizes"]
    classes = np.zeros_like(labels["labels"]) if args.single_cls else labels["labels"]
    loaded = np.minimum(np.ceil(sizes * (args.imgsz / sizes.max(axis=1, keepdims=True))), args.imgsz)
    theirs = {
        "img": tensor(batch["images"]),
        "batch_idx": tensor(owners.astype(np.float32)),
        "cls": tensor(classes.astype(np.float32)[:, None]),
        "bboxes": tensor(centred(corners)),
        "im_file": tuple(names[each] for each in labels["ids"].tolist()),
        "ori_shape": _pairs(sizes),
        "resized_shape": _pairs(labels["out_sizes"]),
        "ratio_pad": _pairs(loaded / sizes),
    }
    if args.task == "pose":
        points = labels["keypoints"].copy()
        if data["kpt_shape"][1] == 2:  # a point that is there has 1, where COCO's rule gives it 2
            points[..., 2] = points[..., 2] > 0
        theirs["keypoints"] = tensor(points)
    if args.task == "segment":
        if not labels["has_mask"].all():
            name = names[labels["box_source"][labels["has_mask"].argmin()]]
            raise OptionError(f"task is 'segment', but an object of {name} has only a box: give it a polygon")
        to_masks = _from_index_map if args.overlap_mask else _from_masks
        theirs["masks"], theirs["sem_masks"] = to_masks(batch, tensor, owners, classes)
    return theirs


def centred(corners: Array) -> Array:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def _pairs(rows: Array) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, rows.tolist()))


def _from_index_map(
    batch: Batch, tensor: ToTensor, owners: Array, classes: Array
) -> tuple[torch.Tensor, torch.Tensor]:
    """The map, and the class on each of its pixels."""
    index_map = tensor(batch["index_map"])
    rows = np.arange(len(owners)) - owners.searchsorted(owners) + 1
    table = np.zeros((len(index_map), rows.max(initial=0) + 1), np.float32)
    table[owners, rows] = classes
    # Their loss ignores the background, to which they give the class of the picture's last row.
    table[:, 0] = table[np.arange(len(table)), np.bincount(owners, minlength=len(table))]
    return index_map, tensor(table).gather(1, index_map.flatten(1).long()).view(index_map.shape)


def _from_masks(
    batch: Batch, tensor: ToTensor, owners: Array, classes: Array
) -> tuple[torch.Tensor, torch.Tensor]:
    """The masks, and on each pixel the class of the smallest one there."""
    masks, values = tensor(batch["masks"]), tensor(classes.astype(np.float32))
    areas = masks.sum((1, 2), keepdim=True, dtype=torch.int32)
    bounds = owners.searchsorted(np.arange(len(batch["ids"]) + 1)).tolist()
    semantic = values.new_zeros((len(bounds) - 1, *masks.shape[1:]))
    for picture, own in enumerate(map(slice, bounds, bounds[1:])):
        if own.start < own.stop:
            smallest = torch.where(masks[own], areas[own], torch.iinfo(torch.int32).max).argmin(0)
            semantic[picture] = values[own][smallest] * masks[own].any(0)
    return masks.view(torch.uint8), semantic
