"""How many batches may be on their way to the trainer: enough to cover the round trip to the feeder."""

import time

from augfeed.batch import Batch
from augfeed_protos import wire

_MOST_BYTES = 1 << 30  # of the batches that wait in this process
_REVIEW_SECONDS = 0.25
# While the window is the limit, one round trip carries just that many. So it needs a margin to grow.
_MARGIN = 1.5


class Window:
    def __init__(self, least: int) -> None:
        self.batches = self._least = least
        self._since, self._taken = time.monotonic(), 0

    def note_batch(self, batch: Batch, round_trip: float) -> bool:
        """Returns whether it has grown."""
        self._taken, now = self._taken + 1, time.monotonic()
        # The batches that were received ahead come at once, and say nothing of the pace.
        if self._taken < 2 * self.batches or now - self._since < _REVIEW_SECONDS:
            return False
        in_a_trip = self._taken / (now - self._since) * round_trip
        size = sum(array.nbytes for array in batch.values())
        wanted = min(self._least + int(_MARGIN * in_a_trip), _MOST_BYTES // max(size, 1), wire.MOST_WINDOW)
        before, self.batches = self.batches, max(self.batches, wanted)
        self._since, self._taken = now, 0
        return self.batches > before
