"""Which replica renders which blocks: each gets a share by its speed, as the trainer's waiting shows it."""

import bisect
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

# About 251 over the golden ratio. It spreads any run of blocks evenly over the replicas, where a hash would
# give one of them several in a row and leave the others idle.
_STRIDE = 155
_REVIEW_SECONDS, _REVIEW_BATCHES, _REVIEW_SAMPLES = 2, 8, 64  # the least of each; samples for each replica
_REVIEW_RUNS = 8  # for each replica; within a run the trainer waits for only one of them
_NOTABLE_WAIT = 0.05  # of the trainer's time
_NOTABLE_GAIN = 1.05  # less is not worth opening the streams again
_LEAST_WEIGHT = 1 / 32  # of the greatest
_LEAST_HEADROOM, _MOST_HEADROOM = 0.005, 1.0


def share_buckets(weights: Mapping[str, float]) -> dict[str, list[int]]:
    """Each instance's buckets. Jobs whose weights differ a little agree on all but a few."""
    names = sorted(weights)
    ends = list(itertools.accumulate(weights[name] for name in names))
    shares: dict[str, list[int]] = {name: [] for name in names}
    for bucket in range(wire.BUCKETS):
        point = (bucket * _STRIDE % wire.BUCKETS + 0.5) / wire.BUCKETS * ends[-1]
        shares[names[bisect.bisect(ends, point)]].append(bucket)
    return shares


def share_lanes(feed: pb.Feed, buckets: list[int], most: int) -> list[pb.Open]:
    """What up to so many streams to one replica ask for, to carry its share together."""
    runs = buckets if feed.draws_recent and len(buckets) < wire.BUCKETS else []
    blocks = range(wire.BUCKETS) if runs else buckets
    count = min(len(blocks), most)
    return [pb.Open(lane=number, buckets=blocks[number::count], runs=runs) for number in range(count)]


def review_samples(feed: pb.Feed, job: pb.Open) -> float:
    """How many samples from each replica show its speed."""
    if not feed.draws_recent:
        return _REVIEW_SAMPLES
    # Ranks that gave a run to different replicas would have it decoded twice, so theirs stay equal.
    return math.inf if job.world_size > 1 else _REVIEW_RUNS * wire.RUN


@dataclass
class _Speed:
    """In samples a second. It shows only while the trainer waits for the replica.

    One with time to spare always has its rows ready. It gets more and more, until it is the limit.
    """

    seen: float
    headroom: float = _MOST_HEADROOM  # the fraction added to the measured rate, to test for more

    @property
    def weight(self) -> float:
        return self.seen * (1 + self.headroom)

    def note_limit(self, rate: float) -> None:
        self._see(rate)
        self.headroom = _LEAST_HEADROOM

    def note_spare(self, rate: float) -> None:
        is_faster = rate > self.seen
        if is_faster or self.headroom == _MOST_HEADROOM:
            self._see(rate)
        self.headroom = min((2 if is_faster else 1.2) * self.headroom, _MOST_HEADROOM)

    def _see(self, rate: float) -> None:
        self.seen += (1 if self.headroom == _MOST_HEADROOM else 0.35) * (rate - self.seen)


class Shares:
    def __init__(self, review_samples: float = _REVIEW_SAMPLES) -> None:
        self._review_samples = review_samples
        self._speeds: dict[str, _Speed] = {}
        self._weights: dict[str, float] = {}
        self._start_review(None)

    def buckets(self, instances: Collection[str]) -> dict[str, list[int]]:
        return share_buckets(self._weights_of(instances))

    def note_opening(self, instances: Collection[str]) -> None:
        """Streams to these are open now, with their `buckets`."""
        self._weights = self._weights_of(instances)
        self._speeds = {name: speed for name, speed in self._speeds.items() if name in instances}
        self._start_review(None)

    def note_batch(self, samples: int, waits: Mapping[str, float]) -> bool:
        """`waits` is how long the trainer was blocked until each replica's rows were there.

        Returns whether the shares have changed.
        """
        now = time.monotonic()
        if self._since is None:  # the first batch waited for the streams to open
            self._start_review(now)
            return False
        self._batches += 1
        self._samples += samples
        for name, seconds in waits.items():
            self._waited[name] += seconds
        if (
            now - self._since < _REVIEW_SECONDS
            or self._batches < _REVIEW_BATCHES
            or self._samples < self._review_samples * len(self._weights)
        ):
            return False
        has_changed = self._review(now - self._since)
        self._start_review(now)
        return has_changed

    def _weights_of(self, instances: Collection[str]) -> dict[str, float]:
        usual = fmean(self._weights.values() or [1])
        return {name: self._weights.get(name, usual) for name in instances}

    def _start_review(self, now: float | None) -> None:
        self._since = now
        self._batches = self._samples = 0
        self._waited: dict[str, float] = defaultdict(float)

    def _review(self, seconds: float) -> bool:
        if (longest := max(self._waited.values(), default=0)) < _NOTABLE_WAIT * seconds:
            return False
        shares = {name: len(own) / wire.BUCKETS for name, own in share_buckets(self._weights).items()}
        for name, share in shares.items():
            rate = share * self._samples / seconds
            speed = self._speeds.setdefault(name, _Speed(rate))
            (speed.note_limit if self._waited[name] > longest / 2 else speed.note_spare)(rate)
        least = _LEAST_WEIGHT * max(speed.weight for speed in self._speeds.values())
        weights = {name: max(speed.weight, least) for name, speed in self._speeds.items()}
        if _pace(share_buckets(weights), weights) < _NOTABLE_GAIN * _pace(
            share_buckets(self._weights), weights
        ):
            return False
        self._weights = weights
        return True


def _pace(buckets: Mapping[str, list[int]], speeds: Mapping[str, float]) -> float:
    """That of the replica which has the most work for its speed."""
    return min(speeds[name] / len(own) for name, own in buckets.items() if own)
