"""The runs as tables, and as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Run = dict[str, Any]

_COLUMNS = {
    "detector": {
        "map": "mAP 0.5:0.95",
        "map50_all": "mAP 0.5",
        "map50_small": "mAP 0.5, small",
        "map50_large": "mAP 0.5, large",
        "seen": "mAP 0.5, training scenes",
        "waited": "Waited",
    },
    "stereo": {"epe": "End-point error", "seen": "End-point error, training scenes", "waited": "Waited"},
}
_PANELS = (
    ("detector", "map50_all", "Detector: all objects", "mAP at IoU 0.5 (higher is better)"),
    ("detector", "map50_small", "Detector: small objects", ""),
    ("detector", "map50_large", "Detector: large objects", ""),
    ("stereo", "epe", "Stereo", "End-point error, px (lower is better)"),
)


def tables(runs: list[Run]) -> str:
    """Markdown, with the mean and the standard deviation over seeds."""
    lines = []
    for task in dict.fromkeys(run["task"] for run in runs):
        columns = _COLUMNS[task]
        lines += [
            f"| {task.capitalize()} | {' | '.join(columns.values())} |",
            "|---" * (len(columns) + 1) + "|",
        ]
        for variant, own in _by_variant(runs, task).items():
            cells = (_cell([run[key] for run in own], ".1%" if key == "waited" else ".3f") for key in columns)
            lines.append(f"| {variant} | {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def draw(runs: list[Run], path: Path) -> None:
    panels = [panel for panel in _PANELS if _by_variant(runs, panel[0])]
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    figure.suptitle("Held-out generated scenes. A dot is one seed; a bar is their mean.", fontsize=10)
    scales: dict[str, Axes] = {}  # a task's panels share one
    for number, (task, key, title, label) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number, sharey=scales.get(task))
        scales[task] = axes
        for variant, own in _by_variant(runs, task).items():
            values = [run[key] for run in own]
            axes.bar(variant, np.mean(values), 0.6, color="#a9c7e8")
            axes.plot([variant] * len(values), values, "o", color="#1b4f8a", markersize=4)
        axes.set(title=title, ylabel=label)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _by_variant(runs: list[Run], task: str) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run["task"] == task:
            groups.setdefault(run["variant"], []).append(run)
    return groups


def _cell(values: list[float], form: str) -> str:
    spread = f" ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else ""
    return f"{np.mean(values):{form}}{spread}"
