"""A batch as torchvision's and Hugging Face's models take it. This module needs torch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from augfeed.batch import Array, Batch
from augfeed.errors import OptionError
from augfeed.fields import clash

Target = dict[str, torch.Tensor]
ToTensor = Callable[[Any], torch.Tensor]

PLANE_TASKS = ("semantic", "depth")  # their labels are one plane, which has the task's name

STRIDE = 32  # RT-DETR and D-FINE fail on a side that is no multiple of it, and YOLOS cuts off the rest


def loader_options(targets: object, options: dict[str, Any], task: str) -> dict[str, Any]:
    """What the Loader needs for these targets. Raises if `options` contradict that."""
    if targets not in (True, "hf"):
        raise OptionError(f"targets is {targets!r}; use True for torchvision's models, or 'hf'")
    gives, needs = f"targets={targets!r} gives RGB", dict[str, Any](channels="rgb")
    if targets != "hf" and task == "detection":  # only torchvision's detectors normalise for themselves
        gives, needs = f"{gives} in 0..1", needs | {"mean": 0, "std": 1}
    if fixed := [name for name in needs if options.get(name) is not None]:
        raise OptionError(f"{gives}, so it takes no {' or '.join(fixed)}")
    if options.get("dtype") in ("uint8", np.uint8):
        raise OptionError(f"{gives} as floats, so its dtype cannot be uint8")
    if options.get("max_boxes") is not None:
        raise OptionError(f"targets={targets!r} gives each image its own boxes, so it takes no max_boxes")
    return options | needs


def with_plane(batch: Batch, tensor: ToTensor, task: str, targets: object) -> Any:
    """Semantic labels as cross entropy takes them, or depth, which for Hugging Face has no channel."""
    if f"source_{task}" in batch:
        raise OptionError("targets have labels at the picture's size: for source_labels, take plain batches")
    images, plane = _images(batch, tensor), tensor(batch[task])
    plane = plane.long() if task == "semantic" else plane
    if targets == "hf":
        return {"pixel_values": images, "labels": plane if task == "semantic" else plane[:, 0]}
    return images, plane


def for_torchvision(batch: Batch, tensor: ToTensor) -> tuple[torch.Tensor | list[torch.Tensor], list[Target]]:
    images, labels, boxes = _images(batch, tensor), batch.labels_on_host, _Boxes(batch, tensor)
    columns = boxes.columns(boxes=boxes.corners, labels=labels["labels"], difficult=labels["difficult"])
    columns |= boxes.columns(iscrowd=boxes.crowds.astype(np.int64))
    if "masks" in batch:
        columns["masks"] = _unpadded(boxes.split(tensor(batch["masks"]).view(torch.uint8)), boxes.out_sizes)
    columns |= boxes.points(labels)
    columns |= _per_image(batch, tensor, image_id=labels["ids"], size=labels["sizes"])
    columns |= boxes.fields(columns)
    # These models resize and pad for themselves, and would take our padding for a part of the picture.
    return _unpadded(images.unbind(), boxes.out_sizes) if "pixel_mask" in batch else images, _rows(columns)


def for_hugging_face(batch: Batch, tensor: ToTensor, *, masks_padding: bool) -> dict[str, Any]:
    """DETR predicts in 0..1 of what `pixel_mask` leaves, and YOLOS and RT-DETR in 0..1 of all that they get.

    The two agree if the padding counts as a part of the picture, so it does unless it `masks_padding`.
    """
    images, labels, boxes = _images(batch, tensor), batch.labels_on_host, _Boxes(batch, tensor)
    sizes, masks = boxes.out_sizes, tensor(batch["masks"]) if "masks" in batch else None
    if not masks_padding:
        images, masks = _to_stride(images), None if masks is None else _to_stride(masks)
        sizes = np.tile(images.shape[2:], (len(images), 1))
    extents = sizes[labels["box_image"], ::-1].astype(np.float32)
    low, high = boxes.corners[:, :2], boxes.corners[:, 2:]
    columns = boxes.columns(
        class_labels=labels["labels"],
        boxes=np.hstack([(low + high) / 2 / extents, (high - low) / extents]),
        area=(high - low).prod(axis=1),
        iscrowd=boxes.crowds.astype(np.int64),
    )
    if masks is not None:
        columns["masks"] = boxes.split(masks)
    columns |= boxes.points(labels)
    of_images = {"size": sizes.astype(np.int64), "orig_size": labels["sizes"].astype(np.int64)}
    columns |= _per_image(batch, tensor, image_id=labels["ids"][:, None], **of_images)
    columns |= boxes.fields(columns)
    if masks_padding and "pixel_mask" in batch:
        pixel_mask = tensor(batch["pixel_mask"]).long()
    else:
        pixel_mask = torch.ones_like(images[:, 0], dtype=torch.int64)
    return {"pixel_values": images, "pixel_mask": pixel_mask, "labels": _rows(columns)}


def samples_in(batch: Any) -> tuple[Array, Array, int]:
    """From a batch in any form, or from its targets: the ids, `to_source`, and where that is in memory."""
    try:
        rows = batch[1] if isinstance(batch, tuple | list) and isinstance(batch[-1], list) else batch
        rows = rows["labels"] if isinstance(rows, Mapping) and "pixel_values" in rows else rows
        if isinstance(rows, Mapping):
            ids, maps = rows["ids"].tolist(), rows["to_source"]
        else:
            ids, maps = [int(each.get("image_id")) for each in rows], [each["to_source"] for each in rows]
        return np.array(ids), np.array([each.tolist() for each in maps]), maps[0].data_ptr()
    except (LookupError, TypeError, AttributeError):
        raise OptionError(
            "explain takes a whole batch as this FeedDataset gave it, or all its targets"
        ) from None


class _Boxes:
    """Shares the rows of per-box arrays out among the images. It reads the host's labels, so no GPU waits."""

    def __init__(self, batch: Batch, tensor: ToTensor) -> None:
        labels, (count, _, height, width) = batch.labels_on_host, batch["images"].shape
        if "index_map" in batch or ("masks" in batch and tuple(batch["masks"].shape[1:]) != (height, width)):
            raise OptionError("targets have masks at the picture's size: remove output.reduced_masks")
        self._tensor, self.extent, self._fields = tensor, (width, height), batch.fields_on_host
        self.out_sizes: Array = labels.get("out_sizes", np.tile([height, width], (count, 1)))
        self.corners: Array = labels["boxes"] * np.array(2 * self.extent, np.float32)
        # The feeder tells the two apart only where they differ.
        self.crowds: Array = labels.get("coco.crowds", labels["difficult"])
        # The models refuse a box without area, which clipping can leave.
        has_area = (self.corners[:, 2:] > self.corners[:, :2]).all(axis=1)
        # From an empty mask, a model would learn that the object has no pixels.
        self._kept = np.flatnonzero(has_area & labels.get("has_mask", True))
        self._counts = np.bincount(labels["box_image"][self._kept], minlength=count).tolist()

    def columns(self, /, **arrays: Array) -> dict[str, Sequence[torch.Tensor]]:
        return {name: self._tensor(array[self._kept]).split(self._counts) for name, array in arrays.items()}

    def points(self, labels: Mapping[str, Array]) -> dict[str, Sequence[torch.Tensor]]:
        """Those that the job asked for, in pixels."""
        scale = np.array([*self.extent, 1], np.float32)
        asked = (name for name in ("keypoints", "oriented_boxes") if name in labels)
        return self.columns(**{name: labels[name] * scale[: labels[name].shape[-1]] for name in asked})

    def fields(self, taken: Collection[str]) -> dict[str, Sequence[torch.Tensor]]:
        for key in (key for key in self._fields if key in taken):
            raise clash(key, "the targets")
        return self.columns(**self._fields)

    def split(self, large: torch.Tensor) -> Sequence[torch.Tensor]:
        """Copies only if it must."""
        kept = large if len(self._kept) == len(large) else large[self._tensor(self._kept)]
        parts: Sequence[torch.Tensor] = kept.split(self._counts)
        return parts


def _images(batch: Batch, tensor: ToTensor) -> torch.Tensor:
    return tensor(batch["images"]).expand(-1, 3, -1, -1)


def _to_stride(planes: torch.Tensor) -> torch.Tensor:
    below, right = (-side % STRIDE for side in planes.shape[-2:])
    return torch.nn.functional.pad(planes, (0, right, 0, below)) if below or right else planes


def _unpadded(planes: Sequence[torch.Tensor], sizes: Array) -> list[torch.Tensor]:
    return [each[:, :height, :width] for each, (height, width) in zip(planes, sizes.tolist(), strict=True)]


def _per_image(batch: Batch, tensor: ToTensor, **arrays: Array) -> dict[str, Sequence[torch.Tensor]]:
    labels = batch.labels_on_host
    arrays |= {name: labels[name] for name in ("to_source", "filler", "replaced")}
    arrays["data_id"] = np.full(len(labels["filler"]), batch.data_id)
    if "datasets" in labels:
        arrays["dataset"] = labels["datasets"]
    return {name: tensor(array).unbind() for name, array in arrays.items()}


def _rows(columns: dict[str, Sequence[torch.Tensor]]) -> list[Target]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
