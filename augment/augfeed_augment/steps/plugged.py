"""A step recipe with plug-in steps. They run in other processes, and so can harm only their own samples."""

import dataclasses
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.family import digest
from augfeed_augment.gpu import Gpu
from augfeed_augment.labels import KEYPOINTS, LabelKind
from augfeed_augment.mixed import MixedProgram
from augfeed_augment.plugins import processes
from augfeed_augment.plugins.picture import DIFFICULT, INDEX, SOURCE, Edits
from augfeed_augment.plugins.registry import Plugin
from augfeed_augment.plugins.worker import Call, Failure, Item
from augfeed_augment.program import (
    Annotations,
    Column,
    Masks,
    PixelTable,
    Plan,
    Points,
    Positions,
    Program,
    Ragged,
    Requirements,
)
from augfeed_augment.recipes.plugin_checks import plugins_of
from augfeed_augment.renumbered import RenumberedProgram
from augfeed_augment.steps.box_labels import move_box_labels
from augfeed_augment.steps.draft import Draft, Shared
from augfeed_augment.steps.layers import SMOOTH
from augfeed_augment.steps.pixel_steps import PixelStep, run_pixel_steps
from augfeed_augment.steps.placing import place
from augfeed_augment.steps.program import StepProgram
from augfeed_augment.steps.step import Step
from augfeed_augment.steps.tracing import TRACE
from augfeed_protos.v1.recipe_pb2 import Recipe


class _Details(NamedTuple):
    in_full: Plan
    pixel_steps: list[PixelStep]


