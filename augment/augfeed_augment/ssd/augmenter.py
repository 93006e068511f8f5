"""SSD's augmentation under one recipe: its compiled settings, and the pixels of its plans."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.cpu.jit import Array, require_array
from augfeed_augment.gpu import Gpu, on_host
from augfeed_augment.recipes import read_mean_file
from augfeed_augment.ssd import geometry, noise
from augfeed_augment.ssd.rendering import resample
from augfeed_augment.ssd.settings import LINEAR, compile_samplers, compile_settings
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe

_RESIZED_PIXELS = 4 << 20


class SsdAugmenter:
    """Stateless, so any number of threads may share one.

    Rendered pixels are (C, h, w) and not yet normalised: training takes (pixel - mean) * scale.
    """

    def __init__(self, recipe: DetectionRecipe, *, training: bool) -> None:
        transform = recipe.transform_param
        self.channels = 1 if transform.force_gray else 3
        self.scale = transform.scale
        self.mean: NDArray[np.float32]
        if transform.mean_file:
            self.mean = read_mean_file(transform.mean_file)
        else:
            self.mean = np.resize(np.array(transform.mean_value, np.float32), (self.channels, 1, 1))
        fill = np.resize(self.mean.mean(axis=(1, 2)), 3)
        self.settings = compile_settings(transform, fill, training=training)
        self.samplers = compile_samplers(recipe)
        self.interpolations = np.array(transform.resize_param.interp_mode or [LINEAR], np.int32)
        self._noise = transform.noise_param
        self.dtype = np.dtype(np.float32 if self._noise.convert_to_lab else np.uint8)
        self.only_resamples = self.channels == 3 and not noise.has_steps(self._noise)

    def locate(self, plans: Array) -> tuple[Array, Array]:
        """Each output's (height, width), and its 2 x 3 map from output to source pixel centres."""
        return geometry.locate(self.settings, plans)

    def render(
        self, plans: Array, images: Sequence[Array], outputs: Sequence[Array], gpu: Gpu | None = None
    ) -> None:
        """Renders uint8 (H, W, 3) BGR images into contiguous outputs of the sizes that `locate` gives."""
        for image, (width, height) in zip(images, plans["source_size"].tolist(), strict=True):
            require_array(image, "images", np.uint8, (height, width, 3))
        for out, size in zip(outputs, self.locate(plans)[0].tolist(), strict=True):
            require_array(out, "outputs", self.dtype, (self.channels, *size))
        if self.channels == 1:
            images = [
                cv2.cvtColor(cv2.cvtColor(on_host(image), cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
                for image in images
            ]
        if noise.has_steps(self._noise):
            self._render_with_noise(plans, images, outputs, gpu)
        else:
            _resample(self.settings, plans, images, outputs, gpu)

    def _render_with_noise(
        self, plans: Array, images: Sequence[Array], outputs: Sequence[Array], gpu: Gpu | None
    ) -> None:
        # Noise sees the whole resized image, so the fixed crop and the mirror have to wait for it.
        settings, whole = self.settings.copy(), plans.copy()
        settings["crop"], whole["crop_offset"], whole["mirror"] = 0, 0, False
        resized = _resized(settings, whole, images, self.channels, gpu)
        for plan, planes, out in zip(plans, resized, outputs, strict=True):
            noisy = noise.apply_noise(self._noise, cv2.merge(list(planes)), int(plan["key"]))
            left, top = plan["crop_offset"]
            cropped = np.atleast_3d(noisy)[top : top + out.shape[1], left : left + out.shape[2]]
            out[...] = cropped[:, :: -1 if plan["mirror"] else 1].transpose(2, 0, 1)


def _resized(
    settings: Array, plans: Array, images: Sequence[Array], channels: int, gpu: Gpu | None
) -> Iterator[Array]:
    """A few at a time, as they can be far larger than the crops that are kept of them."""
    sizes = geometry.locate(settings, plans)[0]
    count = max(_RESIZED_PIXELS // int(sizes.prod(axis=1).max(initial=1)), 1)
    for part in (slice(start, start + count) for start in range(0, len(plans), count)):
        resized = [np.empty((channels, *size), np.uint8) for size in sizes[part]]
        _resample(settings, plans[part], images[part], resized, gpu)
        yield from resized


def _resample(
    settings: Array, plans: Array, images: Sequence[Array], outputs: Sequence[Array], gpu: Gpu | None
) -> None:
    with launch_on(gpu) as launch:
        sources = np.array([source_address(image, launch) for image in images], np.int64)
        targets = np.array([output_address(out, launch) for out in outputs], np.int64)
        resample(settings, plans, sources.reshape(-1, 1), targets.reshape(-1, 1), launch)
