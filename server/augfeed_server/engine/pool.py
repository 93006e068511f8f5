"""One feed's slots. Not thread-safe: the prefetch queue holds its lock around it."""

import sys
from collections import OrderedDict
from collections.abc import Collection
from typing import TYPE_CHECKING

from augfeed_server.engine.slots import Slot, Slots, slot_bytes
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
        self.next_search: dict[str, float] = {}  # when each way of growing is worth another try
        self.free: list[Slot] = []
        self.kept: OrderedDict[BlockKey, None] = OrderedDict()  # least recently used first
        self._wanted: dict[BlockKey, int] = {}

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

    def measure(self, results: Collection[Block | Exception], seconds: float) -> None:
        """Follows the costs of launches. A large change counts at once, as other feeds would pay for it."""
        each = max(seconds / len(results), 1e-6)
        smoothed = self.block_seconds + 0.1 * (each - self.block_seconds)
        self.block_seconds, self.is_measured = min(max(smoothed, each / 2), each * 2), True
        labels = max(map(_label_bytes, results))
        self.block_label_bytes = max(labels, self.block_label_bytes * 7 // 8, 1)

    def add_slot(self, start: int) -> None:
        self.free.append(self._memory.add(self, start))

    def give_up(self, slot: Slot) -> None:
        if slot.key is not None:
            self.evict(slot.key)
        self.free.remove(slot)
        self._memory.remove(slot)

    def is_spare(self, slot: Slot) -> bool:
        return slot.key is None or slot.key in self.kept

    def spare(self) -> list[Slot]:
        return [*self.free, *map(self.slots.__getitem__, self.kept)]

    def want(self, key: BlockKey) -> None:
        self._wanted[key] = self._wanted.get(key, 0) + 1
        if key in self.slots:
            self.kept.pop(key, None)
        else:
            self.missing.add(key)

    def unwant(self, key: BlockKey) -> None:
        if others := self._wanted.pop(key) - 1:
            self._wanted[key] = others
        elif key in self.ready:
            self._retire(key)
        else:
            self.missing.discard(key)

    def evict(self, key: BlockKey) -> None:
        self.kept.pop(key, None)
        self.ready.remove(key)
        self.free.append(slot := self.slots.pop(key))
        self.label_bytes -= _label_bytes(slot.result)
        slot.key = slot.result = None
        if key in self._wanted:
            self.missing.add(key)

    def claim(self, key: BlockKey) -> Slot:
        """A spare slot, for a worker to render this block into."""
        if not self.free:
            self.evict(next(iter(self.kept)))
        slot = self.slots[key] = self.free.pop()
        self.missing.discard(key)
        self._memory.renew(slot)
        slot.key = key
        return slot

    def fill(self, key: BlockKey, result: Block | Exception) -> None:
        self.slots[key].result = result
        self.label_bytes += _label_bytes(result)
        self.ready.add(key)
        if key not in self._wanted:
            self._retire(key)

    def _retire(self, key: BlockKey) -> None:
        if isinstance(block := self.slots[key].result, Block) and not (block.failures or block.passed_over):
            self.kept[key] = None
        else:
            self.evict(key)  # a fault may pass, so the next lane tries again


def _label_bytes(result: Block | Exception | None) -> int:
    return result.label_bytes * _LABEL_COPIES if isinstance(result, Block) else 0
