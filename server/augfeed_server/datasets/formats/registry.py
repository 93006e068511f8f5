"""The readers, ours and those that other packages plug in, and which of them fits a dataset."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import entry_points

from augfeed_augment.labels import PLANE_OF
from augfeed_augment.plugins.registry import in_files
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import DatasetError, Fault, quoted
from augfeed_server.datasets.reader import Reader, Request

from . import cvat, kitti_object, unlabelled
from .caffe import caffe_list, lmdb
from .coco import reader as coco
from .pairs import (
    chairs,
    frames,
    hd1k,
    kitti,
    middlebury,
    pair_list,
    sceneflow,
    sintel,
    stereo_folders,
    things_subset,
)
from .planes import cityscapes, folders, lists, ultralytics
from .planes import kitti as kitti_depth
from .planes import voc as voc_semantic
from .tables import csv_boxes, jsonl, parquet, webdataset
from .unrecognised import nothing_found
from .voc import reader as voc
from .yolo import ndjson
from .yolo import reader as yolo

ENTRY_POINT_GROUP = "augfeed.readers"

# What one of these or a plug-in reads, no fallback may take from it.
PREFERRED = (
    *(voc.READER, coco.READER, yolo.READER, caffe_list.READER),
    *(sceneflow.READER, things_subset.READER, kitti.READER, middlebury.READER, sintel.READER),
    *(chairs.READER, frames.READER, pair_list.READER, lmdb.READER),
)
FALLBACK = (
    *(csv_boxes.READER, cvat.READER, kitti_object.READER, jsonl.READER, parquet.READER, webdataset.READER),
    *(ndjson.READER, stereo_folders.READER, hd1k.READER, unlabelled.READER),
)
# Semantic labels and depth. The first that fits is taken, so a published layout comes before plain folders.
PLANES = (
    *(ultralytics.SEMANTIC_READER, ultralytics.DEPTH_READER, lists.SEMANTIC_READER, lists.DEPTH_READER),
    *(voc_semantic.READER, cityscapes.READER, kitti_depth.READER),
    *(folders.SEMANTIC_READER, folders.DEPTH_READER),
)


def plugged_in() -> dict[str, Reader]:
    """By a package's version or a file's source, so that a change rebuilds the indexes."""
    return _installed() | {f"{name} {file.digest}": reader for file, name, reader in in_files(Reader)}


@cache
def _installed() -> dict[str, Reader]:
    readers = {}
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            reader = entry_point.load()
            if not isinstance(reader, Reader):
                raise TypeError(f"{entry_point.value} is not a Reader")
        except Exception as error:  # without it, another reader might take its datasets and misread them
            cause = f"the reader plug-in {entry_point.name} does not load: {error}; mend or uninstall it"
            raise DatasetError(cause) from None
        readers[f"{entry_point.value} {entry_point.dist and entry_point.dist.version}"] = reader
    return readers


def choose_reader(request: Request, format_name: str | None) -> Reader:
    """Plug-ins and the preferred readers go first, so that a new reader changes no dataset's format."""
    established = {reader.name: reader for reader in (*PREFERRED, *plugged_in().values())}
    readers = {reader.name: reader for reader in (*PREFERRED, *FALLBACK, *PLANES)} | established
    if format_name is not None:
        if format_name.lower() not in readers:
            raise DatasetError(f"there is no format {quoted(format_name)}; use one of {', '.join(readers)}")
        return readers[format_name.lower()]
    if webdataset.is_pattern_of_shards(request):
        return webdataset.READER
    plane = _first_fitting(_useful(PLANES, request), request)
    if plane and set(request.tasks) <= PLANE_OF.keys():
        own = [each for each in _useful([*plugged_in().values()], request) if each.recognises(request)]
        return _one_of(own, request) or plane
    chosen = _of_boxes_or_pairs(established.values(), request)
    # Any YAML of names looks like YOLO's, but a broken set of boxes must not become one of masks.
    if plane and (not chosen or not _useful([chosen], request) or _is_only_a_yaml(chosen, request)):
        return plane
    if chosen := chosen or _first_fitting(PLANES, request):
        if plane:
            way = f"--option task={plane.tasks[0]} reads them"
            request.note(request.path, f"{plane.tasks[0]} labels left unused; {way}", Code.UNUSED_FIELD)
        return chosen
    raise nothing_found(request, ", ".join(readers))


def _first_fitting(readers: Sequence[Reader], request: Request) -> Reader | None:
    return next((reader for reader in readers if _recognises_too(reader, request, is_spare=True)), None)


def _is_only_a_yaml(reader: Reader, request: Request) -> bool:
    return reader is yolo.READER and not yolo.has_rows(request)


def _of_boxes_or_pairs(established: Iterable[Reader], request: Request) -> Reader | None:
    fitting = [reader for reader in established if reader.recognises(request)]
    chosen = _one_of(fitting, request)
    if chosen and chosen not in PREFERRED:
        return chosen
    fallbacks = [reader for reader in FALLBACK if _recognises_too(reader, request, is_spare=bool(chosen))]
    rivals = _useful(fallbacks, request)
    if chosen and (not rivals or chosen.confirms(request) or _can_read(chosen, request)):
        for rival in rivals:
            way = f"--format {rival.name} reads them"
            request.note(
                request.path, f"labels of another format left unused: {rival.title}; {way}", Code.UNUSED_FIELD
            )
        return chosen
    return _one_of(fallbacks, request) or next(iter(fitting + fallbacks), None)


def _useful(readers: Sequence[Reader], request: Request) -> list[Reader]:
    return [reader for reader in readers if set(reader.tasks) & set(request.tasks)]


def _one_of(fitting: list[Reader], request: Request) -> Reader | None:
    useful = _useful(fitting, request)
    if len(useful) > 1:
        useful = [reader for reader in useful if reader.confirms(request)] or useful
    if len(useful) > 1:
        names = " or ".join(reader.name for reader in useful)
        raise Fault(request.labels or request.path, f"could be read as {names}; choose with --format")
    return useful[0] if useful else None


def _recognises_too(reader: Reader, request: Request, *, is_spare: bool) -> bool:
    """A file that only a spare reader looks at must not stop the dataset."""
    try:
        return reader.recognises(request)
    except Fault:
        if is_spare:
            return False
        raise


def _can_read(reader: Reader, request: Request) -> bool:
    """A data.yaml makes a folder look like YOLO's, though its boxes may be in a CSV."""
    try:
        return bool(reader.read(request.afresh()).entries)
    except Fault:
        return False
