"""The clean and final renderings of the synthetic sets."""

from collections.abc import Collection

from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Request


def pick_passes(request: Request, available: Collection[str]) -> list[str]:
    """What the option asks for; by default the clean pass if it is there."""
    if request.options.choice("pass") == "auto":
        return sorted(available)[:1]
    wanted = request.options.either("pass", "clean", "final")
    if absent := [name for name in wanted if name not in available]:
        raise Fault(request.path, f"has no {absent[0]} pass")
    return wanted


def pass_prefix(name: str, passes: Collection[str]) -> str:
    """Sample names tell the passes apart only if both are served."""
    return f"{name}/" if len(passes) > 1 else ""
