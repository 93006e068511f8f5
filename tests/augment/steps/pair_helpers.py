"""Two-view recipes run as the server runs them, on pairs that a test makes."""

from typing import NamedTuple

import numpy as np

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.program import Annotations, PixelTable
from augfeed_augment.programs import build_program
from augfeed_augment.recipes import override_recipe, recipe_from_job
from tests.augment.steps.helpers import annotate, positions


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray | None  # (1 or 2, H, W), with NaN where it is unknown
    right_truth: np.ndarray | None = None
    sparse: bool = False


class Served(NamedTuple):
    first: np.ndarray  # (h, w, 3), BGR
    second: np.ndarray
    truth: np.ndarray
    valid: np.ndarray  # (h, w)
    labels: dict


def preset(name, phase="train", *, then=(), **override):
    """`then` has further steps."""
    recipe = override_recipe(recipe_from_job(name, phase), override)
    if then:
        recipe.steps.extend(pair_recipe(*then, size=1).steps)
    return recipe


def pair_recipe(*steps, truth="FLOW", **fields):
    return recipe_from_job({"train": {"steps": list(steps), "truth": truth, **fields}}, "train")


def task_of(recipe):
    return "stereo" if recipe.truth == 1 else "flow"


class PairServer:
    def __init__(self, recipe, *pairs):
        plain, self.pairs = annotate([pair.first for pair in pairs]), pairs
        has_right_truth = all(pair.right_truth is not None for pair in pairs)
        sparse = np.array([pair.sparse for pair in pairs])
        self.annotations = Annotations(
            task_of(recipe),
            plain.names,
            plain.sizes,
            plain.boxes,
            frozenset(["right_disparity"] * has_right_truth),
            sparse=sparse,
        )
        self.program = build_program(recipe, self.annotations, training=True)

    def plan(self, count, **where):
        """Sample n is made from pair n, round and round."""
        at = positions(count, **where)
        ids = at.positions % len(self.pairs)
        plan = self.program.plan(at, self.program.sources(at, ids), self.annotations)
        assert (plan.sizes <= self.program.outputs[0].shape[1:]).all()
        assert plan.sizes.prod(axis=1).max() <= self.program.most_pixels
        assert {name: (array.dtype, array.shape[1:]) for name, array in plan.labels.items()} == {
            spec.name: (spec.dtype, spec.shape) for spec in self.program.outputs if not spec.is_plane
        }
        return plan, ids

    def serve(self, count, gpu=None, **where):
        (plan, ids), specs = self.plan(count, **where), self.program.outputs[:4]
        planes = [[np.full((spec.shape[0], *size), 77, spec.dtype) for spec in specs] for size in plan.sizes]
        with launch_on(gpu) as launch:
            sources = [
                [0 if part is None else source_address(part, launch) for part in pair[:4]]
                for pair in self.pairs
            ]
            outputs = [[output_address(plane, launch) for plane in each] for each in planes]
            if launch:
                launch.upload()
            pixels = PixelTable(np.array(sources)[ids], self.annotations.sizes[ids])
            self.program.render(plan, pixels, PixelTable(np.array(outputs), plan.sizes), gpu)
        return [
            Served(
                first.transpose(1, 2, 0),
                second.transpose(1, 2, 0),
                truth,
                valid[0],
                {name: array[n] for name, array in plan.labels.items()},
            )
            for n, (first, second, truth, valid) in enumerate(planes)
        ]
