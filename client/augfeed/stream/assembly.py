"""Puts batches together from pieces, which several threads receive, and hands them out in order."""

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from augfeed.batch import Batch
from augfeed.batches.partial_batch import Form, Landing, PartialBatch, Target
from augfeed.errors import FeedError
from augfeed.state import Cursor
from augfeed_protos.v1 import feeder_pb2 as pb


class Delivery(Landing, Protocol):
    """Where a job's batches are made, and how they pass to the trainer."""

    at_a_time: int  # the batches that a lane copies out of shared memory once it has room for one

    def working(self) -> contextlib.AbstractContextManager[None]:
        """A lane's thread stays inside this."""

    def complete(self, partials: Sequence[PartialBatch]) -> list[Batch]:
        """Is called on the thread of the lane that filled their last pieces."""

    def hand_over(self, batch: Batch, following: Callable[[], Batch | None]) -> Batch:
        """Is called on the trainer's thread. `following` gives the next batch, if that is there."""

    def close(self) -> None: ...


class Assembly:
    """The batches of one opening of a job's streams."""

    def __init__(self, form: Form, delivery: Delivery) -> None:
        self._form, self.delivery, self._last_was_padded = form, delivery, False
        self._lock = threading.Lock()  # among the lanes; the trainer takes none, as Ctrl-C could keep it
        self._partials: dict[int, PartialBatch] = {}
        self._arrivals: queue.SimpleQueue[tuple[int, tuple[Batch, Cursor]] | None] = queue.SimpleQueue()
        self._complete: dict[int, tuple[Batch, Cursor]] = {}
        self._taken = 0
        self.awaited: int | None = None  # the batch that the trainer is blocked on
        self.failure: FeedError | None = None

    def targets(self, piece: pb.Piece) -> list[Target]:
        """Where each of the piece's planes goes."""
        with self._lock:
            if (partial := self._partials.get(piece.batch)) is None:
                partial = PartialBatch(self._form, self.delivery, expects_padding=self._last_was_padded)
                self._partials[piece.batch] = partial
            return partial.targets(piece)

    def filled(self, pieces: Sequence[pb.Piece]) -> bool:
        """Returns whether that completes a batch."""
        partials = []
        with self._lock:
            for piece in pieces:
                partial = self._partials[piece.batch]
                partial.pieces.append(piece)
                partial.rows += piece.rows
                if partial.rows >= piece.batch_rows:
                    partials.append(self._partials.pop(piece.batch))
        if not partials:
            return False
        self._last_was_padded = partials[-1].is_padded
        for partial, batch in zip(partials, self.delivery.complete(partials), strict=True):
            number, after = (piece := partial.pieces[0]).batch, piece.next
            self._arrivals.put((number, (batch, Cursor(after.epoch, after.position))))
        return True

    def fail(self, error: FeedError) -> None:
        self.failure = self.failure or error
        self._arrivals.put(None)

    def take(self, seconds: float) -> tuple[Batch, Cursor] | None:
        """The next batch and the place after it, if it comes in time. Raises a failure once none is left."""
        self.awaited = self._taken
        try:
            while self._taken not in self._complete:
                if self.failure and self._arrivals.empty():
                    raise self.failure
                if arrival := self._arrivals.get(timeout=seconds):
                    self._complete[arrival[0]] = arrival[1]
        except queue.Empty:
            return None
        finally:
            self.awaited = None
        self._taken += 1
        return self._complete.pop(self._taken - 1)

    def peek(self) -> Batch | None:
        """The next batch, if it is there. It is not taken."""
        while not self._arrivals.empty():
            if arrival := self._arrivals.get():
                self._complete[arrival[0]] = arrival[1]
        return self._complete[self._taken][0] if self._taken in self._complete else None
