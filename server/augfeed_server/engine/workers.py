"""The threads that fill the queue: one has files read, and the others decode and render.

They run compiled code without the GIL, and so share one cache and one queue.
"""

import functools
import itertools
import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Self

import numpy as np

from augfeed_augment.gpu import DeviceError
from augfeed_server.engine.lane import Lane
from augfeed_server.engine.memory.gpu_arenas import GpuArenas
from augfeed_server.engine.memory.pool import Pool
from augfeed_server.engine.queue import Assignment, PrefetchQueue
from augfeed_server.engine.read_ahead import Read
from augfeed_server.engine.staffing import STREAMS, staffing
from augfeed_server.feeds.blocks import Block, BlockKey
from augfeed_server.feeds.rendering import render
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.device import Device
from augfeed_server.sources.fetch import Fetched
from augfeed_server.system.errors import OneLineError
from augfeed_server.system.threads import DaemonPool, join_within

log = logging.getLogger(__name__)

_MOST_PLUGIN_SECONDS = 1  # that a block is charged with
_STOP_SECONDS = 5


class WorkerError(OneLineError):
    """A fault outside any sample, after which the queue may never fill again."""


class Workers:
    """Runs one worker for each entry of `devices`.

    None of them waits for a plug-in, unless no further thread can start. Files are read ahead, so a worker
    waits for storage only in rare cases, such as to judge or replace a file that does not decode.
    """

    def __init__(
        self,
        queue: PrefetchQueue,
        devices: Sequence[Device],
        gpu_arenas: GpuArenas,
        metrics: Metrics,
        give_up: Callable[[WorkerError], None],
    ) -> None:
        self._give_up = give_up
        self._queue, self._gpu_arenas, self._metrics = queue, gpu_arenas, metrics
        self._threads = [
            threading.Thread(target=self._run, args=(self._read_ahead,), name="read-ahead", daemon=True)
        ]
        self._threads += [
            threading.Thread(target=self._run, args=(self._work, device), name="worker", daemon=True)
            for device in devices
            for _ in range(STREAMS if device.gpu else 1)
        ]
        self._detached = DaemonPool(sys.maxsize, "launch")  # the queue limits them for each feed
        self._staffing = staffing(devices)
        metrics.workers.set(len(devices))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.close()
        join_within(self._threads, _STOP_SECONDS)
        self._detached.close(_STOP_SECONDS)

    def _run(self, function: Callable[..., None], *arguments: object) -> None:
        """Stops the feeder if it raises. Without its threads it would look ready, and serve nothing."""
        try:
            function(*arguments)
        except Exception as error:
            log.exception("a worker has failed")
            self._give_up(WorkerError(f"a worker has failed, so the feeder stops: {error!r}"))

    def _read_ahead(self) -> None:
        while chosen := self._queue.await_reads():
            try:
                self._start_reads(*chosen)
            except Exception:  # this is the only such thread, so it must go on
                log.exception("feed %s: cannot read ahead", chosen[0].pool.feed.name)
                self._queue.dismiss(chosen[0])  # its client opens another stream
            del chosen

    def _start_reads(self, lane: Lane, keys: list[BlockKey]) -> None:
        needed, reader = lane.pool.feed.files_needed(keys), lane.pool.feed.reader
        sizes = dict(zip(keys, reader.added_bytes([needed[key] for key in keys]), strict=True))
        if reads := self._queue.start_reads(lane, sizes):
            ids = np.array([*dict.fromkeys(itertools.chain.from_iterable(map(needed.__getitem__, reads)))])
            finish = functools.partial(self._run, self._finish_reads, lane.pool, reads, needed)
            reader.fetch(ids.astype(np.int64)).add_done_callback(finish)

    def _finish_reads(
        self,
        pool: Pool,
        reads: Mapping[BlockKey, Read],
        needed: Mapping[BlockKey, list[int]],
        done: Future[Fetched],
    ) -> None:
        fetched = done.result()
        files = {key: {index: fetched[index] for index in needed[key]} for key in reads}
        self._queue.finish_reads(pool, reads, files)

    def _work(self, device: Device) -> None:
        while work := self._queue.take():
            if work.is_detached:
                try:
                    self._detached.start(self._run, self._fill, work, device)
                except RuntimeError:  # a container's limit on threads
                    self._fill(work, device)
            else:
                self._fill(work, device)
            del work  # an idle worker must not keep a feed alive that has gone

    def _fill(self, work: Assignment, device: Device) -> None:
        started, own_started = time.perf_counter(), time.thread_time()
        with self._metrics.busy.launch(self._staffing.workers / self._staffing.launches_at_once(work.pool)):
            results = self._render(work, device)
        work.fetched.clear()
        seconds = time.perf_counter() - started
        # By the clock, a crowded machine would get ever smaller launches, which cost more for each sample.
        cost = seconds if device.gpu else time.thread_time() - own_started
        if work.pool.feed.has_plugins:  # to wait for a process that starts or hangs keeps no worker busy
            cost = min(seconds, _MOST_PLUGIN_SECONDS * len(results))
        self._queue.finish(work, results, cost)

    def _render(self, work: Assignment, device: Device) -> Mapping[BlockKey, Block | Exception]:
        feed = work.pool.feed
        buffers = self._gpu_arenas.for_rendering(work.slots, device.gpu)
        try:
            blocks = render(feed, buffers, work.fetched, device)
        except Exception as error:
            if not isinstance(error, DeviceError):  # streams report those
                log.exception("feed %s: %s", feed.name, error)
            # It becomes each block's result, so that it ends the lanes which need one and no others.
            return dict.fromkeys(buffers, error.with_traceback(None))
        rows = feed.program.block_size * len(blocks) - sum([len(block.failures) for block in blocks.values()])
        self._metrics.rendered.labels(feed.name).inc(rows)
        return blocks
