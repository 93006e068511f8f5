"""SSD's noise steps. No preset uses them, so they run through OpenCV on the host for every device."""

from collections.abc import Callable

import cv2
import numpy as np

from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.draws import below, subkey
from augfeed_protos.v1.ssd_pb2 import NoiseParameter


def has_steps(noise: NoiseParameter) -> bool:
    return noise.jpeg > 0 or any(value is True for _, value in noise.ListFields())


def apply_noise(noise: NoiseParameter, image: Array, key: int) -> Array:
    """Runs the steps on uint8 (H, W, 3) or (H, W) pixels, which it may overwrite. Lab is float32."""
    if noise.decolorize and image.ndim == 3:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    if noise.gauss_blur:
        image = cv2.GaussianBlur(image, (7, 7), 1.5)
    if noise.hist_eq:
        image = _on_luma(image, cv2.equalizeHist)
    if noise.clahe:
        image = _on_luma(image, cv2.createCLAHE(clipLimit=4, tileGridSize=(8, 8)).apply)
    if noise.jpeg > 0:
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(noise.jpeg)])
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
    if noise.erode:
        image = cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3)))
    if noise.posterize:
        image = image // 64 * 64 + 32
    if noise.inverse:
        image = 255 - image
    if noise.saltpepper:
        _paint_pixels(image, noise.saltpepper_param.fraction, list(noise.saltpepper_param.value), key)
    if noise.convert_to_hsv:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    if noise.convert_to_lab:
        image = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
    return image


def _on_luma(image: Array, step: Callable[[Array], Array]) -> Array:
    if image.ndim == 2:
        return step(image)
    luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    return cv2.cvtColor(cv2.merge([step(luma), *chroma]), cv2.COLOR_YCrCb2BGR)


def _paint_pixels(image: Array, fraction: float, colour: list[float], key: int) -> None:
    height, width = image.shape[:2]
    count = int(np.float32(fraction) * np.float32(width) * np.float32(height))
    if count:
        image[np.divmod(_places(key, count, width * height), width)] = np.clip(colour, 0, 255).astype(
            np.uint8
        )


@kernel
def _places(key: int, count: int, pixels: int) -> Array:
    state, places = np.full(1, subkey(key, 1), np.uint64), np.empty(count, np.int64)
    for n in range(count):
        places[n] = below(state, pixels)
    return places
