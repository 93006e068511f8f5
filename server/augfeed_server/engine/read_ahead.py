"""Which blocks' files to read next, and those that have arrived. The prefetch queue locks around it.

Lanes have equal shares of one budget. Files count against the first that asked, until a worker takes them.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from augfeed_server.engine.lane import Lane
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.sources.fetch import Fetched

# In one request. A job starts with small ones, as its first batch waits for all the files of the first.
_LEAST_BLOCKS, _MOST_SAMPLES = 16, 256


@dataclass(eq=False, slots=True)
class Read:
    """The files of one block."""

    lane: Lane
    size: int
    fetched: Fetched | None = None  # None until all are there


class ReadAhead:
    def __init__(self, budget: int) -> None:
        self._budget = self._share = budget
        self._reads: defaultdict[Pool, dict[BlockKey, Read]] = defaultdict(dict)
        self._arrived: defaultdict[Pool, set[BlockKey]] = defaultdict(set)  # those reads that are done
        self._held: dict[Lane, int] = {}
        self._block_bytes: dict[Lane, int] = {}  # on average, in its last request

    def add(self, lane: Lane) -> None:
        self._held[lane] = self._block_bytes[lane] = 0
        self._share = self._budget // len(self._held)
        for other in self._held:
            if self._drop(other, self._share):
                other.forget_reads()

    def remove(self, lane: Lane) -> None:
        self._drop(lane, -1)
        del self._held[lane], self._block_bytes[lane]
        if not lane.pool.lanes:
            self._reads.pop(lane.pool, None)
            self._arrived.pop(lane.pool, None)
        self._share = self._budget // max(len(self._held), 1)

    def is_due(self, lane: Lane) -> bool:
        return (self._has_room(lane) and lane.is_short_of_reads()) or any(self._near(lane))

    def choose(self) -> tuple[Lane, list[BlockKey]] | None:
        """The next blocks of the lane that holds the least."""
        for lane in sorted(self._held, key=self._held.__getitem__):
            if not lane.pool.feed.loader.is_cached() and self.is_due(lane):
                most = min(lane.consumed, _MOST_SAMPLES // lane.pool.feed.program.block_size)
                most = min(max(most, _LEAST_BLOCKS), self.blocks_in(lane, 1 / 4) + 1)
                keys = list(itertools.islice(self._near(lane), most))
                if len(keys) < most and self._has_room(lane):
                    keys += lane.unread(self._reads[lane.pool], most - len(keys))
                if keys:
                    return lane, list(dict.fromkeys(keys))
        return None

    def blocks_in(self, lane: Lane, part: float) -> int:
        """How many blocks' files fit this part of the lane's share."""
        size = self._block_bytes[lane]
        return max(int(self._share * part / size), 1) if size else sys.maxsize

    def start(self, lane: Lane, sizes: Mapping[BlockKey, int]) -> dict[BlockKey, Read]:
        """The first of these blocks, and as many more as there is room for."""
        started: dict[BlockKey, Read] = {}
        if lane not in self._held:
            return started
        self._block_bytes[lane] = sum(sizes.values()) // len(sizes)
        # Several requests fit a share, so that the slowest file of one does not hold up all reading.
        reads, most = self._reads[lane.pool], min(self._share, self._held[lane] + self._share // 4)
        for key, size in sizes.items():
            if started and self._held[lane] + size > most:
                break
            if key not in lane.pool.slots:
                reads[key] = started[key] = Read(lane, size)
                self._held[lane] += size
        return started

    def finish(self, pool: Pool, started: Mapping[BlockKey, Read], files: Mapping[BlockKey, Fetched]) -> None:
        reads = self._reads.get(pool, {})
        for key, read in started.items():
            if reads.get(key) is read:  # or else it has been given up
                read.fetched = files[key]
                self._arrived[pool].add(key)

    def with_files(self, pool: Pool) -> set[BlockKey]:
        """The missing blocks whose files are there."""
        return pool.missing & self._arrived[pool]

    def take(self, pool: Pool, keys: Collection[BlockKey]) -> Fetched:
        fetched: Fetched = {}
        if reads := self._reads[pool]:
            self._arrived[pool].difference_update(keys)
            for key in keys:
                if read := reads.pop(key, None):
                    self._held[read.lane] -= read.size
                    fetched.update(read.fetched or ())
        return fetched

    def _has_room(self, lane: Lane) -> bool:
        return self._held[lane] <= self._share * 3 // 4

    def _near(self, lane: Lane) -> Iterator[BlockKey]:
        """Wanted blocks that nobody reads. A lane may always have the first that it lacks."""
        missing = lane.pool.missing
        if not (unread := missing.difference(self._reads[lane.pool])):
            return iter(())
        lacking = filter(missing.__contains__, lane.blocks())
        return filter(unread.__contains__, itertools.islice(lacking, None if self._has_room(lane) else 1))

    def _drop(self, lane: Lane, most: int) -> bool:
        """Gives up the lane's furthest reads until it holds no more than this."""
        if self._held[lane] <= most:
            return False
        for key, read in reversed(list(self._reads[lane.pool].items())):
            if read.lane is lane and self._held[lane] > most:
                self.take(lane.pool, [key])
        return True
