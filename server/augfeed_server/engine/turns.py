"""Which lane a worker serves next, and how far. The prefetch queue locks around it.

The lanes of one training run carry different samples of one order, which share their recent partners. Those
stay decoded for only a stretch of the order, so such lanes are rendered together, as one lane would be.
"""

import bisect
import math
from collections.abc import Hashable, Iterator, Sequence

from augfeed_server.engine.lane import Lane
from augfeed_server.engine.memory.lending import spare_sources
from augfeed_server.engine.memory.pool import Pool

Turn = tuple[Lane, float]  # and the number of the first block that has to wait


def turns(lanes: Sequence[Lane]) -> Iterator[Turn]:
    """The lanes to try. The one that has had the least of the workers' time comes first."""
    teams: dict[tuple[Pool, Hashable], _Team] = {}
    for lane in sorted(lanes, key=lambda lane: lane.clock):
        if not (pool := lane.pool).missing:
            continue
        if not pool.recent_bytes or len(pool.lanes) == 1:
            yield lane, math.inf
            continue
        if (pool, lane.team) not in teams:
            teams[pool, lane.team] = _Team(pool, lane.team)
        yield from teams[pool, lane.team].turns_up_to(lane)


class _Team:
    """The lanes of one training run, sorted by how far they are rendered."""

    def __init__(self, pool: Pool, team: Hashable) -> None:
        self._reached = {lane: lane.first_unrendered() for lane in pool.lanes if lane.team == team}
        self._lanes = sorted(self._reached, key=self._reached.__getitem__)
        self._lead = max(spare_sources(pool) // 2, 1)  # the other half is for the launches under way
        self._untried = set(self._lanes)

    def turns_up_to(self, lane: Lane) -> Iterator[Turn]:
        """Those that it waits for, and then its own."""
        for each in filter(self._untried.__contains__, self._lanes[self._last_awaited(lane) :]):
            if lane not in self._untried:
                return
            self._untried.remove(each)
            end = self._reached[self._lanes[self._last_awaited(each)]] + self._lead
            # The batch that a trainer takes next never waits for another rank.
            yield each, max(end, each.next_block() + each.step_blocks)

    def _last_awaited(self, lane: Lane) -> int:
        """A lane that is further behind than anyone prefetches may have stopped, so nobody waits for it."""
        least = min(lane.next_block() - lane.prefetch * lane.step_blocks, self._reached[lane])
        return bisect.bisect_left(self._lanes, least, key=self._reached.__getitem__)
