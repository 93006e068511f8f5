"""Turns readings of a feeder's metrics into rates and shares."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.core import Metric
from prometheus_client.samples import Sample

from augfeed_server.monitoring.jobs import JobInfo

WORKER_STAGES = ("read", "decode", "plan", "render")
TRANSPORTS = ("grpc", "shm", "cuda")
# A job waits for its first batches whatever the feeder does, so its first moments are left out.
_FIRST_SECONDS, _MEASURING_SECONDS = 0.9, 3.9


class JobKey(NamedTuple):
    feed: str
    trainer: str
    rank: str


class Reading:
    """The metrics at one moment. Names leave out `augfeed_`."""

    def __init__(self, families: Iterable[Metric], at: float | None = None) -> None:
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        for family in families:
            for sample in family.samples:
                self._samples[sample.name.removeprefix("augfeed_")].append(sample)
        self.at = time.monotonic() if at is None else at
        self.depths = self.by_job("queue_depth_batches")  # only jobs that are connected have one

    def total(self, name: str, **labels: str) -> float:
        return sum(each.value for each in self._samples[name] if labels.items() <= each.labels.items())

    def label_values(self, name: str, label: str) -> list[str]:
        return sorted({sample.labels[label] for sample in self._samples[name]})

    def infos(self) -> dict[JobKey, JobInfo]:
        return {
            _key(each): JobInfo(
                **{name: each.labels[name] for name in JobInfo._fields if name in each.labels}
            )
            for each in self._samples["jobs"]
        }

    def by_job(self, name: str) -> dict[JobKey, float]:
        return {_key(each): each.value for each in self._samples[name]}


def _key(sample: Sample) -> JobKey:
    return JobKey(*map(sample.labels.__getitem__, JobKey._fields))


@dataclass(frozen=True)
class JobActivity:
    key: JobKey
    depth: int
    capacity: int
    empty: float  # the share of its time in which it could take a batch, and none was rendered
    rate: float | None  # samples a second; None until the job is in two readings
    waiting: float | None  # the share of its time; None while it is new
    since: float  # from when it is judged
    info: JobInfo
    namesakes: int  # jobs whose figures add up under this key


@dataclass(frozen=True)
class FeedActivity:
    name: str
    served: float  # samples a second
    rendered: float
    hit_share: float | None  # None if nothing was looked up
    overflows: bool  # the cache had to turn samples away
    sent: dict[str, float]  # bytes a second, by transport
    errors: int  # since the start
    is_unreadable: bool
    has_failed: bool  # it ended a job, and none has joined since


@dataclass(frozen=True)
class Activity:
    state: str
    device: str
    workers: int
    cpus: int
    busy: float  # the share of all workers' time
    stages: dict[str, float]  # worker seconds a second
    cache_bytes: int
    cache_capacity: int
    feeds: list[FeedActivity]
    jobs: list[JobActivity]


def activity(readings: Sequence[Reading]) -> Activity:
    """What happened until the last reading: from the first, or since the newest job settled in."""
    last = readings[-1]
    # Counters start anew with the process.
    started = last.total("process_start_time_seconds")
    readings = [each for each in readings if each.total("process_start_time_seconds") == started]
    jobs, workers = _jobs(readings), int(last.total("workers"))
    since = max((job.since for job in jobs if job.waiting is not None), default=readings[0].at)
    first = next(each for each in readings if each.at >= since)

    def rate(name: str, **labels: str) -> float:
        return _rate(last.total(name, **labels) - first.total(name, **labels), last.at - first.at)

    feeds = []
    for feed in last.label_values("samples_rendered_total", "feed"):
        hits, misses = rate("cache_hits_total", feed=feed), rate("cache_misses_total", feed=feed)
        feeds.append(
            FeedActivity(
                feed,
                served=sum(job.rate or 0 for job in jobs if job.key.feed == feed),
                rendered=rate("samples_rendered_total", feed=feed),
                hit_share=hits / (hits + misses) if hits + misses else None,
                overflows=rate("cache_overflows_total", feed=feed) > 0,
                sent={way: rate("sent_bytes_total", feed=feed, transport=way) for way in TRANSPORTS},
                errors=int(last.total("sample_errors_total", feed=feed)),
                is_unreadable=last.total("feed_unreadable", feed=feed) > 0,
                has_failed=last.total("feed_failed", feed=feed) > 0,
            )
        )
    return Activity(
        state=max(
            last.label_values("state", "state"), key=lambda each: last.total("state", state=each), default=""
        ),
        device=", ".join(last.label_values("build_info", "device")),
        workers=workers,
        cpus=int(last.total("cpus")),
        busy=min(1, rate("worker_busy_seconds_total") / max(workers, 1)),
        stages={stage: rate("stage_seconds_sum", stage=stage) for stage in WORKER_STAGES},
        cache_bytes=int(last.total("cache_bytes")),
        cache_capacity=int(last.total("cache_capacity_bytes")),
        feeds=feeds,
        jobs=jobs,
    )


def _jobs(readings: Sequence[Reading]) -> list[JobActivity]:
    """Each job is judged by its own time alone."""
    last, jobs = readings[-1], []
    served = [each.by_job("samples_served_total") for each in readings]
    waited = [each.by_job("trainer_wait_seconds_total") for each in readings]
    empty = [each.by_job("queue_empty_seconds_total") for each in readings]
    capacities, counts, infos = last.by_job("queue_capacity_batches"), last.by_job("jobs"), last.infos()
    for key in sorted(last.depths, key=lambda key: (key.feed, key.trainer, len(key.rank), key.rank)):
        seen = [at for at, each in enumerate(readings) if key in each.depths]
        joined = readings[seen[0]].at
        is_new = seen[0] > 0 and last.at - joined < _MEASURING_SECONDS
        if seen[0] > 0 and not is_new:
            seen = [at for at in seen if readings[at].at >= joined + _FIRST_SECONDS]
        seconds = last.at - readings[seen[0]].at
        # Jobs of one name are mostly one process's training and validation, so their waits add up.
        waiting = min(1, _rate(waited[-1][key] - waited[seen[0]][key], seconds))
        jobs.append(
            JobActivity(
                key,
                depth=int(last.depths[key]),
                capacity=int(capacities[key]),
                empty=_rate(empty[-1].get(key, 0) - empty[seen[0]].get(key, 0), seconds),
                rate=_rate(served[-1][key] - served[seen[0]][key], seconds) if seconds else None,
                waiting=waiting if seconds and not is_new else None,
                since=readings[seen[0]].at,
                info=infos.get(key, JobInfo()),
                namesakes=int(counts.get(key, 1)),
            )
        )
    return jobs


def _rate(increase: float, seconds: float) -> float:
    return max(increase, 0) / seconds if seconds else 0
