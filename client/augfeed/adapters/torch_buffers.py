"""Finishes a batch with torch on any device, to the same bytes as `HostBuffers`. The host never waits."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from augfeed.batch import Array
from augfeed.batches.finishing import Finish


class TorchBuffers:
    """Serves one batch, so all that it makes is of the stream that is current then."""

    def __init__(self, device: torch.device, send: Callable[[Array], torch.Tensor]) -> None:
        self._device, self._send = device, send
        self._constants: dict[int, torch.Tensor] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return torch.empty(shape, dtype=_torch_type(dtype), device=self._device)

    def finish(self, rows: Any, finish: Finish, out: Any) -> None:
        """Each step is a kernel of its own in float32, so each rounds as NumPy's does."""
        values = rows.flip(1) if finish.reverse else rows
        if finish.offset is not None:
            values = values - self._constant(finish.offset)
        if finish.factor is None:
            out.copy_(values)
        else:
            torch.mul(values, self._constant(finish.factor), out=out)

    def unpack_masks(self, table: Array, bits: Array, size: tuple[int, ...]) -> Any:
        """Takes each row of each mask as one stretch of the unpacked bits, and clears what lies beside it."""
        height, width = size
        margin = -(-width // 8)  # bytes of zeros at both ends; rows outside a window take the first
        packed = self._send(np.pad(bits, margin))
        shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=self._device)
        pixels = (packed[:, None] >> shifts).bitwise_and_(1).view(torch.bool).flatten()
        left, top, columns, rows, start = self._send(table)[:, :, None].unbind(1)
        y = torch.arange(height, device=self._device) - top
        x = torch.arange(width, device=self._device) - left
        starts = (8 * (margin + start + y * ((columns + 7) // 8)) - left) * ((y >= 0) & (y < rows))
        return pixels.unfold(0, width, 1)[starts].logical_and_(((x >= 0) & (x < columns))[:, None])

    def _constant(self, array: Array) -> torch.Tensor:
        if id(array) not in self._constants:
            self._constants[id(array)] = self._send(array.copy())
        return self._constants[id(array)]


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype
