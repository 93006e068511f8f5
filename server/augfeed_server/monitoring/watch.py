"""Follows one feeder over time, for what a few seconds of readings cannot tell."""

import dataclasses
from collections import deque

from augfeed_server.monitoring.activity import Activity, JobActivity, JobKey, Reading, activity
from augfeed_server.monitoring.steady import Steady

_TAKES = 4  # a job that took batches in fewer readings than this is a slow one
_FIRST_TAKES_SECONDS = 60  # a job that has not taken two batches by then has a rate even so


class Watch:
    def __init__(self, readings: int) -> None:
        self.steady, self._readings = Steady(), deque[Reading](maxlen=readings)
        self._joined: dict[JobKey, float] = {}
        self._served: dict[JobKey, float] = {}
        self._takes: dict[JobKey, deque[tuple[float, float]]] = {}  # when its total last rose, and to what

    def add(self, reading: Reading) -> None:
        self._readings.append(reading)
        served = reading.by_job("samples_served_total")
        self._takes = {key: self._takes.get(key) or deque(maxlen=_TAKES) for key in served}
        self._joined = {key: self._joined.get(key, reading.at) for key in served}
        for key, total in served.items():
            if total > self._served.get(key, total):
                self._takes[key].append((reading.at, total))
            elif total < self._served.get(key, total):  # the feeder has started anew
                self._takes[key].clear()
        self._served = served

    def activity(self, *later: Reading) -> Activity:
        readings = [*self._readings, *later]
        current = activity(readings)
        jobs = [self._timed(job, readings[0].at, readings[-1].at) for job in current.jobs]
        feeds = [
            dataclasses.replace(feed, served=sum(job.rate or 0 for job in jobs if job.key.feed == feed.name))
            for feed in current.feeds
        ]
        return dataclasses.replace(current, jobs=jobs, feeds=feeds)

    def _timed(self, job: JobActivity, start: float, now: float) -> JobActivity:
        """A slow job has no batch in most windows, so it is timed from one batch to another."""
        takes = self._takes.get(job.key, deque())
        if len(takes) < 2 and now - self._joined.get(job.key, now) < _FIRST_TAKES_SECONDS:
            return dataclasses.replace(job, rate=None)
        if len(takes) < 2 or (len(takes) == _TAKES and takes[0][0] > start):
            return job
        (first_at, first), (last_at, last) = takes[0], takes[-1]
        has_stopped = now - last_at > 3 * (last_at - first_at) / (len(takes) - 1)
        return job if has_stopped else dataclasses.replace(job, rate=(last - first) / (last_at - first_at))
