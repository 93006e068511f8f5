"""Lends the end of the arena to the recent sources. The prefetch queue locks around it."""

import sys
from collections.abc import Callable

from augfeed_augment.steps.partners import RECENT
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.memory.slots import Slot, Slots
from augfeed_server.sources.copying import aligned
from augfeed_server.sources.recent import RecentSources

_MOST_SOURCES = 4096  # for each order
# Smaller launches would cost more in Python than they save in decoding.
_LEAST_AT_ONCE = 8


def wants_recent(pool: Pool) -> bool:
    return bool(pool.lanes) and pool.feed.draws_recent and pool.feed.loader.is_overflowing()


def set_aside(pool: Pool, room: int, threads: int) -> None:
    """Gives its recent sources up to half of a pool's bytes, and keeps its launches within what they span."""
    pool.is_overflowing, pool.recent_bytes, pool.most_at_once = wants_recent(pool), 0, sys.maxsize
    if pool.is_overflowing:
        each, samples = pool.feed.loader.mean_bytes, pool.feed.description.samples
        # Even a tiny dataset has several epochs under way at once.
        most = min(2 * samples + RECENT * (threads + 1), _MOST_SOURCES)
        pool.recent_bytes = min(room // 2, _orders(pool) * most * each)
        # Launches lie side by side if threads share a lane, and are interleaved if ranks share an order.
        at_once = spare_sources(pool) * _orders(pool) // (max(threads, len(pool.lanes)) + 1)
        pool.most_at_once = max(at_once, _LEAST_AT_ONCE)


def spare_sources(pool: Pool) -> int:
    """How many positions of one order can be under way, while the partners of all of them stay decoded."""
    return pool.recent_bytes // pool.feed.loader.mean_bytes // _orders(pool) - RECENT


def _orders(pool: Pool) -> int:
    return len({(lane.request.seed, lane.request.shuffle) for lane in pool.lanes})


def move_border(
    slots: Slots, recent: RecentSources, size: int, may_remove: Callable[[Slot], bool]
) -> set[Pool]:
    """Each side gets only the memory that the other has left, so this is called after every launch.

    Returns the pools that have lost slots.
    """
    border = min(aligned(slots.total - size), slots.total)
    losers = set()
    for slot in filter(may_remove, slots.past(border)):
        slot.pool.give_up(slot)
        losers.add(slot.pool)
    left = slots.total - recent.capacity if slots.is_copying() else slots.last_end()
    start = min(aligned(max(border, left)), slots.total)
    slots.end = min(border, recent.resize(start, slots.total))
    return losers