class PluggedProgram:
    truth_scale, block_size, batchable, pools_block = 1.0, 1, True, False

    @staticmethod
    def requirements(recipe: Recipe) -> Requirements:
        plain = StepProgram.requirements(recipe)
        identities = [plugin.identity.encode() for plugin in plugins_of(recipe).values()]
        return dataclasses.replace(plain, digest=digest(plain.digest.encode(), *identities))

    def __init__(self, recipe: Recipe, plain: StepProgram) -> None:
        self.plain = plain  # by itself, it skips the plug-ins
        self.needs, self.outputs, self.pixels = plain.needs, plain.outputs, plain.pixels
        self.most_pixels, self.draws_per_step = plain.most_pixels, plain.draws_per_step
        self.plugins, self.rgb = plugins_of(recipe), recipe.output.rgb
        self.flipped_keypoints: NDArray[np.int64] | None = None
        self.may_flip = True
        if isinstance(keypoints := plain.columns.get(KEYPOINTS), Points):
            flipped = keypoints.flipped
            self.may_flip = bool((flipped >= 0).all())
            self.flipped_keypoints = flipped if self.may_flip else None
        self._turns = threading.Semaphore(processes.width())

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return self.plain.sources(at, ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        plan = self.plain.plan_in_full(at, sources, annotations, planning := _Planning(self, annotations))
        plan = plan._replace(failures=planning.failures)
        return self.plain.reduce(plan)._replace(details=_Details(plan, planning.pixel_steps))

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        in_full, pixel_steps = plan.details
        self.plain.render(in_full, pixels, out, device)
        if pixel_steps:
            run_pixel_steps(pixel_steps, self.plain.outputs_in_full, in_full, out, device, self._turns)
            changed = self.plain.reduce(in_full)
            plan.labels.update(changed.labels)
            plan.ragged.update(changed.ragged)  # type: ignore[attr-defined]


def plugins_in(program: Program) -> set[Plugin]:
    if isinstance(program, RenumberedProgram):
        return plugins_in(program.inner)
    if isinstance(program, MixedProgram):
        return set().union(*map(plugins_in, program.programs))
    return set(program.plugins.values()) if isinstance(program, PluggedProgram) else set()


class _Planning:
    """Runs the plan steps of one plan as the planner gets to them, and notes its pixel steps for later."""

    def __init__(self, program: PluggedProgram, annotations: Annotations) -> None:
        self._program, self._annotations = program, annotations
        self._shared: Shared | None = None
        self.failures: dict[int, str] = {}
        self.pixel_steps: list[PixelStep] = []

    def __call__(self, draft: Draft, step: Step) -> None:
        program = self._program
        if draft.shared is not self._shared:  # the planner starts again if a partner was replaced
            self._shared, self.failures, self.pixel_steps = draft.shared, {}, []
        plugin = program.plugins[step.settings.use]
        call = _call_of(plugin, step.settings, program, self._annotations)
        keys, epochs = draft.states.tolist(), draft.shared.at.epochs.tolist()
        if plugin.step.edits_pixels:
            self.pixel_steps.append(PixelStep(step.name, plugin, call, draft.active, keys, epochs))
            if trace := TRACE.get():
                trace.notes.append("ran on the rendered pixels")
            return
        samples = [sample for sample in draft.active.nonzero()[0].tolist() if sample not in self.failures]
        boxes, labels = draft.boxes, draft.shared.annotations.boxes.labels
        rows = {n: np.flatnonzero(boxes["kept"] & (boxes["owner"] == n)) for n in samples}
        sizes, others = draft.sizes.astype(np.int64).tolist(), _other_labels(draft, program.plain.columns)
        items = []
        for n, own in rows.items():
            its = {kind: values[own] for kind, values in others.items()}
            content = sizes[n], boxes["corners"][own], labels[boxes["row"][own]], its
            items.append(Item(keys[n], epochs[n], content))
        edits: dict[int, Edits] = {}
        for sample, result in zip(samples, processes.run(plugin, call, items), strict=True):
            if reason := result.reason if isinstance(result, Failure) else self._misfit(result):
                self.failures[sample] = f"step {step.name} {reason}"
            else:
                edits[sample] = result
                boxes["kept"][np.delete(rows[sample], result.kept)] = False
        _move(draft, step, edits)

    def _misfit(self, edits: Edits) -> str | None:
        if self._program.may_flip or all(move.matrix[0] > 0 for move in edits.moves):
            return None
        return "mirrors keypoints, but the dataset does not say which are left and right: give it flip_idx"


def _other_labels(draft: Draft, columns: dict[LabelKind, Column]) -> dict[LabelKind, NDArray[Any]]:
    """For each of the draft's boxes, with points in pixels. Masks have no pixels yet."""
    boxes, table = draft.boxes, draft.shared.annotations.boxes
    sources = draft.shared.ids[boxes["owner"], boxes["slot"]]
    others = {
        DIFFICULT: table.difficult[boxes["row"]],
        SOURCE: sources,
        INDEX: boxes["row"] - table.offsets[sources],
    }
    columns = {kind: column for kind, column in columns.items() if not isinstance(column, Masks)}
    if columns:
        _, moved, _ = move_box_labels(
            columns, draft, place(draft), boxes, clamp_keypoints=False, outlined=False
        )
        for kind in columns:
            others[kind] = moved[kind.name]
            if kind.moves != "kept":
                others[kind] = others[kind].astype(np.float64)
                others[kind][..., :2] *= draft.sizes[boxes["owner"], None]
    return others


def _call_of(plugin: Plugin, settings: Any, program: PluggedProgram, annotations: Annotations) -> Call:
    options = {name: plugin.step.options[name](value) for name, value in settings.options.items()}
    options |= dict(settings.text_options)
    most = (settings.max_size[0], settings.max_size[-1]) if settings.max_size else None
    return Call(
        plugin.name,
        plugin.identity,
        options,
        most,
        program.rgb,
        program.flipped_keypoints,
        program.plain.kinds,
        annotations.allowed_labels,
        len(annotations.sizes),
    )


def _move(draft: Draft, step: Step, edits: dict[int, Edits]) -> None:
    """Makes the first move of all pictures at once, then the second, and so on."""
    for turn in range(max((len(each.moves) for each in edits.values()), default=0)):
        matrices, sizes, draft.active = (
            np.zeros((len(draft), 6)),
            draft.sizes.copy(),
            np.zeros(len(draft), bool),
        )
        for sample, each in edits.items():
            if turn < len(each.moves):
                (matrices[sample], sizes[sample]), draft.active[sample] = each.moves[turn], True
        draft.transform(matrices, sizes, step.fill, SMOOTH)
