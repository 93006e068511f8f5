"""Stands in for nvImageCodec. Like the real one, it rounds otherwise than OpenCV: here, to odd levels."""

import ctypes
import os
from pathlib import Path
from types import SimpleNamespace

import cupy
import cv2
import numpy as np

BackendKind = SimpleNamespace(HW_GPU_ONLY="hardware", HYBRID_CPU_GPU="hybrid")
SampleFormat = SimpleNamespace(I_BGR="bgr")
Backend, CodeStream = str, bytes


def DecodeParams(*, apply_exif_orientation, sample_format):
    return cv2.IMREAD_COLOR | (0 if apply_exif_orientation else cv2.IMREAD_IGNORE_ORIENTATION)


class Decoder:
    def __init__(self, device_id, max_num_cpu_threads, backends, options):
        (backend,) = backends
        self._backend = backend

    @property
    def _works(self):
        """A test lists the backends that work in this file."""
        file = os.environ.get("HOST_CUDA_BACKENDS")
        return not file or self._backend in Path(file).read_text()

    def decode(self, srcs, *, params, cuda_stream):
        images = [
            cv2.imdecode(np.frombuffer(file, np.uint8), params) if self._works else None for file in srcs
        ]
        return [
            None if pixels is None else _Image(pixels | 1, cupy._streams[cuda_stream]) for pixels in images
        ]


class _Image:
    def __init__(self, pixels, stream):
        self._memory = memory = cupy.Memory(pixels.nbytes)
        stream.work.append(lambda: ctypes.memmove(memory.ptr, pixels.ctypes.data, pixels.nbytes))
        self.__cuda_array_interface__ = {"shape": pixels.shape, "strides": None, "data": (memory.ptr, False)}
