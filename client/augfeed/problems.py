"""What a trainer is told of its dataset's problems."""

from typing import NamedTuple


class ProblemSummary(NamedTuple):
    """All problems of one code."""

    code: str  # such as "box-clipped"
    outcome: str  # "repaired", "guessed", "noted" or "dropped"
    count: int  # type: ignore[assignment]
    message: str  # one line, with what is counted and a few examples
