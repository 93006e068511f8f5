"""NumPy's .npy, and the TIFFs that hold arrays rather than photos. Failures are ValueErrors."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

NPY_MAGIC = b"\x93NUMPY"
_MOST_CHANNELS = 3

Layout = tuple[int, int, int, int]  # height, width, channels and bits


def npy_layout(start: bytes, length: int) -> Layout:
    """From the start of a file of this length."""
    stream = io.BytesIO(start)
    shape, dtype = _npy_header(stream)
    if dtype.kind not in "fiu":
        raise ValueError(f"this NumPy array holds {dtype}, not numbers")
    if length != (expected := stream.tell() + prod(shape) * dtype.itemsize):
        raise ValueError(f"expected {expected:,} bytes for a NumPy array of shape {shape}, found {length:,}")
    return _layout(shape, dtype)


def npy_holds_floats(start: bytes) -> bool:
    return _npy_header(io.BytesIO(start))[1].kind == "f"


def _npy_header(stream: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with _as_value_error("this NumPy array"):
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(stream)
    return shape, dtype


def read_npy(data: bytes) -> NDArray[Any]:
    """(H, W, channels)."""
    npy_layout(data, len(data))
    return _channels_last(np.load(io.BytesIO(data), allow_pickle=False))


def float_tiff_layout(stream: BinaryIO) -> Layout | None:
    """None if it holds integers. Pillow and OpenCV each refuse or misread some TIFFs of floats."""
    with _first_series(stream) as series:
        shape, dtype = series.shape, series.dtype
    return _layout(shape, dtype) if dtype.kind == "f" else None


def tiff_oddity(data: bytes) -> Literal["layout", "alpha"] | None:
    """What OpenCV gets wrong without a word: deep channels that lie apart, and alpha, by which it darkens."""
    with suppress(ValueError), _first_series(io.BytesIO(data)) as series:
        page = series.keyframe
        is_planar = page.planarconfig == 2 and page.samplesperpixel > 1
        if (is_planar and page.bitspersample > 8) or series.dtype in (np.float16, np.float64):
            return "layout"
        if page.extrasamples == (2,) and page.bitspersample == 8:
            return "alpha"
    return None


def read_tiff(data: bytes) -> NDArray[Any]:
    """(H, W, channels)."""
    with _first_series(io.BytesIO(data)) as series:
        values = series.asarray(maxworkers=1)
    return _channels_last(values)


@contextmanager
def _first_series(stream: BinaryIO) -> Iterator[Any]:
    import tifffile  # few datasets need it

    stream.seek(0)
    with _as_value_error("this TIFF"), tifffile.TiffFile(stream, name="truth") as tiff:
        yield tiff.series[0]


@contextmanager
def _as_value_error(what: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:  # the parsers raise many kinds
        raise ValueError(f"{what} is incomplete, or of a kind that is not read: {str(error)[:200]}") from None


def _layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
    height, width, channels = _channels_last(np.broadcast_to(False, shape)).shape
    return height, width, channels, 8 * dtype.itemsize


def _channels_last(values: NDArray[Any]) -> NDArray[Any]:
    own = values[0] if values.ndim == 4 and len(values) == 1 else values
    if own.ndim == 2:
        return own[..., None]
    if own.ndim == 3 and own.shape[2] <= _MOST_CHANNELS:
        return own
    if own.ndim == 3 and len(own) <= _MOST_CHANNELS:
        return own.transpose(1, 2, 0)
    raise ValueError(
        f"an array of shape {values.shape} is not one picture of up to {_MOST_CHANNELS} channels"
    )
