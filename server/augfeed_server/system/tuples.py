"""Named tuples for the paths that make one for each sample. Their own constructors are Python functions."""

import itertools
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar, cast

Row = TypeVar("Row", bound=tuple[Any, ...])


class _Maker(Protocol):
    def __call__(self, kind: type[Row], fields: tuple[Any, ...], /) -> Row: ...


# As `kind(*fields)`, in half the time. It takes every field, and checks nothing.
make = cast(_Maker, tuple.__new__)


def named_rows(kind: type[Row], *columns: Iterable[Any]) -> list[Row]:
    """As `map(kind, *columns)`."""
    return list(map(make, itertools.repeat(kind), zip(*columns, strict=True)))
