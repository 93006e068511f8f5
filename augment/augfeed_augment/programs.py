"""The one list of the families of augmentation."""

from augfeed_augment.cpu.jit import Array
from augfeed_augment.dispnet.program import DispNetProgram
from augfeed_augment.mixed import MixedProgram
from augfeed_augment.program import Annotations, Program, Requirements, UnfitError
from augfeed_augment.recipes.plugin_checks import plugins_of
from augfeed_augment.renumbered import RenumberedProgram
from augfeed_augment.ssd.program import SsdProgram
from augfeed_augment.steps.pair_program import PairStepProgram
from augfeed_augment.steps.plugged import PluggedProgram
from augfeed_augment.steps.program import StepProgram
from augfeed_protos.v1.recipe_pb2 import Recipe


def requirements_of(recipe: Recipe) -> Requirements:
    if recipe.HasField("truth"):
        return PairStepProgram.requirements(recipe)
    if plugins_of(recipe):
        return PluggedProgram.requirements(recipe)
    return (StepProgram if recipe.steps else _caffe_family(recipe)).requirements(recipe)


def build_program(
    recipe: Recipe,
    annotations: Annotations,
    *,
    training: bool,
    mean: Array | None = None,
    kinds: frozenset[str] = frozenset(),
) -> Program:
    """Raises UnfitError. `mean`, (3, 1, 1) or (3, h, w), is for a recipe with an `estimated_mean`."""
    if recipe.steps and not recipe.HasField("truth"):
        plain = StepProgram(recipe, annotations, training=training, kinds=kinds)
        return PluggedProgram(recipe, plain) if plugins_of(recipe) else plain
    if kinds:
        raise UnfitError(
            f"only step recipes for detection serve {' and '.join(sorted(kinds))}: use one, such as lsj"
        )
    if recipe.steps:
        return PairStepProgram(recipe, annotations)
    return _caffe_family(recipe)(recipe, annotations, training=training, mean=mean)


def without_plugins(program: Program) -> Program:
    """The program itself, unless it runs code that is not ours."""
    if isinstance(program, RenumberedProgram):
        plain = without_plugins(program.inner)
        return program if plain is program.inner else RenumberedProgram(plain, program.labels)
    if isinstance(program, MixedProgram):
        return program.with_each(without_plugins)
    return program.plain if isinstance(program, PluggedProgram) else program


def _caffe_family(recipe: Recipe) -> type[SsdProgram] | type[DispNetProgram]:
    return SsdProgram if recipe.HasField("detection") else DispNetProgram
