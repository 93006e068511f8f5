"""Decodes JPEG files on a GPU's engines, many in a call, and does not take nvJPEG's word for the result.

Decoders differ in their last bits, so which one a file gets must depend on the file alone.
"""

import contextlib
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import DeviceArray, DeviceError, Gpu, GpuMemoryError, Launch
from augfeed_server.sources.gpu_pages import PAGE_BYTES, GpuPages, PlacedImages
from augfeed_server.sources.nvjpeg import STATUS_ALLOCATOR_FAILURE, BatchDecoder

_PICTURE = np.dtype([("file", np.int64), ("length", np.int64), ("size", np.int64, 2), ("image", np.int64)])
_JOB = np.dtype([("image", np.int64), ("pixels", np.int64)])  # Job in blank.cu
_THREADS = (32, 8)
_MOST_PICTURES = 1024  # in one batch
# For one file alone: at most, and until it counts as refused. A sound file that did so would get other bytes.
_TRIES, _PROOFS = 16, 7
_TRIAL_SIZE = 128, 128
_FULL_COLOUR = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


class GpuJpegs:
    """Raises DeviceError if the GPU has no engine that works.

    Without one, nvJPEG would undo Huffman's code on the CPU, or take the GPU's time from the trainer.
    """

    name = "nvjpeg-hardware"

    def __init__(self, gpu: Gpu, page_bytes: int = PAGE_BYTES) -> None:
        self._gpu, self._pages = gpu, GpuPages(gpu, page_bytes)
        self._idle = [_GuardedDecoder(gpu)]
        self.width = self._idle[0].nvjpeg.width  # how many pictures the GPU decodes at once
        _try_out(self._idle[0].nvjpeg, gpu)

    def decode(self, files: Array, lengths: Array, sizes: Array) -> PlacedImages:
        """Packed BGR, from the files at these addresses, which should have these heights and widths.

        A file that the engine refuses, whatever the load, gets no address. Several threads should call this
        at once: each has a batch of its own in the engines' queue, and sleeps until that is done.
        """
        pictures = np.empty(len(files), _PICTURE)
        pictures["file"], pictures["length"], pictures["size"] = files, lengths, sizes
        placed = self._pages.take(3 * pictures["size"][:, 0] * pictures["size"][:, 1])
        pictures["image"] = placed.addresses
        with self._decoder() as decoder, self._gpu.launch() as launch:
            done = decoder.nvjpeg.takes(pictures["file"], pictures["length"], pictures["size"])
            taken = np.flatnonzero(done)
            for first in range(0, len(taken), _MOST_PICTURES):
                batch = taken[first : first + _MOST_PICTURES]
                done[batch] = decoder.decode(pictures[batch], launch)
        placed.addresses[~done] = 0
        return placed

    @contextlib.contextmanager
    def _decoder(self) -> Iterator["_GuardedDecoder"]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = _GuardedDecoder(self._gpu)
        try:
            yield decoder
        finally:
            self._idle.append(decoder)


class _GuardedDecoder:
    """For one thread at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.nvjpeg = gpu, BatchDecoder(gpu)
        # The kernel writes straight to the host's memory, and in a sound batch it writes nothing.
        self._is_blank = flags = gpu.allocate_pinned(_MOST_PICTURES)
        self._flags = DeviceArray(gpu, flags.ctypes.data, flags.shape, flags.dtype, flags)

    def decode(self, pictures: Array, launch: Launch) -> NDArray[np.bool_]:
        """Which of them it has decoded."""
        status, done = self._try(pictures, launch)
        if status and len(pictures) > 1:  # halves may fit in memory, and only one has the bad file
            return np.concatenate([self.decode(half, launch) for half in np.array_split(pictures, 2)])
        for at in np.flatnonzero(~done).tolist():
            done[at] = self._decode_alone(pictures[at : at + 1], launch)
        return done

    def _try(self, pictures: Array, launch: Launch) -> tuple[int, NDArray[np.bool_]]:
        jobs, sizes = np.empty(len(pictures), _JOB), pictures["size"]
        jobs["image"], jobs["pixels"] = pictures["image"], sizes[:, 0] * sizes[:, 1]
        self._is_blank[:] = 0
        launch.run("mark_images", jobs, threads=_THREADS)
        launch.upload()  # The host has to wait, as an H100's engine would write before the marks do.
        status = self.nvjpeg.decode(
            pictures["file"], pictures["length"], sizes, pictures["image"], launch.stream.ptr
        )
        launch.run("find_blank_images", jobs, self._flags, threads=_THREADS)
        launch.upload()
        return status, (self._is_blank[: len(pictures)] == 0) & (not status)

    def _decode_alone(self, picture: Array, launch: Launch) -> bool:
        """False if the file is to blame, which includes one that really has a single colour.

        A status does not tell a bad file from lack of memory, and an engine may skip any picture by chance.
        So the file must fail several times, while a sound one of its size decodes in the same memory.
        """
        sound, file, proofs = picture.copy(), None, 0
        for _ in range(_TRIES):
            status, done = self._try(picture, launch)
            if done[0]:
                return True
            if status == STATUS_ALLOCATOR_FAILURE:
                break
            if proofs == _PROOFS:
                return False
            if file is None:
                file = _demanding_jpeg(*picture["size"][0])
                sound["file"], sound["length"] = file.ctypes.data, len(file)
            status, done = self._try(sound, launch)
            proofs += done[0]
        if status:
            raise GpuMemoryError(self._gpu, "decoding")
        raise DeviceError(f"the JPEG engine of cuda:{self._gpu.index} skips pictures: use --cpu-decoding")


def _try_out(nvjpeg: BatchDecoder, gpu: Gpu) -> None:
    """From here on, a sound file that fails counts as lack of memory. So one must have decoded."""
    file, sizes = _demanding_jpeg(*_TRIAL_SIZE), np.array([_TRIAL_SIZE])
    image = gpu.allocate(3 * int(sizes.prod()), "work")
    with gpu.launch() as launch:
        files, lengths, targets = np.array([[file.ctypes.data], [len(file)], [image.address]])
        status = nvjpeg.decode(files, lengths, sizes, targets, launch.stream.ptr)
    nvjpeg.require_success("nvjpegDecodeBatched", status)


def _demanding_jpeg(height: int, width: int) -> Array:
    """Noise in full colour, for which a decoder needs as much memory as for any photo of this size."""
    noise = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return cv2.imencode(".jpg", noise, _FULL_COLOUR)[1]
