"""Three folders side by side, such as left/, right/ and disparity/, whose files share their names.

Other words in their names say which go together, as in DrivingStereo's train-left-image, train-right-image
and train-disparity-map.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder
from augfeed_server.datasets.locate.finding import folders_below, sample_name
from augfeed_server.datasets.locate.splits import (
    in_chosen_split,
    pick_split,
    split_details,
    split_folder,
    split_kind,
)
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Entry, Faulty, Listing, Pair, Reader, Request

from .losses import drop_truth
from .sequences import group_by_folder

_WORD = re.compile(r"(?i:left|right|ground[-_ ]?truth)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_TRUTH = re.compile(r"disp(arity|arities|s)?(maps?)?|gt|ground.*truth")
_NO_DISPARITY = {"right", "depth", "flow", "mask", "masks", "seg", "semantic", "normal", "change", "vis"}
_SAYS_NOTHING = re.compile(r"images?|imgs?|rgb|maps?|views?|cam(era)?|colou?r")
_ROLE = re.compile(r"left|right|disp(arity)?|gt|l|r", re.IGNORECASE)
_EXACT_SUFFIXES = (".pfm", ".npy", ".exr", ".tif", ".tiff")
_FULL_SIZE_SCALE = 128  # DrivingStereo's, where its half size has KITTI's 256

Key = tuple[str, ...]


class _Home(NamedTuple):
    left: Path
    right: Path
    truths: list[Path]
    words: Key


def _meaning(folder: str) -> tuple[str, Key]:
    """left, right, truth or "", and the other words of a folder's name."""
    words = [word for word in map(str.lower, _WORD.findall(folder)) if not _SAYS_NOTHING.fullmatch(word)]
    others = tuple(word for word in words if word not in ("left", "right") and not _TRUTH.fullmatch(word))
    if any(map(_TRUTH.fullmatch, words)):
        return "truth" if _NO_DISPARITY.isdisjoint(words) else "", others
    return next((side for side in ("left", "right") if side in words), ""), others


def _homes_in(folder: Folder, request: Request) -> list[_Home]:
    roles: dict[str, dict[Path, Key]] = defaultdict(dict)
    for name in folder.folders:
        role, words = _meaning(name)
        roles[role][folder.path / name] = words
    homes = []
    for left, words in roles["left"].items():
        right = next((path for path, its in roles["right"].items() if its == words), None)
        truths = [path for path, its in roles["truth"].items() if its == words]
        truths = truths or [path for path, its in roles["truth"].items() if its not in roles["left"].values()]
        if request.labels and request.disk.is_folder(request.labels):
            truths = [request.labels]
        if right and truths:
            homes.append(_Home(left, right, truths, words))
    return homes


def read(request: Request) -> Listing:
    groups = defaultdict(list)
    for folder in request.disk.walk(request.path):
        for home in _homes_in(folder, request):
            groups[split_folder([*folders_below(home.left, request.path), *home.words])].append(home)
    if not groups:
        raise Fault(request.path, "no folders such as left, right and disparity found side by side")
    is_sorted = list(groups) != [""]
    split = pick_split(request, groups) if is_sorted else ""
    outside = (home.left for home in groups.get("", ()) if split)
    views = [file for folder in outside for file in request.disk.files(folder, *IMAGE_SUFFIXES)]
    request.drop(views, "views outside the splits' folders left out", Code.OTHER_IMAGE)
    homes = groups[split]
    if request.labels and homes[1:]:
        lefts = some((str(home.left) for home in homes), 3)
        raise Fault(request.path, f"--labels can hold the disparity of only one of {lefts}")
    unused: list[Path] = []
    entries = [pair for home in homes for pair in _pairs(home, request, unused)]
    if not is_sorted:  # its splits may lie within the three folders, or in lists
        by_left = {_left_of(entry): entry for entry in entries}
        split, chosen = in_chosen_split(request, by_left, request.path)
        entries, aside = [by_left[left] for left in chosen], {*request.set_aside}
        others = (entry for left, entry in by_left.items() if left in aside and isinstance(entry, Pair))
        request.set_aside += [pair.truth for pair in others if pair.truth]
    kinds = (None, split_kind(split))
    drop_truth(
        request, [f for f in unused if split_kind(split_folder(folders_below(f, request.path))) in kinds]
    )
    if all("disparity-map" in home.truths[0].name for home in homes):  # DrivingStereo's name for it
        request.guesses["truth_scale"] = "KITTI"
    listing = _of_one_size(entries, split, request)
    group_by_folder(listing.entries)
    return listing


def _of_one_size(entries: list[Entry], split: str, request: Request) -> Listing:
    """DrivingStereo has some scenes in two sizes, whose disparity has different scales."""
    others = [entry for entry in entries if "full-size" not in "/".join(_left_of(entry).parts[-4:-1])]
    if not others and entries:
        details = [*split_details(split), f"full size, disparity in steps of 1/{_FULL_SIZE_SCALE}"]
        return Listing("stereo", entries, details, disparity_scale=_FULL_SIZE_SCALE)
    full_size = sorted({*map(_left_of, entries)} - {*map(_left_of, others)})
    request.drop(full_size, "full-size views left out for the others", Code.OTHER_IMAGE)
    return Listing("stereo", others, split_details(split))


def _left_of(entry: Entry) -> Path:
    return Path(entry.fault.file if isinstance(entry, Faulty) else entry.image)


def _pairs(home: _Home, request: Request, unused: list[Path]) -> list[Entry]:
    """Adds the disparity that has no left view to `unused`."""
    if home.truths[1:]:
        raise Fault(home.left.parent, f"choose the disparity with --labels: {some(map(str, home.truths))}")
    lefts, rights, truths = (_by_key(folder, request) for folder in (home.left, home.right, *home.truths))
    entries: list[Entry] = []
    for key, (left, *namesakes) in lefts.items():
        name = sample_name(home.left.parent / left.relative_to(home.left), request.path)
        right, truth = rights.pop(key, []), truths.pop(key, [])
        if truth[1:]:
            request.passed_over.update(map(str, truth))
        truth = [file for file in truth if file.suffix.lower() in _EXACT_SUFFIXES] or truth  # not its picture
        if not namesakes and len(right) == len(truth) == 1:
            entries.append(Pair(name, left, right[0], truth[0]))
        elif right and truth:
            fitting = some(map(str, [left, *namesakes, *right, *truth]), 5)
            fault = Fault(left, f"too many files fit one sample: {fitting}")
            entries.append(Faulty(name, fault, files=[left, *truth]))
        else:
            lacking = home.truths[0] if right else home.right
            entries.append(
                Faulty(name, Fault(left, f"no file of its name under {lacking}"), files=[left, *truth])
            )
    unused += (file for file, *_ in truths.values())
    return entries


def _by_key(folder: Path, request: Request) -> dict[Key, list[Path]]:
    """left_007.png, right_007.png and 007_disp.pfm have one key. So do the folders named for their role."""
    files = defaultdict(list)
    for file in request.disk.files(folder, *IMAGE_SUFFIXES, *_EXACT_SUFFIXES):
        meanings = ((_meaning(name), name) for name in folders_below(file, folder))
        above = ["-".join(words) if role else name for (role, words), name in meanings]
        own = "-".join(word for word in re.split(r"[-_ ]", file.stem) if not _ROLE.fullmatch(word))
        files[*filter(None, above), own].append(file)
    return files


READER = Reader(
    "stereo-folders",
    "stereo folders",
    ("stereo",),
    lambda request: any(_homes_in(folder, request) for folder in request.nearby),
    read,
    confirms=lambda request: False,  # SceneFlow and its subset have a left and a right too
)
