"""The few calls of CUDA's driver that the Loader makes itself.

The trainer picks its own CuPy, some of which refuse most IPC handles. And CuPy's way back from a device
selects device 0, which makes a context there.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint, c_void_p

_CAPTURE_MODE_RELAXED = 2
_CAPTURE_IMPLICIT = 906  # the default stream would wait for a stream that is being captured
_EVENT_BLOCKING_SYNC, _EVENT_DISABLE_TIMING = 1, 2
_IPC_LAZY_ENABLE_PEER_ACCESS = 1


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object, tolerated: int = 0) -> int:
    status: int = getattr(_library(), name)(*arguments)
    if status not in (0, tolerated):
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise OSError(f"{name} gives CUDA error {status}, {(text.value or b'unknown').decode()}")
    return status


class PrimaryContext:
    """A GPU's primary context, which CuPy and PyTorch use too. The functions below need one entered."""

    def __init__(self, index: int) -> None:
        device, self._handle = c_int(), c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(device), index)
        _call("cuDevicePrimaryCtxRetain", byref(self._handle), device)

    def __enter__(self) -> None:
        """Works on any thread, and leaves it as it was."""
        _call("cuCtxPushCurrent_v2", self._handle)

    def __exit__(self, *_: object) -> None:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextlib.contextmanager
    def relaxed(self) -> Iterator[None]:
        """Enters it. Meanwhile the thread may allocate and wait, even if the trainer is capturing a graph."""
        mode = c_int(_CAPTURE_MODE_RELAXED)
        with self:
            _call("cuThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                _call("cuThreadExchangeStreamCaptureMode", byref(mode))


def open_ipc(handle: bytes) -> int:
    """Returns the address of the memory."""
    address, flags = ctypes.c_uint64(), c_uint(_IPC_LAZY_ENABLE_PEER_ACCESS)
    _call("cuIpcOpenMemHandle_v2", byref(address), _IpcHandle.from_buffer_copy(handle), flags)
    return address.value


def close_ipc(address: int) -> None:
    _call("cuIpcCloseMemHandle", ctypes.c_uint64(address))


def is_capturing(stream: int) -> bool:
    """Whether recording an event on the stream would disturb the capture of a graph."""
    status = c_int()
    implicit = _call("cuStreamIsCapturing", c_void_p(stream), byref(status), tolerated=_CAPTURE_IMPLICIT)
    return bool(implicit or status.value)


class CudaStream:
    """One of ours. Its events are used again, which spares two calls for each."""

    def __init__(self, handle: int) -> None:
        self._handle = c_void_p(handle)
        self._spare: list[c_void_p] = []

    def mark(self, stream: int | None) -> c_void_p:
        """An event at another stream's present end, for one call of `queue_wait`."""
        try:
            event = self._spare.pop()
        except IndexError:
            _call("cuEventCreate", byref(event := c_void_p()), _EVENT_BLOCKING_SYNC | _EVENT_DISABLE_TIMING)
        _call("cuEventRecord", event, c_void_p(stream))
        return event

    def queue_wait(self, event: c_void_p) -> None:
        """Makes later work wait for the event. The host does not wait."""
        _call("cuStreamWaitEvent", self._handle, event, 0)
        self._spare.append(event)

    def finish(self) -> None:
        """Sleeps until the work is done. Synchronising the stream itself would spin on a core."""
        event = self.mark(self._handle.value)
        _call("cuEventSynchronize", event)
        self._spare.append(event)


def finish_all() -> None:
    """Waits for the work of every stream, also of those that were destroyed."""
    _call("cuCtxSynchronize")
