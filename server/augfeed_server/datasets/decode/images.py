"""Image bytes to 8-bit BGR pixels. This is the hot path: one call to decode, and checks that cost nothing."""

import functools
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from .arrays import NPY_MAGIC, read_tiff, tiff_oddity
from .bit_depth import eight_bits, ppm_white
from .headers import GIF_MAGIC, JPEG_MAGIC, PNG_MAGIC, TIFF_MAGICS, Data, FormatError, magic_of, size_text
from .png import decode_plain_png
from .shrinking import Size, jpeg_reduction, shrink_image

_COLOUR = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
_DEEP_COLOUR = _COLOUR | cv2.IMREAD_ANYDEPTH
_REDUCED = {1: 0, 2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4, 8: cv2.IMREAD_REDUCED_COLOR_8}
_JPEG_END = b"\xff\xd9"
_decode_jpeg = functools.partial(
    simplejpeg.decode_jpeg, colorspace="BGR", fastdct=False, fastupsample=False, strict=False
)
_BLACK_RUN = bytes(48)
_DAMAGED = "the image is truncated or damaged"
# OpenCV's flip code for each EXIF orientation; from 5 on it follows a transposition.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}

# OpenCV prints several lines for each bad file, without its name. Ours is the useful report.
if hasattr(cv2.utils, "logging"):
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class ImageRules(NamedTuple):
    """How a dataset's images become pixels."""

    bits: int = 16  # how many of a 16-bit image's are in use
    max_side: int | None = None


class Wanted(NamedTuple):
    """What one image is to become. Both sizes are those after the turn."""

    size: Size  # of the file
    decoded_size: Size
    orientation: int
    bits: int
    note: Callable[[str], None]  # takes what was guessed


def decode_with_flags(data: Data, flags: int) -> NDArray[Any]:
    if not data:
        raise FormatError("the file is empty")
    if (magic := magic_of(data)).startswith(PNG_MAGIC):
        is_deep = flags in (_DEEP_COLOUR, cv2.IMREAD_UNCHANGED)
        if is_deep and (plain := decode_plain_png(data, colour=flags == _DEEP_COLOUR)) is not None:
            return plain
        if bytes(data).rfind(b"IEND") < 0:  # caught here because libpng would write to stderr
            raise FormatError(_DAMAGED)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:  # says nothing about the file
            raise MemoryError from None
        pixels = None
    if pixels is not None:
        # OpenCV paints black, without a word, the parts of an 8-bit TIFF that it cannot decode.
        if magic.startswith(TIFF_MAGICS) and pixels.dtype == np.uint8 and _BLACK_RUN in pixels.tobytes():
            second_opinion = _decode_with_pillow(data, flags)
            return pixels if pixels.any() else second_opinion
        return pixels
    if magic.startswith((GIF_MAGIC, *TIFF_MAGICS)):
        return _decode_with_pillow(data, flags)
    raise FormatError("a NumPy array is read only as truth" if magic.startswith(NPY_MAGIC) else _DAMAGED)


def _decode_with_pillow(data: Data, flags: int) -> NDArray[Any]:
    """OpenCV's builds differ in the GIFs and the TIFF compressions that they read."""
    kind = "GIF" if magic_of(data).startswith(GIF_MAGIC) else "TIFF"
    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as image:
            if kind == "TIFF":
                kind = f"TIFF (compression {image.info['compression']})"
            if image.mode.startswith(("I", "F")):
                grey = np.asarray(image)
                grey = grey.astype(grey.dtype.newbyteorder("="))
            elif flags != cv2.IMREAD_GRAYSCALE and image.mode not in ("1", "L"):
                if flags == cv2.IMREAD_UNCHANGED and max(getattr(image, "tag_v2", {}).get(258, [8])) > 8:
                    raise ValueError("only 8 bits of each value can be read")
                return np.ascontiguousarray(np.asarray(image.convert("RGB"))[..., ::-1])
            else:
                grey = np.array(image.convert("L"))
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise many kinds
        advice = "unless it is incomplete, save it as PNG"
        raise FormatError(f"neither OpenCV nor Pillow decodes this {kind}: {error}; {advice}") from None
    return grey if flags in (cv2.IMREAD_UNCHANGED, cv2.IMREAD_GRAYSCALE) else np.dstack([grey] * 3)


