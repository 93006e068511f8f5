"""Vectors of unsigned 16-bit numbers, of which a register holds twice as many. Their operators wrap round."""

from typing import Any

from augfeed_augment.cpu.simd import (
    FLOATS,
    LANES,
    SHORTS,
    WORDS,
    call,
    fence,
    floats,
    primitive,
    saturate,
    shorts,
    widen,
)


def _on_shorts(make: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return make(builder, *(widen(context, builder, *each, shorts) for each in pairs))

    return generate


@primitive
def to_shorts(_: Any, value: Any) -> Any:
    """Truncates floats, which must fit a signed word, and keeps them in 0..65535."""
    return shorts(floats), lambda _, builder, __, args: saturate(
        builder, builder.fptosi(args[0], WORDS), SHORTS
    )


@primitive
def from_shorts(_: Any, value: Any) -> Any:
    return floats(shorts), lambda _, builder, __, args: builder.uitofp(args[0], FLOATS)


@primitive
def at_most(_: Any, value: Any, limit: Any) -> Any:
    return shorts(value, limit), _on_shorts(lambda builder, *args: call(builder, "umin", *args))


@primitive
def excess(_: Any, value: Any, limit: Any) -> Any:
    """How far a value lies above the limit, or 0."""
    return shorts(value, limit), _on_shorts(lambda builder, *args: call(builder, "usub.sat", *args))


@primitive
def arc(_: Any, a: Any, b: Any) -> Any:
    """The distance between two places on a circle of 65536, the short way round."""

    def make(builder: Any, a: Any, b: Any) -> Any:
        way = builder.sub(a, b)
        return builder.select(builder.icmp_signed("<", way, SHORTS(None)), builder.neg(way), way)

    return shorts(a, b), _on_shorts(make)


@primitive
def high_product(_: Any, a: Any, b: Any) -> Any:
    """a * b // 65536"""

    def make(builder: Any, a: Any, b: Any) -> Any:
        # Without the fences, LLVM would work in words before and after.
        product = builder.mul(*(builder.zext(fence(builder, each), WORDS) for each in (a, b)))
        return fence(builder, builder.trunc(builder.lshr(product, WORDS([16] * LANES)), SHORTS))

    return shorts(a, b), _on_shorts(make)
