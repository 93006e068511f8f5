"""The FlyingThings3D subset: numbered frames without scenes, and negative left disparity."""

import os
from collections.abc import Iterator
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder, stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

from .losses import drop_views
from .passes import pass_prefix, pick_passes

_TRUTH_FOLDERS: dict[Task, str] = {"stereo": "disparity", "flow": "flow"}
_FRAMES_PER_SCENE = 10


def _passes(folder: Folder) -> list[str]:
    return [name for name in ("clean", "final") if f"image_{name}" in folder.folders]


def _homes(request: Request) -> dict[str, Folder]:
    return {folder.path.name: folder for folder in request.nearby if _passes(folder)}


def read(request: Request) -> Listing:
    homes = _homes(request)
    if not homes:
        raise Fault(request.path, "no image_clean or image_final folder found")
    split = pick_split(request, homes)
    home = homes[split]
    offered = [task for task, name in _TRUTH_FOLDERS.items() if name in home.folders]
    if not offered:
        raise Fault(home.path, "holds images, but no disparity or flow folder")
    task = request.pick_task(offered)
    passes = pick_passes(request, _passes(home))
    pairs = _stereo_pairs if task == "stereo" else _flow_pairs
    truth = home.path / _TRUTH_FOLDERS[task]
    entries = [
        pair
        for name in passes
        for pair in pairs(pass_prefix(name, passes), home.path / f"image_{name}", truth, request)
    ]
    scenes = _scene_starts(home.path / "flow", request)
    for pair in entries:
        if (frame := pair.name.rpartition("/")[2]).isdecimal():
            pair.group = str(scenes.get(int(frame), int(frame) // _FRAMES_PER_SCENE * _FRAMES_PER_SCENE))
    if task == "flow":
        _drop_unpaired([home.path / f"image_{name}" for name in passes], entries, request)
    return Listing(task, entries, [*split_details(split), f"{' and '.join(passes)} pass"])


def _scene_starts(flows: Path, request: Request) -> dict[int, int]:
    """The first frame of each frame's scene, as far as flow links them."""
    linked: set[int] = set()  # to the next frame
    for view in ("left", "right"):
        for direction, back in (("future", 0), ("past", 1)):
            frames = map(stem, request.disk.folder(flows / view / f"into_{direction}").with_suffix(".flo"))
            linked.update(int(frame) - back for frame in frames if frame.isdecimal())
    starts: dict[int, int] = {}
    for frame in sorted(linked):
        starts[frame + 1] = starts.setdefault(frame, frame)
    return starts


def _drop_unpaired(passes: list[Path], entries: list[Pair], request: Request) -> None:
    paired = {os.fspath(file or "") for pair in entries for file in (pair.image, pair.second)}
    views = request.options.either("view", "left", "right")
    folders = (request.disk.folder(images / view) for images in passes for view in views)
    frames = (f"{folder.path}/{name}" for folder in folders for name in folder.with_suffix(*IMAGE_SUFFIXES))
    drop_views(request, [frame for frame in frames if frame not in paired], "frames without flow left out")


def _stereo_pairs(prefix: str, images: Path, truth: Path, request: Request) -> Iterator[Pair]:
    right_truths = set(request.disk.folder(truth / "right").files)
    for file in request.disk.folder(images / "left").with_suffix(*IMAGE_SUFFIXES):
        left, right = (truth / view / f"{stem(file)}.pfm" for view in ("left", "right"))
        views = images / "left" / file, images / "right" / file
        yield Pair(prefix + stem(file), *views, left, right if right.name in right_truths else None)


def _flow_pairs(prefix: str, images: Path, truth: Path, request: Request) -> Iterator[Pair]:
    """A scene's last frame has no flow file, which is all that marks where scenes end."""
    for view in request.options.either("view", "left", "right"):
        suffix = next((Path(name).suffix for name in request.disk.folder(images / view).files), ".png")
        for direction in request.options.either("direction", "future", "past"):
            flows = request.disk.folder(truth / view / f"into_{direction}")
            for frame in filter(str.isdecimal, map(stem, flows.with_suffix(".flo"))):
                other = str(int(frame) + (1 if direction == "future" else -1)).zfill(len(frame))
                first, second = (images / view / f"{name}{suffix}" for name in (frame, other))
                yield Pair(f"{prefix}{view}/{direction}/{frame}", first, second, flows.path / f"{frame}.flo")


READER = Reader(
    "things-subset",
    "FlyingThings3D subset",
    ("stereo", "flow"),
    lambda request: bool(_homes(request)),
    read,
    options=("pass", "view", "direction"),
)
