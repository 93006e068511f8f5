"""Epochs that count from the end of a run. A recipe writes them as negative numbers."""

from collections.abc import Callable

from augfeed_augment.recipes.step_tree import walk
from augfeed_protos.v1.recipe_pb2 import Recipe

# A step's epochs are unsigned, so a negative one is kept in a field of its own.
FROM_END = {"from_epoch": "from_end", "until_epoch": "until_end"}


def for_epochs(recipe: Recipe, epochs: int) -> Recipe:
    """The recipe in a run of this length. The end is at most a quarter of it, so that short runs augment too.

    >>> from augfeed_augment.recipes import load_recipe
    >>> [for_epochs(load_recipe("yolox"), epochs).steps[0].mosaic.until_epoch for epochs in (300, 20)]
    [284, 15]
    """
    return with_fixed_epochs(recipe, lambda before_end: epochs - min(before_end, epochs // 4))


def with_fixed_epochs(recipe: Recipe, epoch_of: Callable[[int], int]) -> Recipe:
    """A copy in which all epochs count from the start. `epoch_of` takes the distance from the end."""
    result = Recipe()
    result.CopyFrom(recipe)
    for settings in (step.settings for step in walk(result.steps)):
        for name, from_end in FROM_END.items():
            if settings.HasField(from_end):
                setattr(settings, name, epoch_of(-getattr(settings, from_end)))
                settings.ClearField(from_end)
    return result
