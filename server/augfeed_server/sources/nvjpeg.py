"""nvJPEG's batched decoder on a GPU's JPEG engines, as nvjpeg.h declares it in CUDA 12 and 13."""

import ctypes
import functools
import importlib
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.cpu.simd_memory import bytes_at
from augfeed_augment.gpu import DeviceError, Gpu, GpuMemoryError
from augfeed_augment.gpu.errors import first_line

# The names are the header's, without NVJPEG_. A test holds these, IMAGE and FUNCTIONS against it.
STATUS_ALLOCATOR_FAILURE, STATUS_ARCH_MISMATCH = 5, 7
BACKEND_HARDWARE, CSS_444, OUTPUT_RGBI, OUTPUT_BGRI = 3, 0, 5, 6
FLAGS_UPSAMPLING_WITH_INTERPOLATION = 1 << 5
MAX_COMPONENT = 4
IMAGE = np.dtype([("channel", np.uint64, MAX_COMPONENT), ("pitch", np.uint64, MAX_COMPONENT)])
# Their parameters. Each returns a status, which is 0 for success.
FUNCTIONS: dict[str, list[Any]] = {
    "nvjpegCreateEx": [c_int, c_void_p, c_void_p, c_uint, c_void_p],
    "nvjpegDestroy": [c_void_p],
    "nvjpegGetHardwareDecoderInfo": [c_void_p, c_void_p, c_void_p],
    "nvjpegGetImageInfo": [c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p, c_void_p],
    "nvjpegJpegStateCreate": [c_void_p, c_void_p],
    "nvjpegJpegStateDestroy": [c_void_p],
    "nvjpegJpegStreamCreate": [c_void_p, c_void_p],
    "nvjpegJpegStreamDestroy": [c_void_p],
    "nvjpegJpegStreamParseHeader": [c_void_p, c_void_p, c_size_t, c_void_p],
    "nvjpegDecodeBatchedSupported": [c_void_p, c_void_p, c_void_p],
    "nvjpegDecodeBatchedPreAllocate": [c_void_p, c_void_p, c_int, c_int, c_int, c_int, c_int],
    "nvjpegDecodeBatchedInitialize": [c_void_p, c_void_p, c_int, c_int, c_int],
    "nvjpegDecodeBatched": [c_void_p, c_void_p, c_void_p, c_void_p, c_void_p, c_void_p],
}
_ROOM_TO_START = 64 << 20


class NoEngineError(DeviceError):
    """Most GPUs have no JPEG engine, so this is no fault."""


@functools.cache
def load_library() -> ctypes.CDLL:
    pathfinder = importlib.import_module("cuda.pathfinder")  # comes with CuPy
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvjpeg").abs_path)
        for name, parameters in FUNCTIONS.items():
            (function := getattr(library, name)).argtypes = parameters
            llvmlite.binding.add_symbol(name, ctypes.cast(function, c_void_p).value)  # for compiled code
    except pathfinder.DynamicLibNotFoundError:
        raise DeviceError(
            "nvJPEG is not installed (it comes with augfeed's extras cuda12 and cuda13)"
        ) from None
    except (RuntimeError, OSError, AttributeError) as error:
        raise DeviceError(f"nvJPEG does not load ({first_line(error)})") from error
    return library


