"""From a preset's name or a file to a recipe."""

import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Literal

from augfeed_augment.recipes.errors import RecipeError, prefixed, require, suggestion
from augfeed_augment.recipes.files import locate_files, read_at_most
from augfeed_augment.recipes.limits import MAX_PROTOTXT_BYTES, MAX_YAML_BYTES
from augfeed_augment.recipes.prototxt import from_prototxt
from augfeed_augment.recipes.step_tree import line_of
from augfeed_augment.recipes.validation import validate
from augfeed_augment.recipes.yaml_format import VERSION, from_yaml
from augfeed_protos.v1.recipe_pb2 import Recipe, RecipeFile

Phase = Literal["train", "test"]
PHASES: tuple[Phase, ...] = ("train", "test")
PRESETS = (
    "ssd300",
    "ssd512",
    "dispnet",
    "dispnet-kitti",
    "flownet",
    "rtdetr",
    "detr",
    "rfdetr",
    "lsj",
    "yolo",
    "yolox",
    "ssdlite",
    "segformer",
    "segformer-cityscapes",
    "bts",
    "bts-kitti",
    "raft-chairs",
    "raft-things",
    "raft-sintel",
    "raft-kitti",
    "raft-stereo",
)

_YAML_SUFFIXES = (".yaml", ".yml", ".json")


def load_recipe_file(name_or_path: str | Path) -> RecipeFile:
    """The effective recipe, with each phase that it has. Its values are not validated."""
    with prefixed(f"{name_or_path}: "):
        return _read(name_or_path, PHASES)[0]


def load_recipe(name_or_path: str | Path, phase: Phase = "train") -> Recipe:
    """One phase, validated and with `shuffle` set. Warnings are logged."""
    require(phase in PHASES, "phase", phase, "use train or test")
    with prefixed(f"{name_or_path}: "):
        recipe_file, lines = _read(name_or_path, [phase])
        return phase_of(recipe_file, phase, lines)


def phase_of(recipe_file: RecipeFile, phase: Phase, lines: Mapping[str, int] | None = None) -> Recipe:
    """`lines` says where a file sets each field."""
    if not recipe_file.HasField(phase):
        other = "test" if phase == "train" else "train"
        raise RecipeError(f"has no {phase} phase; add one, or use --phase {other}")
    recipe: Recipe = getattr(recipe_file, phase)
    if recipe.steps and not recipe.size:
        recipe.size.extend(recipe_file.size)
    if recipe_file.size and not (recipe_file.train.steps or recipe_file.test.steps):
        require(False, "size", list(recipe_file.size), "only steps read it, so remove it")
    try:
        validate(recipe)
    except RecipeError as error:
        line = line_of(str(error).split()[0], recipe, phase, lines or {})
        raise RecipeError(f"{f'line {line}: ' if line else ''}{phase} phase: {error}") from None
    if not recipe.HasField("shuffle"):
        recipe.shuffle = phase == "train"
    return recipe


def _read(name_or_path: str | Path, phases: Sequence[Phase]) -> tuple[RecipeFile, dict[str, int]]:
    if str(name_or_path) in PRESETS:
        return load_preset(str(name_or_path)), {}
    path = Path(name_or_path)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
        raise RecipeError(f"no such recipe file or preset; the presets are {', '.join(PRESETS)}")
    if path.suffix.lower() in _YAML_SUFFIXES:
        recipe_file, lines = from_yaml(read_at_most(path, MAX_YAML_BYTES), load_preset)
        if not any(recipe_file.HasField(phase) for phase in PHASES):
            raise RecipeError("has neither a train nor a test phase; add one, or start from a preset")
    else:
        recipe_file = from_prototxt(read_at_most(path, MAX_PROTOTXT_BYTES), phases, path.parent)
        recipe_file.version, lines = VERSION, {}
    for recipe in (recipe_file.train, recipe_file.test):
        locate_files(recipe, path.parent)
    return recipe_file, lines


def load_preset(name: str) -> RecipeFile:
    require(name in PRESETS, "preset", name, suggestion(name, PRESETS))
    file = resources.files("augfeed_augment.recipes") / "presets" / f"{name}.yaml"
    return from_yaml(file.read_bytes(), load_preset)[0]
