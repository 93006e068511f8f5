"""Turns spans of rendered blocks into the messages of a stream."""

import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.leases import Lease
from augfeed_server.engine.memory.slots import GENERATION_BYTES
from augfeed_server.engine.schedule import BatchPlace, Span
from augfeed_server.feeds.blocks import Block, Layout

_CHUNK = pb.StreamResponse.CHUNK_FIELD_NUMBER
_PIECE, _LATER = pb.StreamResponse.PIECE_FIELD_NUMBER, pb.StreamResponse.LATER_FIELD_NUMBER
_BEGUN = pb.StreamResponse.BEGUN_FIELD_NUMBER
_PLANES, _LABELS, _DATA = (
    pb.Piece.PLANES_FIELD_NUMBER,
    pb.Piece.LABELS_FIELD_NUMBER,
    pb.Tensor.DATA_FIELD_NUMBER,
)
_HALF, _BOOL = np.dtype(np.float16), np.dtype(np.bool_)
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_contents_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyBytes_AsString", ctypes.pythonapi))


def shared_pieces(pieces: Sequence[Sequence[Lease]], layout: Layout, request: pb.Open) -> bytes:
    """One message that says where the rows lie."""
    parts: list[bytes] = []
    for number, leases in enumerate(pieces):
        piece = _placed(leases, layout, request) + _step(leases[0].span.step)
        parts += wire.field_head(_LATER if number else _PIECE, len(piece)), piece
    return b"".join(parts)


def _placed(leases: Sequence[Lease], layout: Layout, request: pb.Open) -> bytes:
    """Jobs that take the same rows share this."""
    block = cast(Block, leases[0].result)
    form = request.with_plans, request.mask_spans
    rows = form, [(generation, slot, span.part) for span, slot, generation, _ in leases]
    described, message = block.last_piece
    if described != rows:
        places = pb.Piece()
        pixels, add = math.prod(block.size), places.places.add
        planes = [(at, pixels * size) for at, size in zip(layout.offsets, layout.pixel_bytes, strict=True)]
        for span, slot, generation, _ in leases:
            add(
                rows=span.stop - span.start,
                offsets=[slot.offset + offset + span.start * row_bytes for offset, row_bytes in planes],
                generation_offset=slot.offset - GENERATION_BYTES,
                generation=generation,
            )
        piece = _piece(leases, layout, [spec.dtype for spec in layout.planes], request)
        block.last_piece = rows, (message := b"".join([*piece, places.SerializeToString()]))
    return message


def chunked_piece(
    leases: Sequence[Lease], memory: Array, layout: Layout, request: pb.Open
) -> Iterator[bytes]:
    """The rows, and their description: in the first chunk's message if the client knows that."""
    dtypes = [
        _HALF if request.half_precision and spec.role == "image" else spec.dtype for spec in layout.planes
    ]
    piece = b"".join([*_piece(leases, layout, dtypes, request), _step(leases[0].span.step)])
    begun = wire.field_head(_BEGUN, len(piece)) + piece if request.knows_begun else b""
    if not begun:
        yield wire.field_head(_PIECE, len(piece)) + piece
    pixels = math.prod(cast(Block, leases[0].result).size)
    chunk_bytes = wire.BULK_CHUNK_BYTES if request.in_bulk else wire.CHUNK_BYTES
    for spec, offset, dtype in zip(layout.planes, layout.offsets, dtypes, strict=True):
        row, most = spec.shape[0] * pixels, chunk_bytes // dtype.itemsize
        most = most // row * row or most  # a client can finish whole rows as they come
        parts, room = list[Array](), most
        for span, slot, _, _ in leases:
            values = np.ndarray(span.stop * row, spec.dtype, memory, slot.offset + offset)[span.start * row :]
            while len(values):
                parts.append(values[:room])
                values, room = values[room:], room - len(parts[-1])
                if not room:
                    yield _chunk(parts, dtype, begun)
                    parts, room, begun = [], most, b""
        if parts:
            yield _chunk(parts, dtype, begun)
            begun = b""


def _chunk(parts: Sequence[Array], dtype: np.dtype[Any], tail: bytes) -> bytes:
    """gRPC takes only `bytes`, and Python fills those with the GIL held. So NumPy fills a new one."""
    size = sum(map(len, parts)) * dtype.itemsize
    head = wire.field_head(_CHUNK, size)
    message: bytes = _new_bytes(None, (end := len(head) + size) + len(tail))
    memory = np.asarray(_Memory(_contents_of(message), len(message)))
    memory.data[: len(head)], memory.data[end:] = head, tail
    np.concatenate(parts, out=memory[len(head) : end].view(dtype))
    return message


class _Memory:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


def _step(step: BatchPlace) -> bytes:
    """The part of a piece that is the job's own. Protobuf merges messages that are joined."""
    piece = pb.Piece(batch=step.number, batch_rows=step.rows)
    piece.next.epoch, piece.next.position = step.next
    return piece.SerializeToString()


def _piece(
    leases: Sequence[Lease], layout: Layout, dtypes: Sequence[np.dtype[Any]], request: pb.Open
) -> list[bytes]:
    """The parts of a serialised Piece that every transport needs."""
    spans, blocks = [lease.span for lease in leases], cast(list[Block], [lease.result for lease in leases])
    rows = spans[-1].first_row + spans[-1].rows - spans[0].first_row
    parts = [pb.Piece(first_row=spans[0].first_row, rows=rows).SerializeToString()]
    for spec, dtype in zip(layout.planes, dtypes, strict=True):
        parts.append(_tensor_head(_PLANES, spec.name, dtype, (rows, spec.shape[0], *blocks[0].size), 0))
    first, *others = _labels(spans, blocks, request)
    for name, array in first.items():
        if others:
            array = np.concatenate([array, *(other[name] for other in others)])
        parts += _tensor_head(_LABELS, name, array.dtype, array.shape, array.nbytes), array.tobytes()
    filler = b"".join([(b"\1" if span.filler else b"\0") * (span.stop - span.start) for span in spans])
    return [*parts, _tensor_head(_LABELS, "filler", _BOOL, (rows,), rows), filler]


@functools.lru_cache(4096)
def _tensor_head(field: int, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], size: int) -> bytes:
    """All of a piece's tensor but its `size` bytes of data. Protobuf would take several times as long."""
    head = pb.Tensor(name=name, type=wire.DATA_TYPES[dtype], shape=shape).SerializeToString()
    head += wire.field_head(_DATA, size) if size else b""
    return wire.field_head(field, len(head) + size) + head


def _labels(spans: Sequence[Span], blocks: Sequence[Block], request: pb.Open) -> Iterator[dict[str, Array]]:
    """One part for each stretch of rows that were rendered together, which is often all."""
    form = {"with_draws": request.with_plans, "with_spans": request.mask_spans}
    labels, first_row = blocks[0].labels, spans[0].first_row
    start = stop = blocks[0].first + spans[0].start
    for span, block in zip(spans, blocks, strict=True):
        if block.labels is not labels or block.first + span.start != stop:
            yield labels.of(start, stop, first_row, **form)
            labels, start, first_row = block.labels, block.first + span.start, span.first_row
        stop = block.first + span.stop
    yield labels.of(start, stop, first_row, **form)
