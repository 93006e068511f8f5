"""The part of a dataset that a job asks for."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.recipes.errors import shown
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.groups import PLACE_BITS
from augfeed_server.system.errors import SetupError

Mask = NDArray[np.bool_]

_SHARE, _COUNT = r"(\d{1,3}(?:\.\d{1,9})?)%", r"(\d{1,18})"


def subset_of(data: FeedData, subset: str, names: Sequence[str], among: Mask | None = None) -> Mask | None:
    """Which samples belong to it, or None for all. With `among`, the range is of only those samples."""
    if subset and names:
        raise SetupError("subset is either a range or a list of names, not both")
    if not (subset or names):
        return among
    among = np.ones(len(data.dataset.sizes), np.bool_) if among is None else among
    if names:
        return _named(data, names, among)
    text = subset.replace(" ", "")
    if (chosen := _range(data, text.removeprefix("not"), among)) is None:
        raise SetupError(
            f"subset is {shown(subset)}: give shares up to 100%, such as ':10%', '10%:' or 'not 20%:40%', "
            "counts, such as ':16', or a list of sample names"
        )
    if not (chosen := among & (chosen != text.startswith("not"))).any():
        raise SetupError(f"subset {shown(subset)} holds none of the {among.sum():,} samples: widen it")
    return np.asarray(chosen)


def _range(data: FeedData, subset: str, among: Mask) -> Mask | None:
    if counts := re.fullmatch(f"{_COUNT}?:{_COUNT}?", subset):
        chosen = np.zeros(len(among), np.bool_)
        chosen[np.flatnonzero(among)[int(counts[1] or 0) : int(counts[2] or len(among))]] = True
        return chosen
    if shares := re.fullmatch(f"(?:{_SHARE}|0)?:(?:{_SHARE})?", subset):
        low, high = Fraction(shares[1] or 0) / 100, Fraction(shares[2] or 100) / 100
        if max(low, high) <= 1:
            if not among.all():  # these have only a part of the places, so their order counts instead
                ranks = np.sort(data.places[among]).searchsorted(data.places) / among.sum()
                return np.asarray((float(low) <= ranks) & (ranks < float(high)))
            first, end = (np.uint64(int(share * 2**PLACE_BITS)) for share in (low, high))
            return np.asarray((first <= data.places) & (data.places < end))
    return None


def _named(data: FeedData, names: Sequence[str], among: Mask) -> Mask:
    wanted = Counter(names)
    if repeated := [name for name, count in wanted.items() if count > 1]:
        raise SetupError(
            f"subset names {_first(repeated)} more than once, but an epoch holds each of its samples once: "
            "remove the repeats, and give balance to see rare classes more often"
        )
    found = wanted.keys() & data.dataset.names
    if unknown := [name for name in names if name not in found]:
        raise SetupError(
            f"subset names {_first(unknown)}, which the dataset does not have; "
            f"its samples have names such as {shown(data.dataset.names[0])}"
        )
    chosen = np.fromiter(map(wanted.__contains__, data.dataset.names), np.bool_)
    if trained := [data.dataset.names[at] for at in np.flatnonzero(chosen & ~among).tolist()]:
        raise SetupError(f"subset names {_first(trained)}, which training has: name only what it leaves out")
    return chosen


def _first(names: Sequence[str]) -> str:
    return shown(names[0]) + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
