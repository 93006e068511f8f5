"""Moves the labels that boxes have. They follow the layer of their source, so steps need not know of them."""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, kernel
from augfeed_augment.labels import LabelKind
from augfeed_augment.mask_spans import COUNTS, SPANS, WINDOWS, by_sample
from augfeed_augment.program import Column, Masks, Points, Ragged, TensorSpec, Values
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.layers import determinant
from augfeed_augment.steps.mapping import HORIZON, map_point
from augfeed_augment.steps.masks import find_spans
from augfeed_augment.steps.oriented import move_oriented
from augfeed_augment.steps.placing import Placed
from augfeed_augment.steps.reduced_masks import mask_outputs
from augfeed_protos.v1.steps_pb2 import ReducedMasks

_SLACK = 0.01  # pixels, for a keypoint that lies on an edge of its picture


def box_outputs(kind: LabelKind, column: Column, reduced: ReducedMasks | None) -> tuple[TensorSpec, ...]:
    if isinstance(column, Masks):
        return mask_outputs(reduced)
    dtype, shape = column[0].dtype, column[0].shape[1:]
    if isinstance(column, Values):
        return (TensorSpec(kind.name, "label", dtype, shape, per_box=True),)
    return (TensorSpec(kind.name, "keypoints" if kind.has_sides else "points", dtype, shape, per_box=True),)


def move_box_labels(
    columns: dict[LabelKind, Column],
    draft: Draft,
    placed: Placed,
    boxes: Array,
    *,
    clamp_keypoints: bool,
    outlined: bool,
) -> tuple[Array, dict[str, Array], dict[str, Ragged]]:
    """The boxes that stay, and their part of a plan's labels and of its ragged ones.

    A box goes if it has a mask of which no pixel shows. So an empty window is that of a box without a mask.
    """
    labels: dict[str, Array] = {}
    ragged = {}
    for column in columns.values():
        if isinstance(column, Masks):
            rows, maps = boxes["row"].copy(), _maps(draft, placed, boxes)
            windows, counts, spans = find_spans(rows, *maps, placed.layers, column, outlined=outlined)
            ragged[SPANS.name] = by_sample(spans, counts, boxes["owner"], len(draft))
            stays = (counts > 0) | ~column.given(rows)
            boxes = boxes.compress(stays)
            labels |= {WINDOWS.name: windows[stays], COUNTS.name: counts[stays]}
    for kind, column in columns.items():
        if isinstance(column, Values):
            labels[kind.name] = column.values[boxes["row"]]
        elif kind.moves == "corners":
            labels[kind.name] = _map_corners(draft, boxes)
        elif isinstance(column, Points) and kind.has_sides:
            labels[kind.name] = _map_keypoints(draft, placed, boxes, column, clamp_keypoints)
        elif isinstance(column, Points):
            labels[kind.name] = np.nan_to_num(_map_plain_points(draft, placed, boxes, column), nan=kind.fill)
    return boxes, labels, ragged


def _maps(draft: Draft, placed: Placed, boxes: Array) -> tuple[Array, Array]:
    """For each box, the matrix from 0..1 of its source to the output's pixels, and its row of the layers."""
    owners, tiles = boxes["owner"], boxes["tile"]
    matrices = placed.matrices[owners, 0, tiles]
    sizes = draft.source_sizes(boxes)
    matrices[:, 0::3] *= sizes[:, 1:]
    matrices[:, 1::3] *= sizes[:, :1]
    return matrices, placed.rows[owners, 0, tiles]


def _map_corners(draft: Draft, boxes: Array) -> Array:
    assert draft.shared.oriented is not None
    layers = draft.layers[draft.source_layers(boxes)]
    corners = move_oriented(draft.shared.oriented, boxes["row"], layers, draft.source_sizes(boxes))
    return np.asarray(corners / draft.sizes[boxes["owner"], None], np.float32)


def _map_plain_points(draft: Draft, placed: Placed, boxes: Array, column: Points) -> Array:
    """They keep their order, and may lie outside the picture."""
    matrices, points = _maps(draft, placed, boxes)[0].reshape(-1, 1, 3, 3), column.points[boxes["row"]]
    mapped = matrices[..., 0] * points[..., :1] + matrices[..., 1] * points[..., 1:] + matrices[..., 2]
    mapped = mapped[..., :2] / np.maximum(mapped[..., 2:], HORIZON)
    return np.asarray(mapped / draft.sizes[boxes["owner"], None], np.float32)


def _map_keypoints(draft: Draft, placed: Placed, boxes: Array, keypoints: Points, clamp: bool) -> Array:
    matrices, rows = _maps(draft, placed, boxes)
    points: Array = keypoints.points[boxes["row"]].astype(np.float32, copy=False)
    sizes = draft.sizes[boxes["owner"]]
    return _map_points(points, keypoints.flipped, matrices, rows, placed.layers, sizes, clamp)


@kernel(gil=True)
def _map_points(
    points: Array, flipped: Array, matrices: Array, rows: Array, layers: Array, sizes: Array, clamp: bool
) -> Array:
    mapped = np.zeros_like(points)
    for box in range(len(points)):
        mirrored = determinant(matrices[box]) < 0
        for k in range(len(flipped)):
            point, out = points[box, flipped[k] if mirrored else k], mapped[box, k]
            x, y = map_point(matrices[box], np.float64(point[0]), np.float64(point[1]))
            if point[2] > 0 and rows[box] >= 0 and _shows(layers[rows[box]], x, y):
                out[2] = point[2]
            if out[2] or clamp:
                out[0], out[1] = min(max(x / sizes[box, 0], 0.0), 1.0), min(max(y / sizes[box, 1], 0.0), 1.0)
    return mapped


@helper
def _shows(layer: Record, x: float, y: float) -> bool:
    """Whether a point of the output lies on the pixels that the layer covers."""
    bounds, crop, in_source = layer["bounds"], layer["crop"], map_point(layer["inverse"], x, y)
    for axis in range(2):
        here, own = y if axis else x, in_source[axis]
        if min(here - bounds[axis], bounds[axis + 2] - here) < -_SLACK:
            return False
        if min(own - crop[axis], crop[axis + 2] - own) < -_SLACK:
            return False
    return True
