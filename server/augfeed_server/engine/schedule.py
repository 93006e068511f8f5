"""Which samples a job gets at each step, as spans of blocks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.system.tuples import make


class BatchPlace(NamedTuple):
    number: int  # counted from the stream's start
    rows: int
    next: tuple[int, int]  # the epoch and position after it


class Span(NamedTuple):
    """Samples start:stop of a block, which are rows of a step's batch from `first_row` on."""

    key: BlockKey
    start: int
    stop: int
    step: BatchPlace
    first_row: int
    filler: bool

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def part(self) -> tuple[int, int, int, bool]:
        """With its block, all that its labels depend on."""
        return self.start, self.stop, self.first_row, self.filler


@dataclass(frozen=True)
class Schedule:
    request: pb.Open
    samples: int
    block_size: int
    draws_per_step: bool = False

    def spans(self) -> Iterator[Span]:
        """Endless. An epoch must have at least one step."""
        return itertools.chain.from_iterable(self._steps())

    def _steps(self) -> Iterator[Iterator[Span]]:
        request, numbers = self.request, itertools.count()
        world, start = max(request.world_size, 1), request.start.position
        batch, rank, cuts_last = request.batch_size, request.rank, world == 1 or request.short_last
        stride = world * batch
        for epoch in itertools.count(request.start.epoch):
            steps = wire.steps_left(self.samples, start, stride, drop_last=request.drop_last)
            for step in range(steps):
                rows, left = batch, self.samples - start - step * stride
                if cuts_last:
                    rows = min(rows, -(-left // world))
                first = start + step * stride + rank * rows
                after = (epoch, start + (step + 1) * stride) if step + 1 < steps else (epoch + 1, 0)
                drawn = (start + step * stride, stride) if self.draws_per_step else (0, 0)
                yield self._cut(make(BatchPlace, (next(numbers), rows, after)), epoch, first, drawn)
            start = 0

    def _cut(self, step: BatchPlace, epoch: int, first: int, drawn: tuple[int, int]) -> Iterator[Span]:
        seed, shuffle, size, row = self.request.seed, self.request.shuffle, self.block_size, 0
        step_start, step_size = drawn
        while row < step.rows:
            # Past the epoch's end, its first samples are repeated as filler.
            laps, position = divmod(first + row, self.samples)
            number, start = divmod(epoch * self.samples + position, size)
            end, is_filler = min(step.rows, row + self.samples - position), laps > 0
            while row < end:
                stop = size if size - start <= end - row else start + end - row
                key = make(BlockKey, (seed, shuffle, number, step_start, step_size))
                yield make(Span, (key, start, stop, step, row, is_filler))
                number, start, row = number + 1, 0, row + stop - start
