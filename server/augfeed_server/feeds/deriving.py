"""The feed that a job's choices make of a configured one."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, cast

from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import KEYPOINTS, LABEL_KINDS, MASKS, field_kind
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import Phase, RecipeError
from augfeed_augment.recipes.errors import require
from augfeed_augment.recipes.limits import MAX_WORK, MAX_WORK_A_BYTE, MAX_YAML_BYTES
from augfeed_augment.recipes.matching import like_training
from augfeed_augment.recipes.overrides import override_recipe, recipe_from_job
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import Problem, quoted
from augfeed_server.feeds.building import Design, build_feed, recipe_digest
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.held_out import UnusableSplitError
from augfeed_server.feeds.means import estimate_mean, without_mean
from augfeed_server.feeds.opening import Configured
from augfeed_server.feeds.subsets import Mask, subset_of
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size

Override = Mapping[str, object]


def derive(origin: Configured, choices: pb.Choices, most_bytes: int = 0) -> Feed:
    """Raises RecipeError, SetupError or PendingError. A block may always be as costly as the origin's."""
    most_bytes = max(most_bytes, origin.feed.layout.nbytes)
    phase = cast(Phase, choices.phase or origin.config.phase)
    require(phase in ("train", "test"), "phase", phase, "use train or test")
    require(phase == "test" or not choices.HasField("validates"), "phase", phase, "a validation has test")
    override, training_override = _overrides(choices, phase)
    design = _with_recipe(origin, choices, phase, override, training_override)
    task, tasks = origin.data.dataset.task, requirements_of(design.recipe).tasks
    if task not in tasks:
        raise SetupError(f"that recipe is for {' or '.join(sorted(tasks))}, and this is {task} data")
    data, subset, problems = _samples(origin, choices, phase)
    if data is not origin.data or choices.HasField("validates"):
        design = dataclasses.replace(design, repeats=(), balance=0)
    if choices.HasField("balance"):
        require(
            0 <= choices.balance <= 1, "balance", choices.balance, "give a share of images, such as 0.001"
        )
        design = dataclasses.replace(design, balance=choices.balance)
    mean, mean_of = _mean(origin, choices, design, training_override, most_bytes)
    if (
        mean is not None
        and mean is not origin.design.mean
        and not (design.training or origin.design.training)
    ):
        message = "the mean is estimated from the test data: ask the training job for its validation()"
        problems.append(Problem("recipe", message, Code.MEAN))
    design = dataclasses.replace(
        design,
        subset=subset,
        kinds=_kinds(choices),
        mean=mean,
        mean_of=mean_of,
        epochs=choices.epochs,
        classes=list(choices.classes),
        background=not choices.without_background,
        problems=[*design.problems, *problems],
    )
    return _within(origin, most_bytes, build_feed(data, design, origin.serving))


def test_design(origin: Configured, choices: pb.Choices, most_bytes: int) -> Design:
    """The recipe and the mean of a job's test phase, or of its `validation()`. It needs no held-out data."""
    phase = cast(Phase, choices.phase or origin.config.phase)
    override, training_override = _overrides(choices, phase)
    if phase == "train":
        choices, override = pb.Choices(recipe=choices.recipe, validates=pb.TrainingJob()), {}
    design = _with_recipe(origin, choices, "test", override, training_override)
    most_bytes = max(most_bytes, origin.feed.layout.nbytes)
    return dataclasses.replace(design, mean=_mean(origin, choices, design, training_override, most_bytes)[0])


def _overrides(choices: pb.Choices, phase: Phase) -> tuple[Override, Override]:
    """That of the phase which is served, and that of training."""
    fields = _fields(choices.override, "override") if choices.override else {}
    if not choices.HasField("validates"):
        return fields, fields if phase == "train" else {}
    return fields.get("test", {}), fields.get("train", {})


def _with_recipe(
    origin: Configured, choices: pb.Choices, phase: Phase, override: Override, training_override: Override
) -> Design:
    design, is_own_phase = origin.design, phase == origin.config.phase
    if choices.recipe or not is_own_phase:
        # The datasets' overrides name fields of the recipe that they were written for.
        design = dataclasses.replace(
            design, recipe=_recipe(origin, choices, phase), dataset_recipes=(), problems=()
        )
    if not is_own_phase:
        design = dataclasses.replace(design, training=phase == "train", repeats=(), balance=0)
    recipes = [design.recipe, *design.dataset_recipes]
    if choices.HasField("validates"):
        unchanged = _recipe(origin, choices, "train")
        training = override_recipe(unchanged, training_override)
        recipes = [like_training(each, training, unchanged) for each in recipes]
    if override:
        recipes = [override_recipe(each, override) for each in recipes]
    return dataclasses.replace(design, recipe=recipes[0], dataset_recipes=recipes[1:])


def _samples(
    origin: Configured, choices: pb.Choices, phase: Phase
) -> tuple[FeedData, Mask | None, list[Problem]]:
    """The data to serve, the part of it, and what the trainer must hear about that."""
    data, among, problems = origin.data, None, list[Problem]()
    if choices.HasField("validates"):
        data, among = _held_out(origin, choices.validates, problems)
    elif phase == "test" and origin.design.training and not (choices.subset or choices.sample_names):
        data = origin.held_out.get() or data
        if data is origin.data:
            message = (
                "the dataset has no validation split, so these are training's samples: hold out a subset"
            )
            problems.append(
                Problem("phase='test'", message, Code.SHARED_WITH_TRAINING, len(data.dataset.sizes))
            )
    return data, subset_of(data, choices.subset, choices.sample_names, among), problems


