"""Files with one label for each pixel, such as a class number, to the planes of their kind."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from augfeed_augment.cpu.jit import Array, kernel, u64
from augfeed_augment.labels import DEPTH, LabelKind

from .arrays import NPY_MAGIC
from .headers import (
    PFM_MAGICS,
    PNG_MAGIC,
    TIFF_MAGICS,
    Data,
    FormatError,
    float_header,
    magic_of,
    probe_stream,
)
from .images import require_size
from .mask_png import decode_mask_png
from .png import decode_plain_png
from .truth import stored_values

COLOUR = 1 << 24  # is added to a colour's 0xRRGGBB, which keeps it apart from any stored number
NEEDS_SCALE = (
    "depth in whole numbers has no standard unit; set the option depth_scale to the value that stands for "
    "one metre, such as 1000 for millimetres or 256 for KITTI's"
)

# What a file with a palette gives: its indices; the levels, if the palette is all grey; or its colours.
Palette = Literal["index", "grey", "colour"]


@dataclass(frozen=True)
class PlaneRules:
    """How a dataset's stored values become semantic labels, or metres of depth."""

    stored: tuple[int, ...] = ()  # the values and colours that masks may have, ascending; none for any
    labels: tuple[int, ...] = ()  # what each becomes
    others: int = -1  # what the rest become, unless they are an error
    palette: Palette = "index"
    integer_scale: float | None = None  # what stored depth is divided by
    float_scale: float = 1
    limit: float | None = None  # in metres

    def __post_init__(self) -> None:
        for name in ("stored", "labels"):  # a stored index has them as lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @cached_property
    def table(self) -> NDArray[np.int64]:
        return np.array([self.stored, self.labels], np.int64)

    @cached_property
    def of_bytes(self) -> tuple[int, NDArray[np.uint8] | None]:
        """How many values have a label, counting 255, 0, 1 and so on. And their labels, if any is changed."""
        known = dict(zip(self.stored, self.labels, strict=True))
        labels = np.array([known.get(value, self.others) for value in range(256)])
        count = int(np.append(np.roll(labels, 1) < 0, True).argmax())
        is_same = ((labels == np.arange(256)) | (labels < 0)).all()
        return count, None if is_same else labels.astype(np.uint8)

    @property
    def has_colours(self) -> bool:
        return bool(self.stored) and self.stored[-1] >= COLOUR


def decode_plane(kind: LabelKind, data: Data, size: tuple[int, int], rules: PlaneRules) -> NDArray[Any]:
    """(1, H, W)."""
    values = read_values(data, rules.palette, size)
    if kind is DEPTH:
        return _metres(_one_channel(values, kind), rules)[None]
    if rules.stored:
        return _labels(as_keys(values, by_colour=rules.has_colours), rules)[None]
    values = _one_channel(values, kind)
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, kind.fill)
    plane = values.astype(kind.dtype, order="C")
    if plane.dtype.kind != "f" and plane.dtype != values.dtype and (plane != values).any():
        raise FormatError(f"its values, from {values.min():g} to {values.max():g}, do not fit {plane.dtype}")
    return plane[None]


def read_values(data: Data, palette: Palette = "index", size: tuple[int, int] | None = None) -> NDArray[Any]:
    """(H, W) as they are stored, or (H, W, 3) of blue, green and red."""
    header, magic = probe_stream(io.BytesIO(data), len(data)).header, magic_of(data)
    require_size(header.size, size or header.size)
    values = None
    if magic.startswith(PFM_MAGICS):
        _, offset, dtype = float_header(bytes(data[:1024]), len(data))
        values = np.frombuffer(data, dtype, offset=offset).reshape(*header.size, -1)[::-1]
    elif magic.startswith(NPY_MAGIC) or (magic.startswith(TIFF_MAGICS) and header.floats):
        values = stored_values(data, header.size).reshape(*header.size, -1)[..., ::-1]
    elif magic.startswith(PNG_MAGIC) and palette != "colour":
        values = decode_mask_png(data, header.size, indices=palette == "index") if header.bits <= 8 else None
        values = decode_plain_png(data, colour=False) if values is None else values
    if values is None:
        values = _with_pillow(data, palette)
    require_size(values.shape[:2], header.size)
    if values.ndim == 3 and values.shape[2] == 2:
        raise FormatError("it has two channels; save it with one")
    return values if values.ndim == 2 else values[..., 0] if values.shape[2] == 1 else values[..., :3]


