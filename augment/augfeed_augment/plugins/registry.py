"""Declares plug-in steps, and finds them: in the files that the feeder was given, or by entry point."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from augfeed_augment.plugins.own_modules import File, own_modules
from augfeed_protos.text import escaped

ENTRY_POINT_GROUP = "augfeed.steps"
Choices = Mapping[str, Sequence[str]]
Found = TypeVar("Found")


class PluginError(ValueError):
    """A plug-in that does not load. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(escaped(message))


@dataclass(frozen=True)
class OwnStep:
    function: Callable[..., Any]
    edits_pixels: bool
    timeout: float
    version: str
    choices: Choices = field(hash=False)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    @functools.cached_property
    def options(self) -> dict[str, type]:
        """The parameters that a recipe may set."""
        parameters = list(inspect.signature(self.function).parameters.values())[2:]
        return {
            each.name: type(each.default) for each in parameters if type(each.default) in (int, float, str)
        }


def pixel_step(
    function: Any = None, *, timeout: float = 30, version: str = "", choices: Choices | None = None
) -> Any:
    """Declares `function(sample, rng) -> sample`, which gets a finished `Sample`.

    Args:
        timeout: the seconds that one call may take.
        version: anything else that decides its results, such as a library's version.
        choices: for a parameter that takes text, the values among which a job may choose.
    """
    return _declare(function, True, timeout, version, choices or {})


def plan_step(
    function: Any = None, *, timeout: float = 30, version: str = "", choices: Choices | None = None
) -> Any:
    """Declares `function(picture, rng) -> picture`, which edits a `Picture`. See `pixel_step`."""
    return _declare(function, False, timeout, version, choices or {})


def _declare(function: Any, edits_pixels: bool, timeout: float, version: str, choices: Choices) -> Any:
    if not 0 < timeout <= 3600:
        raise ValueError(f"timeout is {timeout}: give seconds, up to 3600")
    if any(isinstance(values, str) for values in choices.values()):
        raise ValueError(f"choices is {choices}: give a list of values for each parameter")
    declare = functools.partial(
        OwnStep, edits_pixels=edits_pixels, timeout=timeout, version=str(version), choices=choices
    )
    return declare if function is None else declare(function)


class Plugin(NamedTuple):
    name: str
    step: OwnStep
    file: File | None  # None for an entry point
    identity: str  # changes with its code, and not with its place


_files: dict[File, ModuleType] = {}
modules_of: dict[File, dict[str, File]] = {}  # the own modules that each of those imports


def load_path(path: Path) -> ModuleType:
    try:
        return load_file(File(str(path.resolve()), path.read_bytes()))
    except OSError as error:
        raise PluginError(f"the plug-in {path} cannot be read ({error.strerror})") from None


def load_file(file: File) -> ModuleType:
    if file not in _files:
        module = ModuleType(f"augfeed_plugin_{file.digest[:16]}")
        module.__file__ = file.path
        sys.modules[module.__name__] = module
        sys.path.append(str(Path(file.path).parent))  # for the modules beside it
        try:
            exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"the plug-in {file.path} does not load: {described(error, file.path)}"
            ) from None
        _files[file] = module
        if file not in modules_of:  # only now, as the file may have added to sys.path
            modules_of[file] = own_modules(file.source)
    return _files[file]


def in_files(kind: type[Found]) -> Iterator[tuple[File, str, Found]]:
    """The top-level objects of this type in the loaded files, with their names."""
    for file, module in _files.items():
        yield from ((file, name, each) for name, each in vars(module).items() if isinstance(each, kind))


def step_names() -> list[str]:
    return sorted({*(name for _, name, _ in in_files(OwnStep)), *entry_points(group=ENTRY_POINT_GROUP).names})


def find_step(name: str) -> Plugin:
    """A file comes before a package, which is imported only now. Raises KeyError if neither has the step."""
    found = [(file, step) for file, own_name, step in in_files(OwnStep) if own_name == name]
    if len({id(step) for _, step in found}) > 1:
        raise PluginError(
            f"{' and '.join(file.path for file, _ in found)} each have a step {name}: rename one"
        )
    for file, step in found:
        return Plugin(name, step, file, f"{file.digest} {step.version}{_digests(modules_of[file])}")
    return _installed(name)


@functools.cache
def _installed(name: str) -> Plugin:
    points = entry_points(group=ENTRY_POINT_GROUP, name=name)
    if len(values := sorted({point.value for point in points})) > 1:
        raise PluginError(f"{' and '.join(values)} are each installed as the step {name}: uninstall one")
    point: EntryPoint = points[name]
    try:
        step = point.load()
        # An editable install changes without a new version.
        source = Path(sys.modules[point.module].__file__ or "").read_bytes()
    except (Exception, SystemExit) as error:
        raise PluginError(f"the plug-in {point.value} does not load: {described(error)}") from None
    if not isinstance(step, OwnStep):
        raise PluginError(f"the plug-in {point.value} is not a step: put @pixel_step or @plan_step on it")
    release = point.dist.version if point.dist else ""
    modules = own_modules(source, sys.modules[point.module].__package__ or "")
    identity = f"{point.value} {release} {File('', source).digest} {step.version}{_digests(modules)}"
    return Plugin(name, step, None, identity)


def _digests(modules: dict[str, File]) -> str:
    return "".join(f" {name} {file.digest}" for name, file in modules.items())


def described(error: BaseException, path: str = "") -> str:
    """In one line, with the last line of the plug-in's file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    place = f" at line {lines[-1]} of {Path(path).name}" if lines else ""
    return f"{type(error).__name__}{place}: {' '.join(str(error).split())[:300]}"
