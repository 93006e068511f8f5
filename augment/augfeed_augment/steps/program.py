"""A step recipe over single pictures, as the server runs it."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import launch_on
from augfeed_augment.cpu.jit import Array
from augfeed_augment.crowds import CROWDS, distinct_crowds
from augfeed_augment.family import TO_SOURCE, digest, require_sizes
from augfeed_augment.gpu import Gpu
from augfeed_augment.labels import DEPTH, KEYPOINTS, MASKS, ORIENTED_BOXES, PLANE_OF, LabelKind, kinds_named
from augfeed_augment.program import (
    Annotations,
    PixelTable,
    Plan,
    Points,
    Positions,
    Ragged,
    Requirements,
    TensorSpec,
    UnfitError,
)
from augfeed_augment.steps.box_labels import box_outputs, move_box_labels
from augfeed_augment.steps.crops import BOX_ROUNDING
from augfeed_augment.steps.layers import TINY
from augfeed_augment.steps.placing import Placed
from augfeed_augment.steps.planes import plane_outputs, render_plane, zooms_of
from augfeed_augment.steps.planner import Planner, served_boxes
from augfeed_augment.steps.reduced_masks import reduce_masks
from augfeed_augment.steps.rendering import render
from augfeed_augment.steps.source_planes import source_plane_output, source_planes
from augfeed_augment.steps.step import KINDS, RunPlugin
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_protos.v1.steps_pb2 import StepOutput

OUT_SIZES = TensorSpec("out_sizes", "label", np.dtype(np.int32), (2,))
_BOXES = (
    TensorSpec("boxes", "corners", np.dtype(np.float32), (4,), per_box=True),
    TensorSpec("labels", "label", np.dtype(np.int64), per_box=True),
    TensorSpec("difficult", "label", np.dtype(np.bool_), per_box=True),
    TensorSpec("box_source", "label", np.dtype(np.int64), per_box=True),
    TensorSpec("box_index", "label", np.dtype(np.int64), per_box=True),
    TensorSpec("box_image", "box_owner", np.dtype(np.int64), per_box=True),
)


class StepProgram:
    truth_scale, block_size, batchable, pools_block = 1.0, 1, True, False

    @staticmethod
    def requirements(recipe: Recipe) -> Requirements:
        deciding = Recipe()
        deciding.CopyFrom(recipe)
        for name in ("batch_size", "prefetch", "shuffle", "data_param"):
            deciding.ClearField(name)
        filters = recipe.skip_empty or recipe.min_keypoints
        tasks = [Recipe.Labels.Name(recipe.labels)] if recipe.HasField("labels") else ["detection", *PLANE_OF]
        return Requirements(
            frozenset(tasks),
            digest(b"steps", deciding.SerializeToString(deterministic=True)),
            is_usable=functools.partial(_is_usable, deciding) if filters else None,
            served_boxes=functools.partial(served_boxes, deciding),
        )

    def __init__(
        self,
        recipe: Recipe,
        annotations: Annotations,
        *,
        training: bool,
        kinds: frozenset[str] = frozenset(),
    ) -> None:
        self._own_plane = own = PLANE_OF.get(annotations.task)
        self.kinds = kinds_named(kinds | {own.name} if own else kinds)
        _require_kinds(self.kinds, annotations)
        oriented = ORIENTED_BOXES in self.kinds
        self._planner = planner = Planner(recipe, annotations, training=training, oriented=oriented)
        self.draws_per_step, self.most_pixels = planner.draws_per_step, math.floor(planner.bound.pixels)
        self.pixels, self._clamp_keypoints = describe_pixels(recipe.output), recipe.output.clamp_keypoints
        self.columns = {kind: annotations.column(kind.name) for kind in self.kinds if kind.per == "box"}
        self._planes = [kind for kind in self.kinds if kind.per == "pixel"]
        self.needs = frozenset(kind.name for kind in self._planes)
        self._crowds = distinct_crowds(annotations)
        is_reduced = MASKS in self.kinds and recipe.output.HasField("reduced_masks")
        self._reduced = reduced = recipe.output.reduced_masks if is_reduced else None
        self._source_plane = source_plane_output(annotations) if recipe.source_labels else None
        self._divides_depth = recipe.divide_depth
        size = int(planner.bound.height), int(planner.bound.width)
        self.outputs_in_full: tuple[TensorSpec, ...] = (
            TensorSpec("images", "image", np.dtype(np.uint8), (3, *size)),
            *(spec for kind in self._planes for spec in plane_outputs(kind, size)),
            TO_SOURCE,
            OUT_SIZES,
            *filter(None, [self._source_plane]),
            *_BOXES,
            *[CROWDS] * (self._crowds is not None),
            *(spec for kind, column in self.columns.items() for spec in box_outputs(kind, column, reduced)),
        )
        self.outputs = tuple(spec for spec in self.outputs_in_full if not (own and spec.per_box))
        for column in self.columns.values():
            if isinstance(column, Points):
                self._require_sides(column, annotations)

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        return self._planner.sources(at, ids)

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan:
        return self.reduce(self.plan_in_full(at, sources, annotations))

    def reduce(self, plan: Plan) -> Plan:
        """Gives masks the form that the recipe asks for. A task without boxes loses their empty tensors."""
        if self._own_plane:
            served = plan.labels.keys() & {spec.name for spec in self.outputs}
            return plan._replace(labels={name: plan.labels[name] for name in sorted(served)})
        return plan if self._reduced is None else reduce_masks(plan, self.outputs, self._reduced)

    def plan_in_full(
        self, at: Positions, sources: Ragged, annotations: Annotations, run_plugin: RunPlugin | None = None
    ) -> Plan:
        """With boxes, and masks at the picture's size, as pixel steps take them."""
        draft, placed = self._planner.plan(at, sources, run_plugin, annotations.loaded)
        corners, sizes = draft.boxes["corners"], draft.sizes[:, ::-1].astype(np.int32, order="C")
        sides = corners[:, 2:] - corners[:, :2]
        boxes = draft.boxes.compress(draft.boxes["kept"] & (np.minimum(sides[:, 0], sides[:, 1]) >= TINY))
        boxes, labels, ragged = move_box_labels(
            self.columns,
            draft,
            placed,
            boxes,
            clamp_keypoints=self._clamp_keypoints,
            outlined=self._reduced is not None,
        )
        owners, rows = boxes["owner"].astype(np.int64), boxes["row"]
        sources_of_boxes = draft.shared.ids[owners, boxes["slot"]]
        shares = boxes["corners"].reshape(-1, 2, 2) / draft.sizes[owners, None]
        labels |= {
            "to_source": to_source(placed),
            "out_sizes": sizes,
            "boxes": shares.reshape(-1, 4).astype(np.float32),
            "labels": annotations.boxes.labels[rows].astype(np.int64),
            "difficult": annotations.boxes.difficult[rows],
            "box_source": sources_of_boxes,
            "box_index": rows - annotations.boxes.offsets[sources_of_boxes],
            "box_image": owners,
        }
        if self._crowds is not None:
            labels[CROWDS.name] = self._crowds[rows]
        if spec := self._source_plane:
            ragged[spec.name] = source_planes(spec, draft.ids, annotations)
        factors = _depth_factors(placed, sources.values, annotations) if self._divides_depth else None
        details = placed, annotations.sizes[sources.values], factors
        return Plan(sizes, labels, self._planner.draws(draft, placed), details, ragged)

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        placed, source_sizes, depth_factors = plan.details
        require_sizes(pixels.sizes, source_sizes, "sources")
        require_sizes(out.sizes, plan.sizes, "outputs")
        render(placed, pixels.addresses, out.addresses, device)
        first = 1
        for part, kind in enumerate(self._planes, 1):
            factors = depth_factors if kind is DEPTH else None
            with launch_on(device) as launch:
                render_plane(
                    kind, placed, pixels.addresses[:, part], out.addresses[:, first:], launch, factors
                )
            first += 1 + bool(kind.valid)

    def _require_sides(self, keypoints: Points, annotations: Annotations) -> None:
        flips = [
            KINDS["flip"],
            KINDS["vertical_flip"],
            *[KINDS["mirror_paste"]] * (MASKS.name in annotations.kinds),
        ]
        for step in self._planner.all_steps:
            if step.kind in flips and step.settings.p > 0 and (keypoints.flipped < 0).any():
                name = step.name.split(".")[-1]
                raise UnfitError(
                    f"step {name} mirrors keypoints, but the dataset does not say which are left and right: "
                    f"give their order after a flip, as in --option flip_idx=0,2,1, or set {name}.p to 0"
                )


