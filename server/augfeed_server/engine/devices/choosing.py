"""Chooses the devices, and shares out each GPU's memory."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import DeviceError, Gpu, GpuLostError, GpuMemoryError
from augfeed_server.engine.staffing import STREAMS
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import LEAST_WORK_BYTES, WORKER_BYTES, Device
from augfeed_server.sources.gpu_cache import GpuCache
from augfeed_server.sources.gpu_jpeg import GpuJpegs
from augfeed_server.sources.gpu_pages import PAGE_BYTES
from augfeed_server.sources.nvjpeg import NoEngineError
from augfeed_server.sources.recent import RecentSources
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size
from augfeed_server.system.threads import Budget, DaemonPool

log = logging.getLogger(__name__)

_LEAST_GPU_BYTES = 1 << 20


@dataclass(frozen=True)
class GpuBudget:
    """Bytes on each GPU."""

    queue: int
    work: int  # sources on their way through launches
    cache: int

    @classmethod
    def split(cls, total: int, queue: int | None, *, caching: bool) -> "GpuBudget":
        if total < _LEAST_GPU_BYTES:
            raise SetupError(f"--gpu-memory is only {total} bytes: give a size with its unit, such as 8GiB")
        work = min(total // 4, 1 << 30)
        if queue is not None and queue > total - work:
            raise SetupError(
                f"a GPU holds a copy of the queue, and --gpu-memory {format_size(total)} leaves "
                f"{format_size(total - work)} for that: raise it, or lower --queue-memory"
            )
        queue = work if queue is None else queue
        return cls(queue, work, total - work - queue if caching else 0)


def choose_gpus(names: str) -> tuple[list[Gpu], str]:
    """The GPUs, or none for the CPU, and how to tell the user."""
    try:
        devices = [open_gpu(name.strip()) for name in ("cuda" if names == "auto" else names).split(",")]
    except DeviceError as error:
        if names != "auto":
            raise
        return [], f"cpu ({error})"
    gpus = list(dict.fromkeys(filter(None, devices)))
    if gpus and None in devices:
        raise SetupError(
            f"--device {names}: the CPU and GPUs round differently, so one feeder cannot mix them"
        )
    return gpus, ", ".join(f"cuda:{gpu.index} ({gpu.name})" for gpu in gpus) or "cpu"


def equip_cpu(cache: DecodedCache, workers: int) -> list[Device]:
    # Once glibc has seen a block freed, it keeps twice as much for reuse. Otherwise it would give each
    # launch's decoded images back to the system, and the next launch would fault every page in again.
    np.empty(WORKER_BYTES * 2 // 3, np.uint8)
    return [
        Device(cache, Budget(max(LEAST_WORK_BYTES, workers * WORKER_BYTES)), recent=RecentSources())
    ] * workers


def equip_gpus(
    gpus: list[Gpu], budget: GpuBudget, spill: DecodedCache, threads: int, *, decode: bool
) -> list[Device]:
    """Gives each GPU its cache and decoder, and all of them the CPU threads."""
    helpers, decoders = DaemonPool(threads, "decoder"), _decoders(gpus, budget) if decode else {}
    recent = RecentSources()
    return [
        Device(
            GpuCache(gpu, budget.cache),
            Budget(budget.work),
            budget.work // STREAMS,
            gpu,
            spill,
            decoders.get(gpu),
            helpers,
            recent,
        )
        for gpu in gpus
    ]


def _decoders(gpus: list[Gpu], budget: GpuBudget) -> dict[Gpu, GpuJpegs]:
    """For all or for none, since any GPU may render any block."""
    try:
        return {gpu: GpuJpegs(gpu, min(budget.work // 8, PAGE_BYTES)) for gpu in gpus}
    except (GpuLostError, GpuMemoryError):
        raise  # the load must not pick the decoder
    except DeviceError as error:
        level = logging.INFO if isinstance(error, NoEngineError) else logging.WARNING
        log.log(level, "JPEG files are decoded on the CPU: %s", error)
        return {}


@contextlib.contextmanager
def watching_gpus(gpus: list[Gpu], on_loss: Callable[[GpuLostError], None]) -> Iterator[None]:
    """`on_loss` runs in the first thread that finds one of them lost, before that thread gets the error."""
    for gpu in gpus:
        gpu.context.on_loss.append(on_loss)
    try:
        yield
    finally:
        for gpu in gpus:
            with contextlib.suppress(ValueError):
                gpu.context.on_loss.remove(on_loss)
