"""The feed that a job's choices make of a configured one."""

import dataclasses
import json
from typing import Any, cast

from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import KEYPOINTS, LABEL_KINDS, MASKS
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import Phase, RecipeError
from augfeed_augment.recipes.errors import require
from augfeed_augment.recipes.limits import MAX_YAML_BYTES
from augfeed_augment.recipes.overrides import override_recipe, recipe_from_job
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets.problems import quoted
from augfeed_server.feeds.building import Design, build_feed, recipe_digest
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.means import estimate_mean, without_mean
from augfeed_server.feeds.opening import Configured
from augfeed_server.feeds.subsets import subset_of
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size


def derive(origin: Configured, choices: pb.Choices, most_bytes: int = 0) -> Feed:
    """Raises RecipeError, SetupError or PendingError. A block may always be as large as the origin's."""
    most_bytes = max(most_bytes, origin.feed.layout.nbytes)
    phase = cast(Phase, choices.phase or origin.config.phase)
    require(phase in ("train", "test"), "phase", phase, "use train or test")
    design, is_own_phase = origin.design, phase == origin.config.phase
    if choices.recipe or not is_own_phase:
        # The datasets' overrides name fields of the recipe that they were written for.
        design = dataclasses.replace(
            design, recipe=_recipe(origin, choices, phase), dataset_recipes=(), problems=()
        )
    if not is_own_phase:
        design = dataclasses.replace(design, training=phase == "train", repeats=(), balance=0)
    if choices.override:
        override = _fields(choices.override, "override")
        recipe, *others = (
            override_recipe(each, override) for each in (design.recipe, *design.dataset_recipes)
        )
        design = dataclasses.replace(design, recipe=recipe, dataset_recipes=others)
    task, tasks = origin.data.dataset.task, requirements_of(design.recipe).tasks
    if task not in tasks:
        raise SetupError(f"that recipe is for {' or '.join(sorted(tasks))}, and this is {task} data")
    design = dataclasses.replace(
        design,
        subset=subset_of(origin.data, choices.subset, choices.sample_names),
        kinds=_kinds(choices),
        mean=_mean(origin, choices, design, most_bytes),
    )
    return _within(most_bytes, build_feed(origin.data, design, origin.serving))


def _kinds(choices: pb.Choices) -> frozenset[str]:
    names = frozenset([*choices.labels, *[MASKS.name] * choices.masks, *[KEYPOINTS.name] * choices.keypoints])
    if unknown := sorted(names - LABEL_KINDS.keys()):
        known = ", ".join(name for name, kind in LABEL_KINDS.items() if kind.moves != "vectors")
        raise SetupError(f"labels has {quoted(unknown[0])}, which is no kind of label: use {known}")
    return names


def _within(most_bytes: int, feed: Feed) -> Feed:
    if (size := feed.layout.nbytes) > most_bytes:
        raise SetupError(
            f"a block of such samples takes {format_size(size)}, and a job's own choices may take "
            f"{format_size(most_bytes)}: make the output smaller, or raise the feeder's --queue-memory"
        )
    return feed


def _recipe(origin: Configured, choices: pb.Choices, phase: Phase) -> Recipe:
    if choices.recipe:
        is_name = not choices.recipe.lstrip().startswith("{")
        return recipe_from_job(choices.recipe if is_name else _fields(choices.recipe, "recipe"), phase)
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


def _mean(origin: Configured, choices: pb.Choices, design: Design, most_bytes: int) -> Array | None:
    """Training's, on the whole dataset, so that all subsets agree. A test job's override is not in it."""
    if not requirements_of(design.recipe).estimated_mean:
        return None
    if design.training:
        training = design.recipe
    elif choices.recipe:
        training = _recipe(origin, choices, "train")
    else:
        training = origin.design.recipe if origin.design.training else _recipe(origin, choices, "train")
    known = origin.design.recipe if origin.design.training else origin.other_phase
    is_known = isinstance(known, Recipe) and recipe_digest(known) == recipe_digest(training)
    if is_known and origin.design.mean is not None:
        return origin.design.mean
    # Other jobs' choices wait for this one, so if a file hangs, the client has to ask again.
    return estimate_mean(_within(most_bytes, without_mean(origin.data, training)), training, waits=False)
