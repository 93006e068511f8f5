"""The threads that render. They run compiled code without the GIL, and so share one cache and one queue."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence

from augfeed_augment.gpu import Gpu
from augfeed_server.feeds.blocks import Block, BlockKey, Draft
from augfeed_server.feeds.samples import UnavailableError
from augfeed_server.metrics import Metrics
from augfeed_server.serving.prefetch import PrefetchQueue, Work

log = logging.getLogger(__name__)

_LAUNCH_BYTES = 32 << 20  # of output that a GPU worker gathers for one launch
_STOP_SECONDS = 5


@contextlib.contextmanager
def run_workers(queue: PrefetchQueue, devices: Sequence[Gpu | None], metrics: Metrics) -> Iterator[None]:
    """Runs one thread for each entry of `devices`."""
    threads = [
        threading.Thread(target=_work, args=(queue, gpu, metrics), name=f"worker-{number}", daemon=True)
        for number, gpu in enumerate(devices)
    ]
    metrics.workers.set(len(threads))
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        queue.close()
        deadline = time.monotonic() + _STOP_SECONDS  # a read from a dead mount never returns
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _work(queue: PrefetchQueue, gpu: Gpu | None, metrics: Metrics) -> None:
    while work := queue.take(_LAUNCH_BYTES if gpu else 0):
        started, feed = time.perf_counter(), work.pool.feed
        results = _render(work, gpu)
        seconds = time.perf_counter() - started
        metrics.busy.inc(seconds)
        rendered = sum(isinstance(result, Block) for result in results.values())
        metrics.rendered.labels(feed.name).inc(rendered * feed.task.block_size)
        queue.finish(work.pool, results, seconds)


def _render(work: Work, gpu: Gpu | None) -> dict[BlockKey, Block | Exception]:
    """A failure becomes its block's result, so that it ends the jobs which need that block and no others."""
    feed, drafts, results = work.pool.feed, dict[BlockKey, Draft](), dict[BlockKey, Block | Exception]()
    for key, slot in work.slots.items():
        try:
            drafts[key] = feed.load(key, slot.buffer)
            results[key] = drafts[key].block
        except Exception as error:
            results[key] = _reported(feed.name, error)
    try:
        if drafts:
            feed.render(list(drafts.values()), gpu)
    except Exception as error:
        results.update(dict.fromkeys(drafts, _reported(feed.name, error)))
    return results


def _reported(feed: str, error: Exception) -> Exception:
    log.error("feed %s: %s", feed, error, exc_info=None if isinstance(error, UnavailableError) else error)
    return error.with_traceback(None)  # the frames would keep decoded samples alive
