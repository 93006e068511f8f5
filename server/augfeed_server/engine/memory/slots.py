"""Cuts the arena into buffers of any size. Not thread-safe: the prefetch queue holds its lock around it."""

import bisect
import itertools
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from augfeed_augment.gpu import Gpu
from augfeed_server.engine.memory.arena import HEADER_BYTES, Arena
from augfeed_server.feeds.blocks import Block, BlockKey
from augfeed_server.feeds.feed import Feed

if TYPE_CHECKING:
    from augfeed_server.engine.memory.pool import Pool

GENERATION_BYTES = 64  # one uint64 in front of each buffer, which stays aligned


def slot_bytes(feed: Feed) -> int:
    return GENERATION_BYTES + feed.layout.nbytes


@dataclass(eq=False, slots=True)
class Slot:
    pool: "Pool"
    offset: int  # of its buffer in the arena
    generation: memoryview  # one counter, which changes before the buffer is written again
    earlier_copies: list[threading.Lock]  # `copying` of the slots that had its memory before
    key: BlockKey | None = None  # None while it is free
    result: Block | Exception | None = None  # None while a worker has it
    label_bytes: int = 0  # of its result
    # Where the block's pixels are: on which GPUs, or with None on the host.
    places: list[Gpu | None] = field(default_factory=list)
    copying: threading.Lock = field(default_factory=threading.Lock)


class Slots:
    """Each new slot goes after the last, round and round, so that slots of one size come to lie together."""

    def __init__(self, arena: Arena) -> None:
        self._memory, self.capacity = arena.memory, arena.memory.nbytes - HEADER_BYTES
        self.total = self.end = arena.memory.nbytes  # no new slot reaches past `end`
        self._starts: list[int] = []
        self._by_start: dict[int, Slot] = {}
        self._next_start = HEADER_BYTES
        self._copies: list[threading.Lock] = []
        # A new generation tells whoever is copying from a slot that the copy is worthless.
        # Pixels may come to lie where a counter was, so a generation is a number that no picture holds.
        self.generations = itertools.count(secrets.randbits(62))

    def find(self, size: int, may_remove: Callable[[Slot], bool]) -> tuple[int, list[Slot]] | None:
        """The start of so many bytes, and the slots that are in their way."""
        for start in dict.fromkeys((self._next_start, HEADER_BYTES)):
            at, in_the_way = bisect.bisect_left(self._starts, start), list[Slot]()
            while start + size <= self.end:
                if at == len(self._starts) or self._starts[at] >= start + size:
                    return start, in_the_way
                if may_remove(slot := self._by_start[self._starts[at]]):
                    in_the_way.append(slot)
                else:
                    start, in_the_way = self._starts[at] + slot.pool.slot_bytes, []
                at += 1
        return None

    def past(self, offset: int) -> list[Slot]:
        """Those that end after this offset."""
        starts = self._starts[max(bisect.bisect_left(self._starts, offset) - 1, 0) :]
        return [self._by_start[start] for start in starts if self._end_of(start) > offset]

    def last_end(self) -> int:
        return self._end_of(self._starts[-1]) if self._starts else HEADER_BYTES

    def is_copying(self) -> bool:
        """Whether a copy between devices may still write to a slot that has been removed."""
        return any(lock.locked() for lock in self._copies)

    def _end_of(self, start: int) -> int:
        return start + self._by_start[start].pool.slot_bytes

    def add(self, pool: "Pool", start: int) -> Slot:
        self._copies = [lock for lock in self._copies if lock.locked()]
        generation = self._memory[start : start + 8].data.cast("Q")
        slot = self._by_start[start] = Slot(pool, start + GENERATION_BYTES, generation, list(self._copies))
        bisect.insort(self._starts, start)
        self._next_start = start + pool.slot_bytes
        return slot

    def remove(self, slot: Slot) -> None:
        slot.generation[0] = next(self.generations)
        if slot.copying.locked():
            self._copies.append(slot.copying)
        del self._by_start[start := slot.offset - GENERATION_BYTES]
        del self._starts[bisect.bisect_left(self._starts, start)]
