"""FlyingChairs, as released (00001_img1.ppm) and as FlowNet's examples name it (0000000-img0.ppm)."""

import re
from pathlib import Path

from augfeed_server.datasets.disk import Folder
from augfeed_server.datasets.formats.caffe.selection import read_preselection
from augfeed_server.datasets.locate.splits import in_chosen_split, pick_split, split_details
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

_FILE = re.compile(r"(\d+)(?:(_)(?:img[12]\.\w+|flow\.flo)|-(?:img[01]\.\w+|gt\.flo))")
_ONES_AND_TWOS = re.compile(rb"\W*+([12](\.0*+(e\+0+)?)?[\s,;]++)++([12][.0e+]*)?")
_SPLITS = {"train": 1, "val": 2}


def _homes(request: Request) -> list[Folder]:
    return [folder for folder in request.nearby if any(map(_FILE.fullmatch, folder.with_suffix(".flo")[:5]))]


def read(request: Request) -> Listing:
    homes = _homes(request)
    entries = [pair for home in homes for pair in _pairs(home)]
    file = _split_file(request, homes)
    if file is None:
        firsts = {Path(pair.image): pair for pair in entries}
        split, chosen = in_chosen_split(request, firsts, request.path)
        aside = {*request.set_aside}
        request.set_aside += (pair.truth for first, pair in firsts.items() if first in aside and pair.truth)
        return Listing("flow", [firsts[first] for first in chosen], split_details(split) or ["no split file"])
    if file == Path(request.data_param.preselection_file).absolute() and request.split is None:
        label = request.data_param.preselection_label
        details = [f"label {label} of {file.name}"]
    else:
        split = pick_split(request, _SPLITS)
        label, details = _SPLITS[split], split_details(f"{split} of {file.name}")
    labels = read_preselection(request.disk, file, len(entries))
    others = (pair for pair, its in zip(entries, labels, strict=True) if its != label)
    request.set_aside += (pair.truth for pair in others if pair.truth)
    return Listing("flow", [pair for pair, its in zip(entries, labels, strict=True) if its == label], details)


def _pairs(home: Folder) -> list[Pair]:
    """Any one of a pair's files makes it a sample, so that a missing one is reported."""
    numbers = {match[1]: bool(match[2]) for match in map(_FILE.fullmatch, home.files) if match}
    suffix = ".ppm" if home.with_suffix(".ppm") else ".png"
    released = (f"_img1{suffix}", f"_img2{suffix}", "_flow.flo")
    examples = (f"-img0{suffix}", f"-img1{suffix}", "-gt.flo")
    pairs = []
    for number, is_released in numbers.items():
        first, second, truth = (
            f"{home.path}/{number}{end}" for end in (released if is_released else examples)
        )
        pairs.append(Pair(number, first, second, truth))
    return pairs


def _split_file(request: Request, homes: list[Folder]) -> Path | None:
    if request.labels:
        return request.labels
    preselection = request.data_param.preselection_file
    if preselection and request.disk.is_file(file := Path(preselection).absolute()):
        return file
    places = [place for home in homes for place in (home.path, home.path.parent)] + [request.path]
    folders = [request.disk.folder(place) for place in dict.fromkeys(places)]
    if named := [
        f.path / name
        for f in folders
        for name in f.with_suffix("train_val.txt", "split.list", "chairs_split.txt")
    ]:
        return named[0]
    # RAFT calls it chairs_split.txt, and others have their own names.
    others = [f.path / name for f in folders for name in f.with_suffix(".txt", ".list", ".csv")[:20]]
    others += (f.path / name for f in request.nearby for name in f.with_suffix(".txt")[:20])
    others.append(request.path.parent / "chairs_split.txt")
    heads = (request.disk.head(file).replace(b"\0", b"") for file in others)
    found = [file for file, head in zip(others, heads, strict=True) if _ONES_AND_TWOS.fullmatch(head)]
    if len({tuple(request.disk.text(file).split()) for file in found}) > 1:
        raise Fault(request.path, f"choose the split file with --labels: {some(map(str, found), 4)}")
    return found[0] if found else None


READER = Reader("chairs", "FlyingChairs", ("flow",), lambda request: bool(_homes(request)), read)
