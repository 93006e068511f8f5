"""Recipes and changes to them that come from a job. A job can never name a path."""

import json
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from augfeed_augment.recipes.errors import RecipeError, prefixed, require, shown, suggestion
from augfeed_augment.recipes.limits import MAX_YAML_BYTES
from augfeed_augment.recipes.loading import PHASES, Phase, load_preset, phase_of
from augfeed_augment.recipes.plugin_checks import refuse_free_text
from augfeed_augment.recipes.step_checks import STEP_FIELDS
from augfeed_augment.recipes.step_tree import walk
from augfeed_augment.recipes.validation import validate
from augfeed_augment.recipes.yaml_format import from_fields, set_fields
from augfeed_protos.v1.recipe_pb2 import Recipe

# The fields that name a file, and data_param, which chooses the data and holds two more.
_PATH_FIELDS = ("data_param", "mean_file", "label_map_file")
_PHASE_FIELDS = ("batch_size", "shuffle")
_MOST_LEVELS = 32


def recipe_from_job(name_or_fields: str | Mapping[str, object], phase: Phase) -> Recipe:
    """One phase, validated, of a preset or of a mapping in the form of a recipe's YAML."""
    require(phase in PHASES, "phase", phase, "use train or test")
    with prefixed("recipe: "):
        if isinstance(name_or_fields, str):
            return phase_of(load_preset(name_or_fields), phase)
        fields = _plain(name_or_fields)
        _refuse_paths(fields)
        refuse_free_text(recipe := phase_of(from_fields(fields, load_preset), phase), Recipe())
        return recipe


def override_recipe(recipe: Recipe, override: Mapping[str, object]) -> Recipe:
    """A validated copy with these fields changed. A value of None removes a field.

    >>> from augfeed_augment.recipes import load_recipe
    >>> override_recipe(load_recipe("flownet"), {"first.crop_width": 384}).pair.first.crop_width
    384
    """
    result = Recipe()
    result.CopyFrom(recipe)
    with prefixed("override: "):
        for key, value in _plain(override).items():
            names = key.split(".")
            require(len(names) <= _MOST_LEVELS, "a key", key, "name a field of the recipe")
            # Each such key would add a step of its own.
            is_split = len(names) > 2 and names[1] in ("before", "after")
            require(
                not is_split, "a key", key, f"give the whole new step as the value of {'.'.join(names[:2])}"
            )
            for name in reversed(names):
                value = {name: value}
            _refuse_paths(value)
            _change(result, names[0], value[names[0]])
        validate(result)
        refuse_free_text(result, recipe)
    return result


def _change(recipe: Recipe, name: str, value: object) -> None:
    task: Message = recipe.pair if recipe.HasField("pair") else recipe.detection
    if recipe.steps:
        own, inner = [*_PHASE_FIELDS, *STEP_FIELDS], [each.name for each in walk(recipe.steps)]
    else:
        own, inner = [*_PHASE_FIELDS], [*task.DESCRIPTOR.fields_by_name]
    if name in own:
        require(value is not None or name in STEP_FIELDS, name, None, "give a value, or leave it out")
        set_fields(recipe, {name: value})
    elif name not in inner:
        raise RecipeError(f"unknown field {shown(name)}: {suggestion(name, dict.fromkeys(own + inner))}")
    elif recipe.steps:
        set_fields(recipe, {"steps": {name: value}})
    else:
        set_fields(task, {name: value})


def _plain(fields: Mapping[str, object]) -> dict[str, Any]:
    """As JSON would carry it, and no larger than a file may be."""
    require(isinstance(fields, Mapping), "it", fields, "give a dict of fields")
    try:
        text = json.dumps(dict(fields))
    except (TypeError, ValueError, RecursionError) as error:
        raise RecipeError(f"use only dicts, lists, numbers, text, true, false and null ({error})") from None
    if len(text) > MAX_YAML_BYTES:
        raise RecipeError(f"is larger than the limit of {MAX_YAML_BYTES >> 10} KiB")
    plain: dict[str, Any] = json.loads(text)
    return plain


def _refuse_paths(value: object, level: int = 0) -> None:
    if level > _MOST_LEVELS:
        raise RecipeError(f"is nested more than {_MOST_LEVELS} levels deep")
    if isinstance(value, dict):
        for name in _PATH_FIELDS:
            if value.get(name) is not None:
                raise RecipeError(f"a job cannot set {name}, which names files: only the feeder can")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _refuse_paths(item, level + 1)
