"""Named tuples for the paths that make one for each sample."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

Row = TypeVar("Row", bound=tuple[Any, ...])


def named_rows(kind: type[Row], *columns: Iterable[Any]) -> list[Row]:
    """As `map(kind, *columns)`, which would run a Python function for each. It takes every field."""
    new: Any = tuple.__new__
    return list(map(new, itertools.repeat(kind), zip(*columns, strict=False)))
