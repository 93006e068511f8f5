"""Reads a feed's files on threads of its own, as many at once as its storage needs."""

import contextlib
import logging
import math
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets.dataset import Dataset
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.datasets.truth.digest import truth_of
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.errors import PendingError, UnavailableError
from augfeed_server.storage.files import reading_clock
from augfeed_server.system.threads import DaemonPool

log = logging.getLogger(__name__)

Fetched = dict[int, Stored | UnavailableError]  # by sample

STALL_SECONDS = 5
_THREADS = 256
# A thread reads several samples in turn if that is quick, since each call costs a hand-over of the GIL.
_GROUP_SECONDS, _MOST_GROUP_SAMPLES, _MOST_GROUP_BYTES = 0.02, 128, 8 << 20
_TICK_SECONDS = 0.5
_MOST_PROBES = 3


@dataclass(eq=False)
class _Request:
    count: int
    fetched: Fetched = field(default_factory=dict)
    future: Future[Fetched] = field(default_factory=Future)
    late: list[int] = field(default_factory=list)  # those that it got from a stall
    is_done: bool = False


@dataclass(eq=False)
class _Group:
    ids: NDArray[np.int64]
    request: _Request
    started: float = 0
    overdue: bool = False


@dataclass
class _Stall:
    since: float
    tried: float
    # What the read gave at last. A file that always takes this long could otherwise never be served.
    late: Stored | None = None