def describe_pixels(output: StepOutput) -> pb.Pixels:
    order, scale = -1 if output.rgb else 1, output.white / 255
    mean = np.broadcast_to(list(output.mean) or 0.0, 3)[::order] / scale
    return pb.Pixels(
        type=pb.DATA_TYPE_UINT8,
        white=255,
        mean=wire.to_tensor("mean", mean.astype(np.float32).reshape(3, 1, 1)),
        scale=scale,
        std=np.broadcast_to(list(output.std), 3)[::order].tolist() if output.std else [],
        rgb=output.rgb,
    )


def to_source(placed: Placed) -> Array:
    """Of each sample's own source and first view. There, whole numbers are the centres of pixels.

    No 2 x 3 matrix undoes perspective, so that gives NaN.
    """
    inverses = placed.inverses[:, 0, 0].reshape(-1, 3, 3)
    matrices = np.where(inverses[:, 2:, :2].any(axis=2, keepdims=True), np.nan, inverses[:, :2])
    matrices[..., 2] += (matrices[..., 0] + matrices[..., 1] - 1) / 2
    return matrices.astype(np.float32)


def _depth_factors(placed: Placed, sources: Array, annotations: Annotations) -> Array:
    """For each layer. A picture that was shrunk when it was decoded has been zoomed by that too."""
    stored = annotations.sizes if annotations.stored_sizes is None else annotations.stored_sizes
    shrinkage = np.sqrt((stored[sources] / annotations.sizes[sources]).prod(axis=1))
    factors: Array = shrinkage[placed.layers["source"]] / zooms_of(placed)
    return factors


