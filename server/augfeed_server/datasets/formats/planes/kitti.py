"""KITTI's depth benchmark: the drives of data_depth_annotated, with their pictures from the raw data."""

import re
from pathlib import Path

from augfeed_server.datasets.locate.finding import folders_below
from augfeed_server.datasets.locate.splits import pick_split, split_details, split_folder
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Code, Entry, Listing, Reader, Request

from .depth_scales import with_known_scale
from .listing import entry_of

_DRIVE = r"(?P<drive>\d{4}_\d\d_\d\d_drive_\d{4}_sync)"
_CAMERA, _FRAME = r"(?P<camera>image_0\d)", r"(?P<frame>\d{10})"
# The second of each is how the benchmark's selection for validation names its files.
_DEPTHS = (
    re.compile(rf"{_DRIVE}/proj_depth/groundtruth/{_CAMERA}/{_FRAME}\.png$"),
    re.compile(rf"{_DRIVE}_groundtruth_depth_{_FRAME}_{_CAMERA}\.png$"),
)
_IMAGES = (
    re.compile(rf"{_DRIVE}/{_CAMERA}/data/{_FRAME}\.(png|jpg)$"),
    re.compile(rf"{_DRIVE}_image_{_FRAME}_{_CAMERA}\.png$"),
)


def recognises(request: Request) -> bool:
    return any({"proj_depth", "groundtruth_depth"} & {*folder.folders} for folder in request.nearby_labels)


def read(request: Request) -> Listing:
    top = request.labels or request.path
    files = request.disk.files(request.path, ".png", ".jpg")
    forms = [
        (_by_name(request.disk.files(top, ".png"), depth), image)
        for depth, image in zip(_DEPTHS, _IMAGES, strict=True)
    ]
    depths, pattern = next((form for form in forms if form[0]), forms[0])
    images = _by_name(files, pattern)
    if not depths.keys() & images.keys():
        cause = (
            "no frame has both its depth and its picture; put KITTI's raw data beside data_depth_annotated"
        )
        raise Fault(request.path, cause)
    splits = {name: split_folder(folders_below(file, top)) for name, file in depths.items()}
    split = pick_split(request, set(splits.values()))
    entries: list[Entry] = []
    for name in sorted(depths.keys() & images.keys()):
        if splits[name] == split:
            entries.append(entry := entry_of("depth", name, images[name], depths[name]))
            entry.source_id, entry.group = name, name.partition("/")[0]
    # The drives number their frames alike, so the census could not tell another split's by their names.
    others = [name for name in depths if splits[name] != split]
    request.account.other_splits.update({"label file": len(others), "image": len(images.keys() & others)})
    request.passed_over.update(str(own[name]) for name in others for own in (images, depths) if name in own)
    request.passed_over.update(str(file) for file in files if "velodyne_raw" in file.parts)
    request.set_aside.append(top)
    # A drive's first and last five frames have no depth, and nor have the grey cameras.
    rest = [file for name, file in images.items() if name not in depths]
    request.drop(rest, "frames without depth left out", Code.OTHER_IMAGE)
    lacking = [file for name, file in depths.items() if splits[name] == split and name not in images]
    request.drop(lacking, "depth without its picture left unused", Code.OTHER_LABEL_FILE)
    listing = with_known_scale(Listing("depth", entries, label_files=list(depths.values())))
    listing.details = split_details(split)
    return listing


def _by_name(files: list[Path], pattern: re.Pattern[str]) -> dict[str, Path]:
    matches = ((pattern.search(str(file)), file) for file in files)
    return {"/".join(match.group("drive", "camera", "frame")): file for match, file in matches if match}


READER = Reader("kitti-depth", "KITTI's depth", ("depth",), recognises, read)
