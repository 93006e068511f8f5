"""Where the workers' time goes: to each stage, and to work at all."""

import bisect
import contextlib
import itertools
import threading
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_BOUNDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


class Stage:
    """Unlike the library's histogram, it takes many samples in one call."""

    def __init__(self) -> None:
        self._counts, self._seconds, self._lock = [0] * (len(_BOUNDS) + 1), 0.0, threading.Lock()

    def observe(self, seconds: float, count: int = 1) -> None:
        """So many that took this long together."""
        with self._lock:
            self._counts[bisect.bisect_left(_BOUNDS, seconds / count)] += count
            self._seconds += seconds

    def totals(self) -> tuple[list[tuple[str, float]], float]:
        with self._lock:
            bounds = [*map(str, _BOUNDS), "+Inf"]
            return list(zip(bounds, itertools.accumulate(self._counts), strict=True)), self._seconds


class Stages(Collector):
    def __init__(self, *names: str) -> None:
        self.by_name = {name: Stage() for name in names}

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily("augfeed_stage_seconds", "Time in each stage", labels=["stage"])
        for name, stage in self.by_name.items():
            family.add_metric([name], *stage.totals())
        yield family


class BusyTime(Collector):
    """It has the launches under way too. Workers would otherwise seem idle for as long as one lasts."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of the launches that have ended
        self._under_way: list[tuple[float, float]] = []  # the start of each, and its part of a worker
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def launch(self, part: float) -> Iterator[None]:
        with self._lock:
            self._under_way.append((started := time.monotonic(), part))
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove((started, part))
                self.seconds += (time.monotonic() - started) * part

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            now = time.monotonic()
            seconds = self.seconds + sum((now - started) * part for started, part in self._under_way)
        yield CounterMetricFamily("augfeed_worker_busy_seconds", "Time that workers worked", seconds)