def _held_out(
    origin: Configured, training: pb.TrainingJob, problems: list[Problem]
) -> tuple[FeedData, Mask | None]:
    if training.feed != origin.config.name:
        if origin.design.training:
            raise SetupError("this is another training feed: name a test feed, or leave feed out")
        return origin.data, None
    try:
        if split := origin.held_out.get():
            if (lacking := len(origin.data.dataset.part_titles) - len(split.dataset.part_titles)) > 0:
                message = (
                    f"{lacking} of the joined datasets bring no validation split, and are not in the score"
                )
                problems.append(Problem("validation", message, Code.SPLIT))
            return split, None
    except UnusableSplitError as error:  # many exports name a split that they do not have
        if not (training.subset or training.sample_names):
            raise
        message = f"what the subset leaves out is served, as the split cannot be: {error.__cause__}"
        problems.append(Problem("validation", message, Code.SPLIT))
    trained = subset_of(origin.data, training.subset, training.sample_names)
    if trained is None or trained.all():
        raise SetupError(
            "nothing is left to validate on, since the dataset has no validation split and the job trains on "
            "all of it: give the training job a subset such as '10%:', or name a test feed with feed="
        )
    return origin.data, ~trained


def _kinds(choices: pb.Choices) -> frozenset[str]:
    names = frozenset([*choices.labels, *[MASKS.name] * choices.masks, *[KEYPOINTS.name] * choices.keypoints])
    if unknown := sorted(names - LABEL_KINDS.keys()):
        known = ", ".join(name for name, kind in LABEL_KINDS.items() if kind.moves != "vectors")
        raise SetupError(f"labels has {quoted(unknown[0])}, which is no kind of label: use {known}")
    require(all(choices.fields), "fields", "", "give each field's name")
    return names | {field_kind(field).name for field in choices.fields}


def _within(origin: Configured, most_bytes: int, feed: Feed) -> Feed:
    if (size := feed.layout.nbytes) > most_bytes:
        raise SetupError(
            f"a block of such samples takes {format_size(size)}, and a job's own choices may take "
            f"{format_size(most_bytes)}: make the output smaller, or raise the feeder's --queue-memory"
        )
    # Large blocks take long in any recipe, and a heavy feed of the feeder's own leaves room for changes.
    if feed.work.amount > (most := max(MAX_WORK, MAX_WORK_A_BYTE * size, 2 * origin.feed.work.amount)):
        raise SetupError(
            f"such samples can take {feed.work.amount / most:.1f} times the work that a job's own choices "
            f"may ask for, which would hold up other jobs: {feed.work.remedy}, or add that feed to the feeder"
        )
    return feed


def _recipe(origin: Configured, choices: pb.Choices, phase: Phase) -> Recipe:
    """Before any override."""
    if choices.recipe:
        is_name = not choices.recipe.lstrip().startswith("{")
        return recipe_from_job(choices.recipe if is_name else _fields(choices.recipe, "recipe"), phase)
    if phase == origin.config.phase:
        return origin.design.recipe
    if isinstance(recipe := origin.other_phase, str):
        raise RecipeError(recipe)
    return recipe


def _fields(text: str, option: str) -> dict[str, Any]:
    if len(text) > MAX_YAML_BYTES:
        raise RecipeError(f"{option} is larger than the limit of {MAX_YAML_BYTES >> 10} KiB")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RecipeError(f"{option} is not JSON: {error}") from None
    require(isinstance(fields, dict), option, fields, "give a dict of fields")
    return cast(dict[str, Any], fields)


def _mean(
    origin: Configured, choices: pb.Choices, design: Design, training_override: Override, most_bytes: int
) -> tuple[Array | None, str]:
    """The estimated mean, and the digest of the recipe that gave it if the job trains under another.

    It comes from the training phase before any override, on the whole dataset, so that all jobs agree.
    Only an override under which that mean cannot be used gets one of its own.
    """
    if not requirements_of(design.recipe).estimated_mean:
        return None, ""
    unchanged = _recipe(origin, choices, "train")
    training = override_recipe(unchanged, training_override)
    source = unchanged if _form_of_mean(unchanged) == _form_of_mean(training) else training
    mean_of = "" if recipe_digest(source) == recipe_digest(training) else recipe_digest(source)
    known = origin.design.recipe if origin.design.training else origin.other_phase
    is_known = isinstance(known, Recipe) and recipe_digest(known) == recipe_digest(source)
    if is_known and origin.design.mean is not None:
        return origin.design.mean, mean_of
    # Other jobs' choices wait for this one, so if a file hangs, the client has to ask again.
    feed = _within(origin, most_bytes, without_mean(origin.data, source))
    return estimate_mean(feed, source, waits=False), mean_of


def _form_of_mean(recipe: Recipe) -> tuple[object, ...]:
    """Its kind, its units and its size."""
    pair, kind = recipe.pair, requirements_of(recipe).estimated_mean
    size = (pair.first.crop_width, pair.first.crop_height, pair.pad_to_multiple) if kind == "pixel" else ()
    return kind, pair.image_scale, list(pair.subtract), size
