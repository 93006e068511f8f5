"""One batch, from its first piece until its tensors have the shapes that the job asked for."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from augfeed.batch import Array, Batch, from_labels
from augfeed.batches import boxes
from augfeed.batches.buffers import Buffers
from augfeed.batches.finishing import Finish
from augfeed.batches.tensors import Tensors
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

Size = tuple[int, ...]  # height and width

_UNCHANGED = {code: Finish(dtype) for code, dtype in wire.DTYPES.items()}
_WHOLE = -1  # in place of a first row, for an array that has all of the batch's
_FIRST_ROW = operator.attrgetter("first_row")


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


class Landing(Protocol):
    """The memory that lanes copy rows into."""

    on_host: bool
    finishes_at_the_take: bool

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...


class _Part(NamedTuple):
    rows: Array
    finish: Finish | None  # that is still to be applied


_Parts = dict[tuple[int, str], _Part]  # by first row and name


class PartialBatch:
    """A batch's size is known only with its last piece.

    Pieces of the first size go straight into arrays for the whole batch. The others wait as they travel, and
    are finished into the padded arrays. With `expects_padding` all wait, which spares copying floats.
    """

    def __init__(self, form: Form, landing: Landing, *, expects_padding: bool) -> None:
        self._form, self._landing, self._expects_padding = form, landing, expects_padding
        self._size: Size | None = None  # of the arrays for the whole batch
        self._parts: _Parts = {}
        self._has_waiting = False
        self._sizes: set[Size] = set()
        self.pieces: list[pb.Piece] = []  # those that are filled
        self.rows = 0

    @property
    def is_padded(self) -> bool:
        return len(self._sizes) > 1

    def targets(self, piece: pb.Piece) -> list[Target]:
        """Where each of the piece's planes goes."""
        size, is_all = _size(piece), piece.rows == piece.batch_rows
        self._sizes.add(size)
        if self._size is None and (is_all or not self._expects_padding):
            self._size = size
        self._has_waiting |= (waits := size != self._size)
        first, count = (piece.first_row, piece.rows) if waits else (_WHOLE, piece.batch_rows)
        is_raw = self._landing.finishes_at_the_take or (waits and self._landing.on_host)
        targets = []
        for plane in piece.planes:
            key, finish = (first, plane.name), self._finish(plane)
            now, later = (_UNCHANGED[plane.type], finish) if is_raw else (finish, None)
            if key not in self._parts:
                self._parts[key] = _Part(
                    self._landing.empty((count, plane.shape[1], *size), now.dtype), later
                )
            rows = self._parts[key].rows
            targets.append(
                Target(rows if waits or is_all else rows[_rows(piece)], now, wire.DTYPES[plane.type])
            )
        return targets

    def landed(self) -> list[Array]:
        return [part.rows for part in self._parts.values()]

    def join(self, buffers: Buffers, copies: Sequence[Any] | None = None) -> Batch:
        """`copies` are the `landed` arrays on the device of the buffers, if that is another."""
        self.pieces.sort(key=_FIRST_ROW)
        tensors, labels, parts = self._form.tensors, _labels(self.pieces), self._parts
        if copies is not None:
            parts = {key: _Part(rows, parts[key].finish) for key, rows in zip(parts, copies, strict=True)}
        if (size := self._size) is not None and not self._has_waiting:
            planes = {name: _finished(part, buffers) for (_, name), part in parts.items()}
        else:
            size = tuple(map(max, zip(*self._sizes, strict=True)))
            planes = {
                plane.name: self._padded(plane, size, parts, buffers) for plane in self.pieces[0].planes
            }
        if self.is_padded and tensors.of_steps:
            planes["pixel_mask"] = self._pixel_mask(size, buffers)
            boxes.scale(labels, tensors, labels["out_sizes"] / size)
        boxes.mark_masks(labels, tensors)
        for spec in tensors.source_planes:
            labels[spec.name] = _source_planes(spec, labels[spec.name], labels["sizes"])
        batch = from_labels(labels, tensors.fields)
        boxes.arrange(batch, tensors, (self.rows, *size), self._form.max_boxes, buffers)
        batch.update(planes)
        for name in tensors.maps:
            batch[name] = batch[name].reshape(self.rows, *size)
        return batch

    def _finish(self, plane: pb.Tensor) -> Finish:
        return self._form.finish if plane.name in self._form.tensors.images else _UNCHANGED[plane.type]

    def _padded(self, plane: pb.Tensor, size: Size, parts: _Parts, buffers: Buffers) -> Array:
        """Pads right and bottom."""
        name, tensors = plane.name, self._form.tensors
        padded = buffers.empty((self.rows, plane.shape[1], *size), self._finish(plane).dtype)
        edges, padding = tensors.repeats_edges and name in tensors.images, tensors.padding(name)
        for piece in self.pieces:
            (height, width), rows = _size(piece), padded[_rows(piece)]
            if (part := parts.get((piece.first_row, name))) is None:
                whole = parts[_WHOLE, name]
                part = _Part(whole.rows[_rows(piece)], whole.finish)
            if part.finish:
                buffers.finish(part.rows, part.finish, rows[..., :height, :width])
            else:
                rows[..., :height, :width] = part.rows
            if height < size[0]:
                rows[..., height:, :width] = rows[..., height - 1 : height, :width] if edges else padding
            if width < size[1]:
                rows[..., width:] = rows[..., width - 1 : width] if edges else padding
        return padded

    def _pixel_mask(self, size: Size, buffers: Buffers) -> Array:
        mask = buffers.empty((self.rows, *size), np.dtype(bool))
        mask[...] = False
        for piece in self.pieces:
            height, width = _size(piece)
            mask[_rows(piece), :height, :width] = True
        return mask


def _finished(part: _Part, buffers: Buffers) -> Array:
    if part.finish is None:
        return part.rows
    out = buffers.empty(tuple(part.rows.shape), part.finish.dtype)
    buffers.finish(part.rows, part.finish, out)
    return out


def _source_planes(spec: pb.TensorSpec, values: Array, sizes: Array) -> Array:
    """Planes of these sizes, padded right and bottom to the largest."""
    shape = (len(sizes), *spec.shape, *sizes.max(axis=0).tolist())
    if (sizes == sizes[0]).all():
        return values.reshape(shape)
    planes, at = np.full(shape, spec.padding, values.dtype), 0
    for plane, (height, width) in zip(planes, sizes.tolist(), strict=True):
        plane[..., :height, :width] = values[at : (at := at + height * width)].reshape(height, width)
    return planes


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
