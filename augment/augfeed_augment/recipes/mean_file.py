"""Caffe's mean images (.binaryproto)."""

import math
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from augfeed_augment.recipes.errors import RecipeError, prefixed
from augfeed_augment.recipes.files import read_at_most
from augfeed_augment.recipes.limits import MAX_MEAN_FILE_BYTES
from augfeed_protos.v1.records_pb2 import BlobProto

_FIX = "make it with Caffe's compute_image_mean"


def read_mean_file(path: str | Path) -> NDArray[np.float32]:
    """The mean image in a binary BlobProto, as (C, H, W)."""
    with prefixed(f"mean_file {path}: "):
        try:
            blob = BlobProto.FromString(read_at_most(Path(path), MAX_MEAN_FILE_BYTES))
        except DecodeError:
            raise RecipeError(f"is not a binary BlobProto; {_FIX}") from None
        shape = _shape(blob)
        values = np.array(blob.double_data or blob.data, dtype=np.float32)
        if len(shape) < 3 or shape[:-3] not in ([], [1]) or min(shape) < 1:
            raise RecipeError(f"has the shape {shape[:8]}, not 1 x C x H x W; {_FIX}")
        if values.size != math.prod(shape):
            raise RecipeError(f"holds {values.size} values for the shape {shape}; {_FIX}")
        if not np.isfinite(values).all():
            raise RecipeError(f"holds values that are not finite; {_FIX}")
        return values.reshape(shape[-3:])


def _shape(blob: BlobProto) -> list[int]:
    if any(blob.HasField(size) for size in ("num", "channels", "height", "width")):
        return [blob.num, blob.channels, blob.height, blob.width]
    return list(blob.shape.dim)
