"""HD1K: hd1k_input/image_2/000000_0010.png, by sequence and frame, and flow in KITTI's form."""

import re
from pathlib import Path

from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.locate.splits import pick_split
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Listing, Pair, Reader, Request

_FRAME = re.compile(r"(\d{6})_(\d{4})\.png")


def _frames(request: Request) -> Path | None:
    folders = (folder for folder in request.nearby if folder.path.name == "image_2")
    return next((folder.path for folder in folders if any(map(_FRAME.fullmatch, folder.files[:5]))), None)


def read(request: Request) -> Listing:
    if not (images := _frames(request)):
        raise Fault(request.path, "no folder image_2 with frames such as 000000_0010.png found")
    pick_split(request, ["train"])  # the challenge's frames have no truth
    homes = (folder for folder in request.nearby_labels if any(map(_FRAME.fullmatch, folder.files[:5])))
    truths = next((folder for folder in homes if folder.path.name == "flow_occ"), None)
    if truths is None:
        cause = "no folder flow_occ found; give the folder above hd1k_input and hd1k_flow_gt, or use --labels"
        raise Fault(request.labels or request.path, cause)
    frames = {*request.disk.folder(images).files, *truths.files}
    entries, lasts = [], {}
    for match in filter(None, map(_FRAME.fullmatch, sorted(frames))):
        lasts[match[1]] = f"{truths.path}/{match[0]}"
        if (second := f"{match[1]}_{int(match[2]) + 1:04d}.png") in frames:
            files = images / match[0], images / second, truths.path / match[0]
            entries.append(Pair(stem(match[0]), *files, group=match[1]))
    # The last frame of a sequence has a flow file, but no frame to flow to.
    request.passed_over.update(lasts.values())
    request.guesses["truth_scale"] = "KITTI"
    return Listing("flow", entries, sparse=True)


READER = Reader("hd1k", "HD1K", ("flow",), lambda request: bool(_frames(request)), read)
