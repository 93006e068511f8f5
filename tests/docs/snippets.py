"""The code blocks of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[bce]*/README.md")])
GUIDE = ROOT / "docs/guide.md"  # its script needs its own feeder, so tests/examples runs it


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def is_heavy(code):
    return "torch" in code or "albumentations" in code


def is_for_ultralytics(code):
    """tests/ultralytics_adapter runs these."""
    return "YOLO(" in code


def python_pages(*, torch):
    """Pages by name, each with its Python blocks that do, or do not, need the heavy packages."""
    found = {
        str(page.relative_to(ROOT)): [
            code
            for code in blocks(page, "python")
            if is_heavy(code) == torch and not is_for_ultralytics(code)
        ]
        for page in PAGES
        if page != GUIDE
    }
    return {name: codes for name, codes in found.items() if codes}


def run(codes, address, dataset=""):
    """Runs a page's blocks in order. A block that calls `step` must get to do so."""
    steps = []
    names = {"__name__": "snippet", "step": lambda *_: steps.append(1)}
    for code in codes:
        steps.clear()
        exec(code.replace("localhost:50051", address).replace("/data/VOCdevkit", str(dataset)), names)
        assert bool(steps) == bool(re.search(r"\bstep\(", code))
