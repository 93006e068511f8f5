"""The plug-in steps of a recipe, and their rules."""

import math
from collections.abc import Sequence
from typing import Any

from augfeed_augment.plugins.registry import Plugin, PluginError, find_step, step_names
from augfeed_augment.recipes.errors import RecipeError, prefixed, require, shown, suggestion
from augfeed_augment.recipes.step_tree import NamedStep, flattened, walk
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_protos.v1.steps_pb2 import PluginStep


def plugins_of(recipe: Recipe) -> dict[str, Plugin]:
    """Of a valid recipe, by the names that they were registered under."""
    names = [step.settings.use for step in walk(recipe.steps) if step.kind == "plugin"]
    return {name: find_step(name) for name in names}


def takes_text(settings: object, option: str) -> bool:
    """An unknown plug-in or option counts too, so that the error is about that and not about the value."""
    if not isinstance(settings, PluginStep):
        return False
    try:
        return find_step(settings.use).step.options.get(option, str) is str
    except (KeyError, PluginError):
        return True


def refuse_free_text(recipe: Recipe, before: Recipe) -> None:
    """Text could name a path, so a job may only choose among a step's `choices`, or keep the feed's."""
    given = _texts(before)
    for (use, option, text), name in _texts(recipe).items():
        fix = (
            f"a job can only give text that the step lists, as in @pixel_step(choices={{{option!r}: [...]}})"
        )
        is_allowed = option in find_step(use).step.choices or (use, option, text) in given
        require(is_allowed, f"{name}.options.{option}", text, fix)


def _texts(recipe: Recipe) -> dict[tuple[str, str, str], str]:
    steps = (step for step in walk(recipe.steps) if step.kind == "plugin")
    return {
        (each.settings.use, *item): each.name for each in steps for item in each.settings.text_options.items()
    }


def check_plugins(top: Sequence[NamedStep]) -> None:
    pixel_step = None  # the first
    for outer in top:
        for step in flattened([outer]):
            with prefixed(f"{step.name}."):
                edits_pixels = step.kind == "plugin" and _check(step.settings).step.edits_pixels
            if edits_pixels and step is not outer:
                raise RecipeError(
                    f"{step.name} is a pixel step, and those run last: move it out of {outer.name}"
                )
            if pixel_step and not edits_pixels:
                raise RecipeError(
                    f"{pixel_step} is a pixel step, and those run last: move it after {outer.name}"
                )
            pixel_step = pixel_step or (step.name if edits_pixels else None)


def _check(settings: Any) -> Plugin:
    try:
        plugin = find_step(settings.use)
    except PluginError as error:
        raise RecipeError(f"use names a step that cannot be used: {error}") from None
    except KeyError:
        known = f"; {suggestion(settings.use, names)}" if (names := step_names()) else ""
        fix = f"give the feeder that step's file with --plugin, or install its package there{known}"
        raise RecipeError(f"use is {shown(settings.use or None)}: {fix}") from None
    sides = list(settings.max_size)
    require(len(sides) <= 2, "max_size", sides, "give one side, or [width, height]")
    for name, value in {**settings.options, **settings.text_options}.items():
        kind, field = plugin.step.options.get(name), f"options.{name}"
        known = suggestion(name, plugin.step.options) if plugin.step.options else "remove it"
        fix = f"{settings.use} has no such parameter with a number or text as its default; {known}"
        require(kind, field, value, fix)
        if kind is str:
            choices = plugin.step.choices.get(name, [value])
            require(value in choices, field, value, f"use one of {', '.join(map(shown, choices))}")
            continue
        require(math.isfinite(value), field, value, "use a finite number")
        require(kind is float or value.is_integer(), field, value, "use a whole number, as its default is")
    return plugin
