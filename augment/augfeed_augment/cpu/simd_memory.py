"""Moves vectors between registers and contiguous arrays. Indices are flat, and count elements.

Only the functions that say so stop at an array's end. The others are for scratch rows, which have room.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from augfeed_augment.cpu.jit import Array, inlined, kernel
from augfeed_augment.cpu.simd import (
    FLOATS,
    LANES,
    WORDS,
    Lanes,
    fence,
    floats,
    primitive,
    saturate,
    shorts,
    shuffle,
    truths,
    words,
)

PIXELS = LANES // 4
_CACHE_LINE = 64
_QUARTER = ir.VectorType(ir.FloatType(), PIXELS)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_PIXEL = ir.VectorType(ir.FloatType(), 4)  # B, G, R and a spare lane


@kernel
def scratch_rows(rows: int, length: int) -> Array:
    """Zeroed float32 rows, in which a vector may start anywhere up to `length`."""
    stride, line = (length // LANES + 2) * LANES, _CACHE_LINE // 4
    memory = np.zeros(rows * stride + line, np.float32)
    # Numba aligns to half a cache line only, and a vector that straddles two takes two accesses.
    start = -np.int64(memory.ctypes.data) // 4 % line
    return memory[start : start + rows * stride].reshape(rows + 0, stride)


@primitive
def pointer(_: Any, address: Any) -> Any:
    """For `numba.carray`: a list of arrays would cost more to pass than to render."""
    return types.voidptr(types.int64), lambda _, builder, __, args: builder.inttoptr(
        args[0], cgutils.voidptr_t
    )


@primitive
def bytes_at(_: Any, address: Any, count: Any) -> Any:
    """As `numba.carray` for uint8, which a function under `jit.helper` cannot call."""
    kind = types.Array(types.uint8, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, one = context.make_array(kind)(context, builder), cgutils.intp_t(1)
        data = builder.inttoptr(args[0], cgutils.voidptr_t)
        context.populate_array(array, data=data, shape=[args[1]], strides=[one], itemsize=one, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.intp), generate


def _place(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """A pointer to args[0][args[1]]."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _room(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The bytes from args[0][args[1]] to the array's end, and whether they are too few for a vector."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    count = builder.sub(array.nitems, args[1])
    return builder.mul(count, array.itemsize), builder.icmp_signed("<", count, count.type(LANES))


@primitive
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_place(context, builder, signature, args, FLOATS), align=4)

    return floats(array, types.intp), generate


@primitive
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Also takes words."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _place(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, types.intp, vector), generate


@inlined
def load_pixels(planes: Array, x: int) -> tuple[Lanes, Lanes, Lanes]:
    """From the first three rows of `planes`."""
    length = planes.shape[1]
    return load(planes, x), load(planes, length + x), load(planes, 2 * length + x)


@inlined
def store_pixels(planes: Array, x: int, blue: Lanes, green: Lanes, red: Lanes) -> None:
    length = planes.shape[1]
    store(planes, x, blue)
    store(planes, length + x, green)
    store(planes, 2 * length + x, red)


@primitive
def load_bytes(_: Any, array: Any, index: Any) -> Any:
    """As floats. Stops at the array's end, and gives zeros for what lies past it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, (room, short) = (
            _place(context, builder, signature, args, _BYTES),
            _room(context, builder, signature, args),
        )
        spare, source = cgutils.alloca_once(builder, _BYTES), cgutils.alloca_once_value(builder, place)
        with builder.if_then(short, likely=False):
            builder.store(_BYTES(None), spare)
            cgutils.raw_memcpy(builder, spare, place, room, 1)
            builder.store(spare, source)
        return builder.uitofp(builder.load(builder.load(source), align=1), FLOATS)

    return floats(array, types.intp), generate


@primitive
def load_inner_bytes(_: Any, array: Any, index: Any) -> Any:
    """As floats, where the whole vector is known to lie within the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(
            builder.load(_place(context, builder, signature, args, _BYTES), align=1), FLOATS
        )

    return floats(array, types.intp), generate


