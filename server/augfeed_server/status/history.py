"""The last two minutes of a feeder, for its status page."""

import contextlib
import dataclasses
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from augfeed_server.monitoring.activity import JobActivity, JobKey, Reading
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.monitoring.ranks import fold_ranks
from augfeed_server.monitoring.tables import FEED_COLUMNS, JOB_COLUMNS, tabulate
from augfeed_server.monitoring.watch import Watch

_DEPTH_SECONDS = 120
_RATE_SECONDS = 10


class History:
    def __init__(self, metrics: Metrics) -> None:
        self._registry, self._watch = metrics.registry, Watch(_RATE_SECONDS)
        self._depths: deque[dict[JobKey, float]] = deque([{}] * _DEPTH_SECONDS, maxlen=_DEPTH_SECONDS)
        self._lock = threading.Lock()
        self._watch.add(Reading(self._registry.collect()))  # so that a job which joins at once counts as new

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._record, args=(stop,), name="history", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _record(self, stop: threading.Event) -> None:
        while not stop.wait(1):
            with self._lock:
                self._watch.add(reading := Reading(self._registry.collect()))
                self._depths.append(reading.depths)

    def status(self) -> dict[str, Any]:
        """The tables of `top`, and each job's depth second by second."""
        with self._lock:
            current = self._watch.activity(now := Reading(self._registry.collect()))
            tables, depths = tabulate(current, steady=self._watch.steady), [*self._depths, now.depths][1:]
        return dataclasses.asdict(tables) | {
            "feed_columns": FEED_COLUMNS,
            "job_columns": JOB_COLUMNS,
            "feed_names": [feed.name for feed in current.feeds],
            "queues": [_queue(ranks, depths) for ranks in fold_ranks(current.jobs)],
        }


def _queue(ranks: Sequence[JobActivity], depths: Sequence[dict[JobKey, float]]) -> dict[str, Any]:
    """The emptiest rank's depth, or None where the job was not there."""
    return {
        "capacity": max(rank.capacity for rank in ranks),
        "depths": [
            min((each[rank.key] for rank in ranks if rank.key in each), default=None) for each in depths
        ],
    }
