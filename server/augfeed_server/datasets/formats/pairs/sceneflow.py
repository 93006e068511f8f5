"""SceneFlow: FlyingThings3D, Monkaa and Driving, alone or side by side."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Disk, stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.splits import pick_split, split_details, split_folder
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

from .losses import drop_truth, folders_beside
from .passes import pass_prefix, pick_passes

_FRAMES = re.compile(r"(.*?)(?:frames|rgb)_(clean|final)pass(?:_webp)?", re.IGNORECASE)
# Monkaa renders a scene several times, with other cameras and textures.
_VARIANT = re.compile(r"_(augmented\d|camera2|difftex\d?|naked|winter)(?=\w*_x2/$)")
_TRUTH_FOLDERS: dict[Task, str] = {"stereo": "disparity", "flow": "optical_flow"}


@dataclass(frozen=True)
class _Tree:
    """A folder of frames, such as frames_cleanpass."""

    frames: Path
    prefix: str  # archives that are unpacked side by side are named like monkaa__frames_cleanpass
    rendering: str

    def truth(self, task: Task, request: Request) -> Path:
        name = self.prefix + _TRUTH_FOLDERS[task]
        if not request.labels:
            return self.frames.parent / name
        return request.labels / name if request.disk.is_folder(request.labels / name) else request.labels


def _trees(request: Request) -> list[_Tree]:
    trees: dict[tuple[Path, str, str], _Tree] = {}
    for folder in request.nearby:
        if match := _FRAMES.fullmatch(folder.path.name):
            tree = _Tree(folder.path, match[1], match[2].lower())
            trees.setdefault((folder.path.parent, tree.prefix, tree.rendering), tree)  # PNG before WebP
    return list(trees.values())


def read(request: Request) -> Listing:
    trees = _trees(request)
    if not trees:
        raise Fault(request.path, "no frames_cleanpass or frames_finalpass folder found")
    passes = pick_passes(request, {tree.rendering for tree in trees})
    trees = [tree for tree in trees if tree.rendering in passes]
    offered = [t for t in _TRUTH_FOLDERS if any(request.disk.is_folder(x.truth(t, request)) for x in trees)]
    if not offered:
        raise Fault(trees[0].frames.parent, "holds frames, but no disparity or optical_flow folder")
    task = request.pick_task(offered)
    scenes = [(tree, scene) for tree in trees for scene in _scenes(request.disk, tree.frames)]
    split = pick_split(request, {split_folder(scene.parts[:1]) for _, scene in scenes})
    # Monkaa and Driving have no splits, and are trained on with FlyingThings3D's TRAIN.
    taken = (split, "") if split.lower() == "train" else (split,)
    entries: list[Pair] = []
    served = set()
    for tree, scene in scenes:
        if split_folder(scene.parts[:1]) in taken:
            home = tree.frames.parent.parts[len(request.path.parts) :]
            name = "".join(f"{part}/" for part in (*home, tree.prefix.strip("_"), *scene.parts) if part)
            pairs = _stereo_pairs if task == "stereo" else _flow_pairs
            truth = tree.truth(task, request) / scene
            group = _VARIANT.sub("", name)
            for pair in pairs(
                pass_prefix(tree.rendering, passes) + name, tree.frames / scene, truth, request
            ):
                pair.group = group or "scene"
                entries.append(pair)
                served.add(truth)
    roots = sorted({tree.truth(task, request) for tree in trees})
    others = folders_beside(request, roots, served, lambda top: split_folder([top.name]) in taken)
    wanted = (folder for folder in others if _is_wanted(folder.path, task, request))
    drop_truth(request, [folder.path / name for folder in wanted for name in folder.with_suffix(".pfm")])
    return Listing(task, entries, [*split_details(split), f"{' and '.join(passes)} pass"])


def _is_wanted(truths: Path, task: Task, request: Request) -> bool:
    if task == "stereo":
        return truths.name in ("left", "right") and not truths.parent.name.startswith("into_")
    views, directions = request.options.either("view", "left", "right"), _directions(request)
    return truths.name in views and truths.parent.name.removeprefix("into_") in directions


def _directions(request: Request) -> list[str]:
    return request.options.either("direction", "future", "past")


def _scenes(disk: Disk, frames: Path) -> list[Path]:
    holding = (folder.path for folder in disk.walk(frames) if "left" in folder.folders)
    return sorted(path.relative_to(frames) for path in holding)


def _stereo_pairs(name: str, frames: Path, truth: Path, request: Request) -> Iterator[Pair]:
    right_truths = set(request.disk.folder(truth / "right").files)
    for file in request.disk.folder(frames / "left").with_suffix(*IMAGE_SUFFIXES):
        pfm = f"{stem(file)}.pfm"
        right_truth = f"{truth}/right/{pfm}" if pfm in right_truths else None
        views = f"{frames}/left/{file}", f"{frames}/right/{file}"
        yield Pair(name + stem(file), *views, f"{truth}/left/{pfm}", right_truth)


def _flow_pairs(name: str, frames: Path, truth: Path, request: Request) -> Iterator[Pair]:
    for view in request.options.either("view", "left", "right"):
        files = request.disk.folder(frames / view).with_suffix(*IMAGE_SUFFIXES)
        numbered = {int(stem(file)): file for file in files if stem(file).isdecimal()}
        for direction in _directions(request):
            # The frame at a scene's end has a flow file, but no frame to flow to.
            flows = request.disk.folder(truth / f"into_{direction}" / view).with_suffix(".pfm")
            end = flows[-1:] if direction == "future" else flows[:1]
            request.passed_over.update(f"{truth}/into_{direction}/{view}/{file}" for file in end)
            for frame, file in numbered.items():
                if other := numbered.get(frame + (1 if direction == "future" else -1)):
                    pfm = f"OpticalFlowInto{direction.title()}_{stem(file)}_{view[0].upper()}.pfm"
                    yield Pair(
                        f"{name}{view}/{direction}/{stem(file)}",
                        f"{frames}/{view}/{file}",
                        f"{frames}/{view}/{other}",
                        f"{truth}/into_{direction}/{view}/{pfm}",
                    )


READER = Reader(
    "sceneflow",
    "SceneFlow",
    ("stereo", "flow"),
    lambda request: bool(_trees(request)),
    read,
    options=("pass", "view", "direction"),
)
