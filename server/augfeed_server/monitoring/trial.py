"""Times a job that does nothing but take batches, and watches its feeders meanwhile."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from augfeed import Batch, Loader
from augfeed_server.monitoring.activity import Activity, Reading, activity
from augfeed_server.monitoring.remote import RemoteFeeder

# Enough for a fair mean of the queue's depth, and too few to slow a feeder down.
_READINGS = 10


@dataclass(frozen=True)
class Trial:
    skipped: int  # batches
    samples: int
    seconds: float
    activities: list[Activity]  # one for each feeder


def run_trial(loader: Loader, trainer: str, feeders: Sequence[RemoteFeeder], seconds: float) -> Trial:
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)
    # Whatever was rendered ahead would come faster than the feeder can keep up.
    capacities = (feeder.read().total("queue_capacity_batches", trainer=trainer) for feeder in feeders)
    ahead = int(max(capacities))
    for _ in range(ahead):
        next(batches)
    warm_at = time.perf_counter() + seconds / 5
    warming = _take(batches, lambda: time.perf_counter() >= warm_at)
    with ThreadPoolExecutor(len(feeders)) as threads:
        watches = [threads.submit(_watch, feeder, seconds) for feeder in feeders]
        started = time.perf_counter()
        # A reading from after the job has stopped taking would show a full queue.
        sizes = _take(batches, lambda: all(watch.done() for watch in watches))
        elapsed = time.perf_counter() - started
    return Trial(1 + ahead + len(warming), sum(sizes), elapsed, [watch.result() for watch in watches])


def _take(batches: Iterator[Batch], is_over: Callable[[], bool]) -> list[int]:
    """The size of each batch taken."""
    sizes = []
    while not is_over():
        sizes.append(len(next(batches)["ids"]))
    return sizes


def _watch(feeder: RemoteFeeder, seconds: float) -> Activity:
    readings: list[Reading] = []
    started = time.monotonic()
    for number in range(_READINGS + 1):
        time.sleep(max(0, started + seconds * number / _READINGS - time.monotonic()))
        readings.append(feeder.read())
    return activity(readings)
