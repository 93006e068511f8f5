"""The feeder's Prometheus metrics."""

import importlib.metadata
import platform
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from augfeed_server.monitoring.jobs import JobInfo
from augfeed_server.monitoring.stages import BusyTime, Stages
from augfeed_server.system.resources import usable_cpus

# A departed trainer's counters stay for a last scrape, and go on if it comes back.
_LINGER_SECONDS = 60
_MOST_DEPARTED = 256

# They would double the series, and say only when the process started.
prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]

Depth = Callable[[], tuple[int, int]]  # a queue's depth and capacity


@dataclass(eq=False)
class LaneProbe:
    """What the metrics can ask of one lane."""

    job: str
    depth: Depth
    empty_seconds: Callable[[], float] = float
    info: Callable[[], JobInfo] = JobInfo


@dataclass
class RankTotals:
    """The figures under one (feed, trainer, rank). Jobs that share a name add up."""

    served: int = 0
    wait_seconds: float = 0
    empty_seconds: float = 0  # of the lanes that have left
    lanes: list[LaneProbe] = field(default_factory=list)
    last_left: float = 0

    def depth(self) -> tuple[int, int]:
        """A batch is ready when it is on each of its job's lanes."""
        jobs: dict[str, tuple[int, int]] = {}
        for lane in self.lanes:
            level = lane.depth()
            jobs[lane.job] = min(level, jobs.get(lane.job, level))
        return sum(ready for ready, _ in jobs.values()), sum(most for _, most in jobs.values())


class Trainers(Collector):
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, str, str], RankTotals] = {}
        self._lock = threading.Lock()

    def join(self, feed: str, trainer: str, rank: int, lane: LaneProbe) -> RankTotals:
        with self._lock:
            self._forget_departed()
            account = self._accounts.setdefault((feed, trainer, str(rank)), RankTotals())
            account.lanes.append(lane)
            return account

    def count(self, account: RankTotals, served: int, wait_seconds: float) -> None:
        with self._lock:
            account.served += served
            account.wait_seconds += wait_seconds

    def leave(self, account: RankTotals, lane: LaneProbe) -> None:
        with self._lock:
            account.lanes.remove(lane)
            account.empty_seconds += lane.empty_seconds()
            account.last_left = time.monotonic()

    def _forget_departed(self) -> None:
        departed = [(account.last_left, key) for key, account in self._accounts.items() if not account.lanes]
        for place, (left, key) in enumerate(sorted(departed, reverse=True)):
            if place >= _MOST_DEPARTED or time.monotonic() - left > _LINGER_SECONDS:
                del self._accounts[key]

    def collect(self) -> Iterator[Metric]:
        labels = ["feed", "trainer", "rank"]
        depth = GaugeMetricFamily(
            "augfeed_queue_depth_batches", "Batches ready and not yet consumed", labels=labels
        )
        capacity = GaugeMetricFamily(
            "augfeed_queue_capacity_batches", "The most that can be ready", labels=labels
        )
        waited = CounterMetricFamily("augfeed_trainer_wait_seconds", "Time blocked on a batch", labels=labels)
        served = CounterMetricFamily(
            "augfeed_samples_served", "Samples that trainers consumed", labels=labels
        )
        jobs = GaugeMetricFamily(
            "augfeed_jobs", "Jobs connected under this name", labels=[*labels, *JobInfo._fields]
        )
        empty = CounterMetricFamily(
            "augfeed_queue_empty_seconds", "Time that the next batch was not rendered", labels=labels
        )
        with self._lock:
            self._forget_departed()
            for key, account in self._accounts.items():
                waited.add_metric(key, account.wait_seconds)
                served.add_metric(key, account.served)
                empty.add_metric(
                    key, account.empty_seconds + sum(lane.empty_seconds() for lane in account.lanes)
                )
                if account.lanes:
                    ready, most = account.depth()
                    depth.add_metric(key, ready)
                    capacity.add_metric(key, most)
                    jobs.add_metric(
                        [*key, *account.lanes[0].info()], len({lane.job for lane in account.lanes})
                    )
        yield from (depth, capacity, waited, empty, served, jobs)


@dataclass(frozen=True)
class _WithoutChoices(Collector):
    """A job's recipe and subset are its own business."""

    whole: Collector

    def collect(self) -> Iterator[Metric]:
        for family in self.whole.collect():
            for sample in family.samples:
                sample.labels.pop("choices", None)
            yield family


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        self.trainers = Trainers()
        registry.register(self.trainers)
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"augfeed_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"augfeed_{name}", meaning, labels, registry=registry)

        self.rendered = counter("samples_rendered", "Samples rendered", "feed")
        self.errors = counter("sample_errors", "Bad samples, and failed reads", "feed", "reason")
        self.busy = BusyTime()
        registry.register(self.busy)
        self.workers = gauge("workers", "Workers: CPU threads, or GPUs")
        gauge("cpus", "CPUs that the feeder may use").set(usable_cpus())
        self.ready = gauge("ready", "1 while the feeds can serve")
        self.state = gauge("state", "1 for what the feeder is doing", "state")
        self.unreadable = gauge("feed_unreadable", "1 while a feed can read none of its files", "feed")
        self.failed = gauge("feed_failed", "1 from when a feed ends a job until another joins it", "feed")
        self.cache_hits = counter("cache_hits", "Samples found in the decoded cache", "feed")
        self.cache_misses = counter("cache_misses", "Samples that had to be read and decoded", "feed")
        self.cache_overflows = counter("cache_overflows", "Misses that the cache had no room for", "feed")
        self.cache_bytes = gauge("cache_bytes", "Host memory that the decoded cache holds")
        self.cache_capacity = gauge("cache_capacity_bytes", "The most that it may hold")
        self.recent_bytes = gauge("recent_bytes", "The part of the queue that is lent to recent partners")
        self.gpu_memory = gauge("gpu_memory_bytes", "GPU memory that the feeder holds", "device", "use")
        self._sent = counter("sent_bytes", "Pixels and ground truth handed to trainers", "feed", "transport")
        self._build = gauge("build_info", "What is running", "version", "python", "device")
        # For the status page, by name: the stream that sent last, while it lasts, and the block's key.
        self.last_sent: dict[str, tuple[Any, Any]] = {}
        registry.register(stages := Stages("read", "decode", "plan", "render", "send"))
        self.read, self.decode, self.plan, self.render, self.send = stages.by_name.values()

    def describe_build(self, device: str) -> None:
        self._build.labels(importlib.metadata.version("augfeed"), platform.python_version(), device).set(1)

    def count_sent(self, feed: str, transport: str, size: int) -> None:
        """`transport` is grpc, shm or cuda."""
        self._sent.labels(feed, transport).inc(size)

    def forget_feed(self, feed: str) -> None:
        self.last_sent.pop(feed, None)
        for counter in (
            self.rendered,
            self.errors,
            self.cache_hits,
            self.cache_misses,
            self.cache_overflows,
            self._sent,
            self.unreadable,
            self.failed,
        ):
            counter.remove_by_labels({"feed": feed})

    def text(self) -> bytes:
        return prometheus.generate_latest(self.registry)

    def open_text(self) -> bytes:
        """For those who have no token."""
        return prometheus.generate_latest(_WithoutChoices(self.registry))
