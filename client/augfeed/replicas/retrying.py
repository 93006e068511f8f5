"""Keeps trying, with growing pauses, for as long as the user allows."""

import logging
import random
import time

from augfeed.errors import FeedError, UnreachableError

log = logging.getLogger("augfeed")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_LONGEST_TRY = 10.0
_jitter = random.Random()  # not the global generator, which trainers seed


class RetryBudget:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._spent, self._last = timeout, 0.0, time.monotonic()
        self._failures = 0

    def left(self) -> float:
        # A gap longer than any try means that this process was suspended, which is not the feeder's fault.
        now = time.monotonic()
        self._spent += min(now - self._last, 2 * _LONGEST_TRY)
        self._last = now
        return self._timeout - self._spent

    def for_one_try(self) -> float:
        return min(max(self.left(), 1), _LONGEST_TRY)

    def pause_after(self, error: FeedError) -> None:
        """Raises once the time is up."""
        self._failures += 1
        if self._failures == 1 and self._timeout:
            log.info("%s; trying again", error)
            return
        if self.left() <= 0:
            raise UnreachableError(f"{error}; gave up after {self._timeout:g} s") from None
        if self._failures == 2:
            log.warning("%s; trying for up to %g s", error, self._timeout)
        pause = min(_FIRST_PAUSE * 2 ** min(self._failures, 10), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
        time.sleep(max(0, min(pause, self.left())))
