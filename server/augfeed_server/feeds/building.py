"""Makes a feed of opened data and a design."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.family import digest
from augfeed_augment.labels import KEYPOINTS, TRUTH_OF
from augfeed_augment.mixed import MixedProgram
from augfeed_augment.program import Annotations, Program, UnfitError
from augfeed_augment.programs import build_program, requirements_of
from augfeed_augment.recipes.schedules import for_epochs, with_fixed_epochs
from augfeed_augment.renumbered import RenumberedProgram
from augfeed_augment.steps.partners import draws_recent
from augfeed_augment.work import block_work
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets.problems import Problem
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.description import describe_problems, describe_tensors, feed_fingerprint
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.mixes import Mix, balancing_repeats
from augfeed_server.feeds.numbering import Numbering, numbering_of
from augfeed_server.system.errors import SetupError

# Stored states were made when rtdetr and yolox ended their strong steps at these epochs, in any run.
_FORMER_EPOCHS = {1: 71, 16: 284}


@dataclass(frozen=True, eq=False)
class Design:
    """With the data, all that decides a feed's samples."""

    recipe: Recipe
    training: bool
    dataset_recipes: Sequence[Recipe] = ()  # one for each dataset, if some differ from `recipe`
    repeats: Sequence[float] = ()  # one for each dataset, if some are not 1
    balance: float = 0
    subset: NDArray[np.bool_] | None = None
    kinds: frozenset[str] = frozenset()  # of label, beside boxes
    mean: Array | None = None  # for a recipe with an estimated mean
    problems: Sequence[Problem] = ()  # beside the dataset's
    mean_of: str = ""  # the digest of the recipe that gave `mean`, if the job trains under another
    epochs: int = 0  # of the job's run, if that is known
    classes: Sequence[str] = ()  # the job's name for each label, if not the dataset's
    background: bool = True

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> "Design":
        return dataclasses.replace(
            self, recipe=change(self.recipe), dataset_recipes=[*map(change, self.dataset_recipes)]
        )


@dataclass(frozen=True)
class Serving:
    """How a feeder serves a feed, whatever its samples."""

    device: str = "cpu"
    prefetch: int = 1
    replaces: bool | None = None  # samples that do not decode; by default, in training


