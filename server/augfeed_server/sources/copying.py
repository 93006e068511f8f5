"""Copies a decoded source into memory that has been set aside for it."""

from typing import Any

from augfeed_augment.gpu import Launch
from augfeed_augment.gpu.launch import ALIGNMENT
from augfeed_server.datasets import DecodedSource


def aligned(size: Any) -> Any:
    """Rounds up a number of bytes, or an array of them."""
    return -(-size // ALIGNMENT) * ALIGNMENT


def room_for(source: DecodedSource) -> int:
    return sum(aligned(array.nbytes) for array in source.arrays)


def copy_into(room: Any, source: DecodedSource, launch: Launch | None) -> DecodedSource:
    """`room` is an array of bytes on the launch's GPU, or without a launch on the host."""
    copies: list[Any] = []
    for array in source.arrays:
        copies.append(room[: array.nbytes].view(array.dtype).reshape(array.shape))
        if launch:
            launch.copy(copies[-1], array)
        else:
            copies[-1][...] = array
        room = room[aligned(array.nbytes) :]
    views = len(source.images)
    return DecodedSource(tuple(copies[:views]), dict(zip(source.labels, copies[views:], strict=True)))
