"""The threads that render. They run compiled code without the GIL, and so share one cache and one queue."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence

from augfeed_augment.gpu import DeviceError
from augfeed_server.feeds.blocks import Block
from augfeed_server.feeds.gpu_samples import GpuSamples
from augfeed_server.feeds.samples import UnavailableError
from augfeed_server.metrics import Metrics
from augfeed_server.serving.mirrors import Mirrors
from augfeed_server.serving.prefetch import PrefetchQueue

log = logging.getLogger(__name__)

# A GPU's worker is this many threads, so that one reads and plans while another decodes and a third renders.
STREAMS = 3
_STOP_SECONDS = 5


@contextlib.contextmanager
def run_workers(
    queue: PrefetchQueue, devices: Sequence[GpuSamples | None], mirrors: Mirrors, metrics: Metrics
) -> Iterator[None]:
    """Runs one worker for each entry of `devices`, where None is a CPU."""
    threads = [
        threading.Thread(
            target=_work, args=(queue, device, mirrors, metrics), name=f"worker-{number}", daemon=True
        )
        for number, device in enumerate(devices)
        for _ in range(STREAMS if device else 1)
    ]
    metrics.workers.set(len(devices))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        queue.close()
        deadline = time.monotonic() + _STOP_SECONDS  # a read from a dead mount never returns
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _work(queue: PrefetchQueue, device: GpuSamples | None, mirrors: Mirrors, metrics: Metrics) -> None:
    place = device.gpu if device else None
    while work := queue.take(device.launch_bytes if device else 0):
        started, feed = time.perf_counter(), work.pool.feed
        buffers = {
            key: (slot.buffer, mirrors.buffer_for_rendering(slot, place)) for key, slot in work.slots.items()
        }
        # A failure becomes its block's result, so that it ends the jobs which need that block and no others.
        try:
            results = feed.render(buffers, device)
        except Exception as error:
            results = dict.fromkeys(buffers, error)
        for failure in {result for result in results.values() if isinstance(result, Exception)}:
            if not isinstance(failure, UnavailableError | DeviceError):  # streams report those
                log.error("feed %s: %s", feed.name, failure, exc_info=failure)
            failure.with_traceback(None)  # the frames would keep decoded samples alive
        seconds = time.perf_counter() - started
        metrics.busy.inc(seconds / (STREAMS if device else 1))
        rendered = sum(isinstance(result, Block) for result in results.values())
        metrics.rendered.labels(feed.name).inc(rendered * feed.task.block_size)
        queue.finish(work.pool, results, seconds)
