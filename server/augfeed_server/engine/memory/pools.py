"""Shares the queue's memory among the feeds that have lanes. The prefetch queue locks around it.

A pool grows towards its size as its workers need slots, out of pools that have more than their own size.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator

from augfeed_server.engine.memory.arena import Arena
from augfeed_server.engine.memory.lending import move_border, set_aside, wants_recent
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.memory.slots import Slot, Slots
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.sources.recent import RecentSources

_MOST_SLOTS = 4096
# Labels lie outside the arena, and masks can outweigh the pixels. They get this part of the queue's size.
_LABEL_SHARE, _LEAST_LABEL_BYTES = 1 / 16, 32 << 20
_RETRY_SECONDS = 0.25  # a search that fails has looked at every slot

_Leased = Callable[[Pool], set[BlockKey]]  # the blocks that its lanes are sending


class Pools:
    def __init__(
        self, arena: Arena, recent: RecentSources, threads: int, on_shrinking: Callable[[Pool], None]
    ) -> None:
        self._slots, self._on_shrinking = Slots(arena), on_shrinking
        self._recent, self._threads, self._recent_bytes = recent, threads, 0
        self.capacity = self._slots.capacity
        self._label_room = max(int(self.capacity * _LABEL_SHARE), _LEAST_LABEL_BYTES)
        self._pools: dict[Feed, Pool] = {}

    def of(self, feed: Feed) -> Pool:
        if feed not in self._pools:
            self._pools[feed] = Pool(feed, self._slots)
        return self._pools[feed]

    def forget(self, feed: Feed) -> None:
        """For a feed that will have no lane again. Slots that workers still have go to whoever needs them."""
        if pool := self._pools.pop(feed, None):
            for slot in pool.spare():
                pool.give_up(slot)

    def promised_bytes(self) -> int:
        """A slot for each lane."""
        return sum(len(pool.lanes) * pool.slot_bytes for pool in self._pools.values())

    def resize(self) -> None:
        """Gives each lane a slot, then what it needs up to an equal part, then an equal part of the rest."""
        lanes = [lane for pool in self._pools.values() for lane in pool.lanes]
        needs = {lane: lane.blocks_needed * lane.pool.slot_bytes for lane in lanes}
        left, given = self.capacity - self.promised_bytes(), dict.fromkeys(self._pools.values(), 0)
        for done, lane in enumerate(sorted(lanes, key=needs.__getitem__)):
            part = min(needs[lane], left // (len(lanes) - done))
            given[lane.pool] += part
            left -= part
        for pool, size in given.items():
            size += left * len(pool.lanes) // max(len(lanes), 1)
            set_aside(pool, size, self._threads)
            pool.size = len(pool.lanes) + min((size - pool.recent_bytes) // pool.slot_bytes, _MOST_SLOTS)
            pool.label_room = self._label_room * len(pool.lanes) // max(len(lanes), 1)
            pool.next_search.clear()
        self._recent_bytes = sum(pool.recent_bytes for pool in given)

    def lend(self) -> None:
        """Moves the border between the slots and the recent sources towards where it should be."""
        if any(pool.is_overflowing != wants_recent(pool) for pool in self._pools.values()):
            self.resize()
        if self._recent_bytes < self._recent.capacity and any(map(_has_last_launches, self._pools.values())):
            return  # they would have to decode their partners again
        if self._recent_bytes or (self._slots.end < self._slots.total):
            end, leased = self._slots.end, functools.cache(_leased)
            for pool in move_border(
                self._slots, self._recent, self._recent_bytes, functools.partial(_is_unsent, leased)
            ):
                self._on_shrinking(pool)
            for pool in self._pools.values() if self._slots.end > end else ():
                pool.next_search.clear()

    def trim_labels(self) -> None:
        """Evicts kept blocks until all labels fit, from the pool that is furthest past its part."""
        pools = self._pools.values()
        while sum(pool.label_bytes for pool in pools) > self._label_room:
            if not (keeping := [pool for pool in pools if pool.kept]):
                return
            pool = max(keeping, key=lambda pool: pool.label_bytes - pool.label_room)
            pool.evict(next(iter(pool.kept)))

    def claim(self, pool: Pool, needed: Iterable[tuple[int, BlockKey]]) -> dict[BlockKey, Slot]:
        """Slots for as many of these blocks as can have one. Each comes with its distance in its lane."""
        slots, furthest, is_grown = {}, _beyond_shares(pool), pool.count >= pool.size
        for distance, key in needed:
            if key not in slots:
                if not (pool.free or (is_grown and pool.kept) or self._make_spare(pool, distance, furthest)):
                    break
                slots[key] = pool.claim(key)
        return slots

    def _make_spare(self, pool: Pool, distance: int, furthest: Iterator[BlockKey]) -> bool:
        """Tries the victims in the order of what is lost with them.

        First come blocks that no lane wants, and then those that have to be rendered again, each time other
        pools' surplus before the pool's own. A block that is being sent goes only to a lane that has no slot
        at all, since its client has to open its stream again.
        """
        if self._grow(pool, _is_spare) or pool.kept or self._grow(pool, _is_unsent):
            return True
        if distance < pool.share and (key := next(furthest, None)):
            pool.evict(key)
            return True
        return (not distance and pool.count < len(pool.lanes)) and (
            self._take(pool, lambda slot: _is_at_rest(slot) and slot.pool.count > len(slot.pool.lanes))
            or self._take(pool, _is_at_rest)  # moves slots together, the pool's own too
        )

    def _grow(self, pool: Pool, is_victim: Callable[[_Leased, Slot], bool]) -> bool:
        """Gives the pool a free slot, out of unused memory or out of pools that are past their size."""
        if pool.count >= pool.size or time.monotonic() < pool.next_search.get(is_victim, 0):
            return False
        leased = functools.cache(_leased)
        if self._take(pool, lambda slot: slot.pool.count > slot.pool.size and is_victim(leased, slot)):
            return True
        pool.next_search[is_victim] = time.monotonic() + _RETRY_SECONDS
        return False

    def _take(self, pool: Pool, may_remove: Callable[[Slot], bool]) -> bool:
        if (found := self._slots.find(pool.slot_bytes, may_remove)) is None:
            return False
        start, in_the_way = found
        for slot in in_the_way:
            slot.pool.give_up(slot)
        pool.add_slot(start)
        for other in {slot.pool for slot in in_the_way}:
            self._on_shrinking(other)
        return True


def _has_last_launches(pool: Pool) -> bool:
    """Whether its jobs have left, while launches that draw recent partners are under way."""
    return pool.feed.draws_recent and pool.launches > 0 and not pool.lanes


def _is_at_rest(slot: Slot) -> bool:
    return slot.key is None or slot.result is not None


def _is_spare(_: _Leased, slot: Slot) -> bool:
    return slot.key is None or slot.key in slot.pool.kept


def _is_unsent(leased: _Leased, slot: Slot) -> bool:
    return _is_at_rest(slot) and slot.key not in leased(slot.pool)


def _leased(pool: Pool) -> set[BlockKey]:
    return {span.key for lane in pool.lanes for span in itertools.islice(lane.wanted, lane.leased)}


def _beyond_shares(pool: Pool) -> Iterator[BlockKey]:
    """The rendered blocks that are past every lane's share, the one that is needed last first."""
    needed: dict[BlockKey, int] = {}
    for lane in pool.lanes:
        for distance, key in enumerate(lane.blocks()):
            if key in pool.ready:
                needed[key] = min(distance, needed.get(key, distance))
    for key in sorted(needed, key=needed.__getitem__, reverse=True):
        if needed[key] >= pool.share and key in pool.ready:
            yield key
