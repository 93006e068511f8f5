"""Keeps a dropped batch's memory until the trainer's kernels have read it.

The trainer drops a batch long before that. So the memory goes back to CuPy's pool only after our stream,
which alone can get it again, was told to wait for the trainer's streams.

Any of those may be destroyed at any time, and CUDA leaves undefined what its handle then does. A handle is
therefore used only while we hold the stream's owner, or while it is the calling thread's current stream.
"""

import sys
from collections import deque
from typing import Any, TypeVar

from augfeed.transport import cuda_driver

Item = TypeVar("Item")
Streams = dict[int, object | None]  # by handle, the object that keeps each alive, if we can hold one

# These are never destroyed. Work on the first also waits for each thread's own default stream, the last.
_DEFAULT_STREAMS = (0, 1, 2)


class Readers:
    """The memory that trainers on one GPU have dropped, and the streams that may yet read it."""

    def __init__(
        self, cupy: Any, index: int, context: cuda_driver.PrimaryContext, own: cuda_driver.CudaStream
    ) -> None:
        self._cupy, self._index, self._context, self._own = cupy, index, context, own
        self.dropped: deque[tuple[Any, Streams]] = deque()
        self._marked: deque[tuple[list[Any], list[Any]]] = deque()  # memory, and the events that end its use

    def current_streams(self) -> Streams:
        """This thread's, in CuPy and in PyTorch, unless they are default streams."""
        streams: Streams = {}
        if (stream := self._cupy.cuda.get_current_stream(self._index)).ptr not in _DEFAULT_STREAMS:
            # CuPy knows the device of the streams that it has made itself.
            is_owner = type(stream) is self._cupy.cuda.Stream and stream.device_id >= 0
            streams[stream.ptr] = stream if is_owner else None
        if (torch := sys.modules.get("torch.cuda")) and torch.is_initialized():
            stream = torch.current_stream(self._index)
            if (handle := stream.cuda_stream) not in _DEFAULT_STREAMS:
                # PyTorch keeps its own streams for good, and knows any other by its handle.
                streams = joined(streams, {handle: None if stream.stream_id == handle else stream})
        return streams

    def step(self, current: Streams) -> None:
        """Memory is freed a step after it was marked, so that our copies seldom have to wait for it."""
        if self._marked or self.dropped:
            with self._context:
                for _memory, events in _drain(self._marked):
                    for event in events:
                        self._own.queue_wait(event)
                self._mark(current)

    def _mark(self, current: Streams) -> None:
        """Records events behind the work that may read dropped memory. A capture puts that off."""
        if not (dropped := _drain(self.dropped)):
            return
        try:
            streams = current
            for _, readers in dropped:
                streams = joined(streams, readers)
            alive = [handle for handle, owner in streams.items() if owner or handle in current]
            if any(map(cuda_driver.is_capturing, (0, *alive))):
                return
            if len(alive) < len(streams):
                cuda_driver.finish_all()  # nothing else reaches a stream that may be gone
            else:
                events = [self._own.mark(stream) for stream in (0, *alive)]
                self._marked.append((dropped, events))
            dropped = []
        finally:
            self.dropped.extend(dropped)


def joined(first: Streams, other: Streams) -> Streams:
    """It may be one of the two, so none is ever changed."""
    if not (first and other):
        return first or other
    return first | {handle: owner or first.get(handle) for handle, owner in other.items()}


def _drain(items: deque[Item]) -> list[Item]:
    """Takes no lock, since the garbage collector may come in at any point."""
    drained = []
    try:
        while items:
            drained.append(items.popleft())
    except IndexError:
        pass
    return drained
