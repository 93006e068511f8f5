"""What no feeder can beat from files: threads that only decode."""

import contextlib
import io
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from augfeed_augment.devices import open_gpu
from augfeed_server.datasets import Source, open_dataset
from benchmarks import raft_peers
from benchmarks.steps.data import COPIES
from benchmarks.timing import Stream

_PAIRS_A_TASK = 4


@contextlib.contextmanager
def _on_threads(task: Callable[[int], int], threads: int) -> Iterator[Stream]:
    """`task` gets a running number, and returns how many samples it made."""
    ahead = 2 * threads
    with ThreadPoolExecutor(threads) as pool:

        def results() -> Iterator[int]:
            running = deque(pool.submit(task, number) for number in range(ahead))
            for number in itertools.count(ahead):
                running.append(pool.submit(task, number))
                yield running.popleft().result()

        yield Stream(results(), 2 * ahead)


def jpeg_engines(instances: Path, threads: int, rounds: int) -> contextlib.AbstractContextManager[Stream]:
    """nvJPEG on files in memory, with none of a feeder's checks. A batch fills the engines `rounds` times."""
    from augfeed_server.sources.nvjpeg import BatchDecoder

    gpu, own = open_gpu("cuda"), threading.local()
    contents = [np.fromfile(instances.with_name(f"{number}.jpg"), np.uint8) for number in range(COPIES)]
    sizes = np.int64([_size(content) for content in contents])
    files, lengths = np.int64([(content.ctypes.data, len(content)) for content in contents]).T.copy()
    with gpu.context:
        taken = np.flatnonzero(BatchDecoder(gpu).takes(files, lengths, sizes))
    room = -(-3 * int(sizes.prod(axis=1).max()) // 512) * 512

    def decode(number: int) -> int:
        if not hasattr(own, "decoder"):
            own.decoder, own.contents = BatchDecoder(gpu), contents  # `files` holds only their addresses
            own.memory = gpu.allocate(rounds * own.decoder.width * room, "decoded pictures")
        places = np.arange(count := rounds * own.decoder.width)
        chosen, targets = taken.take(number * count + places, mode="wrap"), own.memory.address + room * places
        with gpu.launch() as launch:  # which ends when its stream is done
            status = own.decoder.decode(
                files[chosen], lengths[chosen], sizes[chosen], targets, launch.stream.ptr
            )
        if status:
            raise RuntimeError(f"nvJPEG's status is {status}")
        return count

    return _on_threads(decode, threads)


def _size(content: np.ndarray) -> tuple[int, int]:
    return Image.open(io.BytesIO(content)).size[::-1]


def pairs(listing: Path, threads: int, *, opencv: bool) -> contextlib.AbstractContextManager[Stream]:
    """With OpenCV and NumPy, or else with a feeder's own reader and decoders."""
    files = [[listing.with_name(name) for name in line.split()] for line in listing.read_text().splitlines()]
    state = listing.parents[1] / "state"
    dataset = open_dataset([Source(listing)], tasks={"stereo", "flow"}, training=True, state_dir=state)

    def read(number: int) -> int:
        for index in range(number * _PAIRS_A_TASK, (number + 1) * _PAIRS_A_TASK):
            index %= len(files)
            if opencv:
                raft_peers.read(*files[index])
            else:
                dataset.decode(index, dataset.read(index))
        return _PAIRS_A_TASK

    return _on_threads(read, threads)
