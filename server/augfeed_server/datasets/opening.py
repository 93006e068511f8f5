"""From sources to a dataset: recognise, read, index or load, refuse what is wrong, and join."""

import gc
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_server.datasets.formats.registry import choose_reader, plugged_in
from augfeed_server.datasets.index.building import build_index
from augfeed_server.datasets.index.census import take_census
from augfeed_server.datasets.index.classes import fixed_classes, read_label_map
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.index.storing import index_path, load_index, save_index
from augfeed_server.datasets.locate.training_split import TrainingSplit, note_shared_samples
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.spans import NO_SPAN, ByteRanges
from augfeed_server.storage.tree import Tree

from . import options
from .account import Account
from .codes import Code
from .dataset import Dataset
from .disk import Disk
from .entries import Task
from .options import Source
from .problems import DatasetError, Fault, Problem, counted, summarise
from .reader import Request

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Purpose:
    """What a feed wants of all its sources."""

    tasks: tuple[Task, ...]
    training: bool
    classes: tuple[str, ...] | None = None
    data_param: DataParameter | None = None
    label_map: Path | None = None
    knows_training: bool = False
    kinds: tuple[str, ...] = ()  # of label, beside boxes


def open_dataset(
    sources: Sequence[Source],
    *,
    tasks: Collection[Task],
    training: bool,
    state_dir: Path,
    classes: Sequence[str] | None = None,
    data_param: DataParameter | None = None,
    label_map: Path | None = None,
    knows_training: bool = False,
    disk_cache: DiskCache | None = None,
) -> Dataset:
    """Joins the sources into one dataset, or raises DatasetError.

    `tasks` is what the recipe can use, and `training` picks the split where a source names none.
    `classes` fixes the class list, without the background. `data_param` and `label_map` are a prototxt's.
    A caller that `knows_training` compares the samples with those itself, and needs no warning that guesses.
    """
    if not sources:
        raise DatasetError("no dataset was given")
    fixed = None if classes is None else tuple(classes)
    purpose = Purpose(
        tuple(sorted(tasks)), training, fixed, data_param, label_map and label_map.absolute(), knows_training
    )
    indexes = [_servable(source, purpose, state_dir) for source in sources]
    pairs = zip(indexes, sources, strict=True)
    return Dataset(indexes, [partial(_with_kinds, *pair, purpose, state_dir) for pair in pairs], disk_cache)


def _servable(source: Source, purpose: Purpose, state_dir: Path, said: Collection[Problem] = ()) -> Index:
    disk = Disk(state_dir)
    index = disk.reads.watch(source.path, partial(_stored_or_built, source, purpose, state_dir, disk))
    _refuse_unless_servable(index, source)
    for summary in summarise(problem for problem in index.problems if problem not in said):
        logger.warning("%s", summary)
    return index


def _with_kinds(
    served: Index, source: Source, purpose: Purpose, state_dir: Path, kinds: tuple[str, ...]
) -> Index:
    """An index of its own, so that feeds whose jobs never ask spend neither time nor memory on it."""
    index = _servable(source, replace(purpose, kinds=kinds), state_dir, set(served.problems))
    ours, theirs = ([each.names.data, *vars(each.boxes).values()] for each in (served, index))
    if set(kinds) & set(served.kinds) - set(index.kinds) or not all(map(np.array_equal, ours, theirs)):
        cause = f"its labels have changed since it was opened; restart to serve its {' and '.join(kinds)}"
        raise Fault(source.path, cause)
    return index


def _stored_or_built(source: Source, purpose: Purpose, state_dir: Path, disk: Disk) -> Index:
    # Relative paths, also those inside options and data_param, depend on the working directory.
    path = index_path(state_dir, (Path.cwd(), source, purpose, version("augfeed"), sorted(plugged_in())))
    if index := load_index(path, disk):
        return index
    index = index_source(source, purpose, disk)
    if disk.dependable and not state_dir.resolve().is_relative_to(source.path.resolve()):
        save_index(path, index, disk)
    return index


