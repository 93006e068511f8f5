import json
from pathlib import Path

import numpy as np

_HERE = Path(__file__).parent


def figures(name):
    return json.loads((_HERE / f"{name}.json").read_text())


def arrays(family):
    with np.load(_HERE / family / "pixels.npz") as stored:
        return dict(stored)


def share_gap(values, quantiles, slack=1e-5, levels=None):
    """How far the values' cumulative share is from 1%, ..., 99%, or from these levels, at those quantiles.

    The slack on each value lets a point mass match on both its sides.
    """
    ordered, points = np.sort(values), np.array(quantiles[1:-1] if levels is None else quantiles)
    slack = slack * np.maximum(1, np.abs(points))
    below = np.searchsorted(ordered, points - slack) / len(ordered)
    up_to = np.searchsorted(ordered, points + slack, side="right") / len(ordered)
    shares = np.arange(1, 100) / 100 if levels is None else np.array(levels)
    return max((below - shares).max(), (shares - up_to).max())
