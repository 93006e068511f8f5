"""What a worker loads sources with."""

from dataclasses import dataclass, field

from augfeed_augment.gpu import Gpu
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.gpu_jpeg import GpuJpegs
from augfeed_server.sources.recent import RecentSources
from augfeed_server.system.threads import Budget, DaemonPool

# Of decoded sources that no cache holds: what one CPU worker has in hand, and the least for all together.
WORKER_BYTES, LEAST_WORK_BYTES = 32 << 20, 192 << 20


@dataclass(eq=False)
class Device:
    """The host, or one GPU. There is one for each, whatever the number of feeds."""

    cache: DecodedCache  # in its own memory
    work: Budget = field(default_factory=lambda: Budget(LEAST_WORK_BYTES))  # decoded sources in flight
    launch_bytes: int = WORKER_BYTES  # of those, what a worker renders before it decodes more
    gpu: Gpu | None = None
    spill: DecodedCache | None = None  # on the host, for what the CPU decoded once the GPU's cache is full
    jpegs: GpuJpegs | None = None
    helpers: DaemonPool | None = None  # CPU threads that decode for a GPU
    recent: RecentSources | None = None  # only for workers, since the queue lends it the memory
