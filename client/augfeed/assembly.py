"""Puts batches together from pieces, which several threads receive, and hands them out in order."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from augfeed.batch import Array, Batch, from_labels
from augfeed.errors import FeedError
from augfeed.finishing import Finish
from augfeed.state import Cursor
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

Size = tuple[int, ...]  # height and width


class Buffers(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...


class Target(NamedTuple):
    """The rows of one tensor that a piece fills, and how."""

    rows: Array
    finish: Finish


@dataclass
class _Draft:
    # Room for the whole batch at each size met. There is one, but for whole stereo or flow frames.
    planes: dict[Size, dict[str, Array]] = field(default_factory=dict)
    pieces: list[pb.Piece] = field(default_factory=list)
    rows: int = 0


class Assembly:
    """The batches of one opening of a job's streams."""

    def __init__(
        self, finish: Finish, buffers: Buffers, settle: Callable[[Callable[[], Batch]], Batch]
    ) -> None:
        """`settle` runs the joining of each batch, on the device of the buffers."""
        self.taken = 0
        self._finish, self._buffers, self._settle = finish, buffers, settle
        self._lock = threading.RLock()  # entered directly: Ctrl-C can make `with` on a Condition keep it
        self._changed = threading.Condition(self._lock)
        self._drafts: dict[int, _Draft] = {}
        self._complete: dict[int, tuple[Batch, Cursor]] = {}
        self.failure: FeedError | None = None

    def targets(self, piece: pb.Piece) -> list[Target]:
        """Where each of the piece's planes goes."""
        finishes = [
            self._finish if plane.name in wire.IMAGES else Finish(wire.DTYPES[plane.type])
            for plane in piece.planes
        ]
        with self._lock:
            draft = self._drafts.setdefault(piece.batch, _Draft())
            if _size(piece) not in draft.planes:
                draft.planes[_size(piece)] = {
                    plane.name: self._buffers.empty((piece.batch_rows, *plane.shape[1:]), finish.dtype)
                    for plane, finish in zip(piece.planes, finishes, strict=True)
                }
            arrays = draft.planes[_size(piece)].values()
        return [Target(array[_rows(piece)], finish) for array, finish in zip(arrays, finishes, strict=True)]

    def filled(self, piece: pb.Piece) -> None:
        with self._lock:
            draft = self._drafts[piece.batch]
            draft.pieces.append(piece)
            draft.rows += piece.rows
            if draft.rows < piece.batch_rows:
                return
            del self._drafts[piece.batch]
        batch = self._settle(lambda: _join(draft))
        with self._lock:
            self._complete[piece.batch] = batch, Cursor(piece.next.epoch, piece.next.position)
            self._changed.notify()

    def fail(self, error: FeedError) -> None:
        with self._lock:
            self.failure = self.failure or error
            self._changed.notify()

    def take(self, seconds: float) -> tuple[Batch, Cursor] | None:
        """The next batch and the place after it, if it comes in time. Raises a failure once none is left."""
        with self._lock:
            self._changed.wait_for(lambda: self.taken in self._complete or self.failure, seconds)
            if self.taken in self._complete:
                self.taken += 1
                return self._complete.pop(self.taken - 1)
            if self.failure:
                raise self.failure
            return None


def _size(piece: pb.Piece) -> Size:
    return tuple(piece.planes[0].shape[2:])


def _rows(piece: pb.Piece) -> slice:
    return slice(piece.first_row, piece.first_row + piece.rows)


def _join(draft: _Draft) -> Batch:
    draft.pieces.sort(key=lambda piece: piece.first_row)
    parts = zip(*(piece.labels for piece in draft.pieces), strict=True)
    batch = from_labels({part[0].name: np.concatenate([*map(wire.from_tensor, part)]) for part in parts})
    for name, array in draft.planes[_size(draft.pieces[0])].items():
        batch[name] = array if len(draft.planes) == 1 else _padded(draft, name)
    return batch


def _padded(draft: _Draft, name: str) -> Array:
    """Pads right and bottom to the largest frame: images with their edge, truth as unknown."""
    height, width = np.max(list(draft.planes), axis=0)
    parts = []
    for piece in draft.pieces:
        part = draft.planes[_size(piece)][name][_rows(piece)]
        margins = ((0, 0), (0, 0), (0, height - part.shape[2]), (0, width - part.shape[3]))
        parts.append(np.pad(part, margins, "edge" if name in wire.IMAGES else "constant"))
    return np.concatenate(parts)
