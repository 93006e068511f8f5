"""Before a GPU decodes a feed's JPEG files, it must decode a full batch of them as the CPU does."""

import time
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import DeviceArray, GpuLostError, GpuMemoryError, on_host
from augfeed_augment.gpu.errors import DeviceError
from augfeed_server.datasets import Dataset
from augfeed_server.datasets.decode.headers import FormatError
from augfeed_server.datasets.decode.jpeg_damage import check_jpeg
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.sources.device import Device
from augfeed_server.sources.errors import PendingError
from augfeed_server.sources.fetch import STALL_SECONDS, Fetcher
from augfeed_server.sources.gpu_cache import GpuCache
from augfeed_server.sources.gpu_pages import PlacedImages

_BATCH = 64  # more than any preset's, and than any GPU decodes at once
_LEAST_BATCH, _BATCH_BYTES = 8, 512 << 20  # fewer of large pictures, or the start would take long
_PATIENCE_SECONDS = 6 * STALL_SECONDS  # for the last files of that batch
# Mean differences in levels. Decoders upsample colour in different ways, which shows most in fine patterns.
MOST_LEVELS, _MOST_LEVELS_IN_ONE = 2, 8
_COLOUR = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION


def objection_to_gpus(dataset: Dataset, fetcher: Fetcher, devices: Sequence[Device]) -> str | None:
    """Why the CPU should decode this dataset's plain JPEG files, of which it has some.

    The dataset alone says which files are tried, so that feeders with other settings come to the same answer.
    """
    plain = np.flatnonzero(dataset.plain_jpegs)
    count = int(np.clip(_BATCH_BYTES // _image_bytes(dataset, plain).mean(), _LEAST_BATCH, _BATCH))
    ids = plain[np.arange(count) * len(plain) // count]  # a small dataset's are repeated
    if not (files := _read([*dict.fromkeys(ids.tolist())], fetcher)):
        return f"no file could be read to try the GPU's decoder on, such as {dataset.place(ids.item(0))}"
    batch = np.resize([*files], count)
    return next(filter(None, (_objection(dataset, batch, files, device) for device in devices)), None)


def _image_bytes(dataset: Dataset, ids: Array) -> Array:
    return np.asarray(3 * dataset.sizes[ids].prod(axis=1, dtype=np.int64))


def _read(ids: list[int], fetcher: Fetcher) -> dict[int, Array]:
    """Waits for slow reads, since a busy moment must not pick the decoder. The fetcher logs each of them."""
    files, deadline = dict[int, Array](), time.monotonic() + _PATIENCE_SECONDS
    while True:
        fetched = fetcher.fetch_now(ids)
        files |= {index: each.files[0] for index, each in fetched.items() if isinstance(each, Stored)}
        ids = [index for index, each in fetched.items() if isinstance(each, PendingError)]
        if not ids or (files and time.monotonic() > deadline):
            return dict(sorted(files.items()))
        time.sleep(0.1)


def _objection(dataset: Dataset, ids: Array, files: dict[int, Array], device: Device) -> str | None:
    assert device.gpu
    name, levels = f"cuda:{device.gpu.index}", dict[int, float]()
    # In one call, unless that is more than the device ever has in hand.
    launches = _image_bytes(dataset, ids).cumsum() // device.launch_bytes
    try:
        for part in np.split(ids, np.flatnonzero(np.diff(launches)) + 1):
            for index, level in _differences(dataset, part.tolist(), files, device):
                levels[index] = max(level, levels.get(index, 0))
    except (GpuLostError, GpuMemoryError):
        raise  # the load must not pick the decoder
    except DeviceError as error:
        return str(error)
    if not levels:
        return f"{name} decodes none of the {len(files)} that it was tried on"
    worst, mean = max(levels, key=levels.__getitem__), np.mean([*levels.values()])
    if mean <= MOST_LEVELS and levels[worst] <= _MOST_LEVELS_IN_ONE:
        return None
    return (
        f"{name} differs from it by {mean:.1f} levels on average, and by {levels[worst]:.1f} "
        f"in {dataset.place(worst)}"
    )


def _differences(
    dataset: Dataset, ids: list[int], files: dict[int, Array], device: Device
) -> Iterator[tuple[int, float]]:
    """The samples that both decode, each with its mean difference."""
    assert device.gpu
    placed = _decode([files[index] for index in ids], dataset.sizes[ids], device)
    for index, address in zip(ids, placed.addresses.tolist(), strict=True):
        if address and (expected := cv2.imdecode(files[index], _COLOUR)) is not None:
            found = on_host(DeviceArray(device.gpu, address, expected.shape, expected.dtype, placed))
            level = cv2.norm(found, expected, cv2.NORM_L1) / expected.size
            if level <= MOST_LEVELS or _is_sound(files[index]):  # each paints over damage in its own way
                yield index, level


def _decode(files: list[Array], sizes: Array, device: Device) -> PlacedImages:
    assert device.jpegs
    addresses, lengths = np.array([(file.ctypes.data, len(file)) for file in files]).T
    while True:
        try:
            return device.jpegs.decode(addresses, lengths, sizes)
        except GpuMemoryError:
            if not (isinstance(device.cache, GpuCache) and device.cache.shrink()):
                raise


def _is_sound(file: Array) -> bool:
    try:
        check_jpeg(file.tobytes())
    except FormatError:
        return False
    return True
