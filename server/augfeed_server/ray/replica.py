"""Keeps one feeder running. It is a process of its own, so that a crash spares its keeper."""

import json
import sys
import threading
from collections.abc import Mapping, Sequence

from augfeed import FeedError
from augfeed.private_feeder import Entry, PrivateFeeder

_WATCH_SECONDS, _PAUSE_SECONDS = 0.2, 2


class FeederActor:
    """The body of a Ray actor. Its constructor must not raise, as Ray would not restart it then."""

    def __init__(
        self, listen: str, metrics: str, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self._arguments, self._variables = ["--listen", listen, "--metrics", metrics, *arguments], variables
        self._serves, self._failure = False, ""
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep_running, name="keeper", daemon=True)
        self._keeper.start()

    def state(self) -> tuple[bool, str]:
        """Whether the feeder serves, and its last words if it ever ended."""
        return self._serves, self._failure

    def stop(self) -> None:
        """Returns once the feeder has drained and ended."""
        self._stopping.set()
        self._keeper.join()

    def _keep_running(self) -> None:
        while not self._stopping.is_set():
            feeder = PrivateFeeder(self._arguments, self, self._variables, _print)
            try:
                while not self._stopping.wait(_WATCH_SECONDS):
                    feeder.require_alive()
                    self._serves = feeder.is_serving
            except FeedError as error:
                self._serves, self._failure = False, str(error)
            feeder.leave(self)
            self._stopping.wait(_PAUSE_SECONDS)


def _print(entry: Entry) -> None:
    print(json.dumps(entry), file=sys.stderr, flush=True)