def _with_pillow(data: Data, palette: Palette) -> NDArray[Any]:
    try:
        with Image.open(io.BytesIO(data)) as image:
            if palette == "colour" or image.mode in ("RGB", "RGBA", "CMYK", "YCbCr"):
                return np.asarray(image.convert("RGBA"))[..., 2::-1]
            if image.mode == "1":
                return np.asarray(image.convert("L")).clip(max=1)
            values = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
            if palette == "grey" and image.mode == "P":
                colours = np.array(image.getpalette() or (), np.uint8).reshape(-1, 3)
                if colours.any() and (colours == colours[:, :1]).all():
                    return np.asarray(colours[:, 0].take(values, mode="clip"))
            return values
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FormatError(f"does not decode: {error}") from None


def _is_grey(values: NDArray[Any]) -> bool:
    return all(
        np.array_equal(values[..., 0], values[..., at], equal_nan=values.dtype.kind == "f") for at in (1, 2)
    )


def _one_channel(values: NDArray[Any], kind: LabelKind) -> NDArray[Any]:
    if values.ndim == 3 and not _is_grey(values):
        raise FormatError(
            f"{kind.name} needs one value for each pixel, not colours; save it with one channel"
        )
    return values[..., 0] if values.ndim == 3 else values


def as_keys(values: NDArray[Any], *, by_colour: bool) -> NDArray[Any]:
    """(H, W): a mask's numbers or its colours. Grey counts as a number, unless it is taken `by_colour`."""
    if values.ndim == 3 and values.dtype == np.uint8 and (by_colour or not _is_grey(values)):
        packed = np.ones((*values.shape[:2], 4), np.uint8)
        packed[..., :3] = values
        return packed.view("<i4")[..., 0]
    if values.ndim == 3 and not _is_grey(values):
        raise FormatError("a mask of colours needs 8 bits in each channel")
    values = values[..., 0] if values.ndim == 3 else values
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int32)
    if (whole != values).any() or whole.max() >= COLOUR:
        raise FormatError("its values are not whole numbers of classes; is it depth, or a probability?")
    return np.where(whole == -1, np.int32(255), whole)  # arrays with a sign mark so what is ignored


def key_text(key: int) -> str:
    return f"#{key - COLOUR:06x}" if key >= COLOUR else str(key)


def _labels(keys: NDArray[Any], rules: PlaneRules) -> NDArray[np.uint8]:
    # One form of array for each type spares the kernel further compilations.
    keys, (count, changed) = np.require(keys, requirements=["C", "W"]), rules.of_bytes
    if keys.dtype == np.uint8 and _highest_from_255(keys.reshape(-1)) < count:
        return keys if changed is None else np.asarray(cv2.LUT(keys, changed), np.uint8)
    flat, plane = keys.reshape(-1), np.empty(keys.shape, np.uint8)
    if (at := _look_up(flat, rules.table, rules.others, plane.reshape(-1))) >= 0:
        y, x = divmod(at, keys.shape[1])
        raise FormatError(
            f"it has {key_text(flat.item(at))} at x={x}, y={y}, which is no class's; "
            "the option unknown_classes=skip ignores such pixels"
        )
    return plane


@kernel
def _highest_from_255(values: Array) -> int:
    highest = np.uint8(0)
    for at in range(len(values)):
        highest = max(highest, np.uint8(values[at] + 1))
    return int(highest)


@kernel
def _look_up(keys: Array, table: Array, others: int, out: Array) -> int:
    """Returns where the first key lies that has no label, or -1. Each run of a key is looked up once."""
    label = -1
    for at in range(len(keys)):
        if at == 0 or keys[at] != keys[u64(at - 1)]:
            place = np.searchsorted(table[0], keys[at])
            label = table[1, place] if place < table.shape[1] and table[0, place] == keys[at] else others
            if label < 0:
                return at
        out[at] = label
    return -1


def _metres(values: NDArray[Any], rules: PlaneRules) -> NDArray[np.float32]:
    """0 where the depth is unknown: not finite, not positive, or beyond the limit."""
    scale = rules.float_scale if values.dtype.kind == "f" else rules.integer_scale
    if scale is None:
        raise FormatError(NEEDS_SCALE)
    with np.errstate(over="ignore", invalid="ignore"):
        metres: NDArray[np.float32] = np.divide(values, np.float32(scale), dtype=np.float32, order="C")
        if values.dtype.kind != "u" or rules.limit:
            limit = np.float32(rules.limit or np.finfo(np.float32).max)
            np.copyto(metres, 0, where=~((metres > 0) & (metres <= limit)))
    return metres
