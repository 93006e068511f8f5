"""`augfeed check`: reads a whole dataset and reports what it holds and what is wrong with it."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

import typer
from rich.console import Console
from rich.progress import Progress

from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import Phase
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server.datasets import Dataset, Source, Task, printable
from augfeed_server.datasets.account import Books
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.headers import size_text
from augfeed_server.datasets.decode.shrinking import shrinking_advice
from augfeed_server.datasets.inspection import Inspection
from augfeed_server.datasets.locate.splits import split_kind
from augfeed_server.datasets.opening import Purpose
from augfeed_server.datasets.problems import Fault, Problem, counted, some
from augfeed_server.feeds.building import Design, Serving, build_feed
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.means import NO_MEAN
from augfeed_server.feeds.recipe_problems import left_out, load_with_problems
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.storage.private import make_private
from augfeed_server.storage.urls import location, shown
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import default_state_dir, usable_cpus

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
    recipe: Annotated[
        str | None,
        options.option("--recipe", "Also count what this recipe leaves out. " + options.RECIPE_HELP),
    ] = None,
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
    purpose = Purpose(get_args(Task), training=True, classes=tuple(fixed) if fixed else None)
    phase: Phase = "test" if split_kind(split or "") in ("val", "test") else "train"
    loaded, problems = load_with_problems(recipe, phase) if recipe else (None, [])
    try:
        inspection = _inspect(source, _under(loaded, purpose), workers or usable_cpus(), state_dir)
        problems += inspection.problems
        if recipe and loaded and inspection.dataset.names:
            problems += _misfits(recipe, loaded, inspection.dataset, training=phase == "train")
    except Fault as fault:
        inspection, problems = None, [Problem(fault.file, fault.cause, Code.FAULTY_DATASET, refuses=True)]
    if as_json:
        print(_as_json(inspection, problems))
    else:
        contents = [*_content_lines(inspection), *_book_lines(inspection.books)] if inspection else []
        report = "\n".join(map(printable, [*contents, *_problem_lines(problems)]))
        print(report.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    if any(problem.is_error for problem in problems):
        raise typer.Exit(1)


def _under(recipe: Recipe | None, purpose: Purpose) -> Purpose:
    """A recipe says which task is wanted, and a prototxt how to read an LMDB."""
    if recipe is None:
        return purpose
    requirements = requirements_of(recipe)
    return replace(
        purpose,
        tasks=tuple(task for task in purpose.tasks if task in requirements.tasks),
        data_param=recipe.data_param if recipe.HasField("data_param") else None,
        label_map=Path(requirements.label_map).absolute() if requirements.label_map else None,
    )


def _misfits(name: str, recipe: Recipe, dataset: Dataset, *, training: bool) -> list[Problem]:
    data = FeedData("check", dataset, DecodedCache(0), Metrics())
    problems = left_out(name, recipe, data.annotations, training=training)
    try:
        build_feed(data, Design(recipe, training, mean=NO_MEAN), Serving())
    except SetupError as error:  # such as a crop that is larger than some image
        if not any(problem.refuses for problem in problems):
            problems.append(Problem(name, str(error), Code.LEFT_OUT_BY_RECIPE, refuses=True))
    return problems


def _inspect(source: Source, purpose: Purpose, workers: int, state_dir: Path | None) -> Inspection:
    make_private(state_dir or default_state_dir())
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Reading labels", total=None)
        inspection = Inspection(source, purpose, state_dir)
        progress.update(bar, description="Decoding", total=len(inspection.dataset.names))
        inspection.decode_all(workers, lambda: progress.advance(bar))
    return inspection


def _as_json(inspection: Inspection | None, problems: list[Problem]) -> str:
    listed = [
        {
            "file": shown(problem.file),
            "message": shown(problem.message),
            "severity": "error" if problem.is_error else "repaired",
            "code": str(problem.code),
            "outcome": problem.code.outcome,
            "count": problem.amount,
        }
        for problem in problems
    ]
    classes = inspection.class_counts() if inspection and inspection.dataset.task == "detection" else {}
    report = {
        "samples": len(inspection.dataset.names) if inspection else 0,
        "boxes": sum(classes.values()),
        **(inspection.kind_counts() if inspection else {}),
        **({"fields": fields} if inspection and (fields := inspection.field_counts()) else {}),
        "classes": classes,
        **(inspection.planes.report(inspection.dataset) if inspection else {}),
        "account": {f"{unit.replace(' ', '_')}s": own for unit, own in inspection.books.items()}
        if inspection
        else {},
        "problems": listed,
    }
    return json.dumps(report, indent=2)


def _content_lines(inspection: Inspection) -> list[str]:
    sizes = (f"{size_text(size)} ({count:,})" for size, count in inspection.size_counts().most_common())
    lines = [inspection.dataset.summary, f"Sizes: {some(sizes, 5) or 'none'}"]
    if advice := shrinking_advice(inspection.dataset.decoded_sizes):
        lines.append(f"Hint: {advice}")
    if inspection.dataset.sparse.any():
        lines.append("Truth: sparse")
    if inspection.dataset.task == "detection":
        lines.append(f"Boxes: {len(inspection.dataset.boxes.labels):,}")
        lines += [f"Boxes with {kind}: {count:,}" for kind, count in inspection.kind_counts().items()]
        if fields := [f"{name} ({count:,})" for name, count in inspection.field_counts().items()]:
            lines.append(f"Fields: {some(fields, 30)}")
        counts = inspection.class_counts()
        lines += [f"{count:>10,}  {name}" for name, count in counts.items() if count]
        if unused := [name for name, count in counts.items() if not count]:
            lines.append(f"Classes without a box: {some(unused)}")
    return [*lines, *inspection.planes.lines(inspection.dataset)]


def _book_lines(books: Books) -> Iterator[str]:
    for unit, balance in books.items():
        parts = {
            "served": balance["served"],
            "of other splits": balance["other_splits"],
            **balance["dropped"],
        }
        if balance["found"]:
            each = ", ".join(f"{count:,} {what}" for what, count in parts.items() if count)
            yield f"Found {counted(balance['found'], unit)}: {each}"


def _problem_lines(problems: list[Problem]) -> list[str]:
    """Errors come last, where they are seen."""
    outcomes = [("error" if each.is_error else each.code.outcome, each) for each in problems]
    outcomes.sort(key=lambda pair: pair[0] == "error")
    counts = Counter(outcome for outcome, _ in outcomes)
    total = [
        counted(counts.pop("error", 0), "error"),
        *(f"{count:,} {what}" for what, count in counts.items()),
    ]
    return [*(f"{outcome}: {problem} [{problem.code}]" for outcome, problem in outcomes), ", ".join(total)]
