"""Middlebury stereo, of every year, and sets in its layout such as ETH3D."""

from collections import defaultdict
from typing import NamedTuple

from ..disk import IMAGE_SUFFIXES, Folder, stem
from ..problems import Fault
from ..reader import Listing, Pair, Reader, Request
from .splits import pick_split, split_details


class _Naming(NamedTuple):
    left: str
    right: str
    truths: tuple[str, ...]
    right_truths: tuple[str, ...]


# The older scenes also hold other views, im0 and im1 among them, so their namings come first.
_NAMINGS = (
    _Naming("im2", "im6", ("disp2",), ("disp6",)),
    _Naming("view1", "view5", ("disp1",), ("disp5",)),
    _Naming("im0", "im1", ("disp0GT", "disp0"), ("disp1GT", "disp1")),
)


def _files(folder: Folder) -> dict[str, str]:
    """By stem. A PFM wins over a picture of it."""
    return {stem(name): name for name in (*folder.with_suffix(*IMAGE_SUFFIXES), *folder.with_suffix(".pfm"))}


def _naming(folder: Folder) -> _Naming | None:
    # Without the bound, a detection set's im0.jpg, im1.jpg, ... would pass for a scene.
    files = _files(folder) if len(folder.files) < 40 and not folder.with_suffix(".jpg", ".xml") else {}
    return next((naming for naming in _NAMINGS if naming.left in files and naming.right in files), None)


def read(request: Request) -> Listing:
    groups = defaultdict(list)
    for folder in filter(_naming, request.disk.walk(request.path)):
        above = folder.path.parent.name
        groups[above if above.startswith(("training", "test")) else ""].append(folder)
    # MiddEval3's splits are named like trainingQ, and only the training ones have truth.
    trained = [name for name in groups if name.startswith("training")]
    split = pick_split(request, trained if trained and request.split is None else groups)
    entries = [_pair(scene, request) for scene in groups[split]]
    if not split.startswith("test"):
        if entries and not any(entry.truth for entry in entries):
            raise Fault(groups[split][0].path, "holds two views, but no disparity such as disp0GT.pfm")
        for entry in entries:
            if not entry.truth:
                request.note(entry.image, "scene without disparity left out")
        entries = [entry for entry in entries if entry.truth]
    return Listing("stereo", entries, split_details(split))


def _pair(scene: Folder, request: Request) -> Pair:
    naming = _naming(scene)
    assert naming
    below = scene.path.relative_to(request.path)
    home = request.disk.folder(request.labels / below) if request.labels else scene
    views, files = _files(scene), _files(home)
    truth, right_truth = (
        next((home.path / files[name] for name in names if name in files), None)
        for names in (naming.truths, naming.right_truths)
    )
    left, right = scene.path / views[naming.left], scene.path / views[naming.right]
    if request.options.choice("truth") == "noc":
        return Pair(scene.path.name, left, right, truth, mask=home.path / "mask0nocc.png")
    return Pair(scene.path.name, left, right, truth, right_truth)


READER = Reader(
    "middlebury",
    "Middlebury",
    ("stereo",),
    lambda request: any(map(_naming, request.nearby)),
    read,
    options=("truth",),
)
