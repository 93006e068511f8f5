"""One feed's slots. Not thread-safe: the prefetch queue holds its lock around it."""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from augfeed_server.engine.memory.slots import Slot, Slots, slot_bytes
from augfeed_server.feeds.blocks import Block, BlockKey
from augfeed_server.feeds.feed import Feed

if TYPE_CHECKING:
    from augfeed_server.engine.lane import Lane

_LABEL_COPIES = 2  # a block also keeps the message in which its labels were last sent


class Pool:
    """A slot is free, or holds a block that some lane wants, or one that is kept in case a lane does."""

    def __init__(self, feed: Feed, memory: Slots) -> None:
        self.feed, self._memory, self.slot_bytes = feed, memory, slot_bytes(feed)
        self.size = 0  # the slots that it may grow to
        self.slots: dict[BlockKey, Slot] = {}
        self.ready: set[BlockKey] = set()  # in a slot, and rendered
        self.faulty: set[BlockKey] = set()  # ready, but with a row that failed or was replaced
        self.missing: set[BlockKey] = set()  # wanted, and in no slot
        self.lanes: list[Lane] = []
        self.launches = 0  # that workers have in hand
        self.block_seconds = 0.01  # what rendering a block has cost of late
        self.is_measured = False  # whether a block has been rendered, so that its costs are known
        self.block_label_bytes = 1  # what a block's labels have taken of late
        self.label_bytes = 0  # of the ready blocks
        self.label_room = 0  # its part of the queue's room for labels
        self.is_overflowing = False  # as of its last sizing: whether it needs room for recent sources
        self.recent_bytes = 0  # of its part of the arena, what it has set aside for those
        self.most_at_once = sys.maxsize  # the blocks of one launch that those leave room for
        self.next_search: dict[object, float] = {}  # when each kind of victim is worth another try
        self.free: list[Slot] = []
        self.kept: OrderedDict[BlockKey, None] = OrderedDict()  # least recently used first
        self.wanted: dict[BlockKey, int] = {}  # by how many spans

    @property
    def count(self) -> int:
        return len(self.slots) + len(self.free)

    @property
    def share(self) -> int:
        """The blocks that each lane is sure of."""
        return min(max(self.count // max(len(self.lanes), 1), 1), self.reach)

    @property
    def reach(self) -> int:
        """How many of each lane's next blocks there is room for the labels of."""
        return max(self.label_room // (self.block_label_bytes * max(len(self.lanes), 1)), 1)

    def add_slot(self, start: int) -> None:
        self.free.append(self._memory.add(self, start))

    def give_up(self, slot: Slot) -> None:
        if slot.key is not None:
            self.evict(slot.key)
        self.free.remove(slot)
        self._memory.remove(slot)

    def spare(self) -> list[Slot]:
        return [*self.free, *map(self.slots.__getitem__, self.kept)]

    def want(self, keys: Iterable[BlockKey]) -> None:
        wanted, slots = self.wanted, self.slots
        for key in keys:
            wanted[key] = wanted.get(key, 0) + 1
            if key in slots:
                self.kept.pop(key, None)
            else:
                self.missing.add(key)

    def unwant(self, keys: Iterable[BlockKey]) -> None:
        wanted, ready, faulty = self.wanted, self.ready, self.faulty
        for key in keys:
            if others := wanted.pop(key) - 1:
                wanted[key] = others
            elif faulty and key in faulty:
                self.evict(key)  # a fault may pass, so the next lane tries again
            elif key in ready:
                self.kept[key] = None
            else:
                self.missing.discard(key)

    def evict(self, key: BlockKey) -> None:
        self.kept.pop(key, None)
        self.ready.remove(key)
        self.faulty.discard(key)
        self.free.append(slot := self.slots.pop(key))
        self.label_bytes -= slot.label_bytes
        slot.key = slot.result = None
        if key in self.wanted:
            self.missing.add(key)

    def claim(self, key: BlockKey) -> Slot:
        """A spare slot, for a worker to render this block into."""
        if self.free:
            slot = self.free.pop()
        else:
            self.ready.remove(oldest := self.kept.popitem(last=False)[0])
            slot = self.slots.pop(oldest)
            self.label_bytes -= slot.label_bytes
        self.slots[key], slot.key, slot.result = slot, key, None
        self.missing.discard(key)
        slot.generation[0] = next(self._memory.generations)
        return slot

    def fill(self, results: Mapping[BlockKey, Block | Exception], seconds: float) -> None:
        """Takes what a launch has made in so long."""
        sizes = []
        for key, result in results.items():
            slot = self.slots[key]
            slot.result, slot.label_bytes = result, 0
            if isinstance(result, Block):
                slot.label_bytes = result.label_bytes * _LABEL_COPIES
            if not isinstance(result, Block) or result.failures or result.passed_over:
                self.faulty.add(key)
            sizes.append(slot.label_bytes)
        self.label_bytes += sum(sizes)
        self.ready.update(results)
        self._measure(seconds / len(results), max(sizes))
        for key in [key for key in results if key not in self.wanted]:
            if key in self.faulty:
                self.evict(key)
            else:
                self.kept[key] = None

    def _measure(self, seconds: float, label_bytes: int) -> None:
        """Follows the costs of a block. A large change counts at once, as other feeds would pay for it."""
        seconds = max(seconds, 1e-6)
        smoothed = self.block_seconds + 0.1 * (seconds - self.block_seconds)
        self.block_seconds, self.is_measured = min(max(smoothed, seconds / 2), seconds * 2), True
        self.block_label_bytes = max(label_bytes, self.block_label_bytes * 7 // 8, 1)