class Fetcher:
    """A read that hangs is named in the log, and its sample is reported as pending without another try."""

    def __init__(self, feed: str, dataset: Dataset, metrics: Metrics) -> None:
        self.stored_bytes = dataset.stored_bytes()
        self._feed, self._dataset, self._metrics = feed, dataset, metrics
        self._truth = truth_of(dataset)
        self._errors = metrics.errors.labels(feed, "io")
        self._threads = DaemonPool(_THREADS, "reader")
        self._sample_seconds = _GROUP_SECONDS / 8
        self._lock = threading.Lock()
        self._reading: set[_Group] = set()
        self._stalls: dict[int, _Stall] = {}
        self._failing_since = math.inf  # since when nothing has been read, in spite of trying
        self._probes: list[Future[Fetched]] = []
        self._random = np.random.default_rng(0)
        self._is_watched = self._is_resting = False

    def fetch(self, ids: NDArray[np.int64]) -> Future[Fetched]:
        """Starts to read these different samples. The future never fails."""
        self._is_resting = False
        return self._start(ids)

    def fetch_now(self, ids: list[int]) -> Fetched:
        try:
            return self.fetch(np.array(ids, np.int64)).result(2 * STALL_SECONDS)
        except TimeoutError:  # every thread hangs in another read
            return {index: self._pending(index) for index in ids}

    def is_unreadable(self) -> bool:
        """Whether reads have only hung or failed for a while, also those of samples picked at random."""
        return time.monotonic() - self._failing_since > STALL_SECONDS

    def doubt(self) -> None:
        """Has samples read until one arrives, so that `is_unreadable` knows of an idle feed too."""
        with self._lock:
            self._failing_since, self._is_resting = min(self._failing_since, time.monotonic()), False
            self._keep_watch()

    def rest(self) -> None:
        """Stops probing until the next fetch. A feed often goes because its files have, for good."""
        self._is_resting = True

    def _start(self, ids: NDArray[np.int64]) -> Future[Fetched]:
        request = _Request(len(ids))
        future = request.future
        if self._stalls or not len(ids):
            self._deliver(request, stalled := self._stalled(ids.tolist(), request))
            ids = ids[~np.isin(ids, list(stalled))]
        if len(ids):
            by_bytes = -(-_MOST_GROUP_BYTES * len(ids) // max(int(self.stored_bytes[ids].sum()), 1))
            size = max(1, min(int(_GROUP_SECONDS / self._sample_seconds), by_bytes, _MOST_GROUP_SAMPLES))
            size = -(-len(ids) // -(-len(ids) // size))  # as many groups, all of about one size
            for first in range(0, len(ids), size):
                self._threads.start(self._read, _Group(ids[first : first + size], request))
        return future

    def _stalled(self, ids: list[int], request: _Request) -> Fetched:
        fetched: Fetched = {}
        with self._lock:
            for index in self._stalls.keys() & ids:
                if late := self._stalls[index].late:
                    request.late.append(index)
                fetched[index] = late or self._pending(index)
                self._keep_watch()
        return fetched

    def _pending(self, index: int) -> PendingError:
        return PendingError(f"a read has stalled, or is very slow: {self._dataset.place(index)}")

    def _read(self, group: _Group) -> None:
        ids = group.ids.tolist()
        with self._lock:
            group.started = time.monotonic()
            self._reading.add(group)
            self._keep_watch()
        started = reading_clock()  # by the wall's, a busy feeder would read ever smaller, dearer groups
        try:
            results = self._dataset.read_many(group.ids)
            if self._truth:
                results = [
                    self._truth.checked(self._dataset, *each) for each in zip(ids, results, strict=True)
                ]
        except Exception as error:  # such as MemoryError; the jobs that need these must hear of it
            results = [OSError(repr(error))] * len(ids)
        self._metrics.read.observe(seconds := reading_clock() - started, len(ids))
        self._sample_seconds += 0.3 * (min(seconds / len(ids), _GROUP_SECONDS) - self._sample_seconds)
        fetched: Fetched = {
            index: result if isinstance(result, Stored) else self._failure(index, result)
            for index, result in zip(ids, results, strict=True)
        }
        with self._lock:
            self._reading.remove(group)
            has_read = any(isinstance(result, Stored) for result in results)
            self._failing_since = math.inf if has_read else min(self._failing_since, time.monotonic())
            for index in self._stalls.keys() & ids if self._stalls else ():
                if isinstance(result := fetched[index], Stored):
                    self._stalls[index].late = result
                else:
                    del self._stalls[index]
        self._deliver(group.request, fetched)

    def _failure(self, index: int, error: OSError) -> UnavailableError:
        # An I/O error says nothing about the sample, so another must never take its place.
        self._errors.inc()
        return UnavailableError(f"cannot read sample {self._dataset.names[index]!r}: {error}")

    def _deliver(self, request: _Request, fetched: Fetched) -> None:
        with self._lock:
            if request.is_done:
                return
            request.fetched |= fetched
            request.is_done = is_done = len(request.fetched) == request.count
            # Late files are kept until the others are there too, or two slow ones might never meet.
            if is_done and request.late and PendingError not in map(type, request.fetched.values()):
                for index in request.late:
                    self._stalls.pop(index, None)
        if is_done:
            future, fetched = request.future, request.fetched
            request.future, request.fetched = Future(), {}  # a read that hangs must not keep them alive
            future.set_result(fetched)

    def _keep_watch(self) -> None:
        if not self._is_watched:
            with contextlib.suppress(RuntimeError):  # at a limit on threads, the next read tries again
                threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
                self._is_watched = True

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                groups = [group for group in self._reading if not group.overdue]
                is_well = not self._reading and self._failing_since == math.inf
                if is_well or (self._is_resting and not groups):
                    self._is_watched = False
                    return
            for group in groups:
                self._check(group)
            if not self._is_resting:
                self._probe()

    def _check(self, group: _Group) -> None:
        now = time.monotonic()
        if len(group.ids) > 1 and now - group.started > _TICK_SECONDS:
            group.overdue = True  # each on a thread of its own, to find the one that hangs
            for at in range(len(group.ids)):
                self._threads.start(self._read, _Group(group.ids[at : at + 1], group.request))
        elif now - group.started > STALL_SECONDS:
            group.overdue, index, stall = True, group.ids.item(), _Stall(group.started, now)
            with self._lock:
                is_news = group in self._reading and self._stalls.setdefault(index, stall) is stall
            if is_news:
                self._errors.inc()
                log.warning("feed %s: %s", self._feed, self._pending(index))
            self._deliver(group.request, {index: self._pending(index)})

    def _probe(self) -> None:
        """Tells one file that hangs from storage that does, and notices when either is back."""
        now = time.monotonic()
        with self._lock:
            hanging = {index: stall for index, stall in self._stalls.items() if not stall.late}
            if hanging:
                self._failing_since = min(self._failing_since, now)
            if self._failing_since == math.inf:
                return
        self._probes = [probe for probe in self._probes if not probe.done()]
        if len(self._probes) < _MOST_PROBES:
            self._probes.append(self._start(self._random.integers(len(self.stored_bytes), size=1)))
        # The first read may never return. Each further try may cost a thread, so they get rarer, and leave
        # half of the threads to the files that can be read.
        due = [index for index, stall in hanging.items() if now - stall.tried > stall.tried - stall.since]
        for index in due[: max(_THREADS // 2 - len(self._reading), 0)]:
            hanging[index].tried = now
            self._threads.start(self._read, _Group(np.array([index]), _Request(1)))
