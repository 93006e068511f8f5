"""A step recipe over a stereo or flow dataset, as the server runs it."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.family import PAIR_TASKS, TO_SOURCE, VIEWS, own_sources, require_sizes
from augfeed_augment.gpu import Gpu
from augfeed_augment.labels import RIGHT_DISPARITY, TRUTH_OF
from augfeed_augment.program import (
    Annotations,
    PixelTable,
    Plan,
    Positions,
    Ragged,
    Requirements,
    TensorSpec,
    UnfitError,
)
from augfeed_augment.steps.planner import Planner
from augfeed_augment.steps.program import OUT_SIZES, StepProgram, describe_pixels, to_source
from augfeed_augment.steps.rendering import render
from augfeed_augment.steps.step import KINDS
from augfeed_augment.steps.truth import plan_truth, render_truth
from augfeed_protos.v1.recipe_pb2 import Recipe

_WINDOWS = TensorSpec("windows", "label", np.dtype(np.int32), (4,))
# Mirrored, the right view of a stereo pair is a left one. These columns of a PixelTable swap the views.
_SWAPPED = [1, 0, 3]


class PairStepProgram:
    truth_scale, block_size, batchable, pools_block = 1.0, 1, True, False

    @staticmethod
    def requirements(recipe: Recipe) -> Requirements:
        return dataclasses.replace(
            StepProgram.requirements(recipe), tasks=frozenset({PAIR_TASKS[recipe.truth]})
        )

    def __init__(self, recipe: Recipe, annotations: Annotations) -> None:
        task = PAIR_TASKS[recipe.truth]
        if annotations.task != task:
            raise UnfitError(f"the recipe is for {task}, but the dataset for {annotations.task}: use another")
        self._planner = planner = Planner(recipe, annotations, training=False, views=2)
        self._flow, self._limit = task == "flow", recipe.truth_limit or math.inf
        flips = [step for step in planner.all_steps if step.kind is KINDS["flip"] and step.settings.p > 0]
        self._swaps_views = bool(flips) and not self._flow
        if self._swaps_views and RIGHT_DISPARITY.name not in annotations.kinds:
            raise UnfitError(
                "flipping a stereo pair needs the right view's disparity, which this dataset lacks: "
                f"set {flips[0].name}.p to 0"
            )
        truth = TRUTH_OF[task]
        self.needs = frozenset([truth.name, *[RIGHT_DISPARITY.name] * self._swaps_views])
        self.draws_per_step, self.most_pixels = planner.draws_per_step, math.floor(planner.bound.pixels)
        self.pixels = describe_pixels(recipe.output)
        (first, second), size = VIEWS[task], (int(planner.bound.height), int(planner.bound.width))
        self.outputs: tuple[TensorSpec, ...] = (
            TensorSpec(first, "image", np.dtype(np.uint8), (3, *size)),
            TensorSpec(second, "image", np.dtype(np.uint8), (3, *size)),
            TensorSpec(truth.name, "truth", np.dtype(truth.dtype), (truth.channels, *size)),
            TensorSpec("valid", "valid", np.dtype(np.bool_), (1, *size)),
            TO_SOURCE,
            OUT_SIZES,
            _WINDOWS,
        )

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return own_sources(ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        draft, placed = self._planner.plan(at, sources)
        sizes = draft.sizes[:, ::-1].astype(np.int32, order="C")
        truths = plan_truth(placed, draft.sizes, draft.sparse, flow=self._flow, limit=self._limit)
        labels = {"to_source": to_source(placed), "out_sizes": sizes, "windows": truths["window"].copy()}
        details = placed, truths, annotations.sizes[sources.values]
        return Plan(sizes, labels, self._planner.draws(draft, placed), details)

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        placed, truths, source_sizes = plan.details
        require_sizes(pixels.sizes, source_sizes, "sources")
        require_sizes(out.sizes, plan.sizes, "outputs")
        parts = pixels.addresses
        if self._swaps_views:
            parts = np.where(truths["step"][:, :1] < 0, parts[:, _SWAPPED], parts[:, :3])
        render(placed, parts, out.addresses, device)
        render_truth(truths, parts[:, 2], out.addresses[:, 2:4], device)
