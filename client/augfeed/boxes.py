"""The tensors that have a row for each box: in a padded batch, in fixed shapes, and masks from their bits."""

import math

import numpy as np

from augfeed.batch import Array, Batch
from augfeed.buffers import Buffers
from augfeed.tensors import Tensors
from augfeed_protos.v1 import feeder_pb2 as pb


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
    """Applies `max_boxes`, and unpacks masks. The shape is the batch's rows, height and width."""
    windows_name = tensors.by_role.get(pb.ROLE_MASK_WINDOWS)
    if max_boxes is None and windows_name is None:
        return
    owners = batch[tensors.by_role[pb.ROLE_BOX_OWNER]]
    windows = batch.pop(windows_name) if windows_name else None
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
    if windows is not None:
        bits = batch.pop(tensors.by_role[pb.ROLE_MASK_BITS])
        lengths = (windows[:, 2].astype(np.int64) + 7) // 8 * windows[:, 3]
        table = np.zeros((math.prod(rows), 5), np.int64)
        table[slots] = np.column_stack([windows, lengths.cumsum() - lengths])[kept]
        batch["masks"] = buffers.unpack_masks(table, bits, shape[1:]).reshape(*rows, *shape[1:])


def _spread(values: Array, slots: Array, rows: tuple[int, ...]) -> Array:
    spread = np.zeros((math.prod(rows), *values.shape[1:]), values.dtype)
    spread[slots] = values
    return spread.reshape(*rows, *values.shape[1:])
