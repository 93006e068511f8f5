"""Which keypoints change places when a picture is flipped."""

import re
from collections.abc import Iterable, Sequence

SWAPS_RULE = "give the row that each keypoint takes after a flip, from 0, such as 0,2,1"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_SIDE = re.compile("left|right")
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def swaps_by_name(names: Sequence[str]) -> list[int] | None:
    """The row that each takes after a flip. None if the names do not tell, as when they are numbers."""
    words = [[word.lower() for word in _WORD.findall(name)] for name in names]
    rows = {" ".join(own): row for row, own in enumerate(words)}
    swaps = [rows.get(" ".join(map(_mirrored, own)), -1) for own in words]
    is_unsided = len(names) > 1 and swaps == sorted(swaps)
    return None if is_unsided or not is_swap(swaps) else swaps


def _mirrored(word: str) -> str:
    return _OTHER.get(word) or _SIDE.sub(lambda side: _OTHER[side[0]], word)


def is_swap(rows: Sequence[int]) -> bool:
    """Whether flipping twice brings every point back."""
    return all(0 <= other < len(rows) and rows[other] == row for row, other in enumerate(rows))


def parse_swaps(value: object) -> list[int] | None:
    """From a list of rows, or from their text. None if it is no swap."""
    if not re.fullmatch(r"""[\[(]?[\d\s,;'"]+[\])]?""", str(value).strip()):
        return None  # such as pairs that change places, which would pass for rows that stay
    rows = [int(row) for row in re.findall(r"\d{1,6}", str(value))]
    return rows if rows and is_swap(rows) else None


def name_keypoints(skeletons: Iterable[Iterable[str]]) -> tuple[Sequence[str], list[int]]:
    """From each class's names: the names, if all classes have the same, and their `common_swaps`."""
    distinct = set(map(tuple, skeletons))
    return next(iter(distinct)) if len(distinct) == 1 else (), common_swaps(distinct)


def common_swaps(skeletons: Iterable[Sequence[str]]) -> list[int]:
    """For classes with keypoints of their own: a swap that suits them all, or none."""
    swaps = [swaps_by_name(names) or [-1] for names in skeletons]
    longest = max(swaps, key=len, default=[])
    return longest if all(own == longest[: len(own)] and -1 not in own for own in swaps) else []
