"""Files with one label for each pixel, such as a class number, to the planes of their kind."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from augfeed_augment.labels import LabelKind

from .arrays import NPY_MAGIC, read_npy
from .headers import FormatError, probe_stream
from .images import require_size


def decode_plane(kind: LabelKind, data: bytes, size: tuple[int, int]) -> NDArray[Any]:
    """(1, H, W), with the stored values. A palette gives its indices, not its colours."""
    require_size(probe_stream(io.BytesIO(data), len(data)).header.size, size)
    try:
        values = read_npy(data) if data.startswith(NPY_MAGIC) else np.asarray(Image.open(io.BytesIO(data)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FormatError(f"does not decode: {error}") from None
    if values.size != size[0] * size[1]:
        raise FormatError(
            f"{kind.name} needs one value for each pixel, not colours; save it with one channel"
        )
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, kind.fill)
    plane = values.astype(kind.dtype, order="C")
    if plane.dtype.kind != "f" and plane.dtype != values.dtype and (plane != values).any():
        raise FormatError(f"its values, from {values.min():g} to {values.max():g}, do not fit {plane.dtype}")
    return plane.reshape(1, *size)
