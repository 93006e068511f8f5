"""Imports the data and augmentation layers of a Caffe network."""

from collections.abc import Sequence
from pathlib import Path

from augfeed_augment.recipes.errors import RecipeError
from augfeed_augment.recipes.prototxt.detection import import_detection
from augfeed_augment.recipes.prototxt.graph import Graph
from augfeed_augment.recipes.prototxt.pair import import_pair
from augfeed_augment.recipes.prototxt.text import ANNOTATED_DATA, AUGMENTATION, PAIR_DATA, parse_layers
from augfeed_protos.v1.recipe_pb2 import RecipeFile


def from_prototxt(content: bytes, phases: Sequence[str], folder: Path) -> RecipeFile:
    """Those of `phases` that the network has, or that follow from it. `folder` holds the file."""
    layers = parse_layers(content)
    types = {layer.type for layer in layers}
    if not types & {ANNOTATED_DATA, AUGMENTATION, *PAIR_DATA}:
        raise RecipeError(
            "has no AnnotatedData, CustomData or DataAugmentation layer; "
            "use the network's training prototxt, not its deploy file"
        )
    recipe_file = RecipeFile()
    for phase in phases:
        graph, other = Graph(layers, phase), Graph(layers, "test" if phase == "train" else "train")
        recipe = (
            import_detection(graph, other) if ANNOTATED_DATA in types else import_pair(graph, other, folder)
        )
        if recipe is not None:
            getattr(recipe_file, phase).CopyFrom(recipe)
    return recipe_file
