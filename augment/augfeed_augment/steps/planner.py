"""Runs a recipe's steps for many samples at once."""

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.family import own_sources
from augfeed_augment.labels import MASKS, ORIENTED_BOXES
from augfeed_augment.program import Annotations, LoadedPlanes, Masks, Points, Positions, Ragged, UnfitError
from augfeed_augment.recipes.limits import MAX_SIDE
from augfeed_augment.recipes.plugin_checks import plugins_of
from augfeed_augment.recipes.step_order import PARTNERS
from augfeed_augment.recipes.step_tree import NamedStep, tree, uses_masks
from augfeed_augment.steps import (  # noqa: F401 (they add kinds)
    balancing,
    colour,
    composing,
    crops,
    geometry,
    pair_steps,
    pasting,
)
from augfeed_augment.steps.draft import Draft, Shared
from augfeed_augment.steps.oriented import outlines_of
from augfeed_augment.steps.partners import Partners
from augfeed_augment.steps.placing import Placed, place
from augfeed_augment.steps.randomness import number_of, subkeys
from augfeed_augment.steps.stencils import fill_stencils
from augfeed_augment.steps.step import KINDS, Bound, Partner, RunPlugin, Step, bound_after, run
from augfeed_protos.v1.recipe_pb2 import Recipe


def served_boxes(recipe: Recipe, annotations: Annotations, *, training: bool) -> Array:
    """Unless the recipe says otherwise, all but the crowds in training, and all in the test phase."""
    difficult, crowds = annotations.boxes.difficult, annotations.crowds
    if recipe.HasField("keep_difficult"):
        return ~difficult | recipe.keep_difficult
    return ~crowds if training and crowds is not None else np.ones(len(difficult), np.bool_)


