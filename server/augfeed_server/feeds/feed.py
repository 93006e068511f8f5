"""Renders any block of a feed, from its key alone."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.draws import epoch_order, sample_keys
from augfeed_augment.gpu import Gpu
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets import Dataset
from augfeed_server.feeds.blocks import Block, BlockKey, Draft, Task, block_bytes
from augfeed_server.feeds.samples import SampleSource
from augfeed_server.metrics import Metrics

# Enough for every job that a feeder admits to be in an epoch of its own.
_order = functools.lru_cache(maxsize=96)(epoch_order)


@dataclass(frozen=True, eq=False)
class Feed:
    description: pb.Feed
    dataset: Dataset
    task: Task
    source: SampleSource
    metrics: Metrics
    prefetch: int = 1  # batches to keep ready for each job
    error_budget: int = 0  # distinct samples that one stream may have replaced

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def block_bytes(self) -> int:
        return block_bytes(self.task.layout, self.task.block_size * self.task.most_pixels)

    def load(self, key: BlockKey, buffer: NDArray[np.uint8]) -> Draft:
        """Reads and decodes the block's samples."""
        count, size = len(self.dataset.sizes), self.task.block_size
        epochs, positions = np.divmod(key.number * size + np.arange(size), count)
        places = zip(epochs.tolist(), positions.tolist(), strict=True)
        indices = [int(_order(key.seed, epoch, count)[at]) if key.shuffle else at for epoch, at in places]
        once = {index: self.source.load(index) for index in dict.fromkeys(indices)}
        loaded = [once[index] for index in indices]
        ids = np.array([each.index for each in loaded], np.int64)
        labels = {"ids": ids, "sizes": self.dataset.sizes[ids], "replaced": ids != indices}
        block = Block(labels, [each.passed_over for each in loaded])
        return Draft(
            key.number,
            sample_keys(key.seed, epochs, positions),
            [each.sample for each in loaded],
            buffer,
            block,
        )

    def render(self, drafts: Sequence[Draft], gpu: Gpu | None) -> None:
        """Completes the drafts' blocks; on a GPU, all in one launch."""
        with self.metrics.plan.time():
            planned = [self.task.plan(draft) for draft in drafts]
        with self.metrics.render.time():
            self.task.render(planned, gpu)

    def block(self, key: BlockKey, gpu: Gpu | None = None) -> Block:
        """One block, in memory of its own."""
        draft = self.load(key, np.empty(self.block_bytes, np.uint8))
        self.render([draft], gpu)
        return draft.block
