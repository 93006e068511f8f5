"""Stands in for the little of CuPy that augfeed uses: two GPUs, whose kernels run on the host through g++.

This tests the kernels' arithmetic, the layout of their jobs, and all the code around launches, copies and
IPC. Work on a stream happens only when it is waited for, and freed memory is unmapped, so a missing wait
or reference fails the tests. It cannot show that a driver accepts the calls: `make test-gpu` does.
"""

import contextlib
import ctypes
import hashlib
import mmap
import os
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_PRELUDE = """
#include <math.h>
#define __global__
#define __device__
struct Index { int x, y, z; };
static thread_local Index blockIdx, threadIdx, blockDim;
extern "C" void launch(void (*kernel)(void*, void*), Index* grid, Index* block, void** args) {
  blockDim = *block;
  for (blockIdx.z = 0; blockIdx.z < grid->z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < grid->y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid->x; ++blockIdx.x)
        for (threadIdx.y = 0; threadIdx.y < block->y; ++threadIdx.y)
          for (threadIdx.x = 0; threadIdx.x < block->x; ++threadIdx.x) kernel(args[0], args[1]);
}
"""


class RawModule:
    def __init__(self, *, code, options):
        assert "--fmad=false" in options
        source = (_PRELUDE + code).encode()
        library = Path(__file__).parent / "__pycache__" / f"{hashlib.sha256(source).hexdigest()[:16]}.so"
        if not library.exists():
            library.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-Wall", "-Werror", "-shared", "-fPIC"]
                subprocess.run(["g++", *flags, "-xc++", "-", "-o", f"{folder}/new"], input=source, check=True)
                Path(folder, "new").replace(library)
        self._library = ctypes.CDLL(str(library))

    def get_function(self, name):
        def launch(grid, block, args, *, stream):
            assert all(isinstance(address, np.uint64) for address in args)
            assert min(grid) > 0
            index, addresses = ctypes.c_int * 3, (ctypes.c_uint64 * 2)(*map(int, args))
            stream.work.append(
                lambda: self._library.launch(self._library[name], index(*grid), index(*block), addresses)
            )

        return launch


# Devices and streams.

_current = threading.local()
_streams = weakref.WeakValueDictionary()


@contextlib.contextmanager
def _device(index):
    before, _current.device = getattr(_current, "device", 0), index
    try:
        yield
    finally:
        _current.device = before


class _Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()
        self.ptr, self.work = id(self), []
        _streams[self.ptr] = self

    def synchronize(self):
        while self.work:
            self.work.pop(0)()


class _Event:
    def __init__(self, *, block, disable_timing):
        pass

    def record(self, stream):
        self.synchronize = stream.synchronize


# Memory. Each allocation is a file, so that other processes can map it.

_allocations = weakref.WeakValueDictionary()
_opened = {}


def _failure(status, name):
    error = RuntimeError(name)
    error.status = status
    return error


class Memory:
    def __init__(self, size):
        # A test takes memory away, as a trainer would, by writing the bytes that are left us into this file.
        if limit := os.environ.get("HOST_CUDA_LIMIT"):
            held = sum(len(memory.bytes) for memory in list(_allocations.values()))
            if held + size > int(Path(limit).read_text()):
                raise _failure(2, "cudaErrorMemoryAllocation")
        self.file = os.memfd_create("gpu")
        weakref.finalize(self, os.close, self.file)
        os.ftruncate(self.file, size)
        self.bytes = np.frombuffer(mmap.mmap(self.file, size), np.uint8)
        self.bytes[: 1 << 20] = 0xAB
        self.ptr = self.bytes.ctypes.data
        _allocations[self.ptr] = self


def _open_handle(handle):
    try:
        with Path(handle.decode().rstrip()).open("rb") as file:
            memory = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    except (OSError, ValueError):
        raise _failure(400, "cudaErrorInvalidResourceHandle") from None
    _opened[memory.ctypes.data] = memory
    return memory.ctypes.data


def _copy(target, source, size, kind, stream):
    _streams[stream].work.append(lambda: ctypes.memmove(target, source, size))


# Arrays, for the client.


def _unwrap(value):
    if isinstance(value, list):
        return [*map(_unwrap, value)]
    assert not isinstance(value, np.ndarray), "CuPy does not mix its arrays with NumPy's"
    return value.host if isinstance(value, ndarray) else value


class ndarray:
    """Not a NumPy array, so that host code cannot touch it by accident."""

    def __init__(self, shape, dtype, memptr):
        memory, offset = memptr
        self.host, self.owner = np.ndarray(shape, dtype, _opened[memory.ptr], offset), memory

    shape = property(lambda self: self.host.shape)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, types, args, kwargs):
        return _wrap(function(*map(_unwrap, args), **kwargs))

    def __dlpack__(self, **keywords):
        return self.host.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.host.__dlpack_device__()

    def __getitem__(self, part):
        return _wrap(self.host[part])

    def __setitem__(self, part, value):
        self.host[part] = _unwrap(value)

    def __sub__(self, other):
        return _wrap(self.host - _unwrap(other))

    def __mul__(self, other):
        return _wrap(self.host * _unwrap(other))

    def get(self):
        return self.host.copy()


def _wrap(host):
    array = object.__new__(ndarray)
    array.host = host
    return array


def empty(shape, dtype):
    return _wrap(np.empty(shape, dtype))


def asarray(array):
    return array if isinstance(array, ndarray) else _wrap(array.copy())


def _bus_id(index):
    if index > 1:
        raise _failure(101, "cudaErrorInvalidDevice")
    return f"0000:0{index}:00.0"


cuda = SimpleNamespace(
    Device=_device,
    Stream=_Stream,
    Event=_Event,
    get_current_stream=_Stream,
    Memory=Memory,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
    MemoryPointer=lambda memory, offset: (memory, offset),
    PinnedMemory=lambda size, flags: bytearray(size),
    PinnedMemoryPointer=lambda memory, offset: memory,
    runtime=SimpleNamespace(
        getDevice=lambda: getattr(_current, "device", 0),
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda index: {"name": b"the host"},
        deviceGetPCIBusId=_bus_id,
        deviceSynchronize=lambda: None,
        hostRegister=lambda ptr, size, flags: None,
        hostUnregister=lambda ptr: None,
        memcpyDefault=4,
        memcpyAsync=_copy,
        ipcGetMemHandle=lambda ptr: f"/proc/{os.getpid()}/fd/{_allocations[ptr].file}".ljust(64).encode(),
        ipcOpenMemHandle=_open_handle,
        ipcCloseMemHandle=_opened.pop,
    ),
)
