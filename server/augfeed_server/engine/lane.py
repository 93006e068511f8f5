"""A lane is one of a job's streams. Not thread-safe: the prefetch queue holds its lock around it."""

import itertools
import math
import operator
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.wire import BUCKETS, MOST_WINDOW, RUN
from augfeed_server.engine.pool import Pool
from augfeed_server.engine.schedule import Schedule, Span
from augfeed_server.feeds.blocks import BlockKey

_MOST_READ_AHEAD = 512  # spans
# A lane earns a batch more of look-ahead by taking this many, so little is rendered in vain when it leaves.
_EARNED = 10
# A replica renders its next run while others serve theirs, so it looks this many runs ahead.
_RUNS_AHEAD = 8
_KEY, _SPANS = operator.attrgetter("key"), operator.itemgetter(1)


class Lane:
    """Spans are wanted, then sent, then consumed. Sent ones wait in the client and count as ready."""

    def __init__(self, request: pb.Open, pool: Pool, changed: threading.Condition, *, shared: bool) -> None:
        feed = pool.feed
        self.request, self.pool, self.changed, self.shared = request, pool, changed, shared
        self.job = request.job or secrets.token_hex(8)  # its name, which all its lanes have
        self.window = min(max(request.window, 1), feed.prefetch)
        self.in_bulk = request.in_bulk
        self._lead = feed.prefetch if shared and self.in_bulk else self.window  # batches that may be sent
        self.wanted: deque[Span] = deque()
        self.leased = 0  # spans at the head of `wanted` that are being sent or copied
        self.prefetch = feed.prefetch  # batches; those that a wider window has under way come on top
        self.most_window = 0 if shared else MOST_WINDOW
        self.consumed = 0  # batches
        self.awaited = math.inf  # its stream is woken when this many are consumed
        self.pieces = 0  # copied out of shared memory
        self.clock = 0.0  # worker time spent on it; the lane with the least is served first
        self.ended = False
        self._sent: deque[Span] = deque()  # and not consumed
        self._batch_blocks = max(request.batch_size / feed.program.block_size, 1)
        self._buckets = frozenset(request.buckets or range(BUCKETS))
        self._runs = frozenset(request.runs)  # empty if it has all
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
            self.consumed // _EARNED,
        )
        if self._runs:
            most_spans = min(most_spans, max(most_blocks, 1) * pool.feed.program.block_size)
            further = math.ceil(_RUNS_AHEAD * RUN / self._batch_blocks / max(self.request.world_size, 1))
        end = self.consumed + prefetch + max(further, 0)
        while (span := (later := self._read or self._unread)[0]).step.number < end:
            if self._carries(span.key.number):
                if len(wanted) >= most_spans:
                    return
                wanted.append(span)
                pool.want(span.key)
            later.popleft()
            if not self._unread:
                self._unread.append(next(self._spans))

    def blocks(self) -> Iterator[tuple[int, Span]]:
        """The first span of each wanted block, with its distance: how many others are needed before it."""
        return enumerate(map(next, map(_SPANS, itertools.groupby(self.wanted, _KEY))))

    def is_short_of_reads(self) -> bool:
        return len(self._read) <= self._read_ahead // 2

    def unread(self, is_seen_to: Callable[[BlockKey], bool], most: int) -> list[BlockKey]:
        """The next blocks after the wanted ones whose files have to be read."""
        keys: dict[BlockKey, None] = {}
        at = 0
        while len(keys) < most and len(self._read) + at < self._read_ahead:
            if len(self._unread) < at + 2:
                self._unread.append(next(self._spans))
            key = self._unread[at].key
            if self._carries(key.number) and not is_seen_to(key):
                keys[key] = None
            if keys:
                at += 1
            else:
                self._read.append(self._unread.popleft())
        return list(keys)

    def forget_reads(self) -> None:
        self._read, self._unread = deque(), self._read + self._unread

    def next_piece(self, most: int, first: int = 0) -> list[Span]:
        """Up to this many consecutive spans of one size. Empty unless all are ready and may be sent."""
        spans: list[Span] = []
        ready, slots, size = self.pool.ready, self.pool.slots, None
        for span in () if self.leased else itertools.islice(self.wanted, first, first + most):
            if span.step.number >= self.consumed + self._lead or (spans and not span.follows(spans[-1])):
                break
            if span.key not in ready:
                return []
            if (own := getattr(slots[span.key].result, "size", None)) != size and spans:
                break
            spans.append(span)
            size = own
        return spans

    def lease(self, spans: list[Span]) -> None:
        self.leased = len(spans)
        self._sent += spans

    def undo_lease(self) -> list[Span]:
        spans = [self._sent.pop() for _ in range(self.leased)]
        self.leased = 0
        return spans

    def take_back(self) -> None:
        for _ in range(self.leased):
            self.pool.unwant(self.wanted.popleft().key)
        self.leased = 0

    def acknowledge(self, ack: pb.Ack) -> int:
        """Returns the samples consumed since the last one."""
        copied, most_copied = ack.pieces - self.pieces, int(self.shared and self.leased > 0)
        if not (self.consumed <= ack.batches <= self._first_unsent() and 0 <= copied <= most_copied):
            raise ValueError("an Ack counts what was never sent, or less than the one before")
        self.consumed, self.pieces, samples = ack.batches, ack.pieces, 0
        if (growth := min(ack.window, self.most_window) - self.window) > 0:
            self.window = self._lead = self.window + growth
            self.prefetch += growth
        if copied:
            self.take_back()
        while self._sent and self._sent[0].step.number < self.consumed:
            samples += self._sent.popleft().rows
        return samples

    def is_between_batches(self) -> bool:
        return not self.leased and not (self._sent and self._sent[-1].step.number == self._first_unsent())

    def depth(self) -> int:
        unsent = itertools.islice(self.wanted, self.leased, None)
        missing = next((span for span in unsent if span.key not in self.pool.ready), self._upcoming)
        return min(self.capacity, missing.step.number - self.consumed)

    def _carries(self, block: int) -> bool:
        return block % BUCKETS in self._buckets and (not self._runs or block // RUN % BUCKETS in self._runs)

    @property
    def _upcoming(self) -> Span:
        """The first after the wanted ones."""
        return (self._read or self._unread)[0]

    def _first_unsent(self) -> int:
        """The number of the first batch of which something has yet to be sent."""
        return (self.wanted[self.leased] if self.leased < len(self.wanted) else self._upcoming).step.number
