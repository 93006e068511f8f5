"""Moves the labels that boxes have. They follow the layer of their source, so steps need not know of them."""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, brief, helper
from augfeed_augment.labels import LabelKind
from augfeed_augment.program import Column, Masks, Points, Ragged, TensorSpec, Values
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.masks import fill_windows
from augfeed_augment.steps.placing import Placed

_SLACK = 0.01  # pixels, for a keypoint that lies on an edge of its picture
_MASKS = (
    TensorSpec("mask_windows", "mask_windows", np.dtype(np.int32), (4,), per_box=True),
    TensorSpec("mask_bits", "mask_bits", np.dtype(np.uint8)),
)


def box_outputs(kind: LabelKind, column: Column) -> tuple[TensorSpec, ...]:
    if isinstance(column, Masks):
        return _MASKS
    dtype, shape = column[0].dtype, column[0].shape[1:]
    if isinstance(column, Values):
        return (TensorSpec(kind.name, "label", dtype, shape, per_box=True),)
    return (TensorSpec(kind.name, "keypoints" if kind.has_sides else "points", dtype, shape, per_box=True),)


def move_box_labels(
    columns: dict[LabelKind, Column], draft: Draft, placed: Placed, boxes: Array
) -> tuple[Array, dict[str, Array], dict[str, Ragged]]:
    """The boxes that stay, and their part of a plan's labels and of its ragged ones.

    A box goes if it has a mask of which no pixel shows. So an empty window is that of a box without a mask.
    """
    labels, ragged = {}, {}
    for column in columns.values():
        if isinstance(column, Masks):
            windows, ragged["mask_bits"] = _fill_masks(draft, placed, boxes, column)
            stays = (windows[:, 2] > 0) | ~column.given(boxes["row"])
            boxes, labels["mask_windows"] = boxes.compress(stays), windows[stays]
    for kind, column in columns.items():
        if isinstance(column, Values):
            labels[kind.name] = column.values[boxes["row"]]
        elif isinstance(column, Points) and kind.has_sides:
            labels[kind.name] = _map_keypoints(draft, placed, boxes, column)
        elif isinstance(column, Points):
            labels[kind.name] = np.nan_to_num(_map_plain_points(draft, placed, boxes, column), nan=kind.fill)
    return boxes, labels, ragged


def _maps(draft: Draft, placed: Placed, boxes: Array) -> tuple[Array, Array]:
    """For each box, the matrix from 0..1 of its source to the output's pixels, and its row of the layers."""
    owners, slots = boxes["owner"], boxes["slot"]
    matrices = placed.matrices[owners, 0, slots]
    sizes = draft.shared.annotations.sizes[draft.shared.ids[owners, slots]]
    matrices[:, 0::3] *= sizes[:, 1:]
    matrices[:, 1::3] *= sizes[:, :1]
    return matrices, placed.rows[owners, 0, slots]


def _map_plain_points(draft: Draft, placed: Placed, boxes: Array, column: Points) -> Array:
    """They keep their order, and may lie outside the picture."""
    matrices, points = _maps(draft, placed, boxes)[0].reshape(-1, 1, 2, 3), column.points[boxes["row"]]
    mapped = matrices[..., 0] * points[..., :1] + matrices[..., 1] * points[..., 1:] + matrices[..., 2]
    return np.asarray(mapped / draft.sizes[boxes["owner"], None], np.float32)


def _map_keypoints(draft: Draft, placed: Placed, boxes: Array, keypoints: Points) -> Array:
    matrices, rows = _maps(draft, placed, boxes)
    points: Array = keypoints.points[boxes["row"]].astype(np.float32, copy=False)
    mirrored = matrices[:, 0] * matrices[:, 4] < matrices[:, 1] * matrices[:, 3]
    points[mirrored] = points[mirrored][:, keypoints.flipped]
    _map_points(points, matrices, rows, placed.layers, draft.sizes[boxes["owner"]])
    return points


@brief
def _map_points(points: Array, matrices: Array, rows: Array, layers: Array, sizes: Array) -> None:
    for box in range(len(points)):
        m = matrices[box]
        for point in points[box]:
            x, y = m[0] * point[0] + m[1] * point[1] + m[2], m[3] * point[0] + m[4] * point[1] + m[5]
            if point[2] > 0 and rows[box] >= 0 and _shows(layers[rows[box]], x, y):
                point[0] = min(max(x / sizes[box, 0], 0.0), 1.0)
                point[1] = min(max(y / sizes[box, 1], 0.0), 1.0)
            else:
                point[0] = point[1] = point[2] = 0


@helper
def _shows(layer: Record, x: float, y: float) -> bool:
    """Whether a point of the output lies on the pixels that the layer covers."""
    m, bounds, crop = layer["inverse"], layer["bounds"], layer["crop"]
    for axis in range(2):
        here, own = y if axis else x, m[3 * axis] * x + m[3 * axis + 1] * y + m[3 * axis + 2]
        if min(here - bounds[axis], bounds[axis + 2] - here) < -_SLACK:
            return False
        if min(own - crop[axis], crop[axis + 2] - own) < -_SLACK:
            return False
    return True


def _fill_masks(draft: Draft, placed: Placed, boxes: Array, masks: Masks) -> tuple[Array, Ragged]:
    """The boxes' windows, and each sample's bits, as feeder.proto describes them."""
    matrices, rows = _maps(draft, placed, boxes)
    windows, starts, bits = fill_windows(boxes["row"].copy(), matrices, rows, placed.layers, *masks)
    return windows, Ragged(bits, starts[boxes["owner"].searchsorted(np.arange(len(draft) + 1))])
