"""A dataset under a program, and which sources each of its blocks needs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.draws import sample_keys
from augfeed_augment.program import Annotations, Positions, Program, Ragged
from augfeed_augment.programs import without_plugins
from augfeed_augment.work import Work
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets import Dataset
from augfeed_server.feeds.blocks import BlockKey, Layout
from augfeed_server.feeds.mixes import Mix, Mixed
from augfeed_server.feeds.numbering import Numbering
from augfeed_server.feeds.order import Order, Permutation, Sequential, ids_before
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.loader import SourceLoader
from augfeed_server.sources.readers import BlockReader
from augfeed_server.system.errors import SetupError

_JOBS_REMEMBERED = 1024
_MOST_SAMPLES = 2**62  # epochs times their length must fit an int64


@dataclass(frozen=True, eq=False)
class Feed:
    description: pb.Feed
    dataset: Dataset
    annotations: Annotations
    program: Program
    loader: SourceLoader
    metrics: Metrics
    numbering: Numbering  # `dataset` and `annotations` have the dataset's labels, and batches the job's
    prefetch: int = 1  # batches to keep ready for each job
    error_budget: int = 0  # distinct samples that one job may have replaced
    mix: Mix | None = None  # unless an epoch holds each of the dataset's samples once
    work: Work = field(default_factory=Work)  # the most that one block can take

    @functools.cached_property
    def name(self) -> str:
        return self.description.name

    @functools.cached_property
    def draws_recent(self) -> bool:
        """Whether some step has `partners: recent`."""
        return self.description.draws_recent

    @functools.cached_property
    def reader(self) -> BlockReader:
        """For reading ahead."""
        return self.loader.sharing_reader if self.draws_recent else BlockReader(self.loader.fetcher)

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.program.outputs, self.program.block_size, self.program.most_pixels)

    @functools.cached_property
    def has_plugins(self) -> bool:
        """If so, rendering may wait for long, and must hold nothing that other feeds need."""
        return without_plugins(self.program) is not self.program

    @functools.cached_property
    def is_shrunk(self) -> bool:
        """Whether some source is decoded smaller than its file."""
        return not np.array_equal(self.dataset.sizes, self.dataset.decoded_sizes)

    @functools.cached_property
    def is_decoded_on_gpu(self) -> bool:
        """Whether a GPU's engines decode most of its files."""
        share = self.dataset.plain_jpegs.mean() / self.dataset.files_per_sample
        return self.loader.decoder_name != "cpu" and bool(share > 0.5)

    @functools.cached_property
    def replaced_for(self) -> Callable[[str], set[int]]:
        """A job's bad samples so far. Each has its own, so that where it ends depends on no other."""
        return functools.lru_cache(_JOBS_REMEMBERED)(lambda _: set())

    @functools.cached_property
    def _orders(self) -> list[Order]:
        """Plain and shuffled."""
        orders: list[Order] = [Sequential(), Permutation(self.description.samples)]
        return [Mixed(self.mix, order) for order in orders] if self.mix else orders

    def require_position(self, at: pb.Cursor) -> None:
        samples = self.description.samples
        if at.position >= samples or at.epoch * samples > _MOST_SAMPLES:
            raise SetupError(f"there is no position {at.position} in epoch {at.epoch} of {samples} samples")

    def locate(self, keys: Sequence[BlockKey]) -> tuple[Positions, Ragged]:
        """The samples of blocks that have one seed and one order, and are sorted by their numbers."""
        (seed, shuffle, _, _, step_size), size, count = (
            keys[0],
            self.program.block_size,
            self.description.samples,
        )
        firsts = np.array([key.number * size for key in keys])
        epochs, positions = np.divmod((firsts[:, None] + np.arange(size)).ravel(), count)
        order = self._orders[shuffle]
        if (epoch := epochs.item(0)) == epochs.item(-1):
            parts = {epoch: positions}
        else:
            parts = {epoch: positions[epochs == epoch] for epoch in dict.fromkeys(epochs.tolist())}
        ids = np.concatenate([order.ids(seed, *part) for part in parts.items()])
        step_starts = np.repeat([key.step_start for key in keys], size) if step_size else None
        at = Positions(sample_keys(seed, epochs, positions), epochs, positions, step_starts, step_size, seed)
        if self.draws_recent:
            recent = np.concatenate([ids_before(order, seed, *part, count) for part in parts.items()])
            at = at._replace(recent=recent)
        return at, self.program.sources(at, ids)

    def positions_of(self, sample: int, seed: int, epoch: int, *, shuffle: bool) -> list[int]:
        """A subset may lack a sample, and a mix repeat it."""
        ids = self._orders[shuffle].ids(seed, epoch, np.arange(self.description.samples))
        return list(np.flatnonzero(ids == sample).tolist())

    def passes(self, key: BlockKey, at: Positions, sources: Ragged) -> NDArray[np.int64] | None:
        """With recent partners, a number for each source that tells its epoch and order from others."""
        if not self.draws_recent:
            return None
        return (at.epochs ^ hash((key.seed, key.shuffle))).repeat(np.diff(sources.offsets))

    def files_needed(self, keys: Sequence[BlockKey]) -> dict[BlockKey, list[int]]:
        """For each block, the sources that have to be read."""
        keys = sorted(keys)
        at, sources = self.locate(keys)
        needed = np.flatnonzero(self.loader.needs_file(sources.values, self.passes(keys[0], at, sources)))
        ids = sources.values[needed].tolist()
        bounds = needed.searchsorted(sources.offsets[:: self.program.block_size]).tolist()
        return {key: ids[own] for key, own in zip(keys, map(slice, bounds, bounds[1:]), strict=True)}