class BatchDecoder:
    """For one thread at a time, inside the GPU's context. Files are given by their addresses and lengths."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._library = gpu, load_library()
        self._made: list[tuple[Callable[[int], int], int]] = []
        weakref.finalize(self, _destroy, gpu, self._made).atexit = False
        flags = FLAGS_UPSAMPLING_WITH_INTERPOLATION  # as libjpeg does
        with gpu.context:
            self._handle = self._make("nvjpegCreateEx", "nvjpegDestroy", BACKEND_HARDWARE, None, None, flags)
            self._state = self._make("nvjpegJpegStateCreate", "nvjpegJpegStateDestroy", self._handle)
            self._header = self._make("nvjpegJpegStreamCreate", "nvjpegJpegStreamDestroy", self._handle)
            engines, cores = c_uint(), c_uint()
            self._call("nvjpegGetHardwareDecoderInfo", self._handle, byref(engines), byref(cores))
            self.width = engines.value * cores.value  # how many pictures the GPU decodes at once
            if not self.width:
                raise self._no_engine()
            # Whatever the sizes, this makes nvJPEG keep its buffers in a pool, where they grow as needed.
            sizes = self.width, 1, 1
            self._call(
                "nvjpegDecodeBatchedPreAllocate", self._handle, self._state, *sizes, CSS_444, OUTPUT_RGBI
            )

    def takes(self, files: Array, lengths: Array, sizes: Array) -> NDArray[np.bool_]:
        """Which files are whole, suit the engine, and have these heights and widths."""
        taken = np.zeros(len(files), np.bool_)
        # In one layout, or a batch of one file would have a worker wait for the compiler.
        files, lengths, sizes = map(np.ascontiguousarray, (files, lengths, sizes))
        _find_taken(self._handle, self._header, files, lengths, sizes, taken)
        return taken

    def decode(self, files: Array, lengths: Array, sizes: Array, targets: Array, stream: int) -> int:
        """Starts to write packed BGR to the targets, and returns one status for all.

        The engine may write at once, whatever is queued on the stream. The caller waits for the stream
        before it drops the files or uses this decoder again.
        """
        images = np.zeros(len(files), IMAGE)
        images["channel"][:, 0], images["pitch"][:, 0] = targets, 3 * sizes[:, 1]
        self._tables = np.array(files, np.uint64), np.array(lengths, np.uint64), images
        library, tables = self._library, [table.ctypes.data for table in self._tables]
        return int(
            library.nvjpegDecodeBatchedInitialize(self._handle, self._state, len(files), 1, OUTPUT_BGRI)
            or library.nvjpegDecodeBatched(self._handle, self._state, *tables, stream)
        )

    def require_success(self, name: str, status: int) -> None:
        """For a call that can only fail if nvJPEG does not work here, or has no memory."""
        if not status:
            return
        if status == STATUS_ARCH_MISMATCH:
            raise self._no_engine()
        if status == STATUS_ALLOCATOR_FAILURE:
            raise GpuMemoryError(self._gpu, "decoding")
        self._gpu.allocate(_ROOM_TO_START, "decoder")  # raises if the cause may have been lack of memory
        raise DeviceError(f"{name} fails on {self._gpu.name}, with status {status}")

    def _make(self, create: str, destroy: str, *arguments: object) -> int:
        self._call(create, *arguments, byref(made := c_void_p()))
        assert made.value
        self._made.append((getattr(self._library, destroy), made.value))
        return made.value

    def _call(self, name: str, *arguments: object) -> None:
        self.require_success(name, getattr(self._library, name)(*arguments))

    def _no_engine(self) -> NoEngineError:
        return NoEngineError(f"nvJPEG finds no JPEG engine in {self._gpu.name}")


def _destroy(gpu: Gpu, made: list[tuple[Callable[[int], int], int]]) -> None:
    with gpu.context:
        for destroy, handle in reversed(made):
            if destroy(handle):  # as on a lost GPU; the library's handle must outlive what is left
                return


def _compiled(name: str) -> Any:
    """The function for compiled code. All of its parameters must be pointers or sizes."""
    return types.ExternalFunction(name, types.int32(*[types.uintp] * len(FUNCTIONS[name])))


_get_image_info = _compiled("nvjpegGetImageInfo")
_parse_header = _compiled("nvjpegJpegStreamParseHeader")
_ask_support = _compiled("nvjpegDecodeBatchedSupported")


@kernel
def _find_taken(handle: int, header: int, files: Array, lengths: Array, sizes: Array, taken: Array) -> None:
    answers = np.zeros((5, MAX_COMPONENT), np.int32)
    components, sampling, widths, heights, refusal = answers
    for at in range(len(files)):
        file, length, refusal[0] = files[at], lengths[at], 1
        if length < 2:
            continue
        end = bytes_at(file + length - 2, 2)
        taken[at] = (
            # The engine decodes a file that is cut short without a word.
            end[0] == 0xFF
            and end[1] == 0xD9
            and not _get_image_info(
                handle,
                file,
                length,
                components.ctypes.data,
                sampling.ctypes.data,
                widths.ctypes.data,
                heights.ctypes.data,
            )
            # It writes as much as the file says, whatever room the target has.
            and (components[0], heights[0], widths[0]) == (3, sizes[at, 0], sizes[at, 1])
            and not _parse_header(handle, file, length, header)
            and not _ask_support(handle, header, refusal.ctypes.data)
            and not refusal[0]
        )
