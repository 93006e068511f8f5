"""The prefetch queue: workers wait for files and a free slot, lanes for a full one.

- No lane can starve another. Each is admitted only if the queue has a slot for it, and a lane's first `share`
  blocks (its pool's slots over its lanes) are never evicted for a later one. Look-ahead uses spare slots.
- Each lane adds what it needs to its pool's size, up to an equal part of the arena.
- A block that was sent stays until its slot is needed, and the least recently used goes first.
- Labels have a budget of their own, which limits both how far a lane looks ahead and which blocks are kept.
- A slot can be taken back from a frozen client. Its generation then changes, so the client fetches the batch
  again and never gets a wrong one.
- Workers serve the lane that has had the least of their time.
- A lane that is under way looks far enough ahead for every worker to take several blocks at once, even if
  that is more than `--prefetch` batches.
- A fault belongs to the rows that need the file, so it reaches only the lanes that need those rows. The
  lane's own thread then waits and has the block tried again, so that no worker pauses.
"""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.lane import Lane
from augfeed_server.engine.leases import Lease, failure_in
from augfeed_server.engine.memory.arena import Arena
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.memory.pools import Pools
from augfeed_server.engine.memory.slots import Slot
from augfeed_server.engine.read_ahead import Read, ReadAhead
from augfeed_server.engine.staffing import Staffing
from augfeed_server.engine.turns import turns
from augfeed_server.feeds.blocks import Block, BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.sources.fetch import Fetched
from augfeed_server.sources.recent import RecentSources

# A lane behind another with its seed gets this many times its worker time, so that it catches up and shares.
_CATCH_UP = 4


class QueueFullError(Exception):
    """No room for another job or lane."""


class Assignment(NamedTuple):
    pool: Pool
    slots: dict[BlockKey, Slot]
    fetched: Fetched
    is_detached: bool  # it gets a thread of its own, and the worker goes on at once


