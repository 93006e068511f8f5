"""What `augfeed check` says of semantic labels and of depth, once it has decoded them all."""

import math
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import DEPTH, SEMANTIC
from augfeed_server.datasets.dataset import Dataset
from augfeed_server.datasets.problems import some

_IGNORED = int(SEMANTIC.fill)


class PlaneStatistics:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_label = np.zeros(_IGNORED + 1, np.int64)
        self._pixels = self._known = 0
        self._nearest, self._farthest = math.inf, 0.0

    def add(self, labels: Mapping[str, NDArray[Any]]) -> None:
        if (mask := labels.get(SEMANTIC.name)) is not None:
            counts = np.bincount(mask.reshape(-1), minlength=len(self._by_label))
            with self._lock:
                self._by_label += counts
        if (depth := labels.get(DEPTH.name)) is not None:
            known = depth[depth > 0]
            nearest, farthest = float(known.min(initial=math.inf)), float(known.max(initial=0))
            with self._lock:
                self._pixels, self._known = self._pixels + depth.size, self._known + known.size
                self._nearest, self._farthest = min(self._nearest, nearest), max(self._farthest, farthest)

    def report(self, dataset: Dataset) -> dict[str, Any]:
        """For JSON."""
        if dataset.task == "semantic":
            return {"pixels": self._by_class(dataset), "ignored_pixels": self._by_label.item(_IGNORED)}
        if dataset.task == "depth":
            reach = [self._nearest, self._farthest] if self._known else None
            return {"depth_range": reach, "known_share": self._known / max(self._pixels, 1)}
        return {}

    def lines(self, dataset: Dataset) -> list[str]:
        if dataset.task == "depth" and self._known:
            reach = f"{self._nearest:.4g} to {self._farthest:.4g} m"
            return [f"Depth: {reach}, known at {self._known / self._pixels:.1%} of the pixels"]
        if dataset.task != "semantic":
            return ["Depth: unknown everywhere"] * (dataset.task == "depth")
        total, counts = int(self._by_label.sum()), self._by_class(dataset)
        rows = [*counts.items(), ("(ignored)", self._by_label.item(_IGNORED))]
        lines = [f"Pixels: {total:,}"]
        lines += [f"{count:>16,} {count / total:>7.2%}  {name}" for name, count in rows if count]
        unused = [name for name, count in counts.items() if not count]
        return lines + [f"Classes without a pixel: {some(unused)}"] * bool(unused)

    def _by_class(self, dataset: Dataset) -> dict[str, int]:
        counts = Counter[str]()
        for name, count in zip(dataset.classes, self._by_label.tolist(), strict=False):
            counts[name] += count
        return dict(counts)
