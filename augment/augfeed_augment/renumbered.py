"""A program whose boxes get a job's own class numbers."""

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu import Gpu
from augfeed_augment.program import Annotations, PixelTable, Plan, Positions, Program, Ragged


class RenumberedProgram:
    """Labels change last, so that plug-ins see the dataset's numbers whichever job they run for."""

    def __init__(self, inner: Program, labels: NDArray[np.int64]) -> None:
        """`labels` has the job's label for each of the dataset's."""
        self.inner, self.labels = inner, labels
        self.needs, self.outputs, self.pixels = inner.needs, inner.outputs, inner.pixels
        self.truth_scale, self.most_pixels = inner.truth_scale, inner.most_pixels
        self.block_size, self.batchable = inner.block_size, inner.batchable
        self.pools_block, self.draws_per_step = inner.pools_block, inner.draws_per_step

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return self.inner.sources(at, ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        return self.inner.plan(at, sources, annotations)

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        self.inner.render(plan, pixels, out, device)
        plan.labels["labels"] = self.labels[plan.labels["labels"]]
