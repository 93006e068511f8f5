"""Moves disparity and flow along with the first view, with the same bytes on either device.

Dense truth is interpolated between the four nearest source pixels, and unknown if one that counts is. Sparse
truth is scattered: each measured point goes to the output pixel that holds its centre. The kernels do that
from the output's side. A pixel takes the last known point, in row order, of the source pixels that it holds.
"""

import numpy as np

from augfeed_augment.addresses import launch_on
from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import Gpu
from augfeed_augment.steps import cpu_truth
from augfeed_augment.steps.layers import TINY
from augfeed_augment.steps.placing import Placed

# The layout of the struct in truth.cu. Pairs are (x, y), and rectangles (x0, y0, x1, y1).
TRUTH_JOB = np.dtype(
    [
        ("source_address", "i8"),  # 0 for a sample without truth
        ("output_address", "i8"),
        ("valid_address", "i8"),
        ("step", "f8", 2),  # output position p shows the source's p * step + start
        ("start", "f8", 2),
        ("factors", "f4", 2),  # for u and v, or twice the one for disparity
        ("limit", "f4"),  # valid truth is smaller
        ("window", "i4", 4),  # the output pixels that show the source
        ("crop", "i4", 4),  # the source pixels that may be read
        ("source_size", "i4", 2),
        ("channels", "i4"),
        ("sparse", "i4"),
        ("out_width", "i4"),
        ("out_height", "i4"),
    ],
    align=True,
)


def plan_truth(placed: Placed, sizes: Array, sparse: Array, *, flow: bool, limit: float) -> Array:
    """Jobs without their addresses, for outputs of these (width, height). `limit` is for dense truth."""
    rows, matrices, inverses = (
        placed.rows[:, 0, 0],
        placed.matrices[:, 0, 0, :6],
        placed.inverses[:, 0, 0, :6],
    )
    layers, jobs = placed.layers.take(rows), np.zeros(len(rows), TRUTH_JOB)
    jobs["step"], jobs["start"] = inverses[:, ::4], inverses[:, 2::3]
    jobs["factors"] = matrices[:, ::4] if flow else np.abs(matrices[:, :1])
    jobs["limit"], jobs["channels"], jobs["sparse"] = np.where(sparse, np.inf, limit), 1 + flow, sparse
    jobs["crop"], jobs["source_size"] = layers["crop"], layers["source_size"]
    jobs["out_width"], jobs["out_height"] = sizes.T
    # A layer whose edge pixels are repeated reaches further than its source does.
    edges = layers["crop"].reshape(-1, 2, 2) * matrices[:, None, ::4] + matrices[:, None, 2::3]
    edges = np.ceil(np.sort(edges, axis=1) - 0.5 + np.array([[-TINY], [TINY]]))
    bounds = layers["bounds"].reshape(-1, 2, 2)
    jobs["window"] = np.clip(edges, bounds[:, :1], bounds[:, 1:]).reshape(-1, 4) * (rows >= 0)[:, None]
    return jobs


def render_truth(jobs: Array, sources: Array, outputs: Array, device: Gpu | None) -> None:
    """From the addresses of float32 (C, H, W) truth, to those of (C, h, w) truth and of (h, w) validity."""
    jobs = jobs.copy()
    jobs["source_address"], (jobs["output_address"], jobs["valid_address"]) = sources, outputs.T
    jobs["window"][sources == 0] = 0
    with launch_on(device) as launch:
        if launch is None:
            cpu_truth.render_jobs(jobs)
        else:
            launch.run("move_truth", jobs)
