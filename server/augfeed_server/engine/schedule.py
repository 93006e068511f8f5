"""Which samples a job gets at each step, as spans of blocks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.blocks import BlockKey


class Step(NamedTuple):
    number: int  # counted from the stream's start
    rows: int
    next: tuple[int, int]  # the epoch and position after it


class Span(NamedTuple):
    """Samples start:stop of a block, which are rows of a step's batch from `first_row` on."""

    key: BlockKey
    start: int
    stop: int
    step: Step
    first_row: int
    filler: bool

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def part(self) -> tuple[int, int, int, bool]:
        """With its block, all that its labels depend on."""
        return self.start, self.stop, self.first_row, self.filler

    def follows(self, other: "Span") -> bool:
        return self.step is other.step and self.first_row == other.first_row + other.stop - other.start


@dataclass(frozen=True)
class Schedule:
    request: pb.Open
    samples: int
    block_size: int
    draws_per_step: bool = False

    def spans(self) -> Iterator[Span]:
        """Endless. An epoch must have at least one step."""
        request, numbers = self.request, itertools.count()
        world, start = max(request.world_size, 1), request.start.position
        stride = world * request.batch_size
        for epoch in itertools.count(request.start.epoch):
            steps = wire.steps_left(self.samples, start, stride, drop_last=request.drop_last)
            for step in range(steps):
                rows, left = request.batch_size, self.samples - start - step * stride
                if world == 1 or request.short_last:
                    rows = min(rows, -(-left // world))
                first = start + step * stride + request.rank * rows
                after = (epoch, start + (step + 1) * stride) if step + 1 < steps else (epoch + 1, 0)
                drawn = (start + step * stride, stride) if self.draws_per_step else (0, 0)
                yield from self._cut(Step(next(numbers), rows, after), epoch, first, drawn)
            start = 0

    def _cut(self, step: Step, epoch: int, first: int, drawn: tuple[int, int]) -> Iterator[Span]:
        row = 0
        while row < step.rows:
            # Past the epoch's end, its first samples are repeated as filler.
            laps, position = divmod(first + row, self.samples)
            number, start = divmod(epoch * self.samples + position, self.block_size)
            length = min(self.block_size - start, step.rows - row, self.samples - position)
            key = BlockKey(self.request.seed, self.request.shuffle, number, *drawn)
            yield Span(key, start, start + length, step, row, laps > 0)
            row += length
