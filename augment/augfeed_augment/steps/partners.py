"""Draws the other sources that a step such as a mosaic joins to a sample's own."""

from typing import Any

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.program import Annotations, Positions
from augfeed_augment.steps.randomness import next_uniforms, number_of, subkeys


class Partners:
    """All partners of a recipe. Each has a slot, after the sample's own."""

    def __init__(self, annotations: Annotations, served: Array) -> None:
        self._annotations, self._served = annotations, served
        self._members = (
            np.arange(len(annotations.sizes)) if annotations.members is None else annotations.members
        )
        self._numbers: list[list[int]] = []
        self._pools: list[Array] = []  # the sources that each partner is drawn from

    def __len__(self) -> int:
        return len(self._pools)

    def add(self, name: str, settings: Any, *, with_boxes: bool) -> int:
        """Adds a partner of the step that has these settings, and returns its slot."""
        self._numbers.append([number_of(name)])
        self._pools.append(self._with_boxes() if with_boxes else self._members)
        return len(self._pools)

    def draw(self, at: Positions, ids: Array) -> Array:
        """(samples, slots): each sample's own source, then its partners."""
        slots = np.empty((len(ids), 1 + len(self)), np.int64)
        slots[:, 0] = ids
        keys = subkeys(np.ascontiguousarray(at.keys), np.array(self._numbers))
        draws = next_uniforms(keys.ravel(), 1).reshape(keys.shape)
        for slot, pool in enumerate(self._pools):
            slots[:, slot + 1] = pool[(draws[slot] * len(pool)).astype(np.int64)]
        return slots

    def _with_boxes(self) -> Array:
        """The members that have a box, or all of them if none has."""
        boxes = self._annotations.boxes
        before = np.concatenate(([0], np.cumsum(self._served)))
        found: Array = self._members[np.diff(before[boxes.offsets])[self._members] > 0]
        return found if len(found) else self._members
