"""Puts a feeder together, runs it, and takes it apart in the opposite order."""

import contextlib
import functools
import gc
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2

from augfeed_augment.cpu import jit
from augfeed_augment.gpu import DeviceError, Gpu, GpuLostError
from augfeed_augment.plugins import processes
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.commands.hosting import Hosting
from augfeed_server.datasets import default_state_dir
from augfeed_server.engine.devices.choosing import (
    GpuBudget,
    choose_gpus,
    equip_cpu,
    equip_gpus,
    watching_gpus,
)
from augfeed_server.engine.memory.arena import Arena, open_arena
from augfeed_server.engine.memory.gpu_arenas import GpuArenas
from augfeed_server.engine.queue import PrefetchQueue
from augfeed_server.engine.readiness import watching_storage
from augfeed_server.engine.staffing import staffing
from augfeed_server.engine.workers import WorkerError, Workers
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.monitoring.health import Health
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.rpc.gate import Gate
from augfeed_server.rpc.listening import Access, bind_grpc, handing_out, is_local
from augfeed_server.rpc.service import FeederService
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import Device
from augfeed_server.status.gallery import Gallery
from augfeed_server.status.viewers import Viewers
from augfeed_server.status.web import Site, serve_http
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.private import make_private
from augfeed_server.system.allocator import keep_freed_memory
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size, usable_cpus, usable_memory

log = logging.getLogger(__name__)

Configs = Sequence[FeedConfig] | Callable[[], Sequence[FeedConfig]]  # the second is read again on a reload

_DRAIN_SECONDS = 5
_LEAST_READ_BYTES, _READ_BYTES_PER_WORKER = 64 << 20, 8 << 20


@dataclass(frozen=True)
class Settings:
    """None takes a default that fits what the container may use."""

    listen: str = "127.0.0.1:50051"
    metrics: str = "127.0.0.1:9464"  # or "off"
    device: str = "auto"
    workers: int | None = None
    cache: int | None = None
    queue_memory: int | None = None
    gpu_memory: int = 2 << 30  # on each; a trainer may be there too
    gpu_decoding: bool = True
    state_dir: Path | None = None
    disk_cache: int = 0
    shm_group: str | None = None
    max_jobs: int = 512
    max_derived_feeds: int = 32
    job_recipes: bool | None = None  # by default, if only this machine can connect
    access: Access = field(default_factory=Access)


@dataclass(frozen=True)
class Running:
    address: str
    metrics_url: str | None
    metrics: Metrics
    feeds: dict[str, pb.Feed]
    failure: Future[None]  # gets the error after which only a new process can serve
    reload: Callable[[], pb.ReloadResponse]  # raises SetupError


@contextlib.contextmanager
def run_feeder(configs: Configs, settings: Settings) -> Iterator[Running]:
    with contextlib.ExitStack() as stack:
        running = None
        try:
            running = stack.enter_context(_run(configs, settings))
        except DeviceError as error:
            if settings.device != "auto":
                raise
            log.warning("going on with the CPU, as %s", error)
        if running is None:
            gc.collect()  # gives the GPU's memory back
            running = stack.enter_context(_run(configs, replace(settings, device="cpu")))
        yield running


