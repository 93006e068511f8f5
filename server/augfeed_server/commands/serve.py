"""`augfeed serve`: runs a feeder until it is told to stop."""

import contextlib
import dataclasses
import enum
import re
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from augfeed_server.commands import options
from augfeed_server.commands.feeder import Configs, Running, Settings, run_feeder
from augfeed_server.commands.options import PhaseName, option
from augfeed_server.feeds.config import MOST_PREFETCH, check_feed_name, read_config
from augfeed_server.feeds.opening import FeedConfig
from augfeed_server.rpc.listening import Access
from augfeed_server.system.errors import SetupError
from augfeed_server.system.logs import log_to_stderr
from augfeed_server.system.resources import parse_size, usable_memory
from augfeed_server.system.signals import exiting_on_signal


class OnErrorName(enum.Enum):
    replace = "replace"
    fail = "fail"


class LogFormat(enum.StrEnum):
    text = "text"
    json = "json"


def serve(
    dataset: options.Dataset = None,
    recipe: Annotated[str | None, option("--recipe", options.RECIPE_HELP)] = None,
    config: Annotated[
        Path | None, option("--config", "A YAML file of feeds, instead of DATASET and --recipe.")
    ] = None,
    labels: options.Labels = None,
    split: options.Split = None,
    format_name: options.Format = None,
    include: options.Include = None,
    classes: options.Classes = None,
    dataset_options: options.DatasetOptions = None,
    plugins: options.Plugins = None,
    phase: options.Phase = PhaseName.train,
    name: Annotated[str | None, option("--name", "The feed's name. By default, the recipe's.")] = None,
    listen: Annotated[str, option("--listen", "HOST:PORT or unix:PATH.")] = Settings.listen,
    metrics: Annotated[
        str, option("--metrics", "HOST:PORT for metrics, probes and the status page, or off.")
    ] = Settings.metrics,
    device: Annotated[
        str, option("--device", "auto, cpu, cuda, or GPUs such as cuda:0,cuda:1.")
    ] = Settings.device,
    workers: options.Workers = None,
    prefetch: Annotated[
        int | None,
        option(
            "--prefetch",
            "Batches kept ready for each job. By default, the recipe's.",
            min=1,
            max=MOST_PREFETCH,
        ),
    ] = None,
    cache: Annotated[
        str | None,
        option(
            "--cache",
            "Memory for decoded samples, or a share of it such as 50%; 0 turns it off. "
            "By default, up to 4GiB.",
            metavar="SIZE",
        ),
    ] = None,
    queue_memory: Annotated[
        str | None,
        option("--queue-memory", "Memory for rendered samples. By default, up to 1GiB.", metavar="SIZE"),
    ] = None,
    gpu_memory: Annotated[
        str, option("--gpu-memory", "On each GPU, for its queue, cache and work.", metavar="SIZE")
    ] = "2GiB",
    cpu_decoding: Annotated[
        bool, option("--cpu-decoding", "On a GPU feeder, decode JPEG files on the CPU too.")
    ] = False,
    state_dir: options.StateDir = None,
    disk_cache: Annotated[
        str, option("--disk-cache", "Room under --state-dir for fetched and repacked files.", metavar="SIZE")
    ] = "0",
    on_error: Annotated[
        OnErrorName | None,
        option(
            "--on-error",
            "For a sample that does not decode. By default, training replaces it and testing fails.",
        ),
    ] = None,
    shm_group: Annotated[
        str | None, option("--shm-group", "A group that may read the shared memory too.")
    ] = None,
    max_jobs: Annotated[
        int, option("--max-jobs", "The most Loaders at once. Each rank has its own.", min=1, max=65_536)
    ] = Settings.max_jobs,
    max_derived_feeds: Annotated[
        int, option("--max-derived-feeds", "The most different choices that jobs may use at once.", min=0)
    ] = Settings.max_derived_feeds,
    job_recipes: Annotated[
        bool | None,
        typer.Option(
            "--job-recipes/--no-job-recipes",
            envvar="AUGFEED_JOB_RECIPES",
            help="Let jobs give an override or a recipe. By default, only on loopback and unix sockets.",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        option(
            "--token-file", "Holds the token that clients must give. By default, one is made for this user."
        ),
    ] = None,
    tls_cert: Annotated[Path | None, option("--tls-cert", "The feeder's certificate, as PEM.")] = None,
    tls_key: Annotated[Path | None, option("--tls-key", "Its key.")] = None,
    tls_ca: Annotated[
        Path | None, option("--tls-ca", "Clients must show a certificate that this one signed.")
    ] = None,
    insecure: Annotated[
        bool, option("--insecure", "Let anyone who can reach --listen read the feeds.")
    ] = False,
    log_format: Annotated[
        LogFormat, option("--log-format", "json writes one object a line.")
    ] = LogFormat.text,
) -> None:
    """Serve a dataset under a recipe, or the feeds of a config file."""
    log_to_stderr(as_json=log_format == LogFormat.json)
    options.load_plugins(plugins)
    source = options.source(dataset, labels, split, format_name, include, dataset_options)
    if config is not None and (source or recipe or name or classes or phase is PhaseName.test):
        raise SetupError(
            "--config holds each feed's dataset, classes, recipe, phase and name: give none beside it"
        )

    def read_configs() -> list[FeedConfig]:
        if config is not None:
            feeds = read_config(config)
        elif recipe is None:
            raise SetupError(f"give --config, or --recipe: {options.RECIPE_HELP}")
        else:
            own_name, sources = (
                check_feed_name(name or Path(recipe).stem or recipe),
                [source] if source else [],
            )
            feeds = [FeedConfig(own_name, recipe, sources, phase.value, options.class_names(classes))]
        return [
            dataclasses.replace(
                feed,
                prefetch=feed.prefetch or prefetch,
                on_error=feed.on_error or (on_error.value if on_error else None),
            )
            for feed in feeds
        ]

    settings = Settings(
        listen=listen,
        metrics=metrics,
        device=device,
        workers=workers,
        cache=_cache_size(cache),
        queue_memory=_size("--queue-memory", queue_memory),
        gpu_memory=_size("--gpu-memory", gpu_memory) or 0,
        gpu_decoding=not cpu_decoding,
        state_dir=state_dir,
        disk_cache=_size("--disk-cache", disk_cache) or 0,
        shm_group=shm_group,
        max_jobs=max_jobs,
        max_derived_feeds=max_derived_feeds,
        job_recipes=job_recipes,
        access=Access(token_file, tls_cert, tls_key, tls_ca, insecure),
    )
    _run_until_signalled(read_configs, settings)


def _size(flag: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise SetupError(f"{flag}: {error}") from None


def _cache_size(text: str | None) -> int | None:
    if share := re.fullmatch(r"([0-9]{1,2}) *%", text or ""):
        return usable_memory() * int(share[1]) // 100
    return _size("--cache", text)


def _run_until_signalled(configs: Configs, settings: Settings) -> None:
    hung_up = False  # no Event, as a handler may interrupt this thread inside its lock

    def hang_up(*_: object) -> None:
        nonlocal hung_up
        hung_up = True

    signal.signal(signal.SIGHUP, hang_up)
    with exiting_on_signal(), run_feeder(configs, settings) as running:
        while True:
            with contextlib.suppress(TimeoutError):
                running.failure.result(0.2)
            if hung_up:
                hung_up = False
                threading.Thread(target=_reload, args=(running,), name="reload", daemon=True).start()


def _reload(running: Running) -> None:
    with contextlib.suppress(SetupError):  # the log has said why
        running.reload()
