"""Renders placed layers on either device."""

import numpy as np

from augfeed_augment.addresses import array_at, launch_on, output_address, source_address
from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import Gpu
from augfeed_augment.steps import cpu, repeats
from augfeed_augment.steps.draft import PROBE_SIDE
from augfeed_augment.steps.layers import SOURCE
from augfeed_augment.steps.placing import Placed
from augfeed_augment.steps.stencils import address_stencils

_PROBE_BYTES = 3 * PROBE_SIDE**2


def render(placed: Placed, images: Array, outputs: Array, device: Gpu | None) -> None:
    """From uint8 (H, W, 3) images to uint8 (3, h, w) outputs. Their addresses have a column for each view."""
    jobs, layers = placed.jobs.copy(), placed.layers.copy()
    layers["image_address"] = images[layers["source"], layers["view"]]
    jobs[-1]["output_address"] = outputs[:, : jobs.shape[2]]
    rows, insides = repeats.find_costly(layers)
    shrunk = _paint_alone(*repeats.alone(layers[rows], insides), device) if len(rows) else []
    probes = jobs[:-1].reshape(-1)
    used = probes["out_width"].nonzero()[0]
    pictures, means = (
        np.zeros((len(used) + 1, _PROBE_BYTES), np.uint8),
        np.zeros((len(probes) + 1, 3), np.float32),
    )
    with launch_on(device) as launch:
        probes["output_address"][used] = source_address(pictures, launch) + _PROBE_BYTES * np.arange(
            len(used)
        )
        address_stencils(layers, placed.stencils, launch)
        if shrunk:
            repeats.show_painted(layers, rows, insides, [source_address(each, launch) for each in shrunk])
        if launch is None:
            _copies = _thicken(layers)
            cpu.render_jobs(jobs.reshape(-1), len(probes), layers, means)
            return
        # Uploaded once, as each stage reads the means that the earlier ones wrote.
        layers = array_at(launch.source(layers), layers.shape, layers.dtype, device)
        first_mean, stage_bytes = launch.source(means), jobs[0].size * means[0].nbytes
        means = array_at(first_mean, means.shape, means.dtype, device)
        for number, stage in enumerate(jobs.reshape(len(jobs), -1)):
            launch.run("paint_layers", stage, layers, means)
            if number < len(jobs) - 1:
                own_means = array_at(first_mean + number * stage_bytes, (len(stage), 3), np.float32, device)
                launch.run("average_probes", stage, own_means)


def _paint_alone(jobs: Array, layers: Array, device: Gpu | None) -> list[Array]:
    """Each job's picture, as a uint8 (h, w, 3) image on the host."""
    pictures = [np.empty((3, job["out_height"], job["out_width"]), np.uint8) for job in jobs]
    layers["first_mean"], layers["end_mean"], means = 0, 1, np.zeros((1, 3), np.float32)
    with launch_on(device) as launch:
        jobs["output_address"] = [output_address(each, launch) for each in pictures]
        if launch is None:
            _copies = _thicken(layers)
            cpu.render_jobs(jobs, 0, layers, means)
        else:
            launch.run("paint_layers", jobs, layers, means)
    return [np.ascontiguousarray(each.transpose(1, 2, 0)) for each in pictures]


def _thicken(layers: Array) -> list[Array]:
    """The CPU's bilinear sampler loads 2 x 2 pixels at once, so it gets a copy of any thinner source."""
    copies = []
    thin = (layers["source_size"] == 1).any(axis=1) & (layers["kind"] == SOURCE)
    for layer in (layers[n] for n in np.flatnonzero(thin)):
        width, height = layer["source_size"].tolist()
        image = array_at(int(layer["image_address"]), (height, width, 3), np.uint8, None)
        copies.append(np.pad(image, ((0, 1), (0, 1), (0, 0)), "edge"))
        layer["image_address"], layer["source_size"] = copies[-1].ctypes.data, (width + 1, height + 1)
    return copies
