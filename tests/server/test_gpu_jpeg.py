"""The GPU's JPEG decoder, and what it does when a file, the engine, the memory or the GPU fails."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import DeviceArray, DeviceError, Gpu, GpuMemoryError, on_host
from augfeed_server.sources.gpu_jpeg import GpuJpegs
from augfeed_server.sources.gpu_pages import GpuPages
from augfeed_server.sources.nvjpeg import BatchDecoder, NoEngineError

SIZES = [(64, 70), (375, 500), (201, 99), (64, 64), (97, 131)]

# Uses cuda:1 from new threads, drops what it got in others, and then asks each path of a lost GPU.
LOSES_A_GPU = """
import os, threading, cv2, numpy as np
from augfeed_augment.gpu import Gpu, GpuLostError, on_host
from augfeed_server.sources.gpu_jpeg import GpuJpegs

def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def fault():
    job = np.ones(1, [("out_width", "i4"), ("out_height", "i4")])
    with gpu.launch() as launch:
        launch.run(next(iter(gpu.kernels)), job)

gpu, held = Gpu(1), []
jpegs, file = GpuJpegs(gpu), cv2.imencode(".jpg", np.indices((3, 64, 64), np.uint8)[1].T.copy())[1]
paths = {
    "allocate": lambda: gpu.allocate(1 << 20, "cache"),
    "pin": lambda: gpu.allocate_pinned(1 << 20),
    "decode": lambda: jpegs.decode([file.ctypes.data], [len(file)], [(64, 64)]),
    "copy": lambda: on_host(kept),
}
kept = gpu.allocate(16, "cache")
for path in paths.values():
    in_a_thread(lambda: held.append(path()))
    in_a_thread(held.pop)
gpu.context.on_loss.append(lambda error: print("told"))
for name, path in {"launch": fault, **paths}.items():
    try:
        path()
    except GpuLostError as error:
        print(name, error)
"""


def picture(height, width):
    y, x = np.indices((height, width))
    return np.dstack([x * 255 // width, y * 255 // height, (x + y) * 255 // (height + width)]).astype(
        np.uint8
    )


def jpeg(height, width):
    return cv2.imencode(".jpg", picture(height, width))[1]


def without_tables(file):
    """As in Motion JPEG. Its header is sound, so only decoding can fail."""
    data = file.tobytes()
    return np.frombuffer(data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :], np.uint8)


@pytest.fixture
def decode(cuda):
    """Gives each file's pixels, or None."""
    gpu = open_gpu(cuda)
    try:
        jpegs = GpuJpegs(gpu, 1 << 20)
    except NoEngineError as error:
        pytest.skip(str(error))

    def decode(files, sizes):
        placed = jpegs.decode([file.ctypes.data for file in files], [*map(len, files)], sizes)
        return [
            on_host(DeviceArray(gpu, address, (*size, 3), np.dtype(np.uint8), placed)) if address else None
            for address, size in zip(placed.addresses.tolist(), sizes, strict=True)
        ]

    return decode


def assert_pictures(images, sizes):
    for image, size in zip(images, sizes, strict=True):
        assert np.abs(image - picture(*size).astype(float)).mean() < 3


@pytest.mark.parametrize(
    "bad",
    [
        jpeg(80, 90)[:0],
        jpeg(80, 90)[:10],
        jpeg(80, 90)[:-100],
        jpeg(800, 900),
        jpeg(90, 80),
        cv2.imencode(".jpg", picture(80, 90), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1],
        cv2.imencode(".jpg", np.zeros((80, 90, 3), np.uint8))[1],
    ],
    ids=["empty", "half a header", "cut short", "larger", "turned", "progressive", "black"],
)
def test_a_file_that_is_left_to_the_cpu_harms_no_other(decode, bad):
    first, *rest = (jpeg(*size) for size in SIZES)
    images = decode([first, bad, *rest], [SIZES[0], (80, 90), *SIZES[1:]])
    assert images.pop(1) is None
    assert_pictures(images, SIZES)


def test_files_that_fail_a_whole_batch_are_singled_out(cuda_on_cpu, decode):
    files = [jpeg(*size) for size in SIZES * 2]
    expected = decode(files, SIZES * 2)
    files[3], files[8] = without_tables(files[3]), np.insert(files[8], 20, [1, 2, 3])  # stray bytes
    for at, image in enumerate(decode(files, SIZES * 2)):
        assert image is None if at in (3, 8) else np.array_equal(image, expected[at])


def test_a_picture_is_the_same_in_any_batch_and_thread(decode):
    files, random = [jpeg(*size) for size in SIZES], np.random.default_rng(0)
    alone = [decode([file], [size])[0] for file, size in zip(files, SIZES, strict=True)]
    batches = [random.integers(len(SIZES), size=count).tolist() for count in (1, 2, 7, 8, 30, 64, 3, 15)]
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda ids: decode([files[n] for n in ids], [SIZES[n] for n in ids]), batches)
    for ids, images in zip(batches, found, strict=True):
        assert all(np.array_equal(image, alone[n]) for n, image in zip(ids, images, strict=True))


