"""The prefetch queue: workers wait for files and a free slot, lanes for a full one.

No lane can starve another. Each is admitted only if the queue has a slot for it, and a lane's first `share`
blocks (its pool's slots over its lanes) are never evicted for a later one. Look-ahead uses spare slots.
Labels have a budget of their own, which limits both how far a lane looks ahead and which blocks are kept.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.arena import Arena
from augfeed_server.engine.lane import Lane
from augfeed_server.engine.pool import Pool
from augfeed_server.engine.pools import Pools
from augfeed_server.engine.read_ahead import Read, ReadAhead
from augfeed_server.engine.schedule import Span
from augfeed_server.engine.slots import Slot
from augfeed_server.feeds.blocks import Block, BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.sources.fetch import Fetched
from augfeed_server.sources.recent import RecentSources

# A lane behind another with its seed gets this many times its worker time, so that it catches up and shares.
_CATCH_UP = 4


class FullError(Exception):
    """No room for another job or lane."""


class Lease(NamedTuple):
    """A span, and its slot as it was when the lane got it."""

    span: Span
    slot: Slot
    generation: int
    result: Block | Exception | None


class Work(NamedTuple):
    pool: Pool
    slots: dict[BlockKey, Slot]
    fetched: Fetched


class Staffing(NamedTuple):
    workers: int
    threads: int
    blocks_at_once: Callable[[Pool], int]  # the most that one thread takes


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
            self._pools.resize()
            self._pools.lend()
            self._reads.add(lane)
            self._reading.notify()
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
                if spans := self._next_piece(lane):
                    pieces = [_leases(lane.pool, spans)]
                    if lane.shared and lane.in_bulk and not self._draining and _is_faultless(pieces[0]):
                        # The other half of its share is for the workers to go on with.
                        room = lane.pool.share // 2
                        while len(spans) < room and (more := lane.next_piece(room, len(spans))):
                            if len(spans) + len(more) > room or not _is_faultless(
                                piece := _leases(lane.pool, more)
                            ):
                                break
                            spans += more
                            pieces.append(piece)
                    lane.lease(spans)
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

    def finish_reads(self, reads: Mapping[Read, Fetched]) -> None:
        with self._lock:
            for read, fetched in reads.items():
                read.fetched = fetched
            if any(read.lane.pool.missing for read in reads):
                self._work.notify()

    # For workers.

    def take(self) -> Work | None:
        """Waits for blocks of one lane whose files are there. None once the queue is closed."""
        with self._lock:
            while not self._closed:
                for lane in sorted(self._lanes, key=lambda lane: lane.clock):
                    if lane.pool.missing and (work := self._claim(lane)).slots:
                        self._charge(lane, len(work.slots))
                        lane.pool.launches += 1
                        if any(
                            other.pool.missing and self._is_worth_a_worker(other) for other in self._lanes
                        ):
                            self._work.notify()
                        return work
                self._work.wait()
            return None

    def finish(self, pool: Pool, results: Mapping[BlockKey, Block | Exception], seconds: float) -> None:
        with self._lock:
            pool.measure(results.values(), seconds)
            pool.launches -= 1
            if pool.feed.has_plugins:  # this thread takes no further work, and any feed may need its slots
                self._work.notify()
            for key, result in results.items():
                pool.fill(key, result)
            self._pools.trim_labels()
            self._pools.lend()
            for lane in pool.lanes:
                self._wake_reader(lane)
                if self._next_piece(lane):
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
            raise FullError(
                f"the feeder has {self._most_jobs} jobs, the most that it takes: raise --max-jobs"
            )
        if lane.request.lane and pools.promised_bytes() + size > pools.capacity // 2:
            raise FullError(f"feed {name} has no room for a further connection")
        while pools.promised_bytes() + size > pools.capacity:
            if not (further := [other for other in self._lanes if other.request.lane]):
                raise FullError(
                    f"feed {name}: the queue has a job for each of its {len(self._lanes)} buffers: "
                    "raise --queue-memory"
                )
            self._remove(further[-1])

    def _next_piece(self, lane: Lane) -> list[Span]:
        # A share shrinks when lanes join, and a client that loses a block so has to open its stream again.
        # One that takes plain chunks gets the one block that is always safe.
        return lane.next_piece(lane.pool.share if lane.shared or lane.in_bulk else 1)

    def _advance(self, lane: Lane) -> None:
        if lane.ended:
            return
        # A few small batches are too little for every thread to take all that it may.
        useful = (self._staffing.threads + 1) * self._staffing.blocks_at_once(lane.pool)
        lane.look_ahead(useful, lane.pool.size // len(lane.pool.lanes) * 3 // 4)
        self._wake_reader(lane)
        if lane.pool.missing and self._is_worth_a_worker(lane):
            self._work.notify()
        if self._draining or lane.consumed >= lane.awaited or self._next_piece(lane):
            lane.changed.notify()

    def _advance_all(self, pool: Pool) -> None:
        for lane in pool.lanes:
            self._advance(lane)

    def _is_worth_a_worker(self, lane: Lane) -> bool:
        """Whether blocks are needed soon, or are as many as a worker takes at once."""
        missing, soon = lane.pool.missing, lane.consumed + lane.prefetch
        if len(missing) >= self._staffing.blocks_at_once(lane.pool):
            return True
        return next((span.step.number for span in lane.wanted if span.key in missing), soon) < soon

    def _wake_reader(self, lane: Lane) -> None:
        if not lane.pool.feed.loader.is_cached() and self._reads.is_due(lane):
            self._reading.notify()

    def _remove(self, lane: Lane) -> None:
        if not lane.ended:
            lane.ended, lane.leased = True, len(lane.wanted)
            lane.take_back()
            self._lanes.remove(lane)
            lane.pool.lanes.remove(lane)
            self._pools.resize()
            self._pools.lend()
            self._reads.remove(lane)
            if lane.pool.feed.draws_recent:  # no worker may ever come for the files that it asked for
                lane.pool.feed.loader.sharing_reader.clear()
            self._reading.notify()
            lane.changed.notify()
            self._work.notify()

    def _claim(self, lane: Lane) -> Work:
        pool, (workers, _, blocks_at_once) = lane.pool, self._staffing
        most, is_cached = min(blocks_at_once(pool), pool.reach), pool.feed.loader.is_cached()
        found = [
            (distance, span)
            for distance, span in itertools.islice(lane.blocks(), pool.reach)
            if span.key in pool.missing and (is_cached or self._reads.has_files(pool, span.key))
        ]
        if found and found[0][1].step.number < lane.consumed + lane.prefetch:
            most = min(most, -(-len(found) // workers))  # they are needed soon, so all workers take a part
        elif len(found) < most:
            most = 0  # there is time to gather more
        if pool.feed.has_plugins:
            most = min(most, self._room_for_plugins(pool))
        work, furthest = Work(pool, {}, {}), _beyond_shares(pool)
        for distance, (key, *_) in found[:most]:
            if key in work.slots:
                continue
            if not self._make_spare(pool, distance, furthest):
                break
            work.slots[key] = pool.claim(key)
            work.fetched.update(self._reads.take(pool, key))
        if work.slots and not is_cached:
            for other in pool.lanes:
                self._wake_reader(other)
        return work

    def _room_for_plugins(self, pool: Pool) -> int:
        """In blocks. A step that hangs keeps its slots, so half of them stay free to go to other feeds."""
        if pool.launches >= self._staffing.threads:
            return 0
        return max(max(pool.size // 2, 1) - (len(pool.slots) - len(pool.ready)), 0)

    def _make_spare(self, pool: Pool, distance: int, furthest: Iterator[BlockKey]) -> bool:
        """Finds a slot for a block that a lane needs after `distance` others, at the least loss."""
        pools = self._pools
        if pool.free or pools.grow_from_spare(pool) or pool.kept or pools.grow_from_wanted(pool):
            return True
        if distance < pool.share and (key := next(furthest, None)):
            pool.evict(key)
            return True
        return not distance and pools.grow_by_force(pool)

    def _charge(self, lane: Lane, blocks: int) -> None:
        # Time spent idle earns no credit.
        self._clock = max(self._clock, lane.clock)
        weight = _CATCH_UP if _is_behind(lane, lane.pool.lanes) else 1
        lane.clock = self._clock + blocks * lane.pool.block_seconds * len(self._job_lanes(lane)) / weight


def _beyond_shares(pool: Pool) -> Iterator[BlockKey]:
    """The rendered blocks that are past every lane's share, the one that is needed last first."""
    needed: dict[BlockKey, int] = {}
    for lane in pool.lanes:
        for distance, (key, *_) in lane.blocks():
            if key in pool.ready:
                needed[key] = min(distance, needed.get(key, distance))
    for key in sorted(needed, key=needed.__getitem__, reverse=True):
        if needed[key] >= pool.share and key in pool.ready:
            yield key


def _leases(pool: Pool, spans: list[Span]) -> list[Lease]:
    slots = [pool.slots[span.key] for span in spans]
    return [
        Lease(span, slot, slot.generation[0], slot.result) for span, slot in zip(spans, slots, strict=True)
    ]


def _is_faultless(leases: list[Lease]) -> bool:
    return all(isinstance(block, Block) and not (block.failures or block.passed_over) for *_, block in leases)


def failure_in(span: Span, result: Block | Exception | None) -> Exception | None:
    """Why the first of the span's rows that is missing could not be rendered."""
    if not isinstance(result, Block):
        return result
    rows = result.failures.keys() & range(span.start, span.stop) if result.failures else ()
    return result.failures[min(rows)] if rows else None


def _is_behind(lane: Lane, lanes: Sequence[Lane]) -> bool:
    last = lane.wanted[-1].key
    heads = (other.wanted[0].key for other in lanes if other.wanted)
    return any(head[:2] == last[:2] and head.number > last.number for head in heads)
