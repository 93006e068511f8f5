"""How many launches a feed has under way, and how large they are."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from augfeed_server.engine.memory.pool import Pool
from augfeed_server.sources.device import Device

# A GPU's worker is this many threads, so that its JPEG engines have work while others plan and render.
STREAMS = 4
# A worker takes several blocks at a time, since Python's work is much the same for any number.
_CPU_SECONDS, _CPU_SAMPLES, _GPU_SAMPLES = 0.2, 128, 512
_GPU_SECONDS = 2
_FULL = 0.95  # of a launch's room for sources, which differ in size
_WORK_A_SECOND = 1e10  # ten times what a core does, as most blocks take far less than their recipe's most
# A launch's labels are freed together, and planning takes several times their size.
_CPU_LABEL_BYTES, _GPU_LABEL_BYTES = 4 << 20, 32 << 20


class Staffing(NamedTuple):
    workers: int
    threads: int
    blocks_at_once: Callable[[Pool], int]  # the most in one launch
    launches_at_once: Callable[[Pool], int]  # if more than the threads, each launch gets a thread of its own


def staffing(devices: Sequence[Device]) -> Staffing:
    count = len(devices)
    if not devices[0].gpu:
        return Staffing(count, count, _blocks_on_a_cpu, lambda _: count)
    blocks, launches = (functools.partial(each, devices) for each in (_blocks_on_gpus, _launches_on_gpus))
    return Staffing(count, count * STREAMS, blocks, launches)


def _launches_on_gpus(devices: Sequence[Device], pool: Pool) -> int:
    """A launch waits for its slowest decode and then uploads, so the CPU's decoders need many launches."""
    device, feed = devices[0], pool.feed
    if not device.helpers or feed.is_decoded_on_gpu or feed.has_plugins or feed.loader.is_cached():
        return len(devices) * STREAMS
    return max(len(devices) * STREAMS, device.helpers.size // 2)


def _blocks_on_a_cpu(pool: Pool) -> int:
    return _affordable(pool, _CPU_SAMPLES // pool.feed.program.block_size, _CPU_SECONDS, _CPU_LABEL_BYTES)


def _blocks_on_gpus(devices: Sequence[Device], pool: Pool) -> int:
    """A GPU's launches together leave a third of the pool to the blocks that are ready."""
    samples, loader = _GPU_SAMPLES, pool.feed.loader
    if not loader.is_cached():
        # Sources beyond `launch_bytes` are decoded in a second part, which costs as much as another launch.
        samples = min(samples, int(_FULL * devices[0].launch_bytes / loader.mean_bytes))
    launches = _launches_on_gpus(devices, pool) // len(devices)
    most = min(samples // pool.feed.program.block_size, 2 * pool.size // (3 * launches))
    return _affordable(pool, most, _GPU_SECONDS, _GPU_LABEL_BYTES)


def _affordable(pool: Pool, most: int, seconds: float, label_bytes: int) -> int:
    """A launch cannot be stopped, so a feed whose costs are not known yet gets one block."""
    if not pool.is_measured:
        return 1
    # Its samples so far may have been the cheap ones, as before a step's `from_epoch`.
    most = min(most, pool.most_at_once, int(seconds * _WORK_A_SECOND / max(pool.feed.work.amount, 1)))
    return max(1, min(most, int(seconds / pool.block_seconds), label_bytes // pool.block_label_bytes))
