"""One job's place in the prefetch queue. Not thread-safe: the queue holds its lock around it."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.serving.pool import Pool
from augfeed_server.serving.schedule import Schedule, Span


class Job:
    """Batches are wanted, then sent, then consumed. Sent ones wait in the client and count as ready."""

    def __init__(self, request: pb.Open, pool: Pool, changed: threading.Condition, *, shared: bool) -> None:
        feed = pool.feed
        self.request, self.pool, self.changed, self.shared = request, pool, changed, shared
        self.window = min(max(request.window, 1), feed.prefetch)
        self.capacity = min(feed.prefetch, self.window + pool.size * feed.task.block_size // request.batch_size)
        self.wanted: deque[Span] = deque()
        self.lent = 0  # spans at the head of `wanted` that are being sent or copied
        self.sent_rows: deque[int] = deque()  # of each batch that is sent and not consumed
        self.consumed = 0
        self.pieces = 0  # copied out of shared memory
        self.clock = 0.0  # worker time spent on it, for fair turns
        self.ended = False
        self._spans = Schedule(request, feed.description.samples, feed.task.block_size).spans()
        self._upcoming = next(self._spans)

    def look_ahead(self) -> None:
        feed = self.pool.feed
        most_spans = self.pool.size * feed.task.block_size  # more could never be ready at once
        while self._upcoming.step.number < self.consumed + feed.prefetch and len(self.wanted) < most_spans:
            self.wanted.append(self._upcoming)
            self.pool.want(self._upcoming.key)
            self._upcoming = next(self._spans)

    def blocks(self) -> Iterator[tuple[int, BlockKey]]:
        """The wanted blocks, each with its distance: how many others are needed before it."""
        runs = itertools.groupby(self.wanted, key=lambda span: span.key)
        return enumerate(key for key, _ in runs)

    def next_spans(self, most: int) -> list[Span]:
        """Up to this many spans of the next batch, once all are ready and the client has room; or none."""
        if self.lent or len(self.sent_rows) >= self.window:
            return []
        spans = []
        for span in itertools.islice(self.wanted, most):
            if not self.pool.is_ready(span.key):
                return []
            spans.append(span)
            if span.ends_batch:
                break
        return spans

    def lend(self, spans: list[Span]) -> None:
        self.lent = len(spans)
        if spans[-1].ends_batch:
            self.sent_rows.append(spans[-1].step.rows)

    def take_back(self) -> None:
        for _ in range(self.lent):
            self.pool.unwant(self.wanted.popleft().key)
        self.lent = 0

    def depth(self) -> int:
        unsent = itertools.islice(self.wanted, self.lent, None)
        ready = itertools.takewhile(lambda span: self.pool.is_ready(span.key), unsent)
        return min(self.capacity, len(self.sent_rows) + sum(span.ends_batch for span in ready))
