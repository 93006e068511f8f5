"""`augfeed doctor`: what to run first on a new machine, and to paste into a report."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from augfeed import FeedError
from augfeed_server.commands.options import option
from augfeed_server.doctor import machine
from augfeed_server.doctor.devices import check_cpu, check_gpu
from augfeed_server.doctor.feeders import Feeder, write_feeds
from augfeed_server.doctor.findings import Finding
from augfeed_server.system.resources import usable_memory


def doctor(as_json: Annotated[bool, option("--json", "Print JSON.")] = False) -> None:
    """Try out this machine on generated data. Exits with 1 if something that is installed does not work."""
    findings = []
    for finding in _examine():
        findings.append(finding)
        if not as_json:
            print(finding, flush=True)
    works = all(finding.status != "failed" for finding in findings)
    if as_json:
        print(json.dumps({"ok": works, "findings": [*map(dataclasses.asdict, findings)]}, indent=2))
    if not works:
        raise typer.Exit(1)


def _examine() -> Iterator[Finding]:
    yield machine.versions()
    yield machine.cpus()
    yield machine.shared_memory(min(1 << 30, usable_memory() // 4))
    gpus, findings = machine.gpus()
    yield from findings
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="augfeed-")))
        config = write_feeds(folder, for_gpus=bool(gpus))
        cpu = stack.enter_context(closing(Feeder(config, "cpu")))
        with suppress(FeedError):  # the checks report it
            cpu.address()  # on a new machine it compiles the CPU's kernels, which the others then only load
        feeders = {gpu: stack.enter_context(closing(Feeder(config, f"cuda:{gpu.index}"))) for gpu in gpus}
        for gpu, feeder in feeders.items():
            yield from check_gpu(gpu, feeder, cpu)
        yield from check_cpu(cpu)  # last, when no feeder is still starting
