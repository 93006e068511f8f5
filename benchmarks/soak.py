"""Kills clients and the feeder and reloads at random, then checks that no stream changed and nothing leaked.

python -m benchmarks.soak [--clients 32] [--kills 100] [--seed 0]
"""

import argparse
import contextlib
import itertools
import json
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from augfeed import Loader
from augfeed_server.demo import scenes
from tests.harness import FeederProcess, endless
from tests.harness.jobs import JobProcess, batch_digest

_RECIPE = "preset: ssd300\ntrain: {detection: {transform_param: {resize_param: {height: 96, width: 96}}}}\n"
_WIDTH = "transform_param.resize_param.width"
_CHOICES = (
    {},
    {"override": {_WIDTH: 160}, "subset": "20%:"},
    {"recipe": "rtdetr", "override": {"size": 96}},
)
_RELOAD_SHARE = 0.4  # of the kills
# What may come and go between two readings without being a leak.
FEEDER_SLACK = {"MiB": 48, "descriptors": 4, "threads": 8}
_CLIENT_SLACK = {"MiB": 24, "descriptors": 4, "threads": 8}
_LINGER_SECONDS = 45  # a feeder keeps idle threads for 20 s, and a replaced feed for 30


def usage(pid: int) -> dict[str, int]:
    """The least of a few readings. Shared memory is left out: its size is fixed, but counts once touched."""
    readings = []
    for _ in range(3):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        readings.append((int(status["RssAnon"].split()[0]) >> 10, descriptors, int(status["Threads"])))
        time.sleep(0.2)
    return dict(zip(FEEDER_SLACK, map(min, zip(*readings, strict=True)), strict=True))


def lasting_usage(pid: int, before: dict[str, int], slack: dict[str, int]) -> dict[str, int]:
    """What a reload under way or a burst of reads has taken comes back by itself, and a leak does not."""
    deadline = time.monotonic() + _LINGER_SECONDS
    while True:
        after = usage(pid)
        if all(after[name] <= before[name] + slack[name] for name in slack) or time.monotonic() > deadline:
            return after


def leaks(who: str, before: dict[str, int], after: dict[str, int], slack: dict[str, int]) -> list[str]:
    print(f"{who}: " + ", ".join(f"{name} {before[name]} -> {after[name]}" for name in slack))
    return [f"{who} leaks {name}" for name in slack if after[name] > before[name] + slack[name]]


def settle(jobs: Sequence[JobProcess]) -> None:
    for job in jobs:
        job.await_more(2)


def complaints(feeder: FeederProcess) -> list[str]:
    """A reload that fails, or a thread that dies, shows only in the log."""
    return [line for line in feeder.log.splitlines() if " error: " in line or "Traceback" in line]


def write_config(folder: Path, rng: random.Random) -> Path:
    """The jobs' feed has the same samples in each, since a job that is killed must find it again."""
    feeds = {"main": {"recipe": "recipe.yaml", "datasets": [{"path": "voc"}], "prefetch": rng.choice((4, 6))}}
    for name in rng.sample(("ssd300", "ssd512", "rtdetr"), rng.randrange(3)):
        feeds[name] = {"recipe": name, "datasets": [{"path": "voc", "repeat": rng.choice((1, 2))}]}
    (folder / "next.yaml").write_text(json.dumps({"feeds": feeds}))
    return (folder / "next.yaml").replace(folder / "feeds.yaml")


def disturb(
    feeder: FeederProcess,
    jobs: Sequence[JobProcess],
    kills: int,
    rng: random.Random,
    reconfigure: Callable[[], object],
) -> list[str]:
    """The first job is never killed, nor the feeder in the second half, so that a leak has time to show."""
    reloads, logged = 0, list[str]()

    def kill_one(feeder_too: bool) -> None:
        nonlocal reloads
        time.sleep(rng.uniform(0, 0.5))
        victim = feeder if feeder_too else rng.choice(jobs[1:])
        if victim.process.poll() is not None:
            raise RuntimeError(f"a process ended by itself, with {victim.process.returncode}")
        victim.kill()
        if feeder_too:  # its next start begins another log
            logged.extend(complaints(feeder))
        victim.start()
        if rng.random() < _RELOAD_SHARE:
            reconfigure()
            feeder.process.send_signal(signal.SIGHUP)
            reloads += 1

    settle(jobs)
    survivor = usage(jobs[0].process.pid)
    feeder_kills = rng.sample(range(kills // 2), max(1, kills // 7))
    for kill in range(kills // 2):
        kill_one(kill in feeder_kills)
    settle(jobs)
    before = usage(feeder.process.pid)
    for _ in range(kills - kills // 2):
        kill_one(False)
    settle(jobs)
    print(f"{kills} kills, {len(feeder_kills)} of them of the feeder; {reloads} reloads")
    after = lasting_usage(feeder.process.pid, before, FEEDER_SLACK)
    survived = lasting_usage(jobs[0].process.pid, survivor, _CLIENT_SLACK)
    return [
        *logged,
        *complaints(feeder),
        *leaks("the feeder", before, after, FEEDER_SLACK),
        *leaks("the client that lived", survivor, survived, _CLIENT_SLACK),
    ]


def is_unchanged(job: JobProcess, address: str, options: dict[str, Any]) -> bool:
    digests = [entry["digest"] for entry in job.entries()]
    with Loader(address, **options) as loader:
        return digests == [batch_digest(batch) for batch in itertools.islice(endless(loader), len(digests))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--clients", 32), ("--kills", 100), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    settings = [
        {
            "feed": "main",
            **_CHOICES[number // 2 % len(_CHOICES)],
            "seed": rng.randrange(3),
            "batch_size": rng.choice((3, 8, 13)),
            "transport": ("shm", "grpc")[number % 2],
            "connections": rng.choice((1, 2)),
            "rank": rng.randrange(world := rng.choice((1, 1, 3))),
            "world_size": world,
        }
        for number in range(arguments.clients)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenes.write_detection(folder / "voc", 50)
        (folder / "recipe.yaml").write_text(_RECIPE)
        serve = ("--config", write_config(folder, rng), "--queue-memory", "32M")
        with FeederProcess(*serve) as feeder, contextlib.ExitStack() as stack:
            jobs = [
                stack.enter_context(
                    JobProcess(
                        folder / f"job-{number}", feeder.address, step=arguments.clients / 100, **options
                    )
                )
                for number, options in enumerate(settings)
            ]
            faults = disturb(feeder, jobs, arguments.kills, rng, lambda: write_config(folder, rng))
        with FeederProcess(*serve) as undisturbed:
            same = [
                is_unchanged(job, undisturbed.address, options)
                for job, options in zip(jobs, settings, strict=True)
            ]
        batches = sum(len(job.entries()) for job in jobs)
    print(f"{sum(same)} of {len(jobs)} streams, {batches} batches in all, equal an undisturbed run's")
    sys.exit("; ".join(faults + ["streams changed"] * (not all(same))) or 0)


if __name__ == "__main__":
    main()
