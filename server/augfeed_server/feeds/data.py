"""What a configured feed shares with those that jobs derive from it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Annotations
from augfeed_server.datasets import Dataset, DatasetError
from augfeed_server.datasets.truth.digest import Truth
from augfeed_server.feeds.groups import places_of
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import Device
from augfeed_server.sources.loader import SourceLoader


@dataclass(eq=False)
class FeedData:
    name: str
    dataset: Dataset
    cache: DecodedCache
    metrics: Metrics
    devices: Sequence[Device] = ()  # those that workers render on; none outside a feeder
    truth: Truth | None = None
    loaders: dict[frozenset[str], SourceLoader] = field(default_factory=dict)  # by the kinds that they read
    _digests: dict[frozenset[str], str] = field(default_factory=dict)

    def digest(self, kinds: frozenset[str]) -> str:
        """Of the labels that the dataset's fingerprint leaves out, with these kinds."""
        if kinds not in self._digests:
            self._digests[kinds] = self.dataset.digest(sorted(kinds))
        return self._digests[kinds]

    def is_like(self, other: "FeedData") -> bool:
        """Whether the other has the same samples in the same places, as far as any feed has looked."""
        ours, theirs = self.dataset, other.dataset
        try:
            return (ours.fingerprint, ours.kinds) == (theirs.fingerprint, theirs.kinds) and all(
                ours.reading(kinds).places == theirs.reading(kinds).places
                and self.digest(kinds) == other.digest(kinds)
                for kinds in dict.fromkeys([frozenset[str](), *self._digests])
            )
        except DatasetError:  # a label that has gone or become wrong stops only the jobs that ask for it
            return False

    def loader(self, needs: frozenset[str]) -> SourceLoader:
        if needs not in self.loaders:
            loader = SourceLoader(self.name, self.dataset, needs, self.cache, self.metrics, self.devices)
            self.loaders.setdefault(needs, loader)
        return self.loaders[needs]

    @functools.cached_property
    def annotations(self) -> Annotations:
        dataset = self.dataset
        return Annotations(
            dataset.task,
            dataset.names,
            dataset.decoded_sizes,
            dataset.boxes,
            dataset.kinds,
            dataset.column,
            sparse=dataset.sparse,
            crowds=dataset.crowds,
            stored_sizes=dataset.sizes,
        )

    @functools.cached_property
    def places(self) -> NDArray[np.uint64]:
        """Where each sample lies for a percentage."""
        return places_of(self.dataset)