@primitive
def store_output(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Stops at the array's end. For uint8, floats are truncated and kept in 0..255."""
    convert: Callable[[Any, Any], Any] = {
        (floats, types.float32): lambda _, vector: vector,
        (floats, types.uint8): lambda builder, vector: saturate(
            builder, builder.fptosi(vector, WORDS), _BYTES
        ),
        (shorts, types.uint8): lambda builder, vector: saturate(builder, vector, _BYTES),
        (truths, types.boolean): lambda builder, vector: builder.zext(vector, _BYTES),
    }[vector, array.dtype]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = convert(builder, args[2])
        place, (room, short) = (
            _place(context, builder, signature, args, value.type),
            _room(context, builder, signature, args),
        )
        with builder.if_else(short, likely=False) as (partly, wholly):
            with partly:
                cgutils.raw_memcpy(builder, place, cgutils.alloca_once_value(builder, value), room, 1)
            with wholly:
                builder.store(value, place, align=1)

    return types.void(array, types.intp, vector), generate


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to fetch a vector's memory, for a later row. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, start = ir.IntType(32), _place(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, LANES * array.dtype.bitwidth // 8, _CACHE_LINE):
            builder.call(function, [builder.gep(start, [word(offset)]), word(0), word(2), word(1)])

    return types.void(array, types.intp), generate


@primitive
def copy_bytes(_: Any, source: Any, target: Any) -> Any:
    """Fills `target` from a source that is no shorter."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, end = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, args, strict=True)
        )
        cgutils.raw_memcpy(builder, end.data, start.data, end.nitems, 1)

    return types.void(source, target), generate


WINDOW = 16  # the bytes that one instruction can pick from


@primitive
def pick_bytes(_: Any, source: Any, start: Any, picks: Any, first: Any, target: Any, index: Any) -> Any:
    """Sets target[index + n] to source[start + picks[first + n]], for WINDOW bytes. Picks are below that."""
    window = ir.VectorType(ir.IntType(8), WINDOW)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        given, chosen, place = (
            builder.bitcast(
                builder.gep(
                    context.make_array(signature.args[n])(context, builder, args[n]).data, [args[n + 1]]
                ),
                window.as_pointer(),
            )
            for n in (0, 2, 4)
        )
        values, numbers, picked = builder.load(given, align=1), builder.load(chosen, align=1), window(None)
        for lane in map(ir.IntType(32), range(WINDOW)):  # LLVM makes one shuffle of this
            value = builder.extract_element(values, builder.extract_element(numbers, lane))
            picked = builder.insert_element(picked, value, lane)
        builder.store(picked, place, align=1)

    return types.void(source, types.intp, picks, types.intp, target, types.intp), generate


# Loaded in this order, words are sorted into low and high with no shuffle between a register's halves.
_PAIR_ORDER = [eight + lane for eight in range(0, LANES, 8) for lane in (0, 1, 4, 5, 2, 3, 6, 7)]


@primitive
def gather_pairs(_: Any, array: Any, shift: Any, offsets: Any, index: Any) -> Any:
    """The eight bytes at array[shift + offset] for a vector of `offsets`, as low and high words."""
    pair = types.UniTuple(words, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, table = (
            builder.gep(context.make_array(signature.args[n])(context, builder, args[n]).data, [args[n + 1]])
            for n in (0, 2)
        )
        longs = ir.VectorType(ir.IntType(64), LANES)(ir.Undefined)
        for lane, spot in enumerate(_PAIR_ORDER):
            offset = builder.zext(builder.load(builder.gep(table, [cgutils.intp_t(lane)])), cgutils.intp_t)
            place = builder.bitcast(builder.gep(start, [offset]), ir.IntType(64).as_pointer())
            longs = builder.insert_element(longs, builder.load(place, align=1), ir.IntType(32)(spot))
        both = builder.bitcast(longs, ir.VectorType(ir.IntType(32), 2 * LANES))
        halves = [shuffle(builder, both, both, [2 * spot + half for spot in _PAIR_ORDER]) for half in (0, 1)]
        # LLVM would merge these shuffles into those of `byte_of`, and end with three times as many.
        return context.make_tuple(builder, pair, [fence(builder, half) for half in halves])

    return pair(array, types.intp, offsets, types.intp), generate


@primitive
def byte_of(_: Any, word: Any, number: Any) -> Any:
    """One byte of each word, counted from the lowest, as floats."""
    if not isinstance(number, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), 4 * LANES)
        picks = [
            pick for lane in range(LANES) for pick in (4 * lane + number.literal_value, *[4 * LANES] * 3)
        ]
        spread = shuffle(builder, builder.bitcast(args[0], kind), kind(None), picks)
        return builder.sitofp(builder.bitcast(spread, WORDS), FLOATS)

    return floats(words, number), generate


def _joined(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(builder, parts[: len(parts) // 2]), _joined(builder, parts[len(parts) // 2 :])
    return shuffle(builder, low, high, range(2 * low.type.count))


# A vector can also hold PIXELS whole pixels, in the order that lets `store_channels` transpose groups of four
# lanes side by side, with no shuffle from one group to another.
_PIXEL_ORDER = [pixel for quarter in range(4) for pixel in range(quarter, PIXELS, 4)]


@primitive
def gather_pixels(_: Any, line: Any, offset: Any, starts: Any, index: Any) -> Any:
    """The pixels at line[offset + start], for PIXELS of the uint32 `starts` from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _place(context, builder, signature, args, FLOATS.element)
        table = builder.gep(context.make_array(starts)(context, builder, args[2]).data, [args[3]])
        pixels = []
        for pixel in _PIXEL_ORDER:
            start = builder.zext(builder.load(builder.gep(table, [cgutils.intp_t(pixel)])), cgutils.intp_t)
            pixels.append(
                builder.load(builder.bitcast(builder.gep(first, [start]), _PIXEL.as_pointer()), align=4)
            )
        return _joined(builder, pixels)

    return floats(line, types.intp, starts, types.intp), generate


@primitive
def load_weights(_: Any, array: Any, index: Any) -> Any:
    """PIXELS floats, each in the four lanes of its pixel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        weights = builder.load(_place(context, builder, signature, args, _QUARTER), align=4)
        quarters = [_PIXEL_ORDER[n : n + PIXELS // 4] for n in range(0, PIXELS, PIXELS // 4)]
        return _joined(
            builder, [shuffle(builder, weights, weights, np.repeat(each, 4).tolist()) for each in quarters]
        )

    return floats(array, types.intp), generate


@primitive
def store_channels(_: Any, planes: Any, index: Any, pixels: Any) -> Any:
    """Splits a vector of pixels into the first three rows of `planes`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def mix(a: Any, b: Any, picks: Sequence[int]) -> Any:
            return shuffle(builder, a, b, [four + pick for four in range(0, PIXELS, 4) for pick in picks])

        a, b, c, d = (
            shuffle(builder, args[2], args[2], range(n, n + PIXELS)) for n in range(0, LANES, PIXELS)
        )
        low, high = (0, PIXELS, 1, PIXELS + 1), (2, PIXELS + 2, 3, PIXELS + 3)
        even, odd = (0, 1, PIXELS, PIXELS + 1), (2, 3, PIXELS + 2, PIXELS + 3)
        length = builder.extract_value(context.make_array(planes)(context, builder, args[0]).shape, 1)
        for channel, (half, pair) in enumerate(((low, even), (low, odd), (high, even))):
            at = builder.add(args[1], builder.mul(length, length.type(channel)))
            place = _place(context, builder, signature, (args[0], at), _QUARTER)
            builder.store(mix(mix(a, b, half), mix(c, d, half), pair), place, align=4)

    return types.void(planes, types.intp, floats), generate
