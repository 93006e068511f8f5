"""What both ends of the protocol share: tensors as arrays, the framing of chunks, and an epoch's length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_protos.v1 import feeder_pb2 as pb

MINOR_VERSION = 1  # of DescribeResponse
STREAM_METHOD = "/augfeed.v1.Feeder/Stream"
# Larger chunks cost less Python, but a client whose allocator gives each one fresh pages moves them slowly.
CHUNK_BYTES, BULK_CHUNK_BYTES = 1 << 20, 3 << 20
IMAGES = ("images", "left", "right", "first", "second")  # the other planes are ground truth
MOST_LANES = 8  # streams of one job to one feeder
MOST_WINDOW = 64  # batches
BUCKETS = 251  # a prime, so that no stride of ranks meets only a few
# Blocks. A replica decodes about 90 sources from before each run, and must render most of one ahead.
RUN = 1024
SHARED_MEMORY_FOLDER = "/dev/shm"
SHARED_MEMORY_PREFIX = "augfeed-"
# Both ends ping this often, and the server has to allow it.
KEEPALIVE_MS = 10_000

DTYPES: dict[int, np.dtype[Any]] = {
    pb.DATA_TYPE_BOOL: np.dtype("?"),
    pb.DATA_TYPE_UINT8: np.dtype("u1"),
    pb.DATA_TYPE_INT32: np.dtype("<i4"),
    pb.DATA_TYPE_INT64: np.dtype("<i8"),
    pb.DATA_TYPE_FLOAT16: np.dtype("<f2"),
    pb.DATA_TYPE_FLOAT32: np.dtype("<f4"),
    pb.DATA_TYPE_UINT16: np.dtype("<u2"),
    pb.DATA_TYPE_FLOAT64: np.dtype("<f8"),
}
DATA_TYPES = {dtype: pb.DataType.ValueType(code) for code, dtype in DTYPES.items()}

_CHUNK_TAG = pb.StreamResponse.CHUNK_FIELD_NUMBER << 3 | 2


def to_tensor(name: str, array: NDArray[Any]) -> pb.Tensor:
    return pb.Tensor(name=name, type=DATA_TYPES[array.dtype], shape=array.shape, data=array.tobytes())


def from_tensor(tensor: pb.Tensor) -> NDArray[Any]:
    """A read-only array."""
    return np.frombuffer(tensor.data, DTYPES[tensor.type]).reshape(tuple(tensor.shape))


# Protobuf copies a bytes field three times on the way out and twice on the way in, so chunks, which are
# nearly all of the traffic, are framed here. The bytes on the wire are the same.
def field_head(number: int, length: int) -> bytes:
    """What comes before a field of so many bytes in a serialised message."""
    head = [number << 3 | 2]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])


def unframe_chunk(message: bytes) -> tuple[memoryview | None, bytes]:
    """The `chunk` that a serialised StreamResponse starts with, if any, and its other fields."""
    if message[0] != _CHUNK_TAG:
        return None, message
    length, start = message[1] & 0x7F, 2
    while message[start - 1] >= 0x80:
        length |= (message[start] & 0x7F) << 7 * (start - 1)
        start += 1
    return memoryview(message)[start : start + length], message[start + length :]


def steps_left(samples: int, position: int, step_size: int, *, drop_last: bool) -> int:
    """The steps from a position to its epoch's end, where all ranks together take `step_size` samples."""
    return (samples - position + (0 if drop_last else step_size - 1)) // step_size
