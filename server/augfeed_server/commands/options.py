"""Options that several commands share. Each can also come from the variable AUGFEED_NAME."""

import enum
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from augfeed_augment.plugins.registry import OwnStep, load_path
from augfeed_augment.recipes import PRESETS
from augfeed_server.datasets import Source
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.reader import Reader
from augfeed_server.storage.urls import holds_secret, location, origin_of, shown
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)


class PhaseName(enum.Enum):
    train = "train"
    test = "test"


def option(flag: str, help: str, *short: str, **more: Any) -> Any:
    variable = "AUGFEED_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *short, envvar=variable, help=help, **more)


DATASET_HELP = "A folder, list file, LMDB, zip, tar or pattern of shards, or a URL of one."
RECIPE_HELP = f"A Caffe prototxt, a YAML file, or one of {', '.join(PRESETS)}."

Dataset = Annotated[
    Path | None,
    typer.Argument(
        envvar="AUGFEED_DATASET",
        help=f"{DATASET_HELP} By default, the recipe's source.",
        parser=location,
    ),
]
Labels = Annotated[
    Path | None,
    option("--labels", "Annotations kept elsewhere, or a label map.", parser=location, metavar="PATH"),
]
Split = Annotated[str | None, option("--split", "By default, the one that the phase takes.")]
Format = Annotated[str | None, option("--format", "Settles doubt about the dataset's format.")]
Include = Annotated[
    Path | None, option("--include", "A file of the sample names to keep.", parser=location, metavar="PATH")
]
Classes = Annotated[
    str | None,
    option("--classes", "The classes in the order of their numbers: a,b,c or a file with one a line."),
]
DatasetOptions = Annotated[
    list[str] | None, option("--option", "Such as task=flow. May be repeated.", metavar="NAME=VALUE")
]
Plugins = Annotated[
    list[Path] | None,
    option("--plugin", "A Python file with steps or readers of your own. May be repeated.", metavar="FILE"),
]
Phase = Annotated[PhaseName, option("--phase", "The recipe's phase.")]
Workers = Annotated[int | None, option("--workers", "By default, one for each CPU.", min=1, max=1024)]
StateDir = Annotated[
    Path | None,
    option("--state-dir", "Where indexes and means are kept. By default, the user's cache folder."),
]


def source(
    dataset: Path | None,
    labels: Path | None,
    split: str | None,
    format_name: str | None,
    include: Path | None,
    pairs: list[str] | None,
) -> Source | None:
    """None if the dataset is left to the recipe."""
    warn_of_secrets()
    if dataset is None:
        if labels or split or format_name or include or pairs:
            raise SetupError(
                "--labels, --split, --format, --include and --option describe a DATASET: give one"
            )
        return None
    for pair in pairs or ():
        if "=" not in pair:
            raise SetupError(f"--option {pair!r} needs the form NAME=VALUE")
    return Source(
        dataset, labels, split, format_name, include, dict(pair.split("=", 1) for pair in pairs or ())
    )


def warn_of_secrets() -> None:
    if any(map(holds_secret, sys.argv)):
        log.warning(
            "every user of this machine can read a URL's password or signature on the command line: "
            "give the URL in AUGFEED_DATASET instead, or in its option's variable, such as AUGFEED_LABELS"
        )


def load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        if not any(isinstance(each, OwnStep | Reader) for each in vars(load_path(file)).values()):
            raise SetupError(
                f"--plugin {file} has no step and no Reader: put @pixel_step or @plan_step on a function"
            )


def class_names(given: str | None) -> list[str] | None:
    if given is None:
        return None
    disk = Disk()
    if disk.is_file(file := location(given)):
        names = disk.text(file).splitlines()
        names = names if len(names) != 1 else names[0].split(",")
    elif origin_of(str(file)) or (given.lower().endswith((".txt", ".names")) and "," not in given):
        raise SetupError(f"--classes {shown(str(file))}: no such file")
    else:
        names = given.split(",")
    if not (names := [name.strip() for name in names if name.strip()]):
        raise SetupError(f"--classes {given!r} names no class")
    return names
