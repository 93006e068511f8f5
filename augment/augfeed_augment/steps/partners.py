"""Draws the other sources that a step such as a mosaic joins to a sample's own."""

import functools
from typing import Any

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.program import Annotations, Positions
from augfeed_augment.recipes.step_tree import walk
from augfeed_augment.steps.randomness import next_uniforms, number_of, subkeys
from augfeed_protos.v1 import steps_pb2
from augfeed_protos.v1.recipe_pb2 import Recipe

RECENT = 127  # how many positions before a sample's own `partners: recent` draws from


def draws_recent(recipe: Recipe) -> bool:
    """Whether its samples need `Positions.recent`."""
    return any(_is_recent(step.settings) and step.settings.p > 0 for step in walk(recipe.steps))


def _is_recent(settings: Any) -> bool:
    return getattr(settings, "partners", None) == steps_pb2.recent


class Partners:
    """All partners of a recipe. Each has a slot, after the sample's own."""

    def __init__(self, annotations: Annotations, served: Array) -> None:
        self._annotations, self._served = annotations, served
        self._members = (
            np.arange(len(annotations.sizes)) if annotations.members is None else annotations.members
        )
        self._numbers: list[list[int]] = []
        self._groups: dict[tuple[bool, bool], list[int]] = {}  # by whether they are recent, and have boxes

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, name: str, settings: Any, *, with_boxes: bool) -> int:
        """Adds a partner of the step that has these settings, and returns its slot."""
        self._groups.setdefault((_is_recent(settings), with_boxes), []).append(len(self))
        self._numbers.append([number_of(name)])
        return len(self)

    def draw(self, at: Positions, ids: Array) -> Array:
        """(samples, slots): each sample's own source, then its partners."""
        slots = np.empty((len(ids), 1 + len(self)), np.int64)
        slots[:, 0], partners = ids, slots[:, 1:]
        keys = subkeys(np.ascontiguousarray(at.keys), np.array(self._numbers))
        all_draws = next_uniforms(keys.ravel(), 1).reshape(keys.shape).T
        for (is_recent, with_boxes), group in self._groups.items():
            draws, pool = all_draws[:, group], self._with_boxes if with_boxes else self._members
            drawn = pool[(draws * len(pool)).astype(np.int64)]
            if is_recent and at.recent is not None:
                drawn = self._among(at.recent, draws, drawn, with_boxes=with_boxes)
            partners[:, group] = drawn
        return slots

    def _among(self, recent: Array, draws: Array, others: Array, *, with_boxes: bool) -> Array:
        """A sample keeps its `others` if it wants boxes, and none of its recent sources has one."""
        if not with_boxes:
            return np.take_along_axis(recent, (draws * recent.shape[1]).astype(np.int64), axis=1)
        has_box = self._has_box[recent]
        counts = has_box.sum(axis=1, keepdims=True)
        boxes_first = np.take_along_axis(recent, (~has_box).argsort(axis=1, kind="stable"), axis=1)
        chosen = np.take_along_axis(boxes_first, (draws * counts).astype(np.int64), axis=1)
        return np.where(counts, chosen, others)

    @functools.cached_property
    def _has_box(self) -> Array:
        """For each source. If no member has a box, all count as having one."""
        before = np.concatenate(([0], np.cumsum(self._served)))
        has_box: Array = np.diff(before[self._annotations.boxes.offsets]) > 0
        return has_box if has_box[self._members].any() else np.ones_like(has_box)

    @functools.cached_property
    def _with_boxes(self) -> Array:
        found: Array = self._members[self._has_box[self._members]]
        return found
