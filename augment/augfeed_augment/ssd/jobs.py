"""Turns plans into what the CPU and CUDA kernels both read: a job record each."""

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, helper, kernel
from augfeed_augment.ssd.geometry import Axis, axis_of
from augfeed_augment.ssd.taps import WEIGHTS, filter_of, filter_taps

# `struct Job` in render.cu has the same layout. Pairs are in (x, y) order.
JOB = np.dtype(
    [
        ("image_address", "i8"),
        ("output_address", "i8"),
        ("table", "i8", 2),  # where each tap table starts in a launch's, in floats
        ("axes", "i4", (2, len(Axis._fields))),
        ("taps", "i4", 2),  # in a table's row: no more than the source has pixels
        ("filter_taps", "i4", 2),
        ("filter", "i4"),
        ("pad_mode", "i4"),
        ("out_width", "i4"),
        ("out_height", "i4"),
        ("channels", "i4"),
        ("adjusts_levels", "i4"),
        ("adjusts_hsv", "i4"),
        ("brightness", "f4"),
        ("contrast_before", "f4"),
        ("saturation", "f4"),
        ("hue", "f4"),  # in sixths of a turn, 0 .. 6
        ("contrast_after", "f4"),
        ("channel_order", "i4", 3),
        ("fill", "f4", 3),
        ("pad", "f4", 3),
    ],
    align=True,
)


@helper
def _set_colour(job: Record, settings: Record, plan: Record) -> None:
    # The original adds these two to whole levels and rounds, so only their whole part ever acts.
    brightness, hue = np.rint(plan["brightness"]), np.rint(plan["hue"])
    contrast = plan["contrast"] if abs(plan["contrast"] - 1) > 0.001 else 1.0
    job["brightness"], job["saturation"], job["hue"] = brightness, plan["saturation"], hue % 180 / 30
    job["adjusts_hsv"] = plan["saturation"] != 1 or job["hue"] != 0
    job["adjusts_levels"] = job["adjusts_hsv"] != 0 or brightness != 0 or contrast != 1
    before = plan["contrast_first"] or not job["adjusts_hsv"]
    job["contrast_before"], job["contrast_after"] = (contrast, 1.0) if before else (1.0, contrast)
    for channel in range(3):
        job["channel_order"][channel] = plan["channel_order"][channel]
        job["fill"][channel], job["pad"][channel] = settings["fill"][channel], settings["pad"][channel]


@helper
def job_axis(job: Record, index: int) -> Axis:
    a = job["axes"][index]
    return Axis(a[0] + 0, a[1] + 0, a[2] + 0, a[3] + 0, a[4] + 0, a[5] + 0, a[6] + 0, a[7] + 0, a[8] + 0)


@kernel
def make_jobs(settings_array: Array, plans: Array, images: Array, outputs: Array) -> tuple[Array, int, int]:
    """Returns the jobs, the floats that all their tap tables take, and the rows of the longest."""
    settings, jobs, floats, longest = settings_array[0], np.zeros(len(plans), JOB), 0, 0
    for n in range(len(plans)):
        job, axes = jobs[n], (axis_of(settings, plans[n], 0), axis_of(settings, plans[n], 1))
        job["image_address"], job["output_address"] = images[n, 0], outputs[n, 0]
        job["filter"] = filter_of(plans[n]["interpolation"] + 0, axes[0], axes[1])
        job["out_width"], job["out_height"] = axes[0].output, axes[1].output
        job["channels"], job["pad_mode"] = settings["channels"], settings["pad_mode"]
        _set_colour(job, settings, plans[n])
        for index in range(2):
            axis = axes[index]
            for field in range(len(axis)):
                job["axes"][index, field] = axis[field]
            job["filter_taps"][index] = filter_taps(job["filter"], axis)
            job["taps"][index], job["table"][index] = min(job["filter_taps"][index], axis.source), floats
            floats, longest = floats + axis.output * (WEIGHTS + job["taps"][index]), max(longest, axis.output)
    return jobs, floats, longest
