"""One program out of several, for a feed whose datasets have recipes of their own."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import Gpu
from augfeed_augment.joining import join_plans, join_ragged, take_rows
from augfeed_augment.program import (
    Annotations,
    PixelTable,
    Plan,
    Positions,
    Program,
    Ragged,
    TensorSpec,
    UnfitError,
)


class MixedProgram:
    """A sample is made by the program of its first source's dataset."""

    def __init__(self, programs: Sequence[Program], starts: NDArray[np.int64]) -> None:
        """Dataset d has programs[d], and the sources from starts[d] to the next."""
        self._programs = list({id(program): program for program in programs}.values())
        self._starts, self._numbers = starts, np.array([self._programs.index(each) for each in programs])
        first = programs[0]
        for other in self._programs:
            _require_alike(first, other)
        self.pixels, self.truth_scale = first.pixels, first.truth_scale
        self.block_size, self.pools_block = first.block_size, first.pools_block
        self.needs = frozenset().union(*(each.needs for each in programs))
        self.most_pixels = max(each.most_pixels for each in programs)
        self.batchable = all(each.batchable for each in programs)
        self.draws_per_step = any(each.draws_per_step for each in programs)
        self.outputs = tuple(map(_largest, *(each.outputs for each in programs)))

    @property
    def programs(self) -> Sequence[Program]:
        return self._programs

    def with_each(self, change: Callable[[Program], Program]) -> "MixedProgram":
        """Itself, if none of its programs changes."""
        changed = [*map(change, self._programs)]
        if changed == self._programs:
            return self
        return MixedProgram([changed[number] for number in self._numbers], self._starts)

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        parts, order = self._split(ids)
        return join_ragged([program.sources(at.part(rows), ids[rows]) for program, rows in parts], order)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        parts, order = self._split(sources.values[sources.offsets[:-1]])
        planned = []
        for program, rows in parts:
            own, places = take_rows(sources, rows)
            planned.append((program, program.plan(at.part(rows), own, annotations), rows, places))
        joined = join_plans(self.outputs, [plan for _, plan, _, _ in planned], order)
        return joined._replace(details=(planned, order), failures=_failures(planned))

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        planned, order = plan.details
        for program, own, rows, places in planned:
            program.render(own, _part(pixels, places), _part(out, rows), device)
        if self.block_size == 1:  # rendering may have changed the plans
            joined = join_plans(self.outputs, [own for _, own, _, _ in planned], order)
            plan.sizes[:] = joined.sizes
            plan.labels.update(joined.labels)
            plan.ragged.update(joined.ragged)  # type: ignore[attr-defined]
            if plan.failures is not None:
                plan.failures.update(_failures(planned))

    def _split(self, ids: Array) -> tuple[list[tuple[Program, Array]], Array]:
        """The samples that each program gets, and where each sample is among all of those."""
        numbers = self._numbers[self._starts.searchsorted(ids, "right") - 1]
        parts, order, given = [], np.empty(len(ids), np.int64), 0
        for program, rows, is_own in self._shares(numbers):
            parts.append((program, rows))
            order[rows[is_own]] = given + np.flatnonzero(is_own)
            given += len(rows)
        return parts, order

    def _shares(self, numbers: Array) -> Iterator[tuple[Program, Array, Array]]:
        """A program that needs whole blocks gets one of its own samples again in place of each foreign one.

        It then writes the same bytes to the same place twice.
        """
        size = self.block_size if self.pools_block else 1
        rows = np.arange(len(numbers)).reshape(-1, size)
        for number in np.unique(numbers).tolist():
            is_own = (numbers == number).reshape(-1, size)
            own_rows = np.where(is_own, rows, rows[:, :1] + is_own.argmax(axis=1, keepdims=True))
            blocks = is_own.any(axis=1)
            yield self._programs[number], own_rows[blocks].ravel(), is_own[blocks].ravel()


def _failures(planned: Sequence[tuple[Program, Plan, Array, Array]]) -> dict[int, str]:
    return {int(rows[n]): why for _, plan, rows, _ in planned for n, why in (plan.failures or {}).items()}


def _part(table: PixelTable, rows: Array) -> PixelTable:
    return PixelTable(table.addresses[rows], table.sizes[rows])


def _largest(*specs: TensorSpec) -> TensorSpec:
    return dataclasses.replace(
        specs[0], shape=tuple(map(max, zip(*(spec.shape for spec in specs), strict=True)))
    )


def _require_alike(first: Program, other: Program) -> None:
    def form(program: Program) -> object:
        fixed = None if program.block_size == 1 else 1  # rows of one block have one size
        tensors = [
            (spec.name, spec.dtype, spec.ratio, spec.shape if fixed or not spec.is_plane else spec.shape[0])
            for spec in program.outputs
        ]
        return tensors, program.pixels, program.truth_scale, program.block_size, program.pools_block

    if form(first) != form(other):
        raise UnfitError(
            "a dataset's override changes the size, the mean or the form of its samples, "
            "so that they cannot share a batch with the others: set that in the recipe"
        )
