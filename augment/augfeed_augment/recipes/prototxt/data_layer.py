"""What SSD's and DispNet's data layers have in common."""

import logging
from collections.abc import Sequence

from augfeed_augment.recipes.prototxt.text import Node
from augfeed_augment.recipes.validation import MOVED_FIELDS
from augfeed_protos.v1.recipe_pb2 import Recipe

log = logging.getLogger(__name__)

_RECORD_CHOICE = ("source", "preselection_file", "preselection_label", "range_start", "range_end")


def recipe_of(data_layer: Node) -> Recipe:
    """A recipe with the layer's source, batch size and prefetch, and no task yet."""
    data = data_layer.settings.data_param
    recipe = Recipe(batch_size=data.batch_size if data.HasField("batch_size") else 1, data_param=data)
    if data.HasField("prefetch"):
        recipe.prefetch = data.prefetch
    for name in MOVED_FIELDS:
        recipe.data_param.ClearField(name)  # type: ignore[arg-type]
    return recipe


def forget_records(recipe: Recipe) -> None:
    """For a phase that borrows the other's data layer: testing on the training set must be asked for."""
    for name in _RECORD_CHOICE:
        recipe.data_param.ClearField(name)  # type: ignore[arg-type]


def warn_of_other_sources(used: Node, data_layers: Sequence[Node]) -> None:
    if others := [str(node) for node in data_layers if node is not used]:
        log.warning("Only %s is imported as the data layer, not %s", used, ", ".join(others))
