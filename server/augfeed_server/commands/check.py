"""`augfeed check`: reads a whole dataset and reports what it holds and what is wrong with it."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from ..datasets import DatasetError, Source, printable
from ..datasets.headers import size_text
from ..datasets.inspection import Inspection
from ..datasets.opening import Purpose
from ..datasets.problems import Problem, counted, quoted, some
from ..resources import usable_cpus


def check(
    dataset: Annotated[Path, typer.Argument(envvar="AUGFEED_DATASET", help="A folder, list file or LMDB.")],
    labels: Annotated[
        Path | None, typer.Option(envvar="AUGFEED_LABELS", help="Annotations kept elsewhere, or a label map.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(envvar="AUGFEED_SPLIT", help="By default, the one that training takes.")
    ] = None,
    format_name: Annotated[
        str | None, typer.Option("--format", envvar="AUGFEED_FORMAT", help="Settles doubt about the format.")
    ] = None,
    include: Annotated[
        Path | None, typer.Option(envvar="AUGFEED_INCLUDE", help="A file of the sample names to keep.")
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(
            envvar="AUGFEED_OPTION", metavar="NAME=VALUE", help="Such as task=flow. May be repeated."
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(envvar="AUGFEED_WORKERS", min=1, max=1024, help="By default, one a CPU.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", envvar="AUGFEED_JSON", help="Print JSON.")] = False,
) -> None:
    """Read every sample, then print class counts, sizes and each problem. Exits with 1 if one is an error."""
    source = Source(dataset, labels, split, format_name, include, parse_options(option or []))
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Reading labels", total=None)
        inspection = Inspection(source, Purpose(("detection", "stereo", "flow"), training=True))
        progress.update(bar, description="Decoding", total=len(inspection.dataset.names))
        inspection.decode_all(workers or usable_cpus(), lambda: progress.advance(bar))
    print(_as_json(inspection) if as_json else "\n".join(map(printable, _as_lines(inspection))))
    if any(_severity(problem) == "error" for problem in inspection.problems):
        raise typer.Exit(1)


def parse_options(pairs: list[str]) -> dict[str, str]:
    """A dataset's options, from NAME=VALUE words."""
    for pair in pairs:
        if "=" not in pair:
            raise DatasetError(f"--option {quoted(pair)} needs the form NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def _severity(problem: Problem) -> str:
    return "repaired" if problem.level == "repaired" else "error"


def _as_json(inspection: Inspection) -> str:
    report = {
        "samples": len(inspection.dataset.names),
        "boxes": len(inspection.dataset.boxes.labels),
        "classes": inspection.class_counts(),
        "problems": [
            {"file": problem.file, "message": problem.message, "severity": _severity(problem)}
            for problem in inspection.problems
        ],
    }
    return json.dumps(report, indent=2)


def _as_lines(inspection: Inspection) -> list[str]:
    sizes = (f"{size_text(size)} ({count:,})" for size, count in inspection.size_counts().most_common())
    lines = [inspection.dataset.summary, f"Sizes: {some(sizes, 5) or 'none'}"]
    if inspection.dataset.task == "detection":
        lines.append(f"Boxes: {len(inspection.dataset.boxes.labels):,}")
        lines += [f"{count:>10,}  {name}" for name, count in inspection.class_counts().items()]
    # Errors come last, where they are seen.
    problems = sorted(inspection.problems, key=_severity, reverse=True)
    lines += [f"{_severity(problem)}: {problem}" for problem in problems]
    errors = sum(_severity(problem) == "error" for problem in problems)
    return [*lines, f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'repair')}"]
