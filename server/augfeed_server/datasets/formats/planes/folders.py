"""Pictures beside their masks or their depth, in parallel folders or in one. ADE20K and NYU are such."""

from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.formats.pairs.sequences import group_by_folder
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Annotated, Listing, Reader, Request

from .depth_scales import with_known_scale
from .legends import find_legend
from .listing import LOSSY_SUFFIXES, listing_of
from .pairing import Words, pair_files

_ANY_LABELS = "labels?|annotations?|anns?|annot|gt|ground[-_ ]?truths?|targets?"
_DEPTH = "(?:sync_)?depths?(?:maps?)?"
_MASKS = Words(f"masks?|seg(?:s|masks?|maps?|mentations?)?|semantics?|trimaps?|{_ANY_LABELS}")
_DEPTHS, _ANY_DEPTHS = Words(_DEPTH), Words(f"{_DEPTH}|{_ANY_LABELS}")
_ARRAY_SUFFIXES = (".npy", ".pfm", ".tif", ".tiff")


def _words(task: Task, request: Request) -> Words:
    """A folder that is only called labels holds masks, unless nothing but depth will do."""
    if task == "semantic":
        return _MASKS
    return _ANY_DEPTHS if list(request.tasks) == ["depth"] else _DEPTHS


def recognises(task: Task, request: Request) -> bool:
    elsewhere = request.nearby_labels if request.labels else []
    if request.labels and {"semantic", "depth"} <= set(request.tasks):  # only the folder's name can tell
        named = "depth" if _DEPTHS.of_labels.search(request.labels.name.lower()) else "semantic"
        if named != task:
            return False
    folders = request.nearby
    if list(request.tasks) == [task]:  # no other reader will take it, so a deeper look is worth its time
        folders = list(islice(request.disk.walk(request.path), limits.RECOGNITION_FOLDERS))
    return any(pair_files(folders, request.path, _words(task, request), elsewhere).labels_of.values())


def read(task: Task, request: Request) -> Listing:
    disk, what = request.disk, "masks" if task == "semantic" else "depth"
    elsewhere = list(disk.walk(request.labels)) if request.labels else []
    found = pair_files(list(disk.walk(request.path)), request.path, _words(task, request), elsewhere)
    pairs = {image: _only(image, labels, task) for image, labels in found.labels_of.items()}
    takers = Counter(filter(None, pairs.values()))
    if not takers:
        cause = f"no picture has a file of its name in a folder such as {what}; --labels says where they are"
        raise Fault(request.path, cause)
    if shared := next((label for label, count in takers.items() if count > 1), None):
        images = some((str(image) for image, label in pairs.items() if label == shared), 3)
        raise Fault(
            shared, f"fits several pictures, so give their folder, and this one as --labels: {images}"
        )
    listing = listing_of(task, pairs, found.label_files, request)
    if task == "semantic":
        served = [Path(entry.label_file) for entry in listing.entries[:1] if isinstance(entry, Annotated)]
        listing.legend = find_legend(request, served)
        return listing
    group_by_folder(listing.entries)
    return with_known_scale(listing)


def _only(image: Path, labels: list[Path], task: Task) -> Path | None:
    """Beside exact values, a JPEG is only a picture of them. So is a PNG beside an array of depth."""
    if len({label.parent for label in labels}) == 1:
        arrays = [label for label in labels if task == "depth" and label.suffix.lower() in _ARRAY_SUFFIXES]
        labels = arrays or [label for label in labels if label.suffix.lower() not in LOSSY_SUFFIXES] or labels
    if labels[1:]:
        cause = f"several files fit it; remove one, or choose with --labels: {some(map(str, labels), 3)}"
        raise Fault(image, cause)
    return labels[0] if labels else None


def _reader(task: Task, title: str) -> Reader:
    return Reader(f"{task}-folders", title, (task,), partial(recognises, task), partial(read, task))


SEMANTIC_READER, DEPTH_READER = _reader("semantic", "mask folders"), _reader("depth", "depth folders")
