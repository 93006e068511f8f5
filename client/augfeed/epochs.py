"""A Loader's loops, and its place among the epochs."""

import logging
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from augfeed import forking, options, state
from augfeed.adapters import coco
from augfeed.batch import Batch
from augfeed.errors import FeedError, OptionError
from augfeed.state import Cursor
from augfeed.stream.receiver import Receiver
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

log = logging.getLogger("augfeed")


class Epochs:
    """A part of `Loader`, which sets these."""

    batch_size: int
    world_size: int
    drop_last: bool
    _feed: pb.Feed
    _identity: state.Identity
    _receiver: Receiver
    _scoring: coco.Scoring
    _close: "weakref.finalize[Any, Any]"

    def __init__(self) -> None:
        self.dropped_boxes = 0  # past `max_boxes`, in the batches that the trainer has had
        self.replaced_samples = 0  # in those batches: stand-ins for samples that could not be decoded
        self._cursor = Cursor(0, 0)  # after the last batch that the trainer had
        self._upcoming = self._cursor  # where the next loop starts
        self._loop: Cursor | None = None  # where the running loop started; compared by identity
        self._restored: Cursor | None = None  # is `_upcoming` until a loop or a move replaces that
        self._breaks = state.Breaks()

    def __iter__(self) -> Iterator[Batch]:
        self._require_usable()
        self._loop = start = self._cursor = Cursor(*self._upcoming)
        self._upcoming = Cursor(start.epoch + 1, 0)
        try:
            for _ in range(self._steps_from(start.position)):
                step = self._cursor
                try:
                    batch, self._cursor = self._receiver.take(self._cursor)
                except FeedError:
                    self._upcoming = self._cursor  # a caller that tries again loses nothing
                    raise
                self._count_dropped(batch.dropped_boxes)
                self.replaced_samples += int(np.count_nonzero(batch.labels_on_host["replaced"]))
                batch.data_id, batch.step = self._scoring.data_id, step
                yield batch
                self._require_usable()
                if self._loop is not start:
                    raise OptionError(
                        "this loop is stale: the Loader has since been moved, or looped over again"
                    )
            self._cursor = self._upcoming
        except GeneratorExit:
            if self._loop is start and self._cursor.position:
                self._breaks.note(self._cursor)
            raise
        finally:
            if self._loop is start:
                self._loop = None

    def __len__(self) -> int:
        """Batches in a whole epoch."""
        return self._steps_from(0)

    @property
    def epoch(self) -> int:
        """That of the running loop or, between loops, of the next."""
        return (self._loop or self._upcoming).epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop this epoch. A position restored into that epoch is kept.

        Between `load_state_dict()` and the next loop, an earlier epoch is refused and a later one logged.
        """
        epoch = options.whole("epoch", epoch, 0, 2**63 - 1)
        if self._upcoming is self._restored:
            state.check_epoch(self._upcoming, epoch)
        self._move(self._upcoming if epoch == self._upcoming.epoch else Cursor(epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """A small JSON value that counts what the trainer has had. Any rank's restores all ranks."""
        return state.save(self._identity, self._breaks.place_to_save(self._cursor))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Makes the next loop start at the saved sample, under any batch size and world size.

        A state of another recipe or of changed data is refused. With `strict=False`, the first keeps its
        place, and the second resumes at the start of its epoch.
        """
        corrections = {each.fingerprint: each.change for each in self._feed.corrections}
        self._move(state.restore(state_dict, self._identity, self._feed.samples, corrections, strict=strict))
        self._restored = self._upcoming

    def _steps_from(self, position: int) -> int:
        return wire.steps_left(
            self._feed.samples, position, self.batch_size * self.world_size, drop_last=self.drop_last
        )

    def _count_dropped(self, boxes: int) -> None:
        if boxes and not self.dropped_boxes:
            log.warning("a sample has more boxes than max_boxes; loader.dropped_boxes counts those left out")
        self.dropped_boxes += boxes

    def _move(self, cursor: Cursor) -> None:
        self._cursor, self._upcoming, self._loop = cursor, cursor, None

    def _require_usable(self) -> None:
        forking.require_unforked()
        if not self._close.alive:
            raise OptionError("the Loader is closed")
