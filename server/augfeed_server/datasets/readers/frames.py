"""Folders of two frames and their flow, such as Middlebury's frame10.png, frame11.png and flow10.flo."""

from pathlib import Path

from ..disk import IMAGE_SUFFIXES, Folder
from ..reader import Listing, Pair, Reader, Request


def _frames(folder: Folder) -> list[Path]:
    names = [name for name in folder.with_suffix(*IMAGE_SUFFIXES) if name.startswith("frame")]
    names = [name for name in names if name.startswith(("frame10.", "frame11."))] if names[2:] else names
    return [folder.path / name for name in sorted(names, key=len)] if len(names) == 2 else []


def _flows(request: Request) -> dict[str, Path]:
    """By the name of their folder, as Middlebury keeps a scene's truth in a tree of its own."""
    flows = {}
    for folder in request.nearby_labels:
        names = [name for name in folder.with_suffix(".flo", ".pfm", ".png") if name.startswith("flow")]
        names = [name for name in names if not name.endswith(".png")] or names
        if len(names) == 1:
            flows[folder.path.name] = folder.path / names[0]
    return flows


def recognises(request: Request) -> bool:
    flows = _flows(request)
    return any(folder.path.name in flows and _frames(folder) for folder in request.nearby)


def read(request: Request) -> Listing:
    flows = _flows(request)
    entries: dict[str, Pair] = {}
    for folder in request.nearby:
        name, frames = folder.path.name, _frames(folder)
        if frames and name in flows:
            entries.setdefault(name, Pair(name, frames[0], frames[1], flows[name]))
        elif frames:
            request.note(folder.path, "scene without flow left out")
    return Listing("flow", list(entries.values()))


READER = Reader("frames", "frame pairs", ("flow",), recognises, read)
