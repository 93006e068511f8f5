"""Vectors for Numba: LANES floats, 32-bit words, 16-bit shorts or truth values, with Python's operators.

A plain number beside a vector stands for that number in every lane. LLVM maps a vector onto as many registers
as the machine needs for it, and those independent parts also fill each other's latencies.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from augfeed_augment.cpu.jit import Function

LANES = 32
Lanes: TypeAlias = Any  # a vector, or a number where the other operand is one

FLOATS, WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
SHORTS = ir.VectorType(ir.IntType(16), LANES)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"augfeed_vector({element})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.element].get_value_type(), LANES))


floats, words, truths = VectorType(types.float32), VectorType(types.uint32), VectorType(types.boolean)
shorts = VectorType(types.uint16)


def primitive(typer: Function) -> Callable[..., Any]:
    """Numba's `intrinsic`: takes the argument types, and returns a signature and what generates the code."""
    return cast(Callable[..., Any], intrinsic(typer))


def shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(picks))(list(picks)))


def widen(context: Any, builder: Any, value: Any, kind: Any, wanted: VectorType) -> Any:
    if kind == wanted:
        return value
    number = context.cast(builder, value, kind, wanted.element)
    vector = context.get_value_type(wanted)(ir.Undefined)
    return shuffle(builder, builder.insert_element(vector, number, ir.IntType(32)(0)), vector, [0] * LANES)


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's functions, which gives the type that it takes."""
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def saturate(builder: Any, whole: Any, narrow: Any) -> Any:
    """Signed integers as narrower, unsigned ones."""
    for comparison, number in ((">", 0), ("<", 2**narrow.element.width - 1)):
        limit = whole.type([number] * LANES)
        whole = builder.select(builder.icmp_signed(comparison, whole, limit), whole, limit)
    return builder.trunc(whole, narrow)


def fence(builder: Any, vector: Any) -> Any:
    """Costs nothing, but keeps LLVM from merging what made a vector with what uses it."""
    count = LANES // 2 if vector.type == SHORTS else LANES
    same = builder.bitcast(vector, ir.VectorType(ir.FloatType(), count))
    return builder.bitcast(call(builder, "arithmetic.fence", same), vector.type)


def _define(operation: Any, for_floats: str = "", for_words: str = "", *, compares: bool = False) -> None:
    """Gives vectors an operator, by the names of the builder's methods or of the comparison."""

    def typer(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature
        if vectors := [kind for kind in (a, b) if isinstance(kind, VectorType)]:
            return truths if compares else vectors[0]
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, VectorType))
        a, b = (widen(context, builder, *each, vector) for each in zip(args, signature.args, strict=True))
        if compares:
            return builder.fcmp_ordered(for_floats, a, b)
        return getattr(builder, for_floats if vector.element == types.float32 else for_words)(a, b)

    type_callable(operation)(lambda _: typer)
    for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(operation, *kinds)(generate)


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv")
_define(operator.and_, for_words="and_")
_define(operator.xor, for_words="xor")
_define(operator.lshift, for_words="shl")
_define(operator.rshift, for_words="lshr")
_define(operator.eq, "==", compares=True)
_define(operator.lt, "<", compares=True)
_define(operator.gt, ">", compares=True)
_define(operator.ge, ">=", compares=True)


def on_floats(make: Callable[..., Any]) -> Any:
    """Code for a function of vectors and numbers that gives floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return make(
            builder,
            *(v if kind == truths else widen(context, builder, v, kind, floats) for v, kind in pairs),
        )

    return generate


@primitive
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    return floats(truths, a, b), on_floats(lambda builder, *args: builder.select(*args))


@primitive
def smaller(_: Any, a: Any, b: Any) -> Any:
    """NaN gives `b`, here and in `larger`."""
    return floats(a, b), on_floats(
        lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


@primitive
def larger(_: Any, a: Any, b: Any) -> Any:
    return floats(a, b), on_floats(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@primitive
def absolute(_: Any, value: Any) -> Any:
    return floats(value), on_floats(lambda builder, value: call(builder, "fabs", value))


@primitive
def floor(_: Any, value: Any) -> Any:
    return floats(value), on_floats(lambda builder, value: call(builder, "floor", value))


@primitive
def sqrt(_: Any, value: Any) -> Any:
    return floats(value), on_floats(lambda builder, value: call(builder, "sqrt", value))


@primitive
def settled(_: Any, value: Any) -> Any:
    """The same floats, behind a `fence`."""
    return floats(value), on_floats(fence)


@primitive
def counting(_: Any, first: Any) -> Any:
    """The words first, first + 1, ..."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(widen(context, builder, args[0], first, words), WORDS(list(range(LANES))))

    return words(first), generate


@primitive
def to_floats(_: Any, value: Any) -> Any:
    """Reads the words as signed."""
    return floats(words), lambda _, builder, __, args: builder.sitofp(args[0], FLOATS)


@primitive
def to_words(_: Any, value: Any) -> Any:
    """Truncates floats, which must fit a signed word."""
    return words(floats), lambda _, builder, __, args: builder.fptosi(args[0], WORDS)


@primitive
def to_bits(_: Any, value: Any) -> Any:
    """Of a vector of floats, or of one float32."""
    signature, bits = (
        (words(floats), WORDS) if value == floats else (types.uint32(types.float32), WORDS.element)
    )
    return signature, lambda _, builder, __, args: builder.bitcast(args[0], bits)


@primitive
def from_bits(_: Any, bits: Any) -> Any:
    return floats(words), lambda _, builder, __, args: builder.bitcast(args[0], FLOATS)
