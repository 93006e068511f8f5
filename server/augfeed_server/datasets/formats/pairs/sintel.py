"""MPI Sintel, flow and stereo."""

from collections.abc import Iterator
from pathlib import Path

from augfeed_server.datasets.disk import Folder, stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

from .losses import drop_truth, folders_beside
from .passes import pass_prefix, pick_passes

_VIEW_SUFFIX: dict[Task, str] = {"stereo": "_left", "flow": ""}


def _passes(home: Folder, task: Task, request: Request) -> list[str]:
    def has_frames(folder: Path) -> bool:
        scenes = request.disk.folder(folder).folders[:1]
        return any(_frames(request, folder / scene) for scene in scenes)

    names = (name for name in ("clean", "final") if name + _VIEW_SUFFIX[task] in home.folders)
    return [name for name in names if has_frames(home.path / (name + _VIEW_SUFFIX[task]))]


def _frames(request: Request, scene: Path) -> dict[int, str]:
    files = request.disk.folder(scene).with_suffix(".png")
    return {
        int(stem(file)[6:]): file for file in files if file[:6] == "frame_" and stem(file)[6:].isdecimal()
    }


def _homes(request: Request, task: Task) -> dict[str, Folder]:
    return {folder.path.name: folder for folder in request.nearby if _passes(folder, task, request)}


def _offered(request: Request) -> list[Task]:
    return [task for task in _VIEW_SUFFIX if _homes(request, task)]


def read(request: Request) -> Listing:
    if not (offered := _offered(request)):
        raise Fault(request.path, "no clean, final, clean_left or final_left folder of scenes found")
    task = request.pick_task(offered)
    homes = _homes(request, task)
    split = pick_split(request, homes, natural=["train"])  # the test split has no truth
    home = homes[split]
    passes = pick_passes(request, _passes(home, task, request))
    entries = [
        pair for name in passes for pair in _pairs(request, task, home, name, pass_prefix(name, passes))
    ]
    truths = home.path / ("disparities" if task == "stereo" else "flow")
    served = {Path(pair.truth).parent for pair in entries if pair.truth}
    others = folders_beside(request, [truths], served)
    drop_truth(request, [each.path / name for each in others for name in each.with_suffix(".png", ".flo")])
    details = [*split_details(split), f"{' and '.join(passes)} pass"]
    return Listing(task, entries, details, packed_disparity=True, visible=0)


def _pairs(request: Request, task: Task, home: Folder, rendering: str, prefix: str) -> Iterator[Pair]:
    views = request.disk.folder(home.path / (rendering + _VIEW_SUFFIX[task]))
    for scene in views.folders:
        frames = _frames(request, views.path / scene)
        for number, file in frames.items():
            if task == "stereo":
                second = home.path / f"{rendering}_right" / scene / file
                truth = home.path / "disparities" / scene / file
            elif number + 1 in frames:
                second = views.path / scene / frames[number + 1]
                truth = home.path / "flow" / scene / f"{stem(file)}.flo"
            else:
                continue
            pair = Pair(f"{prefix}{scene}/{stem(file)}", views.path / scene / file, second, group=scene)
            if home.path.name != "test":
                pair.truth = truth
            if request.options.choice("truth") == "noc":
                pair.mask = home.path / "occlusions" / scene / file
            yield pair


READER = Reader(
    "sintel",
    "Sintel",
    ("stereo", "flow"),
    lambda request: bool(_offered(request)),
    read,
    options=("pass", "truth"),
)
