"""Runs random jobs on feeders with odd settings while threads stall, and checks every batch.

python -m benchmarks.races [--rounds 40] [--seed 0] [--device cpu]
"""

import argparse
import contextlib
import itertools
import json
import logging
import random
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from augfeed import FeedError, Loader
from augfeed_server.doctor.feeders import write_feeds
from benchmarks.soak import complaints
from tests.harness import FeederProcess, endless
from tests.harness.jobs import batch_digest
from tests.harness.probes.stalls import stall_new_threads

_RECENT = {"mosaic.partners": "recent", "mixup.partners": "recent"}
_CHOICES: tuple[dict[str, Any], ...] = (
    {"feed": "jpeg", "dtype": "uint8"},
    {"feed": "jpeg", "phase": "test"},
    {"feed": "jpeg", "recipe": "rtdetr", "override": {"size": 96}, "epochs": 9, "subset": "20%:"},
    {"feed": "steps", "masks": True},
    {"feed": "steps", "override": _RECENT},
    {"feed": "steps", "override": _RECENT, "masks": True, "subset": "3:11"},
    {"feed": "semantic"},
    {"feed": "dispnet"},
    {"feed": "sparse"},
)
_FEEDERS, _JOBS = 3, 6
_ROUNDS_A_START = 10


class Visit(NamedTuple):
    """A job seeks to an epoch, takes so many batches, and then pauses."""

    epoch: int
    batches: int
    pause: float


class Job(NamedTuple):
    samples: dict[str, Any]  # the options that decide the bytes
    delivery: dict[str, Any]
    feeders: list[int]
    visits: list[Visit]

    def digests(self, addresses: Sequence[str], *, is_disturbed: bool) -> list[str]:
        found, delivery = [], self.delivery if is_disturbed else {}
        with Loader(addresses, timeout=120, **self.samples, **delivery) as loader:
            for epoch, batches, pause in self.visits:
                loader.set_epoch(epoch)
                found += map(batch_digest, itertools.islice(endless(loader), batches))
                time.sleep(pause * is_disturbed)
        return found


def draw_job(rng: random.Random) -> Job:
    world = rng.choice((1, 1, 2, 3))
    samples = {"batch_size": rng.choice((1, 1, 2, 3, 8)), "seed": rng.randrange(3), **rng.choice(_CHOICES)}
    return Job(
        samples | {"rank": rng.randrange(world), "world_size": world},
        {"transport": rng.choice(("shm", "grpc")), "connections": rng.choice((1, 2, 4, 8))},
        rng.sample(range(_FEEDERS), rng.choice((1, 1, 2, 3))),
        [
            Visit(rng.randrange(4), rng.choice((1, 5, 30)), rng.choice((0, 0, 0.5)))
            for _ in range(rng.randint(1, 3))
        ],
    )


def start_feeder(config: Path, device: str, rng: random.Random) -> FeederProcess:
    settings = {
        "--workers": rng.choice((1, 2, 4)),
        "--prefetch": rng.choice((1, 2, 6)),
        "--cache": rng.choice(("0", "2M", "1G")),
        "--queue-memory": rng.choice(("24M", "40M", "128M")),
        "--device": device,
    }
    program = sys.executable, "-m", "tests.harness.probes.stalls", str(rng.choice((0, 0.0005, 0.002)))
    print(settings, "stalls:", program[-1], flush=True)
    return FeederProcess("--config", config, *itertools.chain(*settings.items()), program=program)


def run_round(feeders: Sequence[FeederProcess], undisturbed: FeederProcess, rng: random.Random) -> list[str]:
    def fault_of(job: Job, expected: list[str]) -> str | None:
        try:
            found = job.digests([feeders[each].address for each in job.feeders], is_disturbed=True)
        except FeedError as error:
            return f"{job}: {error!r}"
        return None if found == expected else f"{job}: its batches changed"

    jobs = [draw_job(rng) for _ in range(_JOBS)]
    stall_new_threads(0)
    expected = [job.digests([undisturbed.address], is_disturbed=False) for job in jobs]
    stall_new_threads(rng.choice((0, 0.002, 0.01)))
    with ThreadPoolExecutor(_JOBS) as threads:
        faults = threads.map(fault_of, jobs, expected)
        time.sleep(rng.random())
        rng.choice(feeders).process.send_signal(signal.SIGHUP)
        return [*filter(None, faults)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--rounds", 40), ("--seed", 0), ("--device", "cpu")):
        parser.add_argument(name, type=type(default), default=default)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    logging.getLogger("augfeed").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        config = write_feeds(Path(folder), for_gpus=True)
        feeds = yaml.safe_load(config.read_text())
        for feed in feeds["feeds"].values():
            feed.pop("prefetch", None)
        config.write_text(json.dumps(feeds))
        with FeederProcess("--config", config, "--device", arguments.device) as undisturbed:
            for first in range(0, arguments.rounds, _ROUNDS_A_START):
                with contextlib.ExitStack() as stack:
                    feeders = [
                        stack.enter_context(start_feeder(config, arguments.device, rng))
                        for _ in range(_FEEDERS)
                    ]
                    for _ in range(min(_ROUNDS_A_START, arguments.rounds - first)):
                        faults = run_round(feeders, undisturbed, rng)
                        if faults := faults + [feeder.log for feeder in feeders if complaints(feeder)]:
                            sys.exit("\n".join(faults))
    print(f"{arguments.rounds * _JOBS} jobs got the batches of an undisturbed feeder")


if __name__ == "__main__":
    main()
