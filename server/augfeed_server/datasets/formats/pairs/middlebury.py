"""Middlebury stereo, of every year, and sets in its layout such as ETH3D."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder, stem
from augfeed_server.datasets.locate.splits import pick_split, split_details, split_kind
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Listing, Pair, Reader, Request

from .losses import drop_truth, drop_views

# What a scene's name ends in for another calibration, exposure or lighting, and for ETH3D's other frames.
_VARIANT = re.compile(r"(-(im)?perfect|(?<=[a-z\d])[ELP]|_\d+[ls])$")
# Middlebury publishes these scenes of 2005 and 2014 among the others, but withholds their disparity.
_WITHHELD = re.compile(
    "Computer|Drumsticks|Dwarves|Australia|Bicycle2|Classroom2|Crusade|Djembe|Hoops|Livingroom|Newkuba|"
    "Plants|Staircase"
)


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


def _kind(folder: str) -> str | None:
    """MiddEval3's splits are named like trainingQ, and ETH3D's like two_view_training."""
    name = folder.lower()
    return "train" if name.startswith("training") else "test" if name.startswith("test") else split_kind(name)


def read(request: Request) -> Listing:
    groups = defaultdict(list)
    for folder in filter(_naming, request.disk.walk(request.path)):
        above = folder.path.parent.name
        groups[above if _kind(above) else ""].append(folder)
    # Only the test splits have no truth.
    trained = [name for name in groups if name and _kind(name) != "test"]
    split = pick_split(request, trained if trained and request.split is None else groups, _natural(request))
    outside = [scene.path for scene in groups.get("", ()) if split]
    request.drop(outside, "scene outside the splits' folders left out", Code.OTHER_IMAGE)
    elsewhere = cache(partial(_truth_folders, request))
    entries = [_pair(scene, _truth_home(scene, elsewhere, request), request) for scene in groups[split]]
    if _kind(split) != "test":
        if entries and not any(entry.truth for entry in entries):
            cause = "holds two views, but no disparity such as disp0GT.pfm; --labels says where that is"
            raise Fault(groups[split][0].path, cause)
        _drop_scenes(entries, request)
        names = {scene.path.name for scenes in groups.values() for scene in scenes}
        is_apart = any(
            entry.truth and Path(entry.truth).parent != Path(entry.image).parent for entry in entries
        )
        homes = elsewhere() if is_apart else filter(_has_truth, request.disk.walk(request.path))
        _drop_truth([home for home in homes if home.path.name not in names], split, request)
        entries = [entry for entry in entries if entry.truth]
    return Listing("stereo", entries, split_details(split), sparse=True)


def _drop_scenes(entries: list[Pair], request: Request) -> None:
    """A folder within a served scene holds its views in another light, and has lost nothing."""
    served = {Path(entry.image).parent for entry in entries if entry.truth}
    lost, others = list[Path](), list[Path]()
    for entry in entries:
        if not entry.truth:
            above = Path(entry.image).parents
            is_withheld = any(_WITHHELD.fullmatch(_scene_name(folder)) for folder in above[:3])
            (lost if served.isdisjoint(above) and not is_withheld else others).append(Path(entry.image))
    drop_views(request, lost, "scene without disparity left out")
    request.drop(others, "scene without disparity left out", Code.OTHER_IMAGE)


def _drop_truth(homes: list[Folder], split: str, request: Request) -> None:
    own = (
        home for home in homes if not _kind(home.path.parent.name) or home.path.parent.name.startswith(split)
    )
    truths = {name for naming in _NAMINGS for name in (*naming.truths, *naming.right_truths)}
    drop_truth(
        request, [home.path / file for home in own for name, file in _files(home).items() if name in truths]
    )


def _scene_name(folder: Path) -> str:
    return _VARIANT.sub("", folder.name)


def _natural(request: Request) -> tuple[str, ...]:
    return ("train",) if request.training else ("val", "train")


def _has_truth(folder: Folder) -> bool:
    return len(folder.files) < 40 and any(name in _files(folder) for each in _NAMINGS for name in each.truths)


def _truth_folders(request: Request) -> list[Folder]:
    """Those with disparity and no views. An archive of truth is often unpacked into a folder of its own."""
    roots = [request.labels] if request.labels else [request.path, Path(f"{request.path}_gt")]
    folders = (folder for root in roots for folder in request.disk.walk(root))
    return [folder for folder in folders if _has_truth(folder) and not _naming(folder)]


def _truth_home(scene: Folder, elsewhere: Callable[[], list[Folder]], request: Request) -> Folder:
    home = (
        request.disk.folder(request.labels / scene.path.relative_to(request.path))
        if request.labels
        else scene
    )
    if _has_truth(home):
        return home
    above = scene.path.parent.name
    fitting = [folder for folder in elsewhere() if folder.path.name == scene.path.name]
    # The truth of trainingH is not that of trainingQ.
    fitting = [
        f
        for f in fitting
        if not (_kind(above) and _kind(f.path.parent.name)) or f.path.parent.name.startswith(above)
    ]
    if fitting[1:]:
        raise Fault(
            scene.path, f"choose its disparity with --labels: {some((str(f.path) for f in fitting), 3)}"
        )
    return fitting[0] if fitting else home


def _pair(scene: Folder, home: Folder, request: Request) -> Pair:
    naming = _naming(scene)
    assert naming
    views, files = _files(scene), _files(home)
    truth, right_truth = (
        next((home.path / files[name] for name in names if name in files), None)
        for names in (naming.truths, naming.right_truths)
    )
    left, right = scene.path / views[naming.left], scene.path / views[naming.right]
    pair = Pair(scene.path.name, left, right, truth, right_truth, group=_scene_name(scene.path))
    if request.options.choice("truth") == "noc":
        pair.right_truth, pair.mask = None, home.path / "mask0nocc.png"
    # Some scenes have the disparity of further views, or have it in two formats.
    request.passed_over.update(f"{home.path}/{name}" for name in home.files if name.startswith("disp"))
    return pair


READER = Reader(
    "middlebury",
    "Middlebury",
    ("stereo",),
    lambda request: any(map(_naming, request.nearby)),
    read,
    options=("truth",),
)
