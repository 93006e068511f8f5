"""The tensors that have a row for each box: in a padded batch, in fixed shapes, and masks as pixels."""

import math

import numpy as np

from augfeed.batch import Array, Batch
from augfeed.batches.buffers import Buffers
from augfeed.batches.tensors import Tensors
from augfeed_protos.v1 import feeder_pb2 as pb

_OF_MASKS = (
    pb.ROLE_MASK_WINDOWS,
    pb.ROLE_MASK_BITS,
    pb.ROLE_MASK_SPANS,
    pb.ROLE_SPAN_COUNTS,
    pb.ROLE_INDEX_RUNS,
)


def scale(labels: dict[str, Array], tensors: Tensors, shares: Array) -> None:
    """From 0..1 of each picture to 0..1 of the batch, whose height and width it fills by `shares`, (N, 2)."""
    if (corners := tensors.by_role.get(pb.ROLE_CORNERS)) is None:
        return
    factors = shares[labels[tensors.by_role[pb.ROLE_BOX_OWNER]], None, ::-1]
    labels[corners].reshape(-1, 2, 2)[...] *= factors
    for name in tensors.points:
        labels[name][..., :2] *= factors


def mark_masks(labels: dict[str, Array], tensors: Tensors) -> None:
    """A box whose mask has no pixel left is never sent, so an empty window is that of a box without one."""
    if windows := tensors.by_role.get(pb.ROLE_MASK_WINDOWS):
        labels["has_mask"] = labels[windows][:, 2] > 0


def arrange(
    batch: Batch, tensors: Tensors, shape: tuple[int, ...], max_boxes: int | None, buffers: Buffers
) -> None:
    """Applies `max_boxes`, and fills masks. The shape is the batch's rows, height and width."""
    sent = {role: batch.pop(name) for role in _OF_MASKS if (name := tensors.by_role.get(role, "")) in batch}
    if max_boxes is None and not sent:
        return
    owners = batch[tensors.by_role[pb.ROLE_BOX_OWNER]]
    kept = slots = np.arange(len(owners))  # the boxes that stay, and their rows in the flattened tensors
    rows: tuple[int, ...] = (len(owners),)
    if max_boxes is not None:
        numbers = kept - owners.searchsorted(owners)  # within each one's sample
        kept = np.flatnonzero(numbers < max_boxes)
        slots, rows = (owners * max_boxes + numbers)[kept], (shape[0], max_boxes)
        for name in (tensors.per_box | {"has_mask"}) & batch.keys():
            batch[name] = _spread(batch[name][kept], slots, rows)
        batch["box_valid"] = _spread(np.ones(len(kept), bool), slots, rows)
        batch.dropped_boxes = len(owners) - len(kept)
    size = tuple(max(side // tensors.mask_ratio, 1) for side in shape[1:])
    if pb.ROLE_INDEX_RUNS in sent:
        sizes = np.maximum(batch["out_sizes"] // tensors.mask_ratio, 1)
        most = np.bincount(owners[kept]).max(initial=0)
        batch["index_map"] = _index_maps(sent[pb.ROLE_INDEX_RUNS], sizes, size, most)
    elif sent:
        table, packed = _packed_masks(sent)
        if max_boxes is None:
            batch["masks"] = buffers.unpack_masks(table, packed, size)
        else:
            table = _spread(table[kept], slots, (math.prod(rows),))
            batch["masks"] = buffers.unpack_masks(table, packed, size).reshape(*rows, *size)


def _packed_masks(sent: dict[pb.Role.ValueType, Array]) -> tuple[Array, Array]:
    """The table that `Buffers.unpack_masks` takes, with a row for each box, and the spans or bits."""
    if pb.ROLE_MASK_SPANS in sent:
        counts = sent[pb.ROLE_SPAN_COUNTS]
        table = np.empty((len(counts), 2), np.int64)
        table[:, 0], table[:, 1] = counts.cumsum() - counts, counts
        return table, sent[pb.ROLE_MASK_SPANS]
    windows = sent[pb.ROLE_MASK_WINDOWS]
    lengths = (windows[:, 2].astype(np.int64) + 7) // 8 * windows[:, 3]
    return np.column_stack([windows, lengths.cumsum() - lengths]), sent[pb.ROLE_MASK_BITS]


def _index_maps(runs: Array, sizes: Array, size: tuple[int, ...], most_boxes: int) -> Array:
    """Maps of these sizes, padded to one. A box past `most_boxes` was dropped, so its pixels are cleared."""
    values = runs[:, 0] * (runs[:, 0] <= most_boxes)
    pixels = values.astype(np.uint8 if most_boxes < 256 else np.int32).repeat(runs[:, 1])
    if (sizes == size).all():
        return pixels.reshape(-1, *size)
    maps, at = np.zeros((len(sizes), *size), pixels.dtype), 0
    for padded, (height, width) in zip(maps, sizes.tolist(), strict=True):
        padded[:height, :width] = pixels[at : (at := at + height * width)].reshape(height, width)
    return maps


def _spread(values: Array, slots: Array, rows: tuple[int, ...]) -> Array:
    spread = np.zeros((math.prod(rows), *values.shape[1:]), values.dtype)
    spread[slots] = values
    return spread.reshape(*rows, *values.shape[1:])