@contextlib.contextmanager
def _run(configs: Configs, settings: Settings) -> Iterator[Running]:
    cv2.setNumThreads(0)  # the workers are the parallelism
    keep_freed_memory()
    processes.set_width(settings.workers or usable_cpus())
    read_configs = configs if callable(configs) else lambda: configs
    first_configs = read_configs()
    metrics, access, made_token = Metrics(), settings.access, settings.access.made_token()
    token = made_token or access.token()
    # Under mutual TLS a certificate is enough, and a token that was made is only for the status page.
    grpc_token = None if made_token and access.tls_ca else token
    gpus, device_text = choose_gpus(settings.device)
    cache = DecodedCache(min(4 << 30, usable_memory() // 4) if settings.cache is None else settings.cache)
    devices, queue_bytes = _devices(gpus, settings, cache)
    first, device_type = devices[0], "cuda" if gpus else "cpu"
    decoder = first.jpegs.name if first.jpegs else "cpu"
    for gpu, use in itertools.product(gpus, ("queue", "cache", "work")):
        metrics.gpu_memory.labels(f"cuda:{gpu.index}", use).set_function(
            functools.partial(gpu.allocated, use)
        )
    metrics.describe_build(device_type)
    metrics.cache_capacity.set(cache.capacity)
    metrics.cache_bytes.set_function(lambda: cache.size)
    gate, health, gallery = Gate(grpc_token, is_made=bool(made_token)), Health(metrics), Gallery()
    with contextlib.ExitStack() as stack:
        # Before the feeds, which may take long: a used port is reported at once, and probes get an answer.
        server, address, sockets = bind_grpc(settings.listen, access, gate, health, settings.max_jobs)
        site = Site(metrics, health, gallery, Viewers(access, token, settings.listen), address)
        page = None if settings.metrics == "off" else stack.enter_context(serve_http(settings.metrics, site))
        url = page and f"{page}metrics"
        server.start()
        stack.callback(server.stop, None)
        token_file = made_token and grpc_token and stack.enter_context(handing_out(made_token, sockets))
        make_private(state_dir := settings.state_dir or default_state_dir())
        opener = FeedOpener(state_dir, cache, metrics, list(dict.fromkeys(devices)))
        if settings.disk_cache:
            opener.disk_cache = DiskCache(state_dir / "cache", settings.disk_cache)
            stack.callback(opener.disk_cache.close)
        hosting = _hosting(opener, queue_bytes, settings)
        opened = hosting.open(first_configs)
        compiling = "; this first start compiles them, in about half a minute"
        log.info("loading the kernels%s", compiling * jit.HAD_NO_KERNELS)
        with ThreadPoolExecutor(1) as beside:  # reserving a gigabyte takes as long as loading the kernels
            reserved = beside.submit(_reserve, stack, queue_bytes, settings.shm_group, gpus)
            hosting.warm_up(opened)
        arena = reserved.result()
        gpu_arenas = GpuArenas(arena, gpus)
        log.info(
            "device %s; workers %d; cache %s; queue %s",
            f"{device_text}; JPEG decoder {decoder}" if gpus else device_text,
            len(devices),
            format_size(cache.capacity),
            format_size(arena.memory.nbytes),
        )
        recent = first.recent
        assert recent
        recent.memories = gpu_arenas.memories
        metrics.recent_bytes.set_function(lambda: recent.capacity)
        queue = PrefetchQueue(arena, staffing(devices), _read_bytes(settings), settings.max_jobs, recent)
        hosting.on_gone, hosting.on_configured = queue.forget, gallery.show
        hosting.serve(opened)
        descriptions = {each.feed.name: each.feed.description for each in opened}
        del opened  # a reload may replace them
        reload = functools.partial(hosting.reload, read_configs)
        failure = Future[None]()

        def give_up(error: GpuLostError | WorkerError) -> None:
            health.become("failed")
            gate.service, gate.absence = None, str(error)
            queue.drain()
            with contextlib.suppress(InvalidStateError):  # another failure came first
                failure.set_exception(error)

        stack.enter_context(watching_gpus(gpus, give_up))
        stack.enter_context(Workers(queue, devices, gpu_arenas, metrics, give_up))
        try:
            service = FeederService(hosting.registry, reload, queue, arena, gpu_arenas, metrics)
            gate.service = service.handler()
            health.become("serving")
            stack.enter_context(watching_storage(hosting.registry.feeds, health))
            stack.enter_context(hosting.tidying())
            if token_file:
                log.info("only this user's trainers find the token, which is in %s", token_file)
            if page:  # a browser sends nobody the part after #
                log.info("status page at %s%s", page, f"#token={made_token}" if made_token else "")
            log.info("serving on %s%s", address, f", metrics at {url}" if url else "")
            yield Running(address, url, metrics, descriptions, failure, reload)
        finally:
            health.become("failed" if failure.done() else "stopping")
            queue.drain()
            server.stop(_DRAIN_SECONDS).wait()


def _devices(gpus: list[Gpu], settings: Settings, cache: DecodedCache) -> tuple[Sequence[Device], int]:
    """What each worker runs on, and the bytes of the queue."""
    threads, default = settings.workers or usable_cpus(), min(1 << 30, usable_memory() // 4)
    if not gpus:
        return equip_cpu(cache, threads), default if settings.queue_memory is None else settings.queue_memory
    budget = GpuBudget.split(settings.gpu_memory, settings.queue_memory, caching=cache.capacity > 0)
    devices = equip_gpus(gpus, budget, cache, threads, decode=settings.gpu_decoding)
    return devices, min(budget.queue, default) if settings.queue_memory is None else budget.queue


def _hosting(opener: FeedOpener, queue_bytes: int, settings: Settings) -> Hosting:
    if queue_bytes > usable_memory():
        raise SetupError(
            f"--queue-memory {format_size(queue_bytes)} is more than all {format_size(usable_memory())}"
        )
    job_recipes = (
        is_local("--listen", settings.listen) if settings.job_recipes is None else settings.job_recipes
    )
    return Hosting(opener, queue_bytes, most_derived=settings.max_derived_feeds, job_recipes=job_recipes)


def _read_bytes(settings: Settings) -> int:
    """The budget for files that are read ahead."""
    return max(_LEAST_READ_BYTES, (settings.workers or usable_cpus()) * _READ_BYTES_PER_WORKER)


def _reserve(stack: contextlib.ExitStack, size: int, group: str | None, gpus: list[Gpu]) -> Arena:
    arena = stack.enter_context(open_arena(size, group))
    if gpus:
        try:
            stack.enter_context(gpus[0].pinning(arena.memory))
        except DeviceError as error:
            log.warning("%s, so copies from the GPU are slower", error)
    return arena