def index_source(source: Source, purpose: Purpose, disk: Disk) -> Index:
    """Reads a source afresh. Faults of single samples are not raised, but listed in the index."""
    with _collector_paused():  # the listing is gone by its end, so there is little to search then
        try:
            index = _index(source, purpose, _request(source, purpose, disk))
        finally:
            if disk.tree.failure:  # a parser may have taken it for a damaged file
                raise DatasetError(str(disk.tree.failure))
        return index if index.database or disk.tree.is_all_local() else _with_spans(index, disk.tree)


def _with_spans(index: Index, tree: Tree) -> Index:
    """A file of unknown length is one that could not be used, and is never fetched."""
    files = zip(index.files, index.file_lengths.tolist(), strict=True)
    spans = (tree.span(file) if length and not tree.is_local(file) else NO_SPAN for file, length in files)
    return replace(index, spans=ByteRanges.of(spans))


def _index(source: Source, purpose: Purpose, request: Request) -> Index:
    reader = choose_reader(request, source.format)
    _require_task(request, reader.title, reader.tasks)
    training_split = TrainingSplit(reader, request)
    request.training_split = lambda: training_split.listing
    listing = reader.read(request)
    _require_task(request, reader.title, [listing.task])
    known = {*options.COMMON, *options.OF_TASK[listing.task], *reader.options}
    request.options.allow_only(known, reader.title)
    if not listing.entries:
        raise Fault(source.path, f"no {reader.title} samples found")
    include = source.include and source.include.absolute()
    take_census(reader, listing, request)
    training = training_split.listing or (listing if training_split.is_served else None)
    if training and training.task != listing.task:
        training = None
    if training and not include:
        note_shared_samples(listing, training, request, by_path=not purpose.knows_training)
    return build_index(reader.title, listing, training, request, include)


def _request(source: Source, purpose: Purpose, disk: Disk) -> Request:
    path, labels = disk.enter(source.path), source.labels and disk.enter(source.labels)
    chosen = options.Options(source.options)
    label_map = chosen.path("label_map") or purpose.label_map
    account = Account(chosen.accepted())
    # Caffe's data layer never opens this file, so working prototxts often name one that is gone.
    if label_map and label_map == purpose.label_map and not disk.is_file(label_map):
        message = "the recipe's label map does not exist and is not used"
        account.add(Problem(str(label_map), message, Code.UNUSED_SETTING))
        label_map = None
    if labels and labels.suffix.lower() == ".prototxt":
        label_map, labels = labels, None
    tasks = [task for task in purpose.tasks if chosen.choice("task") in ("auto", task)]
    if not tasks:
        needed = " or ".join(purpose.tasks)
        raise DatasetError(f"option task is {chosen.choice('task')}, but the recipe needs {needed}")
    return Request(
        path=path,
        labels=labels,
        split=source.split,
        training=purpose.training,
        tasks=tasks,
        options=chosen,
        classes=None if purpose.classes is None else fixed_classes(purpose.classes),
        label_map=read_label_map(disk, label_map) if label_map and "detection" in tasks else None,
        data_param=purpose.data_param or DataParameter(),
        disk=disk,
        account=account,
        kinds=purpose.kinds,
        has_include=source.include is not None,
        class_names=[str(name).strip() for name in purpose.classes or ()],
    )


def _require_task(request: Request, title: str, offered: Sequence[Task]) -> None:
    if not set(offered) & set(request.tasks):
        found, needed = " and ".join(offered), " or ".join(request.tasks)
        raise Fault(request.path, f"holds {found} data ({title}), but the recipe needs {needed}")


def _refuse_unless_servable(index: Index, source: Source) -> None:
    if errors := [problem for problem in index.problems if problem.refuses]:
        others = f" ({counted(len(errors) - 1, 'more error')}; augfeed check lists all)" if errors[1:] else ""
        raise DatasetError(f"{errors[0]}{others}")
    if len(index.unreadable) == len(index.names):
        cause = index.unreadable.get(0) or index.problems[-1]
        raise Fault(source.path, f"no sample can be used; for one, {cause}")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of containers and no cycles; the collector would search them over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
