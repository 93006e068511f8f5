"""Copies rows out of the memory of a feeder on the same GPU."""

import array
import contextlib
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from augfeed.batches.finishing import Finish
from augfeed.batches.partial_batch import Target
from augfeed.transport import cuda_driver
from augfeed.transport.cuda_buffers import TrainerGpu
from augfeed.transport.shared_memory import Pieces, SharedMemory
from augfeed_protos.v1 import feeder_pb2 as pb

_MOST_KNOWN = 64

_Runs = Sequence[tuple[int, int]]  # of rows: an offset in the feeder's memory, and a count
# A row's bytes, channels and area, and the kernel's last arguments.
_Settings = tuple[int, int, int, tuple[Any, ...]]


class CudaMemory(SharedMemory):
    """Pixels come from the GPU; the generations that vouch for them stay in the host's shared memory."""

    def __init__(self, feeder: pb.DescribeResponse, gpu: TrainerGpu) -> None:
        """Raises OSError, with the reason, unless a trial copy gives the feeder's signature."""
        super().__init__(feeder.shared_memory)
        ids = [offer.pci_bus_id.lower() for offer in feeder.gpus]
        if gpu.pci_bus_id.lower() not in ids:
            raise OSError(f"the feeder renders on {', '.join(ids) or 'the CPU'}, not on GPU {gpu.pci_bus_id}")
        self.gpu = ids.index(gpu.pci_bus_id.lower())
        if not (handle := feeder.gpus[self.gpu].ipc_handle):
            raise OSError("the feeder's driver has no CUDA IPC")
        self._device = gpu
        self._constants: dict[Finish, list[Any]] = {}
        self._known: dict[tuple[Any, ...], _Settings] = {}
        try:
            with gpu.working():
                self._mapping = _mappings.get(handle) or _mappings.setdefault(handle, _Mapping(gpu, handle))
                trial = gpu.cupy.empty((1, len(self.signature)), np.uint8)
                trial.data.memset_async(0, trial.nbytes, gpu.stream)
                self._launch([([(0, 1)], Target(trial, Finish(trial.dtype), trial.dtype))])
                found = trial.get().tobytes()
        except OSError:
            raise
        except Exception as error:  # CuPy's errors have no common base
            raise OSError(f"CuPy fails with {type(error).__name__}: {str(error).strip()[:300]}") from None
        if found != self.signature:
            raise OSError("a trial copy from the feeder's GPU memory gives wrong bytes")

    def copy(self, pieces: Pieces) -> bool:
        copies: list[tuple[_Runs, Target]] = []
        for piece, targets in pieces:
            places = [(place.offsets, place.rows) for place in piece.places]
            for plane, target in enumerate(targets):
                copies.append(([(offsets[plane], rows) for offsets, rows in places], target))
        self._launch(copies)
        self._device.finish()
        # What a dead process shared is undefined.
        return self.is_intact(pieces) and self.is_alive()

    def _launch(self, copies: Sequence[tuple[_Runs, Target]]) -> None:
        """Fills each target from its runs. One upload has the addresses of all rows."""
        gpu, starts, launches = self._device, array.array("Q"), []
        for runs, (out, finish, sent_as) in copies:
            if (settings := self._known.get(key := (out.shape[1:], finish, sent_as))) is None:
                if len(self._known) >= _MOST_KNOWN:  # pictures that keep their sizes have no end of shapes
                    self._known.clear()
                settings = self._known[key] = self._settings(*key)
            launches.append((starts.itemsize * len(starts), out, settings))
            for offset, count in runs:
                start, row_bytes = self._mapping.address + offset, settings[0]
                starts.extend(range(start, start + count * row_bytes, row_bytes))
        rows = gpu.cupy.cuda.alloc(starts.itemsize * len(starts))
        gpu.write(rows, starts.tobytes())
        for first, out, (_, channels, area, arguments) in launches:
            gpu.launch("finish", len(out) * channels, area, rows + first, out, *arguments)

    def _settings(self, shape: tuple[int, ...], finish: Finish, sent_as: np.dtype[Any]) -> _Settings:
        row_bytes = math.prod(shape) * sent_as.itemsize
        channels, sizes = 1, (sent_as.itemsize, finish.dtype.itemsize)
        if not finish.only_copies(sent_as):
            channels = shape[0]
        elif sent_as != np.float32:
            sizes = 1, 1
        area = row_bytes // (channels * sizes[0])
        per_pixel = finish.offset is not None and finish.offset[0].size > 1
        numbers = map(np.int32, (channels, finish.reverse, per_pixel, *sizes))
        return row_bytes, channels, area, (*self._constants_of(finish, channels), np.int64(area), *numbers)

    def _constants_of(self, finish: Finish, channels: int) -> list[Any]:
        """Its offsets and its factors on the GPU, or a null pointer for a step that it skips."""
        if finish not in self._constants:
            self._constants[finish] = [
                np.uint64(0)
                if values is None
                else self._device.upload(np.broadcast_to(values, (channels, *values.shape[1:])))
                for values in (finish.offset, finish.factor)
            ]
        return self._constants[finish]


# CUDA maps a handle once for each process, so Loaders share the mapping. It closes with the last of them.
_mappings: weakref.WeakValueDictionary[bytes, "_Mapping"] = weakref.WeakValueDictionary()


class _Mapping:
    def __init__(self, gpu: TrainerGpu, handle: bytes) -> None:
        try:
            self.address = cuda_driver.open_ipc(handle)
        except OSError as error:
            raise OSError(
                f"CUDA IPC fails ({error}); in containers it needs shared PID and IPC namespaces"
            ) from None
        weakref.finalize(self, _unmap, gpu, self.address).atexit = False


def _unmap(gpu: TrainerGpu, address: int) -> None:
    with contextlib.suppress(OSError), gpu.context.relaxed():  # fails after a fault, or in a forked child
        cuda_driver.close_ipc(address)
