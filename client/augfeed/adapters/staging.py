"""Takes batches from a feeder's CPU to the trainer's GPU. This module needs torch, and no CuPy.

Rows land in pinned memory as they travel, which is mostly as uint8. They are copied to the GPU a batch ahead,
on a stream of our own, and finished on the trainer's stream. That happens to batches which the Loader holds
anyway, so states and acknowledgements know nothing of it.

Only the trainer's thread calls torch, since another's calls could spoil the capture of a graph.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from augfeed.adapters.torch_buffers import TorchBuffers
from augfeed.batch import Array, Batch
from augfeed.batches.buffers import HostBuffers, Pages
from augfeed.batches.partial_batch import PartialBatch


class Sent(NamedTuple):
    tensors: list[torch.Tensor]
    event: Any


class Link:
    """The way to a GPU: all that needs PyTorch's CUDA. That starts with the first batch."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream: torch.cuda.Stream | None = None

    def pinned(self, size: int) -> memoryview:
        with torch.cuda.device(self.device):  # or pinning would make a context on the current GPU
            return memoryview(torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy())

    def send(self, array: Array) -> torch.Tensor:
        """A copy on the current stream. From unpinned memory, the host might wait for all that is queued."""
        with torch.cuda.device(self.device):
            return torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)

    def send_ahead(self, arrays: list[Array]) -> Sent:
        """Copies on our stream. The arrays must stay as they are until the event has passed."""
        self._stream = self._stream or torch.cuda.Stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            tensors = [torch.from_numpy(array).to(self.device, non_blocking=True) for array in arrays]
            return Sent(tensors, self._stream.record_event())

    def receive(self, sent: Sent) -> None:
        """Makes the tensors safe to read on the current stream, and to drop at any time."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(sent.event)
        for tensor in sent.tensors:
            tensor.record_stream(stream)


class _Landed(Batch):
    """Stands for a batch that is still to be finished."""

    def __init__(self, partial: PartialBatch) -> None:
        self.partial = partial
        self.sent: Sent | None = None


class StagingBuffers:
    on_host, finishes_at_the_take, at_a_time = True, True, 1

    def __init__(self, link: Link) -> None:
        self._link, self._on_host = link, HostBuffers()
        self._to_device = False  # a plain loop over the Loader gets NumPy's arrays
        # A lane that finds no pinned memory makes do with other, and the next take pins as much.
        self._lacked: deque[int] = deque()
        self._pinned = Pages(most_spare=None)
        # Until its event has passed, each batch keeps its memory from the lanes.
        self._copying: deque[tuple[Any, PartialBatch]] = deque()

    def choose(self, *, to_device: bool) -> None:
        self._to_device = to_device

    def working(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self._pinned.array(shape, dtype, self._lacked.append)

    def complete(self, partials: Sequence[PartialBatch]) -> list[Batch]:
        return [_Landed(partial) for partial in partials]

    def hand_over(self, batch: Batch, following: Callable[[], Batch | None]) -> Batch:
        assert isinstance(batch, _Landed)
        self._tend_memory()
        if not self._to_device:
            return batch.partial.join(self._on_host)
        self._link.receive(sent := self._send(batch))
        finished = batch.partial.join(TorchBuffers(self._link.device, self._link.send), sent.tensors)
        if isinstance(ahead := following(), _Landed):
            self._send(ahead)
        return finished

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # after a fault, CUDA fails every call and no memory matters
            for event, _ in list(self._copying):
                event.synchronize()
        self._copying.clear()
        self._pinned.clear()
        self._on_host.close()

    def _send(self, batch: _Landed) -> Sent:
        if batch.sent is None:
            batch.sent = self._link.send_ahead(batch.partial.landed())
            self._copying.append((batch.sent.event, batch.partial))
        return batch.sent

    def _tend_memory(self) -> None:
        while self._copying and self._copying[0][0].query():
            self._copying.popleft()
        while self._lacked:
            size = self._lacked.popleft()
            if self._to_device:
                self._pinned.add(self._link.pinned(size))
