"""The rows that a lane is sending, as pieces of batches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.memory.slots import Slot
from augfeed_server.engine.schedule import Span
from augfeed_server.feeds.blocks import Block
from augfeed_server.system.tuples import make


class Lease(NamedTuple):
    """A span, and its slot as it was when the lane got it."""

    span: Span
    slot: Slot
    generation: int
    result: Block | Exception | None


def ready_pieces(pool: Pool, spans: Iterable[Span], end: int, longest: int) -> Iterator[list[Lease]]:
    """A piece is up to `longest` consecutive spans of one size. Stops at batch `end`, or at one not ready."""
    piece: list[Lease] = []
    slots, last_step, last_size, next_row = pool.slots, None, None, 0
    for span in spans:
        key, start, stop, step, first_row, _ = span
        if piece and (step is not last_step or first_row != next_row or len(piece) == longest):
            yield piece
            piece = []
        if step.number >= end or (slot := slots.get(key)) is None or (result := slot.result) is None:
            return
        if (size := getattr(result, "size", None)) != last_size and piece:
            yield piece
            piece = []
        piece.append(make(Lease, (span, slot, slot.generation[0], result)))
        last_step, last_size, next_row = step, size, first_row + stop - start
    if piece:
        yield piece


def has_fault(pool: Pool, piece: list[Lease]) -> bool:
    return bool(pool.faulty) and any(lease.span.key in pool.faulty for lease in piece)


def failure_in(span: Span, result: Block | Exception | None) -> Exception | None:
    """Why the first of the span's rows that is missing could not be rendered."""
    if not isinstance(result, Block):
        return result
    rows = result.failures.keys() & range(span.start, span.stop) if result.failures else ()
    return result.failures[min(rows)] if rows else None