def build_feed(data: FeedData, design: Design, serving: Serving) -> Feed:
    dataset, as_written = data.dataset, design
    if epochs := design.epochs:
        design = design.with_recipes(lambda recipe: for_epochs(recipe, epochs))
    numbering = numbering_of(dataset, design.classes, background=design.background)
    try:
        served = _served(data, design)
        mix = _mix(data, design, served)
        members = None if served.all() else np.flatnonzero(served)
        samples = mix.samples if mix else len(served)
        annotations = dataclasses.replace(data.annotations, members=members, epoch_length=samples)
        program = _program(data, design, annotations)
    except UnfitError as error:
        raise SetupError(str(error)) from None
    if not numbering.is_the_datasets:
        program = RenumberedProgram(program, numbering.labels)
    loader, recipes = data.loader(program.needs), design.dataset_recipes or [design.recipe]
    is_pair = dataset.task in TRUTH_OF
    description = pb.Feed(
        name=data.name,
        task=pb.Task.Value(f"TASK_{dataset.task.upper()}"),
        training=design.training,
        fingerprint=_fingerprint(data, design, numbering),
        samples=samples,
        classes=() if is_pair else numbering.classes,
        source_class_ids=() if is_pair else numbering.source_class_ids,
        background=numbering.background,
        revision=data.truth.revision if data.truth else "",
        batch_size=design.recipe.batch_size if program.batchable else 1,
        shuffle=design.recipe.shuffle,
        pixels=program.pixels,
        truth_scale=program.truth_scale,
        device=serving.device,
        decoder="cpu" if is_pair else loader.decoder_name,
        tensors=describe_tensors(program, is_joined=len(dataset.part_titles) > 1),
        datasets=dataset.part_titles,
        draws_per_step=program.draws_per_step,
        draws_recent=any(map(draws_recent, recipes)),
        problems=describe_problems([*dataset.problems_with(design.kinds), *design.problems]),
    )
    description.corrections.extend(_corrections(data, as_written, numbering, description.fingerprint))
    replaces = design.training if serving.replaces is None else serving.replaces
    budget = max(1, int(served.sum()) // 100) if replaces else 0
    return Feed(
        description,
        dataset,
        annotations,
        program,
        loader,
        data.metrics,
        numbering,
        serving.prefetch,
        budget,
        mix,
        max(block_work(recipe, program, annotations) for recipe in recipes),
    )


def _served(data: FeedData, design: Design) -> NDArray[np.bool_]:
    served = np.ones(len(data.dataset.sizes), np.bool_) if design.subset is None else design.subset.copy()
    bounds = data.dataset.part_starts.tolist() if design.dataset_recipes else [0, len(served)]
    for recipe, (start, stop) in zip(
        design.dataset_recipes or [design.recipe], pairwise(bounds), strict=True
    ):
        if is_usable := requirements_of(recipe).is_usable:
            served[start:stop] &= is_usable(data.annotations)[start:stop]
    if not served.any():
        raise SetupError("the recipe leaves out every sample, as none has the labels that it trains on")
    return served


def _mix(data: FeedData, design: Design, served: NDArray[np.bool_]) -> Mix | None:
    if served.all() and not design.repeats and not design.balance:
        return None
    dataset, repeats = data.dataset, served.astype(np.float64)
    if design.repeats:
        repeats *= np.repeat(design.repeats, np.diff(dataset.part_starts))
    if design.balance:
        if dataset.task != "detection":
            raise SetupError(
                f"balance repeats images of rare classes, which {dataset.task} data lacks: remove it"
            )
        repeats *= balancing_repeats(dataset.boxes, served, design.balance)
    return Mix(repeats, dataset.part_starts.tolist())


def _program(data: FeedData, design: Design, annotations: Annotations) -> Program:
    recipes = design.dataset_recipes or [design.recipe]
    programs = {
        key: build_program(
            recipe, annotations, training=design.training, mean=design.mean, kinds=design.kinds
        )
        for key, recipe in {recipe_digest(recipe): recipe for recipe in recipes}.items()
    }
    each = [programs[recipe_digest(recipe)] for recipe in recipes]
    return MixedProgram(each, data.dataset.part_starts) if len(programs) > 1 else each[0]


def _corrections(
    data: FeedData, design: Design, numbering: Numbering, fingerprint: str
) -> list[pb.Correction]:
    former = design.with_recipes(lambda recipe: with_fixed_epochs(recipe, lambda n: _FORMER_EPOCHS.get(n, 0)))
    former_fingerprint = _fingerprint(data, dataclasses.replace(former, mean_of=""), numbering)
    if former_fingerprint == fingerprint:
        return []
    if design.mean_of:
        change = "the estimated mean is now the feed's, whatever the override"
    elif design.epochs:
        change = f"the strong steps now stop near the end of the job's {design.epochs} epochs"
    else:
        change = "the strong steps no longer stop at a fixed epoch: give epochs= to stop them near the end"
    return [pb.Correction(fingerprint=former_fingerprint, change=change)]


def _fingerprint(data: FeedData, design: Design, numbering: Numbering) -> str:
    """What a plain feed lacks adds nothing, as stored states hold the fingerprints of plain feeds."""
    samples, recipe = data.dataset.fingerprint, recipe_digest(design.recipe)
    if design.subset is not None and not design.subset.all():
        samples += f" subset {digest(np.packbits(design.subset).tobytes())}"
    if design.repeats or design.balance:
        samples += f" mix {[*design.repeats]} {design.balance} {data.dataset.part_starts.tolist()}"
    if design.dataset_recipes:
        recipe += f" {[*map(recipe_digest, design.dataset_recipes)]} {data.dataset.part_starts.tolist()}"
    if design.recipe.steps:  # which also read crowds, sparseness and other kinds of label
        read = design.kinds | ({KEYPOINTS.name} if design.recipe.min_keypoints else set())
        recipe += f" {sorted(design.kinds)} {data.digest(read)}"
    if design.mean_of:
        recipe += f" mean {design.mean_of}"
    if design.classes or not design.background:
        recipe += f" classes {numbering.classes!a} {design.background}"
    return feed_fingerprint(recipe, samples, training=design.training)


def recipe_digest(recipe: Recipe) -> str:
    return requirements_of(recipe).digest
