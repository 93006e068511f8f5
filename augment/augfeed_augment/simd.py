"""What Numba lacks for fast pixel code: a pixel in one SIMD register, and 32-bit words."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from augfeed_augment.jit import Array, Function

_FLOAT4 = ir.VectorType(ir.FloatType(), 4)
_LANES = ir.VectorType(ir.IntType(32), 4)


class _PixelType(types.Type):  # type: ignore[misc]
    """B, G, R and a spare lane, as float32."""


_pixel = _PixelType("augfeed_pixel")
register_model(_PixelType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOAT4))


def _intrinsic(typer: Function) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typer))


def _address(context: Any, builder: Any, kind: Any, array: Array, index: int, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOAT4(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _LANES([0] * 4))


@_intrinsic
def load_pixel(_: Any, array: Any, index: Any) -> Any:
    """The pixel at a flat index: three bytes of a uint8 array, or four values of a float32 one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = _FLOAT4 if array.dtype == types.float32 else ir.VectorType(ir.IntType(8), 3)
        value = builder.load(_address(context, builder, array, args[0], args[1], stored), align=1)
        if stored is _FLOAT4:
            return value
        return builder.uitofp(builder.shuffle_vector(value, stored(None), _LANES([0, 1, 2, 3])), _FLOAT4)

    return _pixel(array, types.intp), generate


@_intrinsic
def store_pixel(_: Any, array: Any, index: Any, pixel: Any) -> Any:
    """Writes all four lanes at a flat index of a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], _FLOAT4), align=4)

    return types.void(array, types.intp, _pixel), generate


@_intrinsic
def split_eight(_: Any, pixels: Any, first: Any, planes: Any) -> Any:
    """Copies eight stored pixels, from the `first` on, to the same places in a tuple of three planes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def shuffle(a: Any, b: Any, picks: Sequence[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), 8)(list(picks)))

        start = _address(context, builder, pixels, args[0], builder.mul(args[1], args[1].type(4)), _FLOAT4)
        loaded = [builder.load(builder.gep(start, [args[1].type(n)]), align=4) for n in range(8)]
        # Two 4 x 4 transposes side by side, with no shuffle across the halves of a register.
        a, b, c, d = (shuffle(loaded[n], loaded[n + 4], range(8)) for n in range(4))
        low, high = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
        even, odd = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
        for channel, (half, pair) in enumerate(((low, even), (low, odd), (high, even))):
            values = shuffle(shuffle(a, b, half), shuffle(c, d, half), pair)
            plane = builder.extract_value(args[2], channel)
            builder.store(
                values, _address(context, builder, planes.dtype, plane, args[1], values.type), align=4
            )

    return types.void(pixels, types.intp, planes), generate


@_intrinsic
def scaled(_: Any, pixel: Any, weight: Any) -> Any:
    """pixel * weight"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[0], _splat(builder, args[1]))

    return _pixel(_pixel, types.float32), generate


@_intrinsic
def add_scaled(_: Any, total: Any, pixel: Any, weight: Any) -> Any:
    """total + pixel * weight"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], _splat(builder, args[2]), flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return _pixel(_pixel, _pixel, types.float32), generate


@_intrinsic
def float_to_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(32))


@_intrinsic
def bits_to_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, args: builder.bitcast(args[0], ir.FloatType())


@_intrinsic
def hash32(_: Any, word: Any) -> Any:
    """MurmurHash3's finaliser on the low 32 bits: a bijection whose output looks random.

    Written in Python, it would run in 64-bit lanes at a third of the speed.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            value = builder.mul(
                builder.xor(value, builder.lshr(value, value.type(shift))), value.type(factor)
            )
        return value

    return types.uint32(types.uint32), generate
