"""Kinds of step, and how a list of steps runs."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.program import UnfitError
from augfeed_augment.recipes.limits import MAX_INNER_SIDE
from augfeed_augment.steps.draft import Draft
from augfeed_augment.steps.tracing import TRACE
from augfeed_protos.v1.steps_pb2 import SPARSE

_UNTRACED = contextlib.nullcontext()


class Bound(NamedTuple):
    """What no picture exceeds."""

    width: float
    height: float
    pixels: float
    aspect: float  # the long side over the short one

    @staticmethod
    def exactly(width: float, height: float) -> "Bound":
        return Bound(width, height, width * height, max(width / height, height / width))

    @staticmethod
    def within(width: float, height: float, pixels: float = math.inf) -> "Bound":
        width, height = max(width, 1), max(height, 1)
        return Bound(width, height, min(max(pixels, width, height), width * height), max(width, height))

    def union(self, *others: "Bound") -> "Bound":
        return Bound(*np.max([self, *others], axis=0).tolist())


class Partner(NamedTuple):
    slot: int
    steps: Sequence["Step"]


@dataclass
class Step:
    """A step of one recipe."""

    name: str
    kind: "Kind"
    settings: Any  # its message in steps.proto
    number: int  # its row of Shared.keys
    size: Array  # (width, height): its own, or else the recipe's; empty if there is neither
    fill: tuple[float, ...]  # B, G, R
    partners: list[Partner] = field(default_factory=list)
    lists: list[list["Step"]] = field(default_factory=list)  # a mosaic's `then`, or the choices of one_of


class Kind(NamedTuple):
    plan: Callable[[Draft, Step], None]
    bound: Callable[[Bound, Step], Bound]  # on the pictures that it leaves, given the one on those it gets
    per_batch: bool  # whether all samples of a batch get the same draws
    takes_p: bool  # whether `plan` uses p itself


# By their fields in steps.proto.
KINDS: dict[str, Kind] = {}
_Plan = Callable[[Draft, Step], None]
RunPlugin = _Plan


def kind(
    bound: Callable[[Bound, Step], Bound] = lambda bound, _: bound,
    *,
    per_batch: bool = False,
    takes_p: bool = False,
) -> Callable[[_Plan], _Plan]:
    """Registers a function as the kind of step of its name. One that changes sizes needs a `bound`."""

    def register(plan: _Plan) -> _Plan:
        KINDS[plan.__name__] = Kind(plan, bound, per_batch, takes_p)
        return plan

    return register


def own_size(_: Bound, step: Step) -> Bound:
    return Bound.exactly(*step.size.tolist())


def run(draft: Draft, steps: Sequence[Step]) -> None:
    """Runs each step on those of the active samples that it draws."""
    outer, epochs, trace = draft.active, draft.shared.at.epochs, TRACE.get()
    for step in steps:
        settings, active = step.settings, outer
        if settings.from_end:  # the run's length is not known, so its end never comes
            continue
        draft.states = draft.shared.keys[step.number]
        draw = draft.uniform(1)  # also at p = 1, so that p does not change the other draws
        if settings.p < 1 and not step.kind.takes_p:
            active = active & (draw[:, 0] < settings.p)
        if settings.from_epoch:
            active = active & (epochs >= settings.from_epoch)
        if settings.HasField("until_epoch"):
            active = active & (epochs < settings.until_epoch)
        if getattr(settings, "needs_boxes", False):
            active = active & draft.has_boxes
        if hasattr(settings, "only") and settings.HasField("only"):
            active = active & (draft.sparse == (settings.only == SPARSE))
        if np.count_nonzero(active):
            draft.active = draft.shared.ran[step.number] = active
            with trace.step(draft, step.name) if trace else _UNTRACED:
                step.kind.plan(draft, step)
    draft.active = outer


def bound_after(bound: Bound, steps: Sequence[Step]) -> Bound:
    for step in steps:
        settings, after = step.settings, step.kind.bound(bound, step)
        may_run = settings.p > 0 or step.kind.takes_p  # `scale` enlarges a small picture even at p = 0
        if may_run and (side := max(after.width, after.height)) > MAX_INNER_SIDE:
            raise UnfitError(
                f"step {step.name} can make a picture {side:.0f} pixels long, more than the limit of "
                f"{MAX_INNER_SIDE}: enlarge less, or resize before it"
            )
        is_scheduled = settings.from_epoch or settings.from_end or settings.HasField("until_epoch")
        sometimes = is_scheduled or getattr(settings, "needs_boxes", False)
        if may_run:
            bound = bound.union(after) if settings.p < 1 or sometimes else after
    return bound
