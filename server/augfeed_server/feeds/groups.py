"""Where each sample lies between 0% and 100%. Samples that are nearly the same lie together."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import Dataset
from augfeed_server.system.errors import SetupError

PLACE_BITS = 56  # so that the place of 100% fits a uint64 too

_REPEAT = re.compile(r"#[0-9]+$")
_FEW_GROUPS = 8
_LEAST_FRAMES = 10
# Uncompressed images that start with a black border all look alike, and reading them all would take hours.
_MOST_READ = 20_000
_READ_AT_ONCE = 16


def places_of(dataset: Dataset) -> NDArray[np.uint64]:
    """Stored states depend on these, so they cannot change.

    A place is a hash of the sample's name or of its group, so a sample keeps its side when the dataset grows.
    """
    places = _hashes(map(_own_name, dataset.names))
    groups, inverse, counts = np.unique(dataset.groups, return_inverse=True, return_counts=True)
    is_shared = (groups != 0) & (counts > 1)
    grouped = is_shared[inverse]
    places[grouped] = dataset.groups[grouped].astype(np.uint64) % np.uint64(2**PLACE_BITS)
    for group in groups[is_shared & (counts * _FEW_GROUPS > len(places))]:
        _cut_into_runs(dataset, np.flatnonzero(dataset.groups == group), places)
    return _joined(places, _copies(dataset, places))


def _own_name(name: str) -> str:
    """A name's repeats may be one picture, and adding files can renumber them."""
    return _REPEAT.sub("", name)


def _hashes(names: Iterable[str]) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=8) for name in names)
    hashes = np.frombuffer(b"".join(each.digest() for each in digests), "<u8")
    return np.asarray(hashes >> np.uint64(64 - PLACE_BITS))


def _cut_into_runs(dataset: Dataset, samples: NDArray[np.int64], places: NDArray[np.uint64]) -> None:
    """Spreads a large group's frames in their order. A frame's passes end in one name, and stay together."""
    frames = [_own_name(dataset.names[sample]).rpartition("/")[2] for sample in samples.tolist()]
    in_order = sorted(set(frames), key=_natural)
    is_short = len(in_order) < _LEAST_FRAMES and 2 * len(samples) <= len(places)
    if is_short or ".rf." in frames[0]:  # Roboflow's copies of one photo are no frames
        return
    ranks = {frame: rank for rank, frame in enumerate(in_order)}
    # The group's own last bits keep the frames of two videos from sharing a place.
    offset = 1 + places.item(samples[0]) % 2**24
    places[samples] = [(ranks[frame] << PLACE_BITS) // len(ranks) + offset for frame in frames]


def _natural(name: str) -> tuple[str, str]:
    """Puts frame 9 before frame 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name), name


def _copies(dataset: Dataset, places: NDArray[np.uint64]) -> Iterator[list[int]]:
    """The places of images with the same bytes. Only files whose lengths and starts are equal are read."""
    stamps = dataset.image_stamps()
    _, inverse, counts = np.unique(stamps, return_inverse=True, return_counts=True)
    alike = defaultdict(list)
    for sample in np.flatnonzero((stamps != 0) & (counts[inverse] > 1)).tolist():
        alike[stamps.item(sample)].append(sample)
    parted = sorted((own for own in alike.values() if len(set(places[own].tolist())) > 1), key=len)
    totals = accumulate(map(len, parted))
    samples = [each for own, total in zip(parted, totals, strict=True) if total <= _MOST_READ for each in own]
    same = defaultdict(list)
    for sample, digest in zip(samples, _digests(dataset, samples), strict=True):
        same[digest].append(places.item(sample))
    return (own for own in same.values() if len(own) > 1)


def _digests(dataset: Dataset, samples: Sequence[int]) -> Iterator[bytes]:
    for start in range(0, len(samples), _READ_AT_ONCE):
        for stored in dataset.read_many(np.array(samples[start : start + _READ_AT_ONCE])):
            if isinstance(stored, OSError):  # to go on would give other sides than the next start
                raise SetupError(f"cannot compare files that may be copies, for a percentage: {stored}")
            yield hashlib.sha256(stored.files[0].data).digest()


def _joined(places: NDArray[np.uint64], copies: Iterable[list[int]]) -> NDArray[np.uint64]:
    """Copies take one of their places, and bring their groups along."""
    moved: dict[int, int] = {}

    def end_of(place: int) -> int:
        while place in moved:
            place = moved[place]
        return place

    for own in copies:
        ends = set(map(end_of, own))
        # The lowest place would crowd the first percentages, so the last bits choose.
        chosen = min(ends, key=lambda place: (place % 2**24, place))
        moved |= dict.fromkeys(ends - {chosen}, chosen)
    samples = np.flatnonzero(np.isin(places, np.array(list(moved), np.uint64)))
    places[samples] = [end_of(place) for place in places[samples].tolist()]
    return places
