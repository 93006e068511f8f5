"""What a recipe's file asks for in vain, and what a recipe leaves out of a dataset."""

import logging
import threading

from augfeed_augment.program import Annotations, UnfitError
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import Phase, load_recipe
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import Problem, counted

RECIPE_LOG = logging.getLogger(load_recipe.__module__.rpartition(".")[0])


class _Warnings(logging.Handler):
    """Those of the thread that makes it, since a job's override may be checked at the same time."""

    def __init__(self, file: str) -> None:
        super().__init__(logging.WARNING)
        self._file, self._thread = file, threading.get_ident()
        self.problems: list[Problem] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.problems.append(Problem(self._file, record.getMessage(), Code.UNUSED_SETTING))


def load_with_problems(name: str, phase: Phase) -> tuple[Recipe, list[Problem]]:
    """With its warnings, such as of a prototxt's layers that are left out."""
    RECIPE_LOG.addHandler(warnings := _Warnings(name))
    try:
        return load_recipe(name, phase), warnings.problems
    finally:
        RECIPE_LOG.removeHandler(warnings)


def left_out(name: str, recipe: Recipe, annotations: Annotations, *, training: bool) -> list[Problem]:
    """The images and objects that are never served under it. To leave out all of either is an error."""
    requirements, problems = requirements_of(recipe), []
    try:
        usable = requirements.is_usable(annotations) if requirements.is_usable else None
    except UnfitError as error:
        return [Problem(name, str(error), Code.LEFT_OUT_BY_RECIPE, refuses=True)]
    boxes = requirements.served_boxes(annotations, training=training) if requirements.served_boxes else None
    for served, unit, why in (
        (usable, "image", "lack the labels that it trains on"),
        (boxes, "object", "are crowds or difficult"),
    ):
        if served is not None and (count := int((~served).sum())):
            message = f"the recipe leaves out {count:,} of {counted(len(served), unit)}, which {why}"
            problems.append(Problem(name, message, Code.LEFT_OUT_BY_RECIPE, count, count == len(served)))
    return problems
