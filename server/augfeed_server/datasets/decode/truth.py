"""Disparity and flow files to planar float32, with NaN where the truth is unknown."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .arrays import NPY_MAGIC, npy_holds_floats, read_npy, read_tiff
from .headers import (
    FLO_MAGIC,
    PFM_MAGICS,
    TIFF_MAGICS,
    Data,
    FormatError,
    Header,
    float_header,
    magic_of,
    probe_stream,
)
from .images import decode_with_flags, require_size

Planes = NDArray[np.float32]

_FLO_UNKNOWN = 1e9
_NO_DATA = (-999, -9999, -32768)
_KITTI_DISPARITY_SCALE, _KITTI_FLOW_SCALE = 256, 64
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
NEGATED = "negative disparity served as positive"


@dataclass(frozen=True)
class TruthRules:
    """How a dataset's stored values become pixels of disparity or flow."""

    flow: bool = False
    packed: bool = False  # Sintel's three-byte disparity
    scale: float | None = None  # what a disparity image's integers are divided by
    sign: str = "auto"
    written_negated: bool = False  # known of the format, which settles files that have both signs
    limit: float | None = None
    visible: int = 255  # a mask's value where the truth counts
    # What a flow image's integers are divided by. The fingerprint holds the repr, which must stay as it is.
    flow_scale: float | None = field(default=None, repr=False)

    def check(self, header: Header) -> None:
        """Refuses a file that these rules cannot turn into truth."""
        found = f"{header.channels} of {header.bits} bits"
        if self.flow:
            if header.channels < 2 or header.bits < 16:
                raise FormatError(
                    f"flow needs a .flo, a 16-bit RGB PNG, or a PFM, .npy or TIFF of floats; found {found}"
                )
        elif header.bits > 8 and header.channels > 1:
            raise FormatError(f"disparity needs one channel, found {found}; is this optical flow?")
        elif header.bits <= 8 and self.scale is None and not self.packed:
            raise FormatError(
                "8-bit disparity has no standard scale; set the option disparity_scale to what its values "
                "are divided by (4 for Middlebury 2003)"
            )


class Scale(NamedTuple):
    """What a file's stored values are divided by."""

    divisor: float
    option: str = ""  # the one that changes it, if any does
    is_assumed: bool = False  # it is KITTI's, for want of another


def scale_of(start: bytes, header: Header, rules: TruthRules) -> Scale:
    """The one that `decode_truth` applies to the file with these first bytes."""
    if start.startswith((FLO_MAGIC, *PFM_MAGICS)) or (rules.packed and header.channels == 3):
        return Scale(1)
    floats = npy_holds_floats(start) if start.startswith(NPY_MAGIC) else header.floats
    if floats:
        return Scale(1) if rules.flow else Scale(rules.scale or 1, "disparity_scale")
    if rules.flow:
        return Scale(rules.flow_scale or _KITTI_FLOW_SCALE, "flow_scale", not rules.flow_scale)
    return Scale(rules.scale or _KITTI_DISPARITY_SCALE, "disparity_scale", not rules.scale)


def decode_truth(data: Data, size: tuple[int, int], rules: TruthRules, note: Callable[[str], None]) -> Planes:
    """(1 or 2, H, W), with the stored sign."""
    if magic_of(data).startswith((FLO_MAGIC, *PFM_MAGICS)):
        return _from_floats(data, size, rules)
    pixels = stored_values(data, size)
    require_size(pixels.shape[:2], size)
    pixels = pixels.reshape(*size, -1)
    rules.check(Header(*size, pixels.shape[2], 8 * pixels.itemsize))
    if not rules.flow:
        return _disparity_from_image(pixels, rules, note)
    is_array = pixels.dtype.kind == "f" or magic_of(data).startswith(NPY_MAGIC)
    return _flow_from_array(pixels) if is_array else _flow_from_image(pixels, rules)


def stored_values(data: Data, size: tuple[int, int]) -> NDArray[Any]:
    try:
        if magic_of(data).startswith(NPY_MAGIC):
            return read_npy(bytes(data))
        if (
            magic_of(data).startswith(TIFF_MAGICS)
            and (header := probe_stream(io.BytesIO(data), len(data)).header).floats
        ):
            require_size(header.size, size)
            if header.channels == 1:
                with suppress(FormatError):  # OpenCV knows more compressions, but fewer layouts
                    if (values := decode_with_flags(data, cv2.IMREAD_UNCHANGED)).dtype.kind == "f":
                        return values
            return read_tiff(bytes(data))
    except ValueError as error:
        raise FormatError(str(error)) from None
    return decode_with_flags(data, cv2.IMREAD_UNCHANGED)


def _flow_from_array(values: NDArray[Any]) -> Planes:
    """A third channel is empty, or says where the flow is valid."""
    if values.dtype.kind != "f":
        raise FormatError(f"an array of flow needs floats, in pixels; found {values.dtype}")
    with np.errstate(over="ignore"):
        planes = np.array(values.transpose(2, 0, 1)[:2], np.float32, order="C")
    if values.shape[2] == 3 and (third := values[..., 2]).any():
        if not ((third == 0) | (third == 1)).all():
            raise FormatError("its third channel is not a validity of 0 and 1; save flow as u and v")
        np.copyto(planes, np.nan, where=third == 0)
    forget_beyond(planes, _FLO_UNKNOWN)
    return planes


