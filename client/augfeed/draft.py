"""One batch, from its first piece until its tensors have the shapes that the job asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from augfeed import boxes
from augfeed.batch import Array, Batch, from_labels
from augfeed.buffers import Buffers
from augfeed.finishing import Finish
from augfeed.tensors import Tensors
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

Size = tuple[int, ...]  # height and width

_UNCHANGED = {code: Finish(dtype) for code, dtype in wire.DTYPES.items()}


class Form(NamedTuple):
    """What a job's batches look like."""

    tensors: Tensors
    finish: Finish
    max_boxes: int | None


class Target(NamedTuple):
    """The rows of one tensor that a piece fills, and how."""

    rows: Array
    finish: Finish
    sent_as: np.dtype[Any]


class _Part(NamedTuple):
    rows: Array
    finish: Finish | None  # that is still to be applied


class Draft:
    """A batch's size is known only with its last piece.

    Pieces of the first size go straight into arrays for the whole batch. The others wait as they travel, and
    are finished into the padded arrays. With `expects_padding` all wait, which spares copying floats.
    """

    def __init__(self, form: Form, buffers: Buffers, *, expects_padding: bool) -> None:
        self._form, self._buffers, self._expects_padding = form, buffers, expects_padding
        self._size: Size | None = None  # of the arrays for the whole batch
        self._planes: dict[str, Array] = {}
        self._waiting: dict[tuple[int, str], _Part] = {}  # by first row and name
        self.pieces: list[pb.Piece] = []  # those that are filled
        self.rows = 0
        self.is_padded = False

    def targets(self, piece: pb.Piece) -> list[Target]:
        """Where each of the piece's planes goes."""
        if self._size is None and (piece.rows == piece.batch_rows or not self._expects_padding):
            self._size = _size(piece)
            self._planes = {
                plane.name: self._buffers.empty(
                    (piece.batch_rows, *plane.shape[1:]), self._finish(plane).dtype
                )
                for plane in piece.planes
            }
        if _size(piece) != self._size:
            return [self._waiting_target(piece, plane) for plane in piece.planes]
        return [
            Target(self._planes[plane.name][_rows(piece)], self._finish(plane), wire.DTYPES[plane.type])
            for plane in piece.planes
        ]

    def join(self) -> Batch:
        self.pieces.sort(key=lambda piece: piece.first_row)
        tensors, labels, planes = self._form.tensors, _labels(self.pieces), self._planes
        size = tuple(map(max, zip(*map(_size, self.pieces), strict=True)))
        if self._waiting:
            planes = {plane.name: self._padded(plane, size) for plane in self.pieces[0].planes}
            self.is_padded = any(_size(piece) != size for piece in self.pieces)
        if self.is_padded and tensors.of_steps:
            planes["pixel_mask"] = self._pixel_mask(size)
            boxes.scale(labels, tensors, labels["out_sizes"] / size)
        boxes.mark_masks(labels, tensors)
        batch = from_labels(labels)
        boxes.arrange(batch, tensors, (self.rows, *size), self._form.max_boxes, self._buffers)
        batch.update(planes)
        for name in tensors.maps:
            batch[name] = batch[name].reshape(self.rows, *size)
        return batch

    def _finish(self, plane: pb.Tensor) -> Finish:
        return self._form.finish if plane.name in self._form.tensors.images else _UNCHANGED[plane.type]

    def _waiting_target(self, piece: pb.Piece, plane: pb.Tensor) -> Target:
        finish = self._finish(plane)
        now, later = (_UNCHANGED[plane.type], finish) if self._buffers.on_host else (finish, None)
        rows = self._buffers.empty(tuple(plane.shape), now.dtype)
        self._waiting[piece.first_row, plane.name] = _Part(rows, later)
        return Target(rows, now, wire.DTYPES[plane.type])

    def _padded(self, plane: pb.Tensor, size: Size) -> Array:
        """Pads right and bottom."""
        name, tensors = plane.name, self._form.tensors
        padded = self._buffers.empty((self.rows, plane.shape[1], *size), self._finish(plane).dtype)
        edges, padding = tensors.repeats_edges and name in tensors.images, tensors.padding(name)
        for piece in self.pieces:
            (height, width), rows = _size(piece), padded[_rows(piece)]
            part = self._waiting.get((piece.first_row, name)) or _Part(self._planes[name][_rows(piece)], None)
            if part.finish:
                part.finish.apply(part.rows, rows[..., :height, :width])
            else:
                rows[..., :height, :width] = part.rows
            rows[..., height:, :width] = rows[..., height - 1 : height, :width] if edges else padding
            rows[..., width:] = rows[..., width - 1 : width] if edges else padding
        return padded

    def _pixel_mask(self, size: Size) -> Array:
        mask = self._buffers.empty((self.rows, *size), np.dtype(bool))
        mask.fill(False)
        for piece in self.pieces:
            height, width = _size(piece)
            mask[_rows(piece), :height, :width] = True
        return mask


def _size(piece: pb.Piece) -> Size:
    return tuple(piece.planes[0].shape[2:])


def _rows(piece: pb.Piece) -> slice:
    return slice(piece.first_row, piece.first_row + piece.rows)


def _labels(pieces: Sequence[pb.Piece]) -> dict[str, Array]:
    """Joins the bytes and not arrays, which takes one NumPy call for each name."""
    if len(pieces) == 1:
        return {
            tensor.name: np.ndarray(tensor.shape[:], wire.DTYPES[tensor.type], bytearray(tensor.data))
            for tensor in pieces[0].labels
        }
    named = [{tensor.name: tensor for tensor in piece.labels} for piece in pieces]
    labels = {}
    for name, first in named[0].items():
        data = bytearray().join([tensors[name].data for tensors in named])
        labels[name] = np.frombuffer(data, wire.DTYPES[first.type]).reshape(-1, *first.shape[1:])
    return labels
