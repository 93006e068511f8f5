"""`augfeed check`: reads a whole dataset and reports what it holds and what is wrong with it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from augfeed_server.datasets import Source, printable
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.headers import size_text
from augfeed_server.datasets.decode.shrinking import shrinking_advice
from augfeed_server.datasets.inspection import Inspection
from augfeed_server.datasets.opening import Purpose
from augfeed_server.datasets.problems import Fault, Problem, counted, some
from augfeed_server.storage.urls import location, shown
from augfeed_server.system.resources import usable_cpus

from . import options


def check(
    dataset: Annotated[
        Path, typer.Argument(envvar="AUGFEED_DATASET", help=options.DATASET_HELP, parser=location)
    ],
    labels: options.Labels = None,
    split: Annotated[
        str | None, options.option("--split", "By default, the one that training takes.")
    ] = None,
    format_name: options.Format = None,
    include: options.Include = None,
    classes: options.Classes = None,
    option: options.DatasetOptions = None,
    plugins: options.Plugins = None,
    workers: options.Workers = None,
    as_json: Annotated[bool, options.option("--json", "Print JSON.")] = False,
    state_dir: options.StateDir = None,
) -> None:
    """Read every sample, then print class counts, sizes and each problem. Exits with 1 if one is an error."""
    options.load_plugins(plugins)
    source = options.source(dataset, labels, split, format_name, include, option)
    assert source
    fixed = options.class_names(classes)
    purpose = Purpose(("detection", "stereo", "flow"), training=True, classes=tuple(fixed) if fixed else None)
    try:
        inspection = _inspect(source, purpose, workers or usable_cpus(), state_dir)
        samples, counts = len(inspection.dataset.names), inspection.class_counts()
        extras = inspection.extra_counts()
        contents, problems = _content_lines(inspection), inspection.problems
    except Fault as fault:
        samples, counts, extras, contents = 0, {}, {}, []
        problems = [Problem(fault.file, fault.cause, Code.FAULTY_SAMPLE, refuses=True)]
    if as_json:
        print(_as_json(samples, counts, extras, problems))
    else:
        report = "\n".join(map(printable, [*contents, *_problem_lines(problems)]))
        print(report.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    if any(_severity(problem) == "error" for problem in problems):
        raise typer.Exit(1)


def _inspect(source: Source, purpose: Purpose, workers: int, state_dir: Path | None) -> Inspection:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Reading labels", total=None)
        inspection = Inspection(source, purpose, state_dir)
        progress.update(bar, description="Decoding", total=len(inspection.dataset.names))
        inspection.decode_all(workers, lambda: progress.advance(bar))
    return inspection


def _severity(problem: Problem) -> str:
    return "error" if problem.is_error else "repaired"


def _as_json(samples: int, classes: dict[str, int], extras: dict[str, int], problems: list[Problem]) -> str:
    listed = [
        {"file": shown(problem.file), "message": problem.message, "severity": _severity(problem)}
        for problem in problems
    ]
    report = {"samples": samples, "boxes": sum(classes.values()), **extras, "classes": classes}
    return json.dumps(report | {"problems": listed}, indent=2)


def _content_lines(inspection: Inspection) -> list[str]:
    sizes = (f"{size_text(size)} ({count:,})" for size, count in inspection.size_counts().most_common())
    lines = [inspection.dataset.summary, f"Sizes: {some(sizes, 5) or 'none'}"]
    if advice := shrinking_advice(inspection.dataset.decoded_sizes):
        lines.append(f"Hint: {advice}")
    if inspection.dataset.sparse.any():
        lines.append("Truth: sparse")
    if inspection.dataset.task == "detection":
        lines.append(f"Boxes: {len(inspection.dataset.boxes.labels):,}")
        lines += [f"Boxes with {extra}: {count:,}" for extra, count in inspection.extra_counts().items()]
        counts = inspection.class_counts()
        lines += [f"{count:>10,}  {name}" for name, count in counts.items() if count]
        if unused := [name for name, count in counts.items() if not count]:
            lines.append(f"Classes without a box: {some(unused)}")
    return lines


def _problem_lines(problems: list[Problem]) -> list[str]:
    """Errors come last, where they are seen."""
    lines = [f"{_severity(problem)}: {problem}" for problem in sorted(problems, key=_severity, reverse=True)]
    errors = sum(_severity(problem) == "error" for problem in problems)
    return [*lines, f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'repair')}"]