@pytest.mark.parametrize("switch", ["CUDA_ON_CPU_SKIPPED_PICTURES", "CUDA_ON_CPU_BLACK_PICTURES"])
def test_a_picture_that_the_engine_skips_is_decoded_again(cuda_on_cpu, decode, monkeypatch, switch):
    files = [jpeg(*size) for size in SIZES]
    expected = decode(files, SIZES)
    monkeypatch.setenv(switch, "3")
    for turn in range(1, 5):  # the memory holds other pictures from before
        found = decode(files[turn:] + files[:turn], SIZES[turn:] + SIZES[:turn])
        assert all(map(np.array_equal, found, expected[turn:] + expected[:turn]))
    monkeypatch.setenv(switch, "1")
    with pytest.raises(DeviceError, match="engine of cuda:0 skips pictures: use --cpu-decoding"):
        decode(files, SIZES)


def test_the_stand_in_writes_before_its_stream_gets_there(cuda_on_cpu):
    gpu, file = open_gpu("cuda"), jpeg(64, 64)
    decoder, image = BatchDecoder(gpu), gpu.allocate(64 * 64 * 3, "work")
    with gpu.launch() as launch:
        launch.copy(image, np.full(len(image), 255, np.uint8))
        tables = [file.ctypes.data], [len(file)], np.array([(64, 64)]), [image.address]
        assert decoder.decode(*tables, launch.stream.ptr) == 0
    assert (on_host(image).reshape(64, -1) == 255).all(axis=1).tolist() == [True] * 63 + [False]


def test_lack_of_memory_is_never_blamed_on_a_file(cuda_on_cpu, decode, monkeypatch):
    sizes, gpu = [(150, 203), (1000, 1000)], open_gpu("cuda")
    files = [jpeg(*size) for size in sizes]
    decode(files[:1], sizes[:1])
    monkeypatch.setenv("CUDA_ON_CPU_MEMORY_LIMIT", "1")
    with pytest.raises(GpuMemoryError, match="no memory left for the work"):
        decode(files, sizes)
    monkeypatch.delenv("CUDA_ON_CPU_MEMORY_LIMIT")
    pages = gpu.allocated("work")
    assert decode([files[0], files[1][:10]], sizes)[1] is None  # makes our room, but not nvJPEG's own
    assert gpu.allocated("work") > pages
    monkeypatch.setenv("CUDA_ON_CPU_MEMORY_LIMIT", "1")
    with pytest.raises(GpuMemoryError, match="no memory left for decoding"):
        decode(files[1:], sizes[1:])
    monkeypatch.delenv("CUDA_ON_CPU_MEMORY_LIMIT")
    assert_pictures(decode(files, sizes), sizes)


def test_pages_are_used_again_but_never_while_they_are_held(cuda):
    gpu, random = open_gpu(cuda), np.random.default_rng(0)
    pages, held, before = GpuPages(gpu, 10_000), [], gpu.allocated("work")
    for _ in range(300):
        sizes = random.choice([1, 256, 3000, 9984, 15_000], random.integers(5))
        held = [*held[-2:], (pages.take(sizes), sizes)]
        spans = sorted(
            (address, address + size, placed.page_of(address).memory)
            for placed, sizes in held
            for address, size in zip(placed.addresses.tolist(), sizes.tolist(), strict=True)
        )
        assert all(end <= memory.address + len(memory) and not start % 256 for start, end, memory in spans)
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))
    assert gpu.allocated("work") - before <= 18 * 15_104  # four takes of four, and the pages at their ends


def test_lack_of_pinned_memory_is_a_clear_error(cuda_on_cpu, monkeypatch):
    gpu = Gpu()
    monkeypatch.setenv("CUDA_ON_CPU_PINNED_LIMIT", "1000")
    with (
        pytest.raises(DeviceError, match=r"^cannot page-lock \d+ bytes .*: free some"),
        gpu.launch() as launch,
    ):
        launch.source(np.zeros(8))


def test_a_lost_gpu_is_called_that_on_every_path_and_no_other_gpu_is_touched(
    cuda_on_cpu, monkeypatch, tmp_path
):
    monkeypatch.setenv("CUDA_ON_CPU_FAULT_AT", "3")  # decoding launches two kernels
    monkeypatch.setenv("CUDA_ON_CPU_CONTEXTS", str(tmp_path / "contexts"))
    done = subprocess.run([sys.executable, "-c", LOSES_A_GPU], capture_output=True, text=True, check=True)
    lost = "cuda:1 has failed (cudaErrorIllegalAddress: an illegal memory access was encountered)"
    paths = ("launch", "allocate", "pin", "decode", "copy")
    assert done.stdout.splitlines() == ["told", *(f"{path} {lost}" for path in paths)]
    assert "Traceback" not in done.stderr
    assert (tmp_path / "contexts").read_text().split()[1::2] == ["1"]
