"""Brings feeds into a running feeder and takes them out: at the start, on a reload, and for jobs."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Sequence

from augfeed_augment.plugins import processes
from augfeed_augment.programs import without_plugins
from augfeed_augment.steps.plugged import plugins_in
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.devices.gpu_check import compare_with_cpu
from augfeed_server.engine.memory.slots import slot_bytes
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.opening import Configured, FeedConfig, FeedOpener, naming_feed
from augfeed_server.feeds.registry import Registry
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources.errors import UnavailableError
from augfeed_server.sources.loader import release_unused
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size

log = logging.getLogger(__name__)

_FIRST_BLOCK = BlockKey(seed=0, shuffle=False, number=0)
_TIDY_SECONDS = 0.5


class Hosting:
    def __init__(self, opener: FeedOpener, queue_bytes: int, *, most_derived: int, job_recipes: bool) -> None:
        self.registry = Registry(
            self, most_derived=most_derived, most_bytes=queue_bytes // 4, job_recipes=job_recipes
        )
        self._opener, self._queue_bytes = opener, queue_bytes
        self.on_gone: Callable[[Feed], None] = lambda _: None
        self.on_configured: Callable[[dict[str, Configured]], None] = lambda _: None
        self._names: set[str] = set()  # of the feeds that may have metrics
        self._changing = threading.Lock()

    def open(self, configs: Sequence[FeedConfig]) -> list[Configured]:
        """Changes nothing that is served. A feed that is as it was stays the same object."""
        self._names.update(config.name for config in configs)
        opened = self._opener.open_all(configs, self.registry.origins())
        for origin in opened:
            if (size := slot_bytes(origin.feed)) > self._queue_bytes:
                raise SetupError(
                    f"feed {origin.feed.name}: --queue-memory {format_size(self._queue_bytes)} cannot hold "
                    f"one of its blocks: give it at least {format_size(size + 2**17)}"
                )
        return opened

    def warm_up(self, opened: Sequence[Configured]) -> None:
        for origin in opened:
            if origin not in self.registry.origins():
                with naming_feed(origin.feed.name):
                    self.try_out(origin.feed)

    def serve(self, opened: Sequence[Configured]) -> None:
        known = self.registry.origins()
        self.registry.configure(opened)
        self.on_configured(self.registry.configured)
        for feed, truth in ((origin.feed, origin.truth) for origin in opened if origin not in known):
            if truth:
                truth.prepare()
            feed.metrics.rendered.labels(feed.name)
            phase = "train" if feed.description.training else "test"
            log.info("feed %s: %s, %s phase", feed.name, feed.dataset.summary, phase)

    def reload(self, read_configs: Callable[[], Sequence[FeedConfig]]) -> pb.ReloadResponse:
        """Raises SetupError, and then nothing has changed."""
        with self._changing:
            before = self.registry.configured
            try:
                self.warm_up(opened := self.open(read_configs()))
            except Exception as error:  # whatever a new config brings, the running jobs must go on
                log.error("not reloaded, so nothing has changed: %s", error)
                raise SetupError(f"nothing has changed: {error}") from error
            self.serve(opened)
            after = self.registry.configured
        answer = pb.ReloadResponse(
            added=sorted(after.keys() - before),
            changed=sorted(name for name in after.keys() & before if after[name] is not before[name]),
            removed=sorted(before.keys() - after),
        )
        log.info("reloaded: %s", summarise_reload(answer))
        return answer

    def forget(self, feed: Feed) -> None:
        self.on_gone(feed)

    @contextlib.contextmanager
    def tidying(self) -> Iterator[None]:
        stopped = threading.Event()

        def tidy() -> None:
            while not stopped.wait(_TIDY_SECONDS):
                self.registry.tidy()
                processes.end_spare(plugins_in(feed.program) for feed in self.registry.used())
                if self._changing.acquire(blocking=False):  # a reload's feeds are not in the registry yet
                    try:
                        self._release_unused()
                    finally:
                        self._changing.release()

        threading.Thread(target=tidy, name="tidying", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _release_unused(self) -> None:
        feeds, opener = self.registry.feeds(), self._opener
        for name in self._names - (names := {feed.name for feed in feeds}):
            opener.metrics.forget_feed(name)
        self._names = names
        caches = {opener.cache, *(device.cache for device in opener.devices)}
        release_unused(caches, {feed.loader for feed in feeds})

    def try_out(self, feed: Feed) -> None:
        """Compiles its kernels, so that no worker waits for that, and compares each GPU with the CPU."""
        devices = self._opener.devices
        # A plug-in may fail, hang, or magnify a GPU's rounding, and none of that is the feeder's fault.
        feed = dataclasses.replace(feed, program=without_plugins(feed.program))
        try:
            render_block(feed, _FIRST_BLOCK, devices[0])
            if devices[0].gpu:
                compare_with_cpu(feed, _FIRST_BLOCK, devices)
        except UnavailableError as error:  # for the jobs that need those samples to hear of
            if devices[0].gpu:
                log.warning(
                    "feed %s: the GPU's pixels were not compared with the CPU's: %s", feed.name, error
                )


def summarise_reload(answer: pb.ReloadResponse) -> str:
    kinds = {"added": answer.added, "changed": answer.changed, "removed": answer.removed}
    return (
        "; ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items() if names) or "no feed changed"
    )
