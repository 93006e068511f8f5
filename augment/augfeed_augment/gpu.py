"""Runs our CUDA kernels through CuPy, which is imported nowhere else."""

import contextlib
import importlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.jit import Array

# No fused multiply-add, so that ground truth equals the CPU's bit for bit.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
_THREADS = (32, 8, 1)
_MOST_JOBS = 65535  # CUDA's limit on a grid's depth
_ALIGNMENT = 256
_REGISTER_PORTABLE = 1  # cudaHostRegisterPortable


class DeviceError(RuntimeError):
    """A device that cannot be used. The message is one line."""


@dataclass
class Packing:
    """Contiguous host arrays laid end to end, to cross the bus through one device buffer."""

    size: int = 0
    parts: list[tuple[int, NDArray[np.uint8]]] = field(default_factory=list)

    def add(self, array: Array) -> int:
        """Returns the array's byte offset in the device buffer."""
        offset = self.size
        self.parts.append((offset, array.reshape(-1).view(np.uint8)))
        self.size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return offset


class Gpu:
    """One CUDA device. Each calling thread has its own stream and buffers, so their work overlaps."""

    def __init__(self, index: int = 0) -> None:
        self._cupy = _import_cupy()
        try:
            count = self._cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise DeviceError(f"CUDA finds no GPU ({_first_line(error)})") from None
        if index >= count:
            raise DeviceError(f"there is no cuda:{index}: CUDA finds {count} GPUs")
        self.index = index
        self.name: str = self._cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
        self._local = threading.local()
        try:
            with self._cupy.cuda.Device(index):
                self._kernels = {
                    **self._compile("ssd/render.cu", "render_image"),
                    **self._compile("dispnet/render.cu", "render_view", "render_truth"),
                }
        except Exception as error:  # CuPy's loader, compiler and driver errors share no other base
            raise DeviceError(f"the kernels do not load on {self.name} ({_first_line(error)})") from error

    def _compile(self, source: str, *names: str) -> dict[str, Any]:
        code = resources.files("augfeed_augment").joinpath(source).read_text(encoding="utf-8")
        module = self._cupy.RawModule(code=code, options=COMPILE_OPTIONS)
        return {name: module.get_function(name) for name in names}

    @contextlib.contextmanager
    def pinning(self, memory: NDArray[np.uint8]) -> Iterator[None]:
        """Page-locks memory that outputs will lie in, so that every GPU writes to it directly."""
        runtime = self._cupy.cuda.runtime
        try:
            with self._cupy.cuda.Device(self.index):
                runtime.hostRegister(memory.ctypes.data, memory.nbytes, _REGISTER_PORTABLE)
        except RuntimeError as error:
            raise DeviceError(f"cannot page-lock {memory.nbytes} bytes ({_first_line(error)})") from error
        try:
            yield
        finally:
            with self._cupy.cuda.Device(self.index):
                runtime.hostUnregister(memory.ctypes.data)

    def _pinned_bytes(self, size: int) -> NDArray[np.uint8]:
        # Not from CuPy's pool, which rounds sizes up to a power of two.
        cuda = self._cupy.cuda
        return np.frombuffer(cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0), np.uint8, size)

    def run(self, launches: dict[str, Array], inputs: Packing, outputs: Packing) -> None:
        """Uploads the inputs, launches each named kernel over all its jobs, and fills the outputs.

        A kernel takes (input, output, offset of its jobs in the input) and has one thread for each pixel
        of each job's `out_width` x `out_height`.
        """
        if not outputs.size:
            return
        job_offsets = {name: inputs.add(jobs) for name, jobs in launches.items()}
        with self._cupy.cuda.Device(self.index), self._stream() as stream:
            staging = self._buffer("staging", inputs.size, self._pinned_bytes)
            for offset, part in inputs.parts:
                staging[offset : offset + len(part)] = part
            uploaded = self._buffer("uploaded", inputs.size, self._device_bytes)
            rendered = self._buffer("rendered", outputs.size, self._device_bytes)
            try:
                uploaded.set(staging, stream=stream)
                for name, jobs in launches.items():
                    self._launch(name, jobs, job_offsets[name], uploaded, rendered)
                for offset, part in outputs.parts:
                    rendered[offset : offset + len(part)].get(stream=stream, out=part, blocking=False)
            finally:
                stream.synchronize()  # also on failure: the caller will reuse the buffers

    def _launch(self, name: str, jobs: Array, offset: int, uploaded: Any, rendered: Any) -> None:
        columns = -(-int(jobs["out_width"].max()) // _THREADS[0])
        rows = -(-int(jobs["out_height"].max()) // _THREADS[1])
        for first in range(0, len(jobs), _MOST_JOBS):
            grid = (columns, rows, min(_MOST_JOBS, len(jobs) - first))
            self._kernels[name](
                grid, _THREADS, (uploaded, rendered, np.int64(offset + first * jobs.itemsize))
            )

    def _stream(self) -> Any:
        if not hasattr(self._local, "stream"):
            self._local.stream = self._cupy.cuda.Stream(non_blocking=True)
        return self._local.stream

    def _device_bytes(self, size: int) -> Any:
        # Not from CuPy's pool either, which would keep every outgrown buffer from a trainer on this GPU.
        cuda = self._cupy.cuda
        return self._cupy.ndarray((size,), np.uint8, cuda.MemoryPointer(cuda.Memory(size), 0))

    def _buffer(self, name: str, size: int, allocate: Any) -> Any:
        """This thread's buffer of that name, grown with room to spare so that it is seldom replaced."""
        if len(getattr(self._local, name, ())) < size:
            setattr(self._local, name, allocate(size + size // 2))
        return getattr(self._local, name)[:size]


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
