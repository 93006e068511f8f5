"""Cityscapes as it is downloaded: leftImg8bit beside gtFine or gtCoarse, or each in its archive's folder."""

from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder, stem
from augfeed_server.datasets.entries import Legend
from augfeed_server.datasets.index.mask_values import CITYSCAPES
from augfeed_server.datasets.locate.splits import split_kind
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Reader, Request

from .listing import listing_of

_IMAGES, _TRUTHS = "leftImg8bit", ("gtFine", "gtCoarse")
# By the ending of a mask's name. Cityscapes' scripts make the second, which has the classes' own numbers.
_ENDINGS = {
    "_labelIds.png": Legend(values="cityscapes"),
    "_labelTrainIds.png": Legend(list(CITYSCAPES.values()), is_numbered=True),
}


def _tree(folders: list[Folder], *names: str) -> Path | None:
    return next((folder.path for name in names for folder in folders if folder.path.name == name), None)


def recognises(request: Request) -> bool:
    return bool(_tree(request.nearby, _IMAGES) and _tree(request.nearby_labels, *_TRUTHS))


def read(request: Request) -> Listing:
    pictures, truth = _tree(request.nearby, _IMAGES), _tree(request.nearby_labels, *_TRUTHS)
    if not (pictures and truth):
        raise Fault(
            request.path, f"needs the folders {_IMAGES} and {_TRUTHS[0]}; --labels can name the second"
        )
    files = request.disk.files(truth, ".png")
    ending = next((ending for ending in _ENDINGS if any(file.name.endswith(ending) for file in files)), None)
    if not ending:
        raise Fault(truth, f"no file's name ends in {' or '.join(_ENDINGS)}")
    masks = {file.name.rpartition("_gt")[0]: file for file in files if file.name.endswith(ending)}
    # The test split's masks are placeholders without any class.
    masks = {
        name: file for name, file in masks.items() if split_kind(file.relative_to(truth).parts[0]) != "test"
    }
    trees = (folder.path for folder in request.nearby if folder.path.name in _TRUTHS)
    unused = {file for tree in trees for file in request.disk.files(tree, ".png")} - {*masks.values()}
    request.passed_over.update(map(str, unused))
    images = request.disk.files(pictures, *IMAGE_SUFFIXES)
    pairs = {image: masks.get(stem(image.name).removesuffix(f"_{_IMAGES}")) for image in images}
    listing = listing_of("semantic", pairs, masks.values(), request)
    listing.details, listing.legend = [truth.name, *listing.details], _ENDINGS[ending]
    return listing


READER = Reader("cityscapes", "Cityscapes", ("semantic",), recognises, read)
