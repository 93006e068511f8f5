"""A lane is one of a job's streams. Not thread-safe: the prefetch queue holds its lock around it."""

import bisect
import itertools
import math
import operator
import secrets
import threading
import time
from collections import deque
from collections.abc import Container, Iterator

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.wire import BUCKETS, MOST_WINDOW, RUN
from augfeed_server.engine.leases import Lease, has_fault, ready_pieces
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.schedule import Schedule, Span
from augfeed_server.feeds.blocks import BlockKey

_MOST_READ_AHEAD = 512  # spans
_MOST_SKIPPED = 1 << 16  # spans for one Ack; a lane may never have a span of its own
# The look-ahead grows slowly, so that short jobs waste little.
_BATCHES_PER_EXTRA_PREFETCH = 10
# A replica renders its next run while others serve theirs, so it looks this many runs ahead.
_RUNS_AHEAD = 8
_FIRST, _BATCH = operator.itemgetter(0), operator.attrgetter("step.number")
_KEY = _SPAN = _FIRST  # of a span, and of a lease


class Lane:
    """Spans are wanted, then sent, then consumed. Sent ones wait in the client and count as ready."""

    def __init__(self, request: pb.Open, pool: Pool, changed: threading.Condition, *, shared: bool) -> None:
        feed = pool.feed
        self.request, self.pool, self.changed, self.shared = request, pool, changed, shared
        self.job = request.job or secrets.token_hex(8)  # its name, which all its lanes have
        # Ranks are jobs of their own, so only what they ask for shows that they train together.
        ranks = (request.seed, request.shuffle, request.world_size, request.batch_size)
        self.team = ranks if request.world_size > 1 else self.job
        self.window = min(max(request.window, 1), feed.prefetch)
        self.in_bulk = request.in_bulk
        self.wanted: deque[Span] = deque()
        self.leased = 0  # spans at the head of `wanted` that are being sent or copied
        self._messages: deque[int] = deque()  # how many of those each message has, the oldest first
        self._ahead = feed.prefetch  # the batches that it looks ahead
        self.prefetch = feed.prefetch  # batches; those that a wider window has under way come on top
        self.most_window = 0 if shared else MOST_WINDOW
        self.consumed = 0  # batches
        self.awaited = math.inf  # its stream is woken when this many are consumed
        self.pieces = 0  # copied out of shared memory
        self.clock = 0.0  # worker time spent on it; the lane with the least is served first
        self.ended = False
        self._empty_seconds, self._empty_since = 0.0, 0.0  # the second is 0 while it is not empty
        self._sent: deque[Span] = deque()  # and not consumed
        self._batch_blocks = max(request.batch_size / feed.program.block_size, 1)
        self.step_blocks = self._batch_blocks * max(request.world_size, 1)  # of all ranks
        self._buckets = frozenset(request.buckets or range(BUCKETS))
        self._runs = frozenset(request.runs)  # empty if it has all
        self._has_all = self._buckets >= frozenset(range(BUCKETS)) and not self._runs
        # Twice its prefetched batches, so that workers can render while the client copies.
        self.blocks_needed = math.ceil(2 * feed.prefetch * self._batch_blocks * len(self._buckets) / BUCKETS)
        program, samples = feed.program, feed.description.samples
        self._spans = Schedule(request, samples, program.block_size, program.draws_per_step).spans()
        # The spans after the wanted ones, of any bucket: first those whose files have been seen to.
        self._read: deque[Span] = deque()
        self._unread = deque([next(self._spans)])
        # Reading on for more than an epoch would read files again that are about to be cached.
        epoch_spans = samples // min(program.block_size, request.batch_size)
        self._read_ahead = min(epoch_spans + 2, _MOST_READ_AHEAD)

    @property
    def capacity(self) -> int:
        """The most batches that can be ready."""
        pool = self.pool
        in_pool = pool.size * pool.feed.program.block_size // self.request.batch_size
        # A client in shared memory may keep the last batch that it copied until it takes the next.
        return min(pool.feed.prefetch, self.window + max(in_pool - self.shared, 0))

    def look_ahead(self, useful_blocks: int, most_blocks: int) -> None:
        """Wants the feed's `prefetch` batches, and `useful_blocks` more if all stay within `most_blocks`."""
        pool, wanted, prefetch = self.pool, self.wanted, self.prefetch
        most_spans = pool.size * pool.feed.program.block_size  # more could never be ready at once
        further = min(
            math.ceil(useful_blocks / self._batch_blocks),
            int(most_blocks / self._batch_blocks) - prefetch,
            self.consumed // _BATCHES_PER_EXTRA_PREFETCH,
        )
        if self._runs:
            # A lane that opens before the rest of its team must not get further than they will together.
            part = len(self._buckets) / BUCKETS / max(self.request.world_size, 1)
            own = min(most_blocks, int(pool.size * part * 3 / 4))
            most_spans = min(most_spans, max(own, 1) * pool.feed.program.block_size)
            further = math.ceil(_RUNS_AHEAD * RUN / self.step_blocks)
        self._ahead = prefetch + max(further, 0)
        end, room, new = self.consumed + self._ahead, most_spans - len(wanted), list[Span]()
        read, unread, has_all = self._read, self._unread, self._has_all
        while (span := (later := read or unread)[0]).step.number < end:
            if has_all or self._carries(span.key.number):
                if len(new) >= room:
                    break
                new.append(span)
            later.popleft()
            if not unread:
                unread.append(next(self._spans))
        wanted += new
        pool.want(map(_KEY, new))

    def blocks(self) -> Iterator[BlockKey]:
        """The wanted ones in order. A block's distance is its place among them."""
        return map(_FIRST, itertools.groupby(map(_KEY, self.wanted)))

    def blocks_needed_soon(self) -> Iterator[BlockKey]:
        """Those of the `prefetch` batches."""
        return map(_KEY, itertools.islice(self.wanted, self._spans_before(self.consumed + self.prefetch)))

    def next_block(self) -> int:
        """The number of the first that its trainer has not taken."""
        return (self._sent or self.wanted or [self._upcoming])[0].key.number

    def first_unrendered(self) -> int:
        """The number of its first block that no worker has begun."""
        return next(filter(self.pool.missing.__contains__, self.blocks()), self._upcoming.key).number

    def is_short_of_reads(self) -> bool:
        return len(self._read) <= self._read_ahead // 2

    def unread(self, reading: Container[BlockKey], most: int) -> list[BlockKey]:
        """The next blocks after the wanted ones whose files have to be read."""
        keys: dict[BlockKey, None] = {}
        unread, slots, seen_to = self._unread, self.pool.slots, 0
        room = max(self._read_ahead - len(self._read), 0)
        unread += itertools.islice(self._spans, max(room + 1 - len(unread), 0))
        for key in map(_KEY, itertools.islice(unread, room)):
            if key not in reading and key not in slots and (self._has_all or self._carries(key.number)):
                keys[key] = None
                if len(keys) == most:
                    break
            elif not keys:
                seen_to += 1
        self._read += [unread.popleft() for _ in range(seen_to)]
        return list(keys)

    def forget_reads(self) -> None:
        self._read, self._unread = deque(), self._read + self._unread

    def next_pieces(self, *, alone: bool = False) -> Iterator[list[Lease]]:
        """Those of the next message. A piece with a fault comes alone, and when no other is under way."""
        pool, share, unsent = self.pool, self.pool.share, itertools.islice(self.wanted, self.leased, None)
        alone = alone or not (self.shared and self.in_bulk)
        if not (end := self._message_end(alone=alone)):
            return
        # A share shrinks when lanes join, and a client that loses a block so has to open its stream again.
        # One that takes plain chunks gets the one block that is always safe.
        pieces = ready_pieces(pool, unsent, end, share if self.shared or self.in_bulk else 1)
        room = share // 2 - self.leased  # the other half is for the workers to go on with
        if not self.leased and (first := next(pieces, None)):
            yield first
            if alone or has_fault(pool, first):
                return
            room -= len(first)
        for piece in pieces:
            if (room := room - len(piece)) < 0 or has_fault(pool, piece):
                return
            yield piece

    def can_send(self) -> bool:
        """Is called after each change, and so also times how long the client waits for a block."""
        can = any(self.next_pieces())
        is_empty = not (can or self.leased) and self._first_unsent() < self._message_end(alone=False)
        if is_empty != bool(self._empty_since):
            self._empty_seconds, self._empty_since = self.empty_seconds(), time.monotonic() * is_empty
        return can

    def empty_seconds(self) -> float:
        return self._empty_seconds + (self._empty_since and time.monotonic() - self._empty_since)

    def _message_end(self, *, alone: bool) -> int:
        """The batch before which the next message ends. 0 if it has to wait for an Ack."""
        if not (self.shared and self.in_bulk):
            return 0 if self.leased else self.consumed + self.window
        # A message is dear, so a lane that looks far ahead sends a third of that in one.
        batches = max(self.prefetch, self._ahead // 3)
        if not self.leased:
            return self.consumed + batches
        # The next may follow before the Ack, so that the client never waits for it, but only if it is full.
        end = self.consumed + 2 * batches
        if alone or len(self._messages) > 1 or self._ahead < 2 * batches:
            return 0
        return end if self.wanted[self._spans_before(end) - 1].key in self.pool.ready else 0

    def lease(self, pieces: list[list[Lease]]) -> None:
        self._messages.append(count := sum(map(len, pieces)))
        self._sent += map(_SPAN, itertools.chain.from_iterable(pieces))
        self.leased += count

    def undo_lease(self) -> list[Span]:
        """Of the last message."""
        count = self._messages.pop() if self._messages else 0
        self.leased -= count
        return [self._sent.pop() for _ in range(count)]

    def take_back(self) -> None:
        """The blocks of the oldest message."""
        count, pop = self._messages.popleft() if self._messages else 0, self.wanted.popleft
        self.leased -= count
        self.pool.unwant([pop().key for _ in range(count)])

    def end(self) -> None:
        self.ended, self.leased = True, 0
        self._messages.clear()
        self.pool.unwant(map(_KEY, self.wanted))
        self.wanted.clear()

    def acknowledge(self, ack: pb.Ack) -> int:
        """Returns the samples consumed since the last one."""
        self._skip_to(ack.batches)
        copied, most_copied = ack.pieces - self.pieces, len(self._messages) if self.shared else 0
        if not (self.consumed <= ack.batches <= self._first_unsent() and 0 <= copied <= most_copied):
            raise ValueError("an Ack counts what was never sent, or less than the one before")
        self.consumed, self.pieces, samples = ack.batches, ack.pieces, 0
        if (growth := min(ack.window, self.most_window) - self.window) > 0:
            self.window += growth
            self.prefetch += growth
        for _ in range(copied):
            self.take_back()
        for _ in range(bisect.bisect_left(self._sent, self.consumed, key=_BATCH)):
            span = self._sent.popleft()
            samples += span.stop - span.start
        return samples

    def is_between_batches(self) -> bool:
        return not self.leased and not (self._sent and self._sent[-1].step.number == self._first_unsent())

    def depth(self) -> int:
        unsent = itertools.islice(self.wanted, self.leased, None)
        missing = next((span for span in unsent if span.key not in self.pool.ready), self._upcoming)
        return min(self.capacity, missing.step.number - self.consumed)

    def _skip_to(self, batch: int) -> None:
        """Drops other lanes' spans before it, which may take the trainer past this lane's look-ahead."""
        for _ in range(_MOST_SKIPPED):
            if (span := self._upcoming).step.number >= batch or self._carries(span.key.number):
                return
            (self._read or self._unread).popleft()
            if not self._unread:
                self._unread.append(next(self._spans))

    def _spans_before(self, batch: int) -> int:
        return bisect.bisect_left(self.wanted, batch, key=_BATCH)

    def _carries(self, block: int) -> bool:
        return block % BUCKETS in self._buckets and (not self._runs or block // RUN % BUCKETS in self._runs)

    @property
    def _upcoming(self) -> Span:
        """The first after the wanted ones."""
        return (self._read or self._unread)[0]

    def _first_unsent(self) -> int:
        """The number of the first batch of which something has yet to be sent."""
        return (self.wanted[self.leased] if self.leased < len(self.wanted) else self._upcoming).step.number
