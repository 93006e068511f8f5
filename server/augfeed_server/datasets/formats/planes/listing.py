"""What the readers of semantic labels and of depth share: from pairs of files to a listing."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.finding import folders_below, sample_name
from augfeed_server.datasets.locate.splits import in_chosen_split, split_details, split_folder, split_kind
from augfeed_server.datasets.reader import Annotated, Listing, Request

SUFFIXES = (*IMAGE_SUFFIXES, ".npy", ".pfm")
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif")


def entry_of(task: Task, name: str, image: Path, label: Path | None) -> Annotated:
    labels: dict[str, Path] = {task: label} if label else {}
    return Annotated(name, image, [], label or image, stem(image.name), labels=labels)


def listing_of(
    task: Task, pairs: Mapping[Path, Path | None], label_files: Iterable[Path], request: Request
) -> Listing:
    """Takes the split that is asked for. `pairs` has every image, with its label file if it has one.

    An image without one is left to the census, unless the user names a split that has no labels at all.
    """
    root, images = request.root, [image for image, label in pairs.items() if label]
    if request.split and (wanted := split_kind(request.split)):
        own = [image for image in pairs if split_kind(split_folder(folders_below(image, root))) == wanted]
        images += [] if any(map(pairs.get, own)) else own
    split, images = in_chosen_split(request, images, root)
    aside = set(request.set_aside)
    request.set_aside += [label for image, label in pairs.items() if label and image in aside]
    entries = [
        entry_of(task, sample_name(image, root).removeprefix("images/"), image, pairs[image])
        for image in images
    ]
    return Listing(task, entries, split_details(split), label_files=list(label_files))
