"""Memory for batches on a GPU. CuPy is imported only when this is used."""

import contextlib
import ctypes
import functools
import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np

from augfeed.batch import Array, Batch
from augfeed.batches.finishing import Finish
from augfeed.batches.partial_batch import PartialBatch
from augfeed.errors import FeedError, OptionError
from augfeed.transport import cuda_driver
from augfeed.transport.cuda_readers import Readers, Streams, joined

_ALIGNMENT = 256  # as DLPack asks
_PADDINGS = [bytes(size) for size in range(_ALIGNMENT)]
_THREADS, _WARP = 256, 32
_PIXELS_A_THREAD = 8
_MOST_BLOCKS = 65535  # along y
# Small batches are copied several at a time, for one wake-up and one wait, at the price of this much memory.
_MOST_AT_A_TIME, _SPARE_BYTES = 4, 128 << 20
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyBytes_AsString", ctypes.pythonapi))


class TrainerGpu:
    """What all Loaders on one GPU share. CuPy's pool keeps memory for each stream, so there is only one."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy, self.index = cupy, index
        self.pci_bus_id: str = cupy.cuda.runtime.deviceGetPCIBusId(index)
        self.context = cuda_driver.PrimaryContext(index)
        with self.context.relaxed():
            self.stream = cupy.cuda.Stream(non_blocking=True)
        own = cuda_driver.CudaStream(self.stream.ptr)
        self.finish, self.readers = own.finish, Readers(cupy, index, self.context, own)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """CuPy's work goes to our stream. All other methods, and those of CudaBuffers' lanes, need this."""
        with self.context.relaxed(), self.stream:
            yield

    def upload(self, array: Array) -> Any:
        """Without pinned memory, whose events CuPy would later query on the trainer's thread."""
        array = np.ascontiguousarray(array)
        uploaded = self.cupy.empty(array.shape, array.dtype)
        uploaded.data.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)
        return uploaded

    def write(self, memory: Any, data: bytes) -> None:
        memory.copy_from_host_async(_address_of(data), len(data), self.stream)

    def launch(self, kernel: str, planes: int, area: int, *arguments: object) -> None:
        """Runs a kernel of finishing.cu over so many planes, of so many pixels each."""
        grid = planes, min(-(-area // (_THREADS * _PIXELS_A_THREAD)), _MOST_BLOCKS)
        _kernel(self.cupy, kernel)(grid, (_THREADS,), arguments)


_gpu = functools.cache(TrainerGpu)


@functools.cache
def _kernel(cupy: Any, name: str) -> Any:
    return cupy.RawKernel(resources.files("augfeed.transport").joinpath("finishing.cu").read_text(), name)


class CudaBuffers:
    on_host = finishes_at_the_take = False

    def __init__(self, index: int | None) -> None:
        try:
            cupy = importlib.import_module("cupy")
            self.gpu = _gpu(cupy, cupy.cuda.runtime.getDevice() if index is None else index)
        except Exception as error:  # a broken installation can raise anything
            raise OptionError(f"transport='cuda' needs CuPy and a GPU ({str(error).strip()[:200]})") from None
        self._readers: dict[int, Streams] = {}  # by address, for memory that the trainer has
        self._closed, self.at_a_time = False, 1
        self._batch_bytes = 1  # the most so far, since full batches follow an epoch's short last one

    def working(self) -> contextlib.AbstractContextManager[None]:
        return self.gpu.working()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return self.gpu.cupy.ndarray(shape, dtype, self._allocate(math.prod(shape) * dtype.itemsize))

    def finish(self, rows: Any, finish: Finish, out: Any) -> None:
        raise AssertionError("rows are finished as they are copied out of the feeder's memory")

    def unpack_masks(self, table: Array, spans: Array, size: tuple[int, ...]) -> Any:
        gpu, masks = self.gpu, self.empty((len(table), *size), np.dtype(bool))
        if len(table):
            masks.data.memset_async(0, masks.nbytes, gpu.stream)
            arguments = gpu.upload(table), gpu.upload(spans), masks, *map(np.int32, size)
            gpu.launch("fill_masks", len(table), size[0] * _WARP, *arguments)
        return masks

    def complete(self, partials: Sequence[PartialBatch]) -> list[Batch]:
        """Any stream may then read the batches."""
        batches = [self._with_labels(partial.join(self)) for partial in partials]
        self.gpu.finish()
        self._batch_bytes = max(self._batch_bytes, sum([array.nbytes for array in batches[0].values()]))
        self.at_a_time = min(1 + _SPARE_BYTES // self._batch_bytes, _MOST_AT_A_TIME)
        return batches

    def hand_over(self, batch: Batch, following: Callable[[], Batch | None]) -> Batch:
        streams = self.gpu.readers.current_streams()
        for array in batch.values():
            if not isinstance(array, np.ndarray):
                self._readers[array.data.mem.ptr] = streams
        try:
            self.gpu.readers.step(streams)
        except OSError as error:
            raise FeedError(f"GPU {self.gpu.index} has failed: {error}") from None
        return batch

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):  # after a fault, CUDA fails every call and no memory matters
            for _ in ("mark", "free"):
                self.gpu.readers.step(self.gpu.readers.current_streams())

    def _with_labels(self, batch: Batch) -> Batch:
        """Puts them on the GPU, in one copy. Plans are records, which CuPy has no type for."""
        labels = [each for each in batch.items() if type(each[1]) is np.ndarray and each[0] != "plans"]
        parts = [array.tobytes() + _PADDINGS[-array.nbytes % _ALIGNMENT] for _, array in labels]
        memory, start, ndarray = self._allocate(len(packed := b"".join(parts))), 0, self.gpu.cupy.ndarray
        self.gpu.write(memory, packed)
        for (name, array), part in zip(labels, parts, strict=True):
            batch[name] = ndarray(array.shape, array.dtype, memory + start)
            start += len(part)
        return batch

    def _allocate(self, size: int) -> Any:
        cuda = self.gpu.cupy.cuda
        owner = _Owner(pooled := cuda.alloc(size), self._drop)
        return cuda.MemoryPointer(cuda.UnownedMemory(pooled.ptr, size, owner, self.gpu.index), 0)

    def _drop(self, pooled: Any) -> None:
        """Runs on whichever thread lets go of the last array. Memory that the trainer never had is free."""
        if (streams := self._readers.pop(pooled.ptr, None)) is not None:
            readers = self.gpu.readers
            readers.dropped.append((pooled, joined(streams, readers.current_streams())))
            if self._closed:
                self.close()


class _Owner:
    """Lives as long as any array over one allocation. `weakref.finalize` would cost several times as much."""

    __slots__ = "_drop", "_pooled"

    def __init__(self, pooled: Any, drop: Callable[[Any], None]) -> None:
        self._pooled, self._drop = pooled, drop

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._drop(self._pooled)
