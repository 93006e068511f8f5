"""Folders of two frames and their flow, such as Middlebury's frame10.png, frame11.png and flow10.flo."""

from collections import defaultdict
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder
from augfeed_server.datasets.locate.splits import in_chosen_split, split_details, split_folder
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Listing, Pair, Reader, Request

from .losses import drop_truth, drop_views

# Middlebury publishes these scenes among the others, but has no flow for them.
_WITHOUT_FLOW = ("Beanbags", "DogDance", "MiniCooper", "Walking")


def _frames(folder: Folder) -> list[Path]:
    names = [name for name in folder.with_suffix(*IMAGE_SUFFIXES) if name.startswith("frame")]
    names = [name for name in names if name.startswith(("frame10.", "frame11."))] if names[2:] else names
    return [folder.path / name for name in sorted(names, key=len)] if len(names) == 2 else []


def _flows(request: Request) -> dict[str, list[Path]]:
    """By the name of their folder, as Middlebury keeps a scene's truth in a tree of its own."""
    flows = defaultdict(list)
    for folder in request.nearby_labels:
        names = [name for name in folder.with_suffix(".flo", ".pfm", ".png") if name.startswith("flow")]
        names = [name for name in names if not name.endswith(".png")] or names
        names = names or [
            name for name in folder.with_suffix(".npy", ".tif", ".tiff") if name.startswith("flow")
        ]
        if len(names) == 1:
            flows[folder.path.name].append(folder.path / names[0])
    return flows


def recognises(request: Request) -> bool:
    flows = _flows(request)
    return any(folder.path.name in flows and _frames(folder) for folder in request.nearby)


def read(request: Request) -> Listing:
    flows = _flows(request)
    scenes = {frames[0]: frames[1] for folder in request.nearby if (frames := _frames(folder))}
    with_frames = {first.parent for first in scenes}
    lacking, versions = [first for first in scenes if first.parent.name not in flows], []
    split, firsts = in_chosen_split(request, (f for f in scenes if f.parent.name in flows), request.path)
    entries: dict[Path, Pair] = {}
    for first in firsts:
        fitting = flows.get(first.parent.name, [])
        own = [flow for flow in fitting if flow.parent == first.parent]
        fitting = own or [flow for flow in fitting if flow.parent not in with_frames]
        fitting = [flow for flow in fitting if flow.parent.parent.name == first.parent.parent.name] or fitting
        if fitting[1:]:
            raise Fault(first.parent, f"choose its flow with --labels: {some(map(str, fitting), 3)}")
        if not fitting:
            lacking.append(first)
        elif fitting[0] in entries:
            versions.append(first)
        else:
            entries[fitting[0]] = Pair(first.parent.name, first, scenes[first], fitting[0])
    request.drop(versions, "second version of a scene left out", Code.OTHER_IMAGE)
    _drop_scenes(lacking, {Path(pair.image).parent.parent for pair in entries.values()}, request)
    names = {folder.name for folder in with_frames}
    unused = (flow for name, own in flows.items() if name not in names for flow in own)
    drop_truth(request, [flow for flow in unused if _is_of(split, flow, request)])
    return Listing("flow", list(entries.values()), split_details(split))


def _drop_scenes(firsts: list[Path], served_homes: set[Path], request: Request) -> None:
    """Only a scene that lies among the served ones has lost its flow."""
    lost = [f for f in firsts if f.parent.parent in served_homes and f.parent.name not in _WITHOUT_FLOW]
    drop_views(request, lost, "scene without flow left out")
    request.drop(sorted({*firsts} - {*lost}), "scene without flow left out", Code.OTHER_IMAGE)


def _is_of(split: str, flow: Path, request: Request) -> bool:
    """A picture that is named like flow may be a mere drawing of it."""
    own = split_folder(flow.relative_to(request.labels or request.path).parts[:-1])
    return own in ("", split) and flow.suffix != ".png"


READER = Reader("frames", "frame pairs", ("flow",), recognises, read)
