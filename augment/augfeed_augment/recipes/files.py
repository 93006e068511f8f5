"""The files that make up a recipe: reading them within a limit, and finding those that it names."""

import os
from pathlib import Path

from augfeed_augment.recipes.errors import RecipeError
from augfeed_protos.v1.recipe_pb2 import Recipe


def read_at_most(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise RecipeError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(content) > limit:
        raise RecipeError(f"is larger than the limit of {limit >> 10:,} KiB; is it the right file?")
    return content


def locate(name: str, folder: Path) -> str:
    """Looks in the working directory, as Caffe does, then in `folder`. A missing file keeps its name."""
    for candidate in (Path(name), folder / name):
        # Unlike Path.exists, this never raises: recipes often name paths of another machine.
        if os.path.exists(candidate):  # noqa: PTH110
            return str(candidate.absolute())
    return name


def locate_files(recipe: Recipe, folder: Path) -> None:
    for message, field in (
        (recipe.data_param, "source"),
        (recipe.data_param, "preselection_file"),
        (recipe.detection.transform_param, "mean_file"),
        (recipe.detection.annotated_data_param, "label_map_file"),
    ):
        if name := getattr(message, field):
            setattr(message, field, locate(name, folder))
