"""Stands in for the little of CuPy that augfeed uses, and runs its .cu files on the host through g++.

This tests the kernels' arithmetic, the layout of their jobs and all the code around a launch. It cannot
show that a driver accepts the calls: `make test-gpu` does.
"""

import contextlib
import ctypes
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_PRELUDE = """
#include <math.h>
#define __global__
#define __device__
struct Index { int x, y, z; };
static thread_local Index blockIdx, threadIdx, blockDim;
"""
_LAUNCHER = """
extern "C" void launch_NAME(Index* grid, Index* block, unsigned char* input, unsigned char* output,
                            long long jobs) {
  blockDim = *block;
  for (blockIdx.z = 0; blockIdx.z < grid->z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < grid->y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid->x; ++blockIdx.x)
        for (threadIdx.y = 0; threadIdx.y < block->y; ++threadIdx.y)
          for (threadIdx.x = 0; threadIdx.x < block->x; ++threadIdx.x) NAME(input, output, jobs);
}
"""


class RawModule:
    def __init__(self, *, code, options):
        assert "--fmad=false" in options
        names = re.findall(r"__global__ void (\w+)", code)
        source = _PRELUDE + code + "".join(_LAUNCHER.replace("NAME", name) for name in names)
        library = (
            Path(__file__).parent / "__pycache__" / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
        )
        if not library.exists():
            library.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-Wall", "-Werror", "-shared", "-fPIC"]
                subprocess.run(
                    ["g++", *flags, "-xc++", "-", "-o", f"{folder}/new"], input=source.encode(), check=True
                )
                Path(folder, "new").replace(library)
        self._library = ctypes.CDLL(str(library))

    def get_function(self, name):
        def launch(grid, block, args):
            uploaded, rendered, jobs = args
            assert isinstance(jobs, np.int64)
            index = ctypes.c_int * 3
            pointers = uploaded.host.ctypes, rendered.host.ctypes
            self._library[f"launch_{name}"](index(*grid), index(*block), *pointers, ctypes.c_longlong(jobs))

        return launch


class _DeviceArray:
    """Not a NumPy array, so that host code cannot touch it by accident."""

    def __init__(self, host):
        self.host = host

    def __len__(self):
        return len(self.host)

    def __getitem__(self, part):
        return _DeviceArray(self.host[part])

    def set(self, arr, stream):
        assert (arr.shape, arr.dtype) == (self.host.shape, self.host.dtype)
        self.host[:] = arr

    def get(self, *, stream, out, blocking):
        assert (out.shape, out.dtype) == (self.host.shape, self.host.dtype)
        stream.copies.append((out, self.host))


class _Stream(contextlib.AbstractContextManager):
    """Downloads arrive only at `synchronize`, so forgetting it fails the tests."""

    def __init__(self, non_blocking):
        self.copies = []

    def __exit__(self, *_):
        pass

    def synchronize(self):
        while self.copies:
            out, rendered = self.copies.pop()
            out[:] = rendered


def ndarray(shape, dtype, memptr):
    return _DeviceArray(memptr.view(dtype).reshape(shape))


cuda = SimpleNamespace(
    Device=lambda index: contextlib.nullcontext(),
    Stream=_Stream,
    Memory=lambda size: np.full(size, 0xAB, np.uint8),
    MemoryPointer=lambda memory, offset: memory[offset:],
    PinnedMemory=bytearray,
    PinnedMemoryPointer=lambda memory, offset: memory,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: {"name": b"the host"},
        hostRegister=lambda ptr, size, flags: None,
        hostUnregister=lambda ptr: None,
    ),
)