def _from_floats(data: Data, size: tuple[int, int], rules: TruthRules) -> Planes:
    header, offset, dtype = float_header(bytes(data[:1024]), len(data))
    require_size(header.size, size)
    rules.check(header)
    values = np.frombuffer(data, dtype, offset=offset).reshape(*size, header.channels)
    is_flo = magic_of(data).startswith(FLO_MAGIC)
    top_down = values if is_flo else values[::-1]
    planes = np.array(top_down.transpose(2, 0, 1)[:2], np.float32, order="C")
    forget_beyond(planes, _FLO_UNKNOWN if is_flo else _LARGEST_FLOAT)
    return planes


def _flow_from_image(bgr: NDArray[Any], rules: TruthRules) -> Planes:
    if bgr.dtype != np.uint16 or bgr.shape[2] < 3:
        raise FormatError(f"a flow image needs 3 channels of uint16, found {bgr.shape[2]} of {bgr.dtype}")
    if np.array_equal(bgr[..., 0], bgr[..., 1]) and np.array_equal(bgr[..., 0], bgr[..., 2]) and np.ptp(bgr):
        raise FormatError("its three channels are equal, so it is no flow; save disparity with one channel")
    planes = np.array(bgr.transpose(2, 0, 1)[2:0:-1], np.float32, order="C")
    planes -= 1 << 15
    planes /= rules.flow_scale or _KITTI_FLOW_SCALE
    np.copyto(planes, np.nan, where=bgr[..., 0] == 0)
    return planes


def _disparity_from_image(pixels: NDArray[Any], rules: TruthRules, note: Callable[[str], None]) -> Planes:
    stored = np.array(pixels.transpose(2, 0, 1)[:3], np.float32, order="C")
    if rules.packed and len(stored) == 3:
        return np.asarray(stored[2:] * 4 + stored[1:2] / 64 + stored[:1] / 16384, np.float32)
    if (stored[1:] != stored[0]).any():
        raise FormatError("this is a colour picture of disparity, not its values")
    scale = rules.scale or (1 if pixels.dtype.kind == "f" else _KITTI_DISPARITY_SCALE)
    if rules.scale is None and pixels.dtype.kind != "f":
        if pixels.dtype != np.uint16:
            raise FormatError(
                f"disparity of {pixels.dtype} has no standard scale; "
                "set the option disparity_scale to what its values are divided by"
            )
        if 0 < pixels.max() < scale:
            note("all disparity is under one pixel: if the file holds whole pixels, set disparity_scale=1")
    if stored.min() < 0 or np.isnan(stored.min()):
        _forget_marks(stored, note)
    planes = stored[:1] / np.float32(scale)
    np.copyto(planes, np.nan, where=planes == 0)
    forget_beyond(planes, _LARGEST_FLOAT)
    return planes


def _forget_marks(stored: Planes, note: Callable[[str], None]) -> None:
    """Arrays mark what is unknown with a number such as -999, or with their only negative one."""
    stored[np.isin(stored, _NO_DATA)] = np.nan
    negative = stored[stored < 0]
    if len(negative) and (negative == negative[0]).all() and (stored > 0).any():
        note(f"the only negative disparity taken for a mark of the unknown: {negative[0]:g}")
        stored[stored < 0] = np.nan


def forget_beyond(planes: Planes, limit: float = _LARGEST_FLOAT) -> None:
    """Marks as unknown, in every plane, the pixels where any plane is NaN or larger than the limit."""
    with np.errstate(invalid="ignore"):
        if not (-limit <= planes.min() and planes.max() <= limit):
            np.copyto(planes, np.nan, where=~(np.abs(planes) <= limit).all(axis=0))


def forget_masked(planes: Planes, mask: Data, rules: TruthRules) -> None:
    pixels = decode_with_flags(mask, cv2.IMREAD_GRAYSCALE)
    require_size(pixels.shape, (planes.shape[1], planes.shape[2]))
    np.copyto(planes, np.nan, where=pixels != rules.visible)


def finish_truth(planes: Planes, rules: TruthRules, *, right_view: bool = False) -> bool:
    """Applies the limit and the sign in place. Returns whether the sign had to be inferred as negative."""
    if rules.limit is not None:
        forget_beyond(planes, rules.limit)
    if rules.flow or rules.sign == "positive":
        return False
    # Sets that store the left view's offset as negative store the right view's as positive.
    if rules.sign == "negative" and right_view and np.fmax.reduce(planes, axis=None) > 0:
        return False
    if rules.sign == "auto":
        lowest = np.fmin.reduce(planes, axis=None)
        if not lowest < 0:
            return False
        if (highest := np.fmax.reduce(planes, axis=None)) > 0 and not rules.written_negated:
            raise FormatError(
                f"disparity has both signs, from {lowest:g} to {highest:g}; "
                "set the option disparity_sign to positive or negative, whichever is usual in these files"
            )
    np.subtract(0, planes, out=planes)  # unlike negation, this leaves no -0
    return rules.sign == "auto"
