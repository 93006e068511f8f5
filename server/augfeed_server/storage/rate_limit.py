"""Waits for a server that asks for fewer requests."""

import errno
import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from augfeed_server.storage.store import StorageError
from augfeed_server.storage.urls import shown

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MOST_WAIT_SECONDS = 600
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class BusyError(StorageError):
    """The server limits the rate of requests."""

    seconds = 0.0  # that it asks to wait, if it says so


class RateLimit:
    """All threads pause when one is told to, since further requests may prolong the limit."""

    def __init__(self, origin: str, patience: float) -> None:
        """`patience` is how many seconds one request may wait in all."""
        self._origin, self._patience = origin, patience
        self._paused_until = self._quiet_until = 0.0

    def call(self, request: Callable[[], Result]) -> Result:
        deadline, backoff = time.monotonic() + self._patience, _FIRST_PAUSE
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                time.sleep(pause)
            try:
                return request()
            except BusyError as error:
                now = time.monotonic()
                if now + error.seconds > deadline:
                    cause = f"{error.strerror}, for longer than the {self._patience:g} s that a start waits"
                    raise StorageError(errno.EIO, f"{cause}; try again later", error.filename) from None
                # A wrong Retry-After must not stop a feeder for good.
                asked = min(error.seconds, MOST_WAIT_SECONDS)
                self._paused_until = max(self._paused_until, now + asked)
                if now >= self._quiet_until:
                    self._quiet_until = now + max(asked, 60)
                    wait = f"waiting {asked:.0f} s, as it asks" if asked else "slowing down"
                    log.warning("%s: %s; %s", shown(self._origin), error.strerror, wait)
                time.sleep(max(asked, backoff * random.uniform(0.5, 1)))
                backoff = min(2 * backoff, _LONGEST_PAUSE)
