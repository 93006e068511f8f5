"""One GPU: its kernels, its memory and its streams."""

import contextlib
import importlib
import queue
import weakref
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu.arrays import DeviceArray
from augfeed_augment.gpu.launch import Launch

# No fused multiply-add, so that ground truth equals the CPU's bit for bit.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
_PORTABLE = 1  # cudaHostRegisterPortable and cudaHostAllocPortable: pinned for every GPU
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class DeviceError(RuntimeError):
    """A device that cannot be used. The message is one line."""


class GpuMemoryError(DeviceError):
    def __init__(self, gpu: "Gpu", use: str) -> None:
        super().__init__(
            f"cuda:{gpu.index} has no memory left for {use}: lower --gpu-memory, or what the trainer takes"
        )


class Gpu:
    """One CUDA device. Each launch has its own stream and buffers, so several threads' work overlaps."""

    def __init__(self, index: int = 0) -> None:
        self.cupy = _import_cupy()
        try:
            count = self.cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise DeviceError(f"CUDA finds no GPU ({_first_line(error)})") from None
        if index >= count:
            raise DeviceError(f"there is no cuda:{index}: CUDA finds {count} GPUs")
        self.index = index
        self.name: str = self.cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
        self.pci_bus_id: str = self.cupy.cuda.runtime.deviceGetPCIBusId(index)
        self._idle: queue.LifoQueue[Launch] = queue.LifoQueue()
        self._allocations: dict[int, tuple[str, int]] = {}
        try:
            with self.cupy.cuda.Device(index):
                self.kernels = {
                    **self._compile("ssd/render.cu", "render_image"),
                    **self._compile("dispnet/render.cu", "render_view", "render_truth"),
                }
        except Exception as error:  # CuPy's loader, compiler and driver errors share no other base
            raise DeviceError(f"the kernels do not load on {self.name} ({_first_line(error)})") from error

    def _compile(self, source: str, *names: str) -> dict[str, Any]:
        code = resources.files("augfeed_augment").joinpath(source).read_text(encoding="utf-8")
        module = self.cupy.RawModule(code=code, options=COMPILE_OPTIONS)
        return {name: module.get_function(name) for name in names}

    @contextlib.contextmanager
    def pinning(self, memory: NDArray[np.uint8]) -> Iterator[None]:
        """Page-locks memory that outputs will lie in, so that every GPU writes to it directly."""
        runtime = self.cupy.cuda.runtime
        try:
            with self.cupy.cuda.Device(self.index):
                runtime.hostRegister(memory.ctypes.data, memory.nbytes, _PORTABLE)
        except RuntimeError as error:
            raise DeviceError(f"cannot page-lock {memory.nbytes} bytes ({_first_line(error)})") from error
        try:
            yield
        finally:
            with self.cupy.cuda.Device(self.index):
                runtime.hostUnregister(memory.ctypes.data)

    @contextlib.contextmanager
    def launch(self) -> Iterator[Launch]:
        """All that is queued inside is complete after it."""
        with self.cupy.cuda.Device(self.index):
            try:
                launch = self._idle.get_nowait()
            except queue.Empty:
                launch = Launch(self)
            try:
                yield launch
                launch.download()
            finally:
                launch.wait()
                self._idle.put(launch)

    def allocate(self, size: int, use: str) -> DeviceArray:
        """Bytes that are freed with their last view. CuPy's pool would keep them from a trainer."""
        with self.cupy.cuda.Device(self.index):
            try:
                owner = _Allocation(self.cupy.cuda.Memory(size))
            except RuntimeError as error:
                if getattr(error, "status", None) == _OUT_OF_MEMORY:
                    raise GpuMemoryError(self, f"the {use}") from None
                raise
        self._allocations[id(owner)] = use, size
        weakref.finalize(owner, self._allocations.pop, id(owner))
        return DeviceArray(self, owner.memory.ptr, (size,), np.dtype(np.uint8), owner)

    def allocated(self, use: str) -> int:
        return sum(size for kind, size in self._allocations.copy().values() if kind == use)

    def allocate_pinned(self, size: int) -> NDArray[np.uint8]:
        # Not from CuPy's pool, which rounds sizes up to a power of two.
        cuda = self.cupy.cuda
        return np.frombuffer(cuda.PinnedMemoryPointer(cuda.PinnedMemory(size, _PORTABLE), 0), np.uint8, size)

    def ipc_handle(self, memory: DeviceArray) -> bytes:
        """With which another process can map a whole allocation. Empty where the driver has no IPC."""
        with self.cupy.cuda.Device(self.index), contextlib.suppress(RuntimeError):
            return bytes(self.cupy.cuda.runtime.ipcGetMemHandle(memory.address))
        return b""


class _Allocation:
    """CuPy's own class takes no weak reference."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory


def _import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        if error.name == "cupy":
            raise DeviceError(
                "CuPy is not installed (it comes with augfeed's extras cuda12 and cuda13)"
            ) from None
        # CuPy wraps the cause in a page of advice.
        raise DeviceError(
            f"CuPy is installed but does not load ({_first_line(error.__cause__ or error)})"
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
