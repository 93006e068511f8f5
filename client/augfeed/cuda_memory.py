"""Copies rows out of the memory of a feeder on the same GPU. CuPy is imported only when this is used."""

import dataclasses
import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from augfeed.assembly import Target
from augfeed.batch import Array, Batch
from augfeed.errors import OptionError
from augfeed.finishing import Finish
from augfeed.shared_memory import SharedMemory
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb


class CudaBuffers:
    """Memory for batches on one GPU."""

    def __init__(self, device: int | None) -> None:
        try:
            self.cupy: Any = importlib.import_module("cupy")
            runtime = self.cupy.cuda.runtime
            index = runtime.getDevice() if device is None else device
            self.pci_bus_id: str = runtime.deviceGetPCIBusId(index)
        except (ImportError, RuntimeError) as error:
            raise OptionError(f"transport='cuda' needs CuPy and a GPU ({str(error).strip()[:200]})") from None
        self.index: int = index

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with self.cupy.cuda.Device(self.index):
            return self.cupy.empty(shape, dtype)

    def settle(self, join: Callable[[], Batch]) -> Batch:
        """Puts the labels on the GPU too, and completes all arrays, so that any stream may read them."""
        with self.cupy.cuda.Device(self.index):
            self.await_trainer()
            batch = join()
            batch.update({name: self.cupy.asarray(array) for name, array in batch.items() if name != "plans"})
            self.cupy.cuda.get_current_stream().synchronize()
        return batch

    def await_trainer(self) -> None:
        """CuPy hands out a dropped batch's memory at once, while the trainer's kernels may yet read it."""
        self.cupy.cuda.runtime.deviceSynchronize()


class CudaMemory(SharedMemory):
    """Pixels come from the GPU; the generations that vouch for them stay in the host's shared memory."""

    def __init__(self, feeder: pb.DescribeResponse, buffers: CudaBuffers) -> None:
        super().__init__(feeder.shared_memory)
        self._buffers, cuda = buffers, buffers.cupy.cuda
        ids = [offer.pci_bus_id.lower() for offer in feeder.gpus]
        if buffers.pci_bus_id.lower() not in ids:
            raise OSError(
                f"the feeder renders on {', '.join(ids) or 'the CPU'}, not on GPU {buffers.pci_bus_id}"
            )
        self.gpu = ids.index(buffers.pci_bus_id.lower())
        offer = feeder.gpus[self.gpu]
        if not offer.ipc_handle:
            raise OSError("the feeder's driver has no CUDA IPC")
        with cuda.Device(buffers.index):
            self._device_memory = _mapped(cuda, offer, buffers.index)
            self._stream = cuda.Stream(non_blocking=True)
            self._copied = cuda.Event(block=True, disable_timing=True)
            if self._array((len(self.signature),), np.dtype(np.uint8), 0).get().tobytes() != self.signature:
                raise OSError("the GPU memory that opened is not the feeder's")

    def copy(self, piece: pb.Piece, targets: Sequence[Target]) -> bool:
        with self._buffers.cupy.cuda.Device(self._buffers.index), self._stream:
            self._buffers.await_trainer()
            for plane, (rows, finish), parts in zip(piece.planes, targets, self.parts(piece), strict=True):
                finish = dataclasses.replace(
                    finish, offset=self._uploaded(finish.offset), factor=self._uploaded(finish.factor)
                )
                for offset, part in parts:
                    out = rows[part]
                    self._apply(finish, self._array(out.shape, wire.DTYPES[plane.type], offset), out)
            # The slots are released when this event has passed.
            self._copied.record(self._stream)
            self._copied.synchronize()
        # What a dead process shared is undefined.
        return self.is_intact(piece) and self.is_alive()

    def _array(self, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int) -> Any:
        cupy = self._buffers.cupy
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(self._device_memory, offset))

    def _uploaded(self, array: Array | None) -> Any:
        return None if array is None else self._buffers.cupy.asarray(array)

    def _apply(self, finish: Finish, pixels: Any, out: Any) -> None:
        pixels = pixels[:, ::-1] if finish.reverse else pixels
        pixels = pixels if finish.offset is None else pixels - finish.offset
        out[...] = pixels if finish.factor is None else pixels * finish.factor


# CUDA maps a handle once for each process, so Loaders share the mapping. It closes with the last of them.
_mappings: weakref.WeakValueDictionary[bytes, "_Mapping"] = weakref.WeakValueDictionary()


class _Mapping:
    def __init__(self, cuda: Any, handle: bytes, device: int) -> None:
        try:
            self.address: int = cuda.runtime.ipcOpenMemHandle(handle)
        except RuntimeError as error:
            raise OSError(
                f"CUDA IPC fails ({error}); in containers it needs shared PID and IPC namespaces"
            ) from None
        weakref.finalize(self, _unmap, cuda, self.address, device).atexit = False


def _mapped(cuda: Any, offer: pb.GpuMemory, device: int) -> Any:
    mapping = _mappings.get(offer.ipc_handle) or _mappings.setdefault(
        offer.ipc_handle, _Mapping(cuda, offer.ipc_handle, device)
    )
    return cuda.UnownedMemory(mapping.address, offer.size, mapping, device)


def _unmap(cuda: Any, address: int, device: int) -> None:
    with cuda.Device(device):
        cuda.runtime.ipcCloseMemHandle(address)