def decode_deep(data: Data) -> NDArray[Any]:
    """(H, W, 3) with the values that the file holds."""
    oddity = magic_of(data).startswith(TIFF_MAGICS) and tiff_oddity(bytes(data))
    if oddity == "layout":
        try:
            values = read_tiff(bytes(data))
        except ValueError as error:
            raise FormatError(f"{error}; save it as PNG") from None
        kind = np.float32 if values.dtype.kind == "f" else values.dtype
        return np.ascontiguousarray(values[..., [2, 1, 0] if values.shape[2] == 3 else [0, 0, 0]], kind)
    return (_decode_with_pillow if oddity else decode_with_flags)(data, _DEEP_COLOUR)


def decode_image(data: Data, wanted: Wanted) -> NDArray[np.uint8]:
    """(H, W, 3) of exactly the wanted size, after the turn that the index chose."""
    size, smaller = wanted.size, wanted.decoded_size
    if wanted.orientation >= 5:
        size, smaller = size[::-1], smaller[::-1]
    if magic_of(data).startswith(JPEG_MAGIC):
        reduction = 1 if size == smaller else jpeg_reduction(size, smaller)
        pixels = decode_with_flags(data, _COLOUR | _REDUCED[reduction])
        if pixels.item(-1) == 128 and _stops_early(data, pixels[-1, -4 // reduction :]):
            raise FormatError(_DAMAGED)
    else:
        reduction, pixels = 1, eight_bits(decode_deep(data), ppm_white(data), wanted.bits, wanted.note)
    if pixels.shape[:2] != (-(-size[0] // reduction), -(-size[1] // reduction)):
        require_size((pixels.shape[0] * reduction, pixels.shape[1] * reduction), size)
    if size != smaller:  # before the turn, which would move a reduced JPEG's incomplete last pixels
        pixels = shrink_image(pixels, size, reduction, smaller)
    if wanted.orientation != 1:
        pixels = _turn(pixels, wanted.orientation)
    return cast("NDArray[np.uint8]", pixels)


def decode_plain_jpegs(files: Sequence[NDArray[np.uint8]]) -> list[NDArray[Any] | None]:
    """OpenCV's pixels in nine tenths of its time, or None for the files that `decode_image` has to judge.

    Decoding leaves the processor's caches cold, which triples the cost of any Python between two files.
    """
    # Unlike OpenCV, simplejpeg makes up the rest of a file that is cut short.
    whole = [file[-2:].tobytes() == _JPEG_END for file in files]
    try:
        images = iter(list(map(_decode_jpeg, itertools.compress(files, whole))))
    except (ValueError, MemoryError):
        return [None] * len(files)
    return [image if is_whole and (image := next(images)).item(-1) != 128 else None for is_whole in whole]


def require_size(found: tuple[int, ...], expected: tuple[int, int]) -> None:
    if found != expected:
        raise FormatError(f"its size is {size_text(found)}, but the sample's is {size_text(expected)}")


def _turn(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def _stops_early(data: Data, last_pixels: NDArray[Any]) -> bool:
    """Whether a JPEG's end marker comes before its last blocks, which libjpeg then paints mid-grey.

    A picture may really end in that grey. But bytes put before the marker change only one that lacks some.
    """
    if not (last_pixels == 128).all():
        return False
    data = bytes(data)
    end = data.rfind(_JPEG_END)
    try:
        return _thumbnail(data) != _thumbnail(data[:end] + bytes(range(1, 255)) + data[end:])
    except (OSError, ValueError):
        return True


def _thumbnail(jpeg: bytes) -> bytes:
    with Image.open(io.BytesIO(jpeg)) as image:
        image.draft("L", (1, 1))
        return image.tobytes()