def _require_kinds(kinds: list[LabelKind], annotations: Annotations) -> None:
    """Which fields there are shows only when one is read, which then says what is wrong."""
    for name in (kind.name for kind in kinds if not kind.field and kind.name not in annotations.kinds):
        raise UnfitError(f"the dataset has no {name}: use one that has them, or do without")


def _is_usable(recipe: Recipe, annotations: Annotations) -> NDArray[np.bool_]:
    boxes, count = annotations.boxes, len(annotations.sizes)
    owners = np.arange(count).repeat(np.diff(boxes.offsets))
    served = served_boxes(recipe, annotations, training=True)
    usable = np.ones(count, np.bool_)
    if recipe.skip_empty and annotations.task not in PLANE_OF:
        sides = (boxes.corners[:, 2:] - boxes.corners[:, :2]) * annotations.sizes[owners, ::-1]
        usable &= np.bincount(owners[served & (sides > 1 + BOX_ROUNDING).all(axis=1)], minlength=count) > 0
    if recipe.min_keypoints:
        _require_kinds([KEYPOINTS], annotations)
        labelled = (annotations.column(KEYPOINTS.name)[0][..., 2] > 0).sum(axis=1)
        usable &= np.bincount(owners, labelled * served, count) >= recipe.min_keypoints
    return usable