class PrefetchQueue:
    def __init__(
        self, arena: Arena, staffing: Staffing, read_bytes: int, most_jobs: int, recent: RecentSources
    ) -> None:
        self._pools, self._most_jobs = Pools(arena, recent, staffing.threads, self._advance_all), most_jobs
        self._staffing, self._reads = staffing, ReadAhead(read_bytes)
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._reading = threading.Condition(self._lock)
        self._lanes: list[Lane] = []
        self._clock = 0.0
        self._draining = self._closed = False

    # For the threads that serve lanes.

    def admit(self, request: pb.Open, feed: Feed, *, shared: bool) -> Lane:
        with self._lock:
            pool = self._pools.of(feed)
            lane = Lane(request, pool, threading.Condition(self._lock), shared=shared)
            for stale in [other for other in self._job_lanes(lane) if other.request.lane == request.lane]:
                self._remove(stale)
            self._make_room(lane)
            self._lanes.append(lane)
            pool.lanes.append(lane)
            self._reads.add(lane)
            self._share_out()
            self._advance(lane)
            return lane

    def lease(self, lane: Lane) -> list[list[Lease]]:
        """Waits for the lane's next pieces, which stay in place until `release`; none once it has ended.

        A piece with a fault comes alone.
        """
        with self._lock:
            while not lane.ended:
                if self._draining and lane.is_between_batches():
                    break
                if pieces := list(lane.next_pieces(alone=self._draining)):
                    lane.lease(pieces)
                    return pieces
                lane.changed.wait()
            return []

    def release(self, lane: Lane) -> None:
        with self._lock:
            lane.take_back()
            self._advance(lane)

    def render_again(self, lane: Lane) -> None:
        """Undoes `lease`, and forgets the failures among its blocks."""
        with self._lock:
            for span in lane.undo_lease():
                if span.key in lane.pool.ready and failure_in(span, lane.pool.slots[span.key].result):
                    lane.pool.evict(span.key)
            self._advance(lane)

    def acknowledge(self, lane: Lane, ack: pb.Ack) -> int:
        """Returns the samples that the trainer has consumed since the last acknowledgement."""
        with self._lock:
            samples = 0 if lane.ended else lane.acknowledge(ack)
            self._advance(lane)
            return samples

    def await_consumed(self, lane: Lane, batches: int) -> None:
        with self._lock:
            lane.awaited = batches
            lane.changed.wait_for(lambda: lane.consumed >= batches or lane.ended or self._draining)
            lane.awaited = math.inf

    def depth(self, lane: Lane) -> tuple[int, int]:
        with self._lock:
            return lane.depth(), lane.capacity

    def empty_seconds(self, lane: Lane) -> float:
        with self._lock:
            return lane.empty_seconds()

    def dismiss(self, lane: Lane) -> None:
        with self._lock:
            self._remove(lane)

    def forget(self, feed: Feed) -> None:
        with self._lock:
            self._pools.forget(feed)

    # For the thread that reads ahead.

    def await_reads(self) -> tuple[Lane, list[BlockKey]] | None:
        """Waits for blocks whose files should be read. None once the queue is closed."""
        with self._lock:
            while not self._closed:
                if chosen := self._reads.choose():
                    return chosen
                self._reading.wait()
            return None

    def start_reads(self, lane: Lane, sizes: Mapping[BlockKey, int]) -> dict[BlockKey, Read]:
        with self._lock:
            return self._reads.start(lane, sizes)

    def finish_reads(
        self, pool: Pool, reads: Mapping[BlockKey, Read], files: Mapping[BlockKey, Fetched]
    ) -> None:
        with self._lock:
            self._reads.finish(pool, reads, files)
            if not pool.missing.isdisjoint(reads):
                self._work.notify()

    # For workers.

    def take(self) -> Assignment | None:
        """Waits for blocks of one lane whose files are there. None once the queue is closed."""
        with self._lock:
            while not self._closed:
                for lane, end in turns(self._lanes):
                    if work := self._claim(lane, end):
                        self._charge(lane, len(work.slots))
                        lane.pool.launches += 1
                        if any(other.pool.missing for other in self._lanes):
                            self._work.notify()
                        return work
                self._work.wait()
            return None

    def finish(self, work: Assignment, results: Mapping[BlockKey, Block | Exception], seconds: float) -> None:
        with self._lock:
            pool = work.pool
            pool.fill(results, seconds)
            pool.launches -= 1
            if work.is_detached:  # this thread takes no further work, and any feed may need its slots
                self._work.notify()
            self._pools.trim_labels()
            self._pools.lend()
            for lane in pool.lanes:
                self._wake_reader(lane)
                if lane.can_send():
                    lane.changed.notify()

    # For shutting down.

    def drain(self) -> None:
        """Ends each lane after the batch that it is in."""
        with self._lock:
            self._draining = True
            for lane in self._lanes:
                lane.changed.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._work.notify_all()
            self._reading.notify()

    # With the lock held.

    def _job_lanes(self, lane: Lane) -> list[Lane]:
        return [other for other in self._lanes if other.job == lane.job]

    def _make_room(self, lane: Lane) -> None:
        """A job's first lane has a right to a slot. Further lanes give way to it."""
        name, size, pools = lane.pool.feed.name, lane.pool.slot_bytes, self._pools
        if len({other.job for other in [*self._lanes, lane]}) > self._most_jobs:
            raise QueueFullError(
                f"the feeder has {self._most_jobs} jobs, the most that it takes: raise --max-jobs"
            )
        if lane.request.lane and pools.promised_bytes() + size > pools.capacity // 2:
            raise QueueFullError(f"feed {name} has no room for a further connection")
        while pools.promised_bytes() + size > pools.capacity:
            if not (further := [other for other in self._lanes if other.request.lane]):
                raise QueueFullError(
                    f"feed {name}: the queue has a job for each of its {len(self._lanes)} buffers: "
                    "raise --queue-memory"
                )
            self._remove(further[-1])

    def _share_out(self) -> None:
        """After a lane has come or gone. It may advance any lane, so all lists must agree by then."""
        self._pools.resize()
        self._pools.lend()
        self._reading.notify()

    def _advance(self, lane: Lane) -> None:
        if lane.ended:
            return
        # A few small batches are too little for every thread to take all that it may.
        useful = 2 * self._staffing.launches_at_once(lane.pool) * self._staffing.blocks_at_once(lane.pool)
        lane.look_ahead(useful, lane.pool.size // len(lane.pool.lanes) * 3 // 4)
        self._wake_reader(lane)
        if lane.pool.missing:
            self._work.notify()
        if lane.can_send() or self._draining or lane.consumed >= lane.awaited:
            lane.changed.notify()

    def _advance_all(self, pool: Pool) -> None:
        for lane in pool.lanes:
            self._advance(lane)

    def _wake_reader(self, lane: Lane) -> None:
        if not lane.pool.feed.loader.is_cached() and self._reads.is_due(lane):
            self._reading.notify()

    def _remove(self, lane: Lane) -> None:
        if not lane.ended:
            lane.end()
            self._lanes.remove(lane)
            lane.pool.lanes.remove(lane)
            self._reads.remove(lane)
            self._share_out()
            if lane.pool.feed.draws_recent:  # no worker may ever come for the files that it asked for
                lane.pool.feed.loader.sharing_reader.clear()
            lane.changed.notify()
            self._work.notify()

    def _claim(self, lane: Lane, end: float) -> Assignment | None:
        pool, (workers, threads, blocks_at_once, launches_at_once) = lane.pool, self._staffing
        if pool.launches >= (launches := launches_at_once(pool)):
            return None
        # Blocks are sent in order, so launches that took all of a short look-ahead would leave workers idle.
        most = min(blocks_at_once(pool), pool.reach, -(-len(pool.wanted) // (2 * workers)))
        available = pool.missing
        if not (is_cached := pool.feed.loader.is_cached()):
            most, available = min(most, self._reads.blocks_in(lane, 1 / 2)), self._reads.with_files(pool)
        is_needed_soon = not available.isdisjoint(lane.blocks_needed_soon())
        if len(available) < most and not is_needed_soon:
            return None  # there is time to gather more
        keys = list(itertools.islice(lane.blocks(), pool.reach))
        found = list(itertools.compress(enumerate(keys), map(available.__contains__, keys)))
        if is_needed_soon:
            most = min(most, -(-len(found) // workers))  # all workers take a part
        elif len(found) < most:
            return None
        if pool.feed.has_plugins:
            # A step that hangs keeps its slots, so half of them stay free to go to other feeds.
            most = min(most, max(max(pool.size // 2, 1) - (len(pool.slots) - len(pool.ready)), 0))
        if not (slots := self._pools.claim(pool, [each for each in found[:most] if each[1].number < end])):
            return None
        fetched = self._reads.take(pool, slots)
        for other in () if is_cached else pool.lanes:
            self._wake_reader(other)
        return Assignment(pool, slots, fetched, pool.feed.has_plugins or launches > threads)

    def _charge(self, lane: Lane, blocks: int) -> None:
        # Time spent idle earns no credit.
        self._clock = max(self._clock, lane.clock)
        weight = _CATCH_UP if _is_behind(lane, lane.pool.lanes) else 1
        lane.clock = self._clock + blocks * lane.pool.block_seconds * len(self._job_lanes(lane)) / weight


def _is_behind(lane: Lane, lanes: Sequence[Lane]) -> bool:
    last = lane.wanted[-1].key
    heads = (other.wanted[0].key for other in lanes if other.wanted)
    return any(head[:2] == last[:2] and head.number > last.number for head in heads)
