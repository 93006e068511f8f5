"""One GPU: its kernels, its memory and its streams."""

import contextlib
import importlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu.arrays import DeviceArray
from augfeed_augment.gpu.context import Context
from augfeed_augment.gpu.errors import DeviceError, GpuMemoryError, first_line, is_out_of_memory
from augfeed_augment.gpu.kernels import compile_kernels
from augfeed_augment.gpu.launch import Launch
from augfeed_augment.gpu.staging import Staging

_PORTABLE = 1  # cudaHostRegisterPortable and cudaHostAllocPortable: pinned for every GPU


class Gpu:
    """One CUDA device. Each launch has its own stream, so several threads' work overlaps.

    Every failure is a DeviceError. After a GpuLostError, only a new process can use the device.
    """

    def __init__(self, index: int = 0) -> None:
        if index >= (count := count_gpus()):
            raise DeviceError(f"there is no cuda:{index}: CUDA finds {count} GPUs")
        self.cupy = _import_cupy()
        self._runtime = self.cupy.cuda.runtime
        self.index = index
        self.name: str = self._runtime.getDeviceProperties(index)["name"].decode()
        self.pci_bus_id: str = self._runtime.deviceGetPCIBusId(index)
        self.context = Context(self)
        self.staging = Staging(self)
        self._idle: list[Launch] = []
        self._allocations: dict[int, tuple[str, int]] = {}
        try:
            with self.context:
                self.kernels = compile_kernels(self.cupy)
        except Exception as error:  # CuPy's loader, compiler and driver errors share no other base
            raise DeviceError(f"the kernels do not load on {self.name} ({first_line(error)})") from error

    def describe(self) -> str:
        with self.context:
            free, total = self._runtime.memGetInfo()
        properties, driver = self._runtime.getDeviceProperties(self.index), self._runtime.driverGetVersion()
        return (
            f"{self.name}, compute capability {properties['major']}.{properties['minor']}, "
            f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free, "
            f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
        )

    @contextlib.contextmanager
    def pinning(self, memory: NDArray[np.uint8]) -> Iterator[None]:
        """Page-locks memory that outputs will lie in, so that every GPU writes to it directly."""
        with self.context:
            try:
                self._runtime.hostRegister(memory.ctypes.data, memory.nbytes, _PORTABLE)
            except RuntimeError as error:
                raise _cannot_pin(memory.nbytes, error) from error
        try:
            yield
        finally:
            self._release(self._runtime.hostUnregister, memory.ctypes.data)

    @contextlib.contextmanager
    def launch(self) -> Iterator[Launch]:
        """All that is queued inside is complete after it."""
        with self.context:
            try:
                launch = self._idle.pop()
            except IndexError:
                launch = Launch(self)
            try:
                yield launch
                launch.download()
            finally:
                try:
                    launch.wait()
                finally:
                    self._idle.append(launch)  # even on a lost GPU: decoded images are freed on its stream

    def allocate(self, size: int, use: str) -> DeviceArray:
        """Bytes that are freed with their last view. CuPy's pool would keep them from a trainer."""
        with self.context:
            try:
                owner = self._own(self._runtime.malloc(size), size, self._runtime.free)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise GpuMemoryError(self, f"the {use}") from None
                raise
        self._allocations[id(owner)] = use, size
        weakref.finalize(owner, self._allocations.pop, id(owner))
        return DeviceArray(self, owner.address, (size,), np.dtype(np.uint8), owner)

    def allocated(self, use: str) -> int:
        return sum(size for kind, size in self._allocations.copy().values() if kind == use)

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        with self.context:
            try:
                address = self._runtime.hostAlloc(size, _PORTABLE)
            except RuntimeError as error:
                raise _cannot_pin(size, error) from error
        return np.asarray(self._own(address, size, self._runtime.freeHost))

    def ipc_handle(self, memory: DeviceArray) -> bytes:
        """With which another process can map a whole allocation. Empty where the driver has no IPC."""
        with self.context, contextlib.suppress(RuntimeError):
            return bytes(self._runtime.ipcGetMemHandle(memory.address))
        return b""

    def _own(self, address: int, size: int, free: Callable[[int], None]) -> "_Allocation":
        # Not CuPy's own classes: they free in whichever thread drops them, outside the context.
        owner = _Allocation(address, size)
        weakref.finalize(owner, self._release, free, address).atexit = False
        return owner

    def _release(self, free: Callable[[int], None], address: int) -> None:
        # Only a lost GPU refuses, and those who use it learn that from their own calls.
        with self.context, contextlib.suppress(RuntimeError):
            free(address)


def count_gpus() -> int:
    """Raises DeviceError instead of giving 0."""
    runtime = _import_cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except RuntimeError as error:
        raise DeviceError(f"CUDA finds no GPU ({first_line(error)})") from None


class _Allocation:
    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def _cannot_pin(size: int, error: RuntimeError) -> DeviceError:
    return DeviceError(
        f"cannot page-lock {size} bytes of host memory ({first_line(error)}): "
        "free some, or lower --queue-memory"
    )


def _import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except Exception as error:  # such as a TypeError, beside another CUDA's bindings that PyTorch has brought
        if isinstance(error, ImportError) and error.name == "cupy":
            raise DeviceError(
                "CuPy is not installed (it comes with augfeed's extras cuda12 and cuda13)"
            ) from None
        # CuPy wraps the cause in a page of advice.
        raise DeviceError(
            f"CuPy is installed but does not load ({first_line(error.__cause__ or error)})"
        ) from error
