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
    theirs: dict[str, Any] = {
        "img": tensor(batch["images"]),
        "im_file": tuple(names[each] for each in labels["ids"].tolist()),
    }
    if args.task == "depth":
        return theirs | {"depth": tensor(batch["depth"])}
    sizes = labels["sizes"]
    if args.task == "semantic":
        loaded = np.ceil(sizes * (args.imgsz / sizes.min(axis=1, keepdims=True)))
        theirs |= {"ori_shape": _pairs(sizes), "ratio_pad": _pairs(loaded / sizes)}
        return theirs | {"semantic_mask": tensor(batch["semantic"]).int()}
    corners, owners = labels["boxes"], labels["box_image"]
    classes = np.zeros_like(labels["labels"]) if args.single_cls else labels["labels"]
    loaded = np.minimum(np.ceil(sizes * (args.imgsz / sizes.max(axis=1, keepdims=True))), args.imgsz)
    boxes = _rotated(labels["oriented_boxes"]) if args.task == "obb" else centred(corners)
    theirs |= {
        "batch_idx": tensor(owners.astype(np.float32)),
        "cls": tensor(classes.astype(np.float32)[:, None]),
        "bboxes": tensor(boxes),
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


def _rotated(corners: Array) -> Array:
    """The smallest rectangle round each four corners of a square picture: centre, long and short side, angle.

    One of its sides runs through two of the corners, so those six directions are all that is tried.
    """
    points = corners.astype(np.float64) @ np.array([1, 1j])
    first, second = np.triu_indices(4, 1)
    turns = np.exp(1j * np.angle(points[:, first] - points[:, second]))
    turned = points[:, None] / turns[..., None]
    both = np.stack([turned.real, turned.imag], axis=2)
    low, high = both.min(axis=3), both.max(axis=3)
    best = np.arange(len(points)), (high - low).prod(axis=2).argmin(axis=1)
    sides, centres = (high - low)[best], (high + low)[best] @ np.array([0.5, 0.5j]) * turns[best]
    angles = np.angle(turns[best]) + np.pi / 2 * sides.argmax(axis=1)
    angles = (angles + np.pi / 4) % np.pi - np.pi / 4
    rows = np.column_stack([centres.real, centres.imag, sides.max(axis=1), sides.min(axis=1), angles])
    return rows.astype(np.float32)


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
