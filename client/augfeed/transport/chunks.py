"""Copies the chunks of a gRPC stream into a batch."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from augfeed.batches.partial_batch import Target
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb


def next_piece(responses: Iterator[bytes]) -> tuple[pb.Piece, Iterator[memoryview]]:
    """The next piece, and its chunks as far as they are asked for."""
    _keep_freed_pages()
    first, others = wire.unframe_chunk(next(responses))
    response, later = pb.StreamResponse.FromString(others), map(_chunk_in, responses)
    return (response.piece, later) if first is None else (response.begun, itertools.chain([first], later))


def receive_chunks(target: Target, chunks: Iterator[memoryview]) -> None:
    rows, finish, sent_as = target
    row_size, done, finished = rows.size // len(rows), 0, 0
    gathered = None
    while done < rows.size:
        chunk = np.frombuffer(next(chunks), sent_as)
        start, done = done, done + len(chunk)
        if gathered is None and done % row_size == 0:
            out = rows[finished : (finished := done // row_size)]
            finish.apply(chunk.reshape(out.shape), out)
            continue
        # From the first chunk that splits a row, the rest is gathered: in place if it needs no finishing.
        if gathered is None:
            gathered = rows if finish.only_copies(sent_as) else np.empty(rows.shape, sent_as)
        gathered.reshape(-1)[start:done] = chunk
    if gathered is not None and gathered is not rows:
        finish.apply(gathered[finished:], rows[finished:])


def _chunk_in(message: bytes) -> memoryview:
    if (chunk := wire.unframe_chunk(message)[0]) is None:
        raise ValueError("expected a chunk")
    return chunk


@functools.cache
def _keep_freed_pages() -> None:
    """gRPC copies each message into new memory under the GIL, where a fresh page costs more than its bytes.

    glibc returns freed pages to the system at once, until it has seen a larger block freed (up to 32 MiB).
    From then on it keeps twice that much.
    """
    np.empty(30 << 20, np.uint8)
