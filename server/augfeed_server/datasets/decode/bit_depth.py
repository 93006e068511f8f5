"""Images of more than 8 bits a channel, and how much of their range they use."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .headers import Data, FormatError

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_PPM_HEADER = re.compile(rb"P([2356])%b\d+%b\d+%b(\d{1,5})\s" % (_GAP, _GAP, _GAP))
_DARK = 1 << 14


def ppm_white(data: Data) -> int | None:
    """A PPM's maxval, if it is not the whole range. OpenCV applies it only to small numbers in text."""
    match = _PPM_HEADER.match(data, 0, 4096)
    if match is None or (white := int(match[2])) in (0, 255, 65535):
        return None
    return None if match[1] in b"23" and white < 255 else white


def bits_in_use(peaks: Sequence[int]) -> int:
    """From the largest values of some 16-bit images. Cameras store 10 or 12 bits so, without a sign of it."""
    return next((bits for bits in (8, 10, 12) if 0 < max(peaks, default=0) < 1 << bits), 16)


def eight_bits(
    pixels: NDArray[Any], white: int | None, bits: int, note: Callable[[str], None]
) -> NDArray[Any]:
    """`white` is what the file says of its range. Failing that, 16-bit values are taken to use `bits`."""
    if white:
        return cv2.convertScaleAbs(pixels, alpha=255 / white)
    if pixels.dtype == np.uint8:
        return pixels
    lowest, peak = pixels.min(), pixels.max()
    if not 0 <= lowest <= peak <= (255 if pixels.dtype.kind == "f" else 65535):
        raise FormatError(f"its {pixels.dtype} values, from {lowest:g} to {peak:g}, have no known range")
    if pixels.dtype.kind == "f":
        note(f"image of floats taken to run from 0 to {1 if peak <= 1 else 255}")
        return cv2.convertScaleAbs(pixels, alpha=255 if peak <= 1 else 1)
    if peak >> bits:
        note(f"16-bit image with values beyond {bits} bits: the option image_bits says how many are in use")
    if bits < 16 and pixels.mean() < 1 << bits:
        return cv2.convertScaleAbs(pixels.astype(np.uint16), alpha=255 / ((1 << bits) - 1))
    if peak < _DARK and bits == 16:
        note("16-bit image comes out dark: if fewer bits are in use, the option image_bits says how many")
    return np.asarray(pixels >> 8, np.uint8)