class Planner:
    """A sample has a slot for its own source and one for each partner that its recipe may use."""

    def __init__(
        self,
        recipe: Recipe,
        annotations: Annotations,
        *,
        training: bool,
        views: int = 1,
        oriented: bool = False,
    ) -> None:
        self._recipe, self._annotations = recipe, annotations
        self._served, self._views = served_boxes(recipe, annotations, training=training), views
        masks = (
            annotations.column(MASKS.name) if uses_masks(recipe) and MASKS.name in annotations.kinds else None
        )
        corners = annotations.column(ORIENTED_BOXES.name) if oriented else None
        self._oriented = outlines_of(corners, annotations.boxes) if isinstance(corners, Points) else None
        # In a dataset without masks, objects are pasted through their oriented boxes.
        self._masks = masks if isinstance(masks, Masks) else self._oriented
        # The steps of a mosaic's partners are here once for each, under names such as mosaic.2.flip.
        self.all_steps: list[Step] = []
        self._partners = Partners(annotations, self._served)
        self._steps = self._compile(tree(recipe.steps), "")
        self._step_numbers = np.array([[number_of(step.name)] for step in self.all_steps])
        self._per_batch = [step for step in self.all_steps if step.kind.per_batch and step.settings.p > 0]
        self.draws_per_step = bool(self._per_batch) and not recipe.size_group
        self._reads_labels = any(getattr(step.settings, "max_class_share", 0) for step in self.all_steps)
        has_plan_plugin = not all(each.step.edits_pixels for each in plugins_of(recipe).values())
        self._plans_late = has_plan_plugin or self._reads_labels
        self.slots = 1 + len(self._partners)
        self.bound = self._bound()
        self._recent = threading.local()  # what `sources` placed, for the `plan` that usually follows it

    def sources(self, at: Positions, ids: Array) -> Ragged:
        if not self._partners:
            return own_sources(ids)
        draft, placed = self._recent.result = self._place(at, self._partners.draw(at, ids))
        return Ragged(draft.shared.ids[placed.shown], np.append(0, placed.shown.sum(axis=1).cumsum()))

    def plan(
        self,
        at: Positions,
        sources: Ragged,
        run_plugin: RunPlugin | None = None,
        loaded: LoadedPlanes | None = None,
    ) -> tuple[Draft, Placed]:
        """The placed layers' `source` counts `sources.values`."""
        assert loaded or not self._reads_labels
        place_slots = functools.partial(self._place, at, run_plugin=run_plugin, loaded=loaded)
        if not self._partners:
            draft, placed = place_slots(sources.values[:, None])
            return draft, fill_stencils(placed, self._masks)
        firsts, ends = sources.offsets[:-1, None], sources.offsets[1:, None]
        own = sources.values[firsts[:, 0]]
        recent = None if run_plugin or self._reads_labels else self._take_recent(at, own)
        draft, placed = recent or place_slots(self._partners.draw(at, own))
        # The slots that show take the given sources in order, and the others the sample's own.
        rows = firsts - 1 + placed.shown.cumsum(axis=1)
        rows = np.where(placed.shown & (rows < ends), rows, firsts)
        given, slots = sources.values[rows], draft.shared.ids
        replaced = ((given != slots) & placed.shown).any(axis=1, keepdims=True)
        if replaced.any():
            draft, placed = place_slots(np.where(replaced, given, slots))
        placed.layers["source"] = rows.ravel()[placed.layers["source"]]
        return draft, fill_stencils(placed, self._masks)

    def draws(self, draft: Draft, placed: Placed) -> dict[str, Array]:
        """Whether each step ran, and each slot's source, or -1 if it does not show."""
        draws = {f"plans.{step.name}": draft.shared.ran[step.number] for step in self.all_steps}
        return draws | {"plans.sources": np.where(placed.shown, draft.shared.ids, -1)}

    def _take_recent(self, at: Positions, ids: Array) -> tuple[Draft, Placed] | None:
        recent: tuple[Draft, Placed] | None = vars(self._recent).pop("result", None)
        if recent:
            pairs: Iterable[Any] = zip((*at, ids), (*recent[0].shared.at, recent[0].ids), strict=True)
            if all(np.array_equal(*pair) for pair in pairs):
                return recent
        return None

    def _place(
        self,
        at: Positions,
        slots: Array,
        run_plugin: RunPlugin | None = None,
        loaded: LoadedPlanes | None = None,
    ) -> tuple[Draft, Placed]:
        keys = subkeys(np.ascontiguousarray(at.keys), self._step_numbers)
        for step in self._per_batch:
            keys[step.number] = self._batch_keys(at, step)
        ran = np.zeros(keys.shape, np.bool_)
        shared = Shared(
            at,
            self._annotations,
            slots,
            keys,
            ran,
            self._views,
            self._served,
            self._masks,
            self._oriented,
            run_plugin,
            loaded,
        )
        draft = Draft(shared, 0, np.ones(len(slots), np.bool_))
        run(draft, self._steps)
        placed = place(draft)
        if (
            self._plans_late
        ):  # `sources` waits for neither plug-ins nor labels, so any partner may come to show
            for step in self.all_steps:
                for partner in step.partners:
                    placed.shown[:, partner.slot] = ran[step.number]
        return draft, placed

    def _batch_keys(self, at: Positions, step: Step) -> Array:
        if self._recipe.size_group or at.step_starts is None:
            groups = at.positions // (
                self._recipe.size_group or self._recipe.batch_size * step.settings.every
            )
        else:
            groups = at.step_starts // (at.step_size * step.settings.every)
        keys = np.full(len(groups), at.seed, np.uint64)
        for numbers in (self._step_numbers[step.number], at.epochs, groups):
            keys = subkeys(keys, np.array([numbers], np.int64))[0]
        return keys

    def _compile(self, named: Sequence[NamedStep], prefix: str) -> list[Step]:
        return [self._compile_step(each, prefix) for each in named]

    def _compile_step(self, named: NamedStep, prefix: str) -> Step:
        settings, recipe = named.settings, self._recipe
        size = list(getattr(settings, "size", ()) or recipe.size)
        fill = np.broadcast_to(list(getattr(settings, "fill", ())) or 0.0, 3)[
            :: -1 if recipe.output.rgb else 1
        ]
        step = Step(
            prefix + named.name,
            KINDS[named.kind],
            settings,
            len(self.all_steps),
            np.array(size * 2 if len(size) == 1 else size, np.float64),
            tuple(fill.tolist()),
        )
        self.all_steps.append(step)
        for index in range(PARTNERS.get(named.kind, 0)):
            name = f"{step.name}.{index + 1}"
            slot = self._partners.add(
                name, settings, with_boxes=getattr(settings, "partner_needs_boxes", False)
            )
            step.partners.append(Partner(slot, self._compile(named.partner, f"{name}.")))
        step.lists = [
            self._compile(each, prefix) for field, each in named.lists.items() if field != "partner"
        ]
        return step

    def _bound(self) -> Bound:
        sizes = self._annotations.sizes.astype(np.float64)
        height, width = sizes.max(axis=0, initial=1).tolist()
        aspect = (sizes.max(axis=1) / np.maximum(sizes.min(axis=1), 1)).max(initial=1)
        source = Bound(width, height, sizes.prod(axis=1).max(initial=1), aspect)
        for partner in (each for step in self.all_steps for each in step.partners):
            bound_after(source, partner.steps)
        bound = bound_after(source, self._steps)
        if bound.pixels > MAX_SIDE**2 or max(bound.width, bound.height) > 4 * MAX_SIDE:
            raise UnfitError(
                f"the recipe's outputs can reach {bound.width:.0f}x{bound.height:.0f} on this dataset, more "
                f"than the limit of {MAX_SIDE}x{MAX_SIDE}: end its steps with a resize or a smaller size"
            )
        return bound
