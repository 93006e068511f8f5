"""Fits a job's streams to what its batches show: the replicas' speeds and the round trip."""

import time
from collections.abc import Mapping

from augfeed.batch import Batch
from augfeed.replicas.probes import Stall
from augfeed.replicas.shares import Shares, review_samples
from augfeed.stream.lane import LaneConnection
from augfeed.stream.window import Window
from augfeed_protos.v1 import feeder_pb2 as pb


class Pace:
    def __init__(self, feed: pb.Feed, job: pb.Open) -> None:
        self.shares, self.window = Shares(review_samples(feed, job)), Window(job.window)
        self._usual_wait = 0.0

    def begin_wait(self) -> Stall:
        return Stall(self._usual_wait)

    def note_batch(self, batch: Batch, stall: Stall, lanes: Mapping[LaneConnection, str]) -> bool:
        """`lanes` has the instance that each leads to. Returns False if they have to be opened anew."""
        self._usual_wait += 0.2 * (time.monotonic() - stall.since - self._usual_wait)
        waits = dict.fromkeys(lanes.values(), 0.0)
        for lane, name in lanes.items():
            waits[name] = max(waits[name], lane.delivered_at - stall.since)
        is_settled = len(waits) < 2 or not self.shares.note_batch(len(batch["ids"]), waits)
        round_trip = max((lane.round_trip for lane in lanes), default=0)
        if round_trip and self.window.note_batch(batch, round_trip):
            for lane in lanes:
                lane.widen(self.window.batches)
        return is_settled
