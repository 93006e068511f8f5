"""KITTI 2012 and 2015, stereo and flow."""

from collections.abc import Iterator

from augfeed_server.datasets.disk import Folder, stem
from augfeed_server.datasets.entries import Task
from augfeed_server.datasets.locate.splits import pick_split, split_details, split_folder
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

# Left and right, colour first.
_VIEWS = {"image_2": "image_3", "colored_0": "colored_1", "image_0": "image_1"}
# disp_*_1 is the left view at the second moment, not the right view.
_TRUTH_FOLDERS: dict[Task, tuple[str, ...]] = {"stereo": ("disp_{}_0", "disp_{}"), "flow": ("flow_{}",)}


def _left_view(folder: Folder) -> str:
    return next((name for name in _VIEWS if name in folder.folders), "")


def _homes(request: Request) -> list[Folder]:
    """KITTI's other benchmarks have an image_2 too, but no frames named like these."""
    return [
        folder
        for folder in request.nearby
        if _left_view(folder) and request.disk.folder(folder.path / _left_view(folder)).with_suffix("_10.png")
    ]


def _truth_folder(home: Folder, task: Task, kinds: tuple[str, ...]) -> str:
    names = (pattern.format(kind) for kind in kinds for pattern in _TRUTH_FOLDERS[task])
    return next((name for name in names if name in home.folders), "")


def read(request: Request) -> Listing:
    homes = _homes(request)
    # The testing split has no truth, so it is no use for validation either.
    split = pick_split(request, {split_folder([home.path.name]) for home in homes}, natural=["train"])
    homes = [home for home in homes if split_folder([home.path.name]) == split]
    truths = [request.disk.folder(request.labels) if request.labels else home for home in homes]
    offered = [task for task in _TRUTH_FOLDERS if any(_truth_folder(t, task, ("occ", "noc")) for t in truths)]
    if homes and not offered and split != "testing":
        raise Fault(truths[0].path, "no truth folder found, such as disp_occ_0, disp_occ or flow_occ")
    task = request.pick_task(offered or list(_TRUTH_FOLDERS))
    kinds = (request.options.choice("truth"),) if "truth" in request.options.given else ("occ", "noc")
    entries: list[Pair] = []
    details = split_details(split)
    for home, truth_home in zip(homes, truths, strict=True):
        truth = _truth_folder(truth_home, task, kinds)
        if offered and not truth:
            raise Fault(truth_home.path, f"no {_TRUTH_FOLDERS[task][0].format(kinds[0])} folder found")
        prefix = f"{home.path.parent.name}/" if len(homes) > 1 else ""
        entries += _pairs(request, task, prefix, home, truth and str(truth_home.path / truth))
        details.append(truth or "no truth")
    request.guesses["truth_scale"] = "KITTI"
    return Listing(task, entries, details, sparse=True)


def _pairs(request: Request, task: Task, prefix: str, home: Folder, truth: str) -> Iterator[Pair]:
    left = home.path / _left_view(home)
    for file in request.disk.folder(left).with_suffix("_10.png"):
        if task == "stereo":
            second = home.path / _VIEWS[left.name] / file
        else:
            second = left / f"{file[:-7]}_11{file[-4:]}"
        name = prefix + stem(file)
        yield Pair(name, left / file, second, truth and f"{truth}/{file}", source_id=stem(file), group=name)


def confirms(request: Request) -> bool:
    """HD1K's challenge has such frames too, but no truth."""
    homes = [request.disk.folder(request.labels)] if request.labels else _homes(request)
    return any(_truth_folder(home, task, ("occ", "noc")) for home in homes for task in _TRUTH_FOLDERS)


READER = Reader(
    "kitti", "KITTI", ("stereo", "flow"), lambda request: bool(_homes(request)), read, ("truth",), confirms
)
