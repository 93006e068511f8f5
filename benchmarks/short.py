"""With BENCHMARKS_SHORT=1 a benchmark only shows that it runs. Its figures mean nothing, and are not kept."""

import os
from typing import TypeVar

IS_SHORT = os.environ.get("BENCHMARKS_SHORT") == "1"

Size = TypeVar("Size")


def sized(full: Size, short: Size) -> Size:
    return short if IS_SHORT else full


def require(holds: object, message: str) -> None:
    """Judges what was measured."""
    if not (holds or IS_SHORT):
        raise SystemExit(f"error: {message}")
