"""What a job gets from replicas that are unequal, hang, or are far away.

python -m benchmarks.replicas

The replicas sleep instead of working, so the machine's load matters little. It fails if a figure is too low.
"""

import argparse
import contextlib
import itertools
import json
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from augfeed import Loader
from augfeed_server.demo import scenes
from benchmarks.short import require, sized
from tests.harness import FeederProcess, endless
from tests.harness.probes import SlowOpen, slowed_program
from tests.harness.probes.far_link import far_link

_RECIPE = {
    "preset": "ssd300",
    "train": {"detection": {"transform_param": {"resize_param": {"height": 32, "width": 32}}}},
}
_BATCH_SIZE, _FAST_MS, _ROUND_TRIP = 32, 10, 0.2
_LEAD_IN = 20  # seconds in which a job finds the shares

Serve = Callable[..., FeederProcess]
Figure = tuple[str, bool]  # and whether it is good enough


def rate(addresses: Sequence[str], lead_in: float, seconds: float, **options: Any) -> float:
    """Samples a second of a job that does nothing else."""
    options = {"seed": secrets.randbits(32), "batch_size": _BATCH_SIZE} | options
    with Loader(addresses, **options) as loader:
        batches, started = endless(loader), time.monotonic()
        while time.monotonic() - started < sized(lead_in, 0):
            next(batches)
        samples, started = 0, time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            samples += len(next(batches)["ids"])
    return samples / elapsed


def unequal(serve: Serve, slowness: Sequence[int], seconds: float) -> Iterator[Figure]:
    feeders = [serve(program=slowed_program(each * _FAST_MS)) for each in slowness]
    addresses, name = (
        [each.address for each in feeders],
        " to ".join(f"{max(slowness) // each}" for each in slowness),
    )
    with ThreadPoolExecutor() as threads:
        alone = sum(threads.map(lambda address: rate([address], 2, seconds / 2), addresses))
        share = rate(addresses, _LEAD_IN, seconds) / alone
        yield f"Speeds {name}: a job gets {share:.0%} of their sum ({alone:.0f} samples/s)", share >= 0.85
        seed = secrets.randbits(32)
        jobs = [threads.submit(rate, addresses, _LEAD_IN, seconds, seed=seed) for _ in range(4)]
        gain = sum(job.result() for job in jobs) / alone
        yield f"Speeds {name}: four jobs of one seed get {gain:.2f} times their sum", gain >= 3


def hung(serve: Serve, folder: Path) -> Iterator[Figure]:
    storage = SlowOpen(folder)
    feeders = [serve("--cache", 0, program=slowed_program(_FAST_MS), env=env) for env in (storage.env, {})]
    with Loader([each.address for each in feeders], batch_size=_BATCH_SIZE) as loader:
        batches = endless(loader)
        next(batches)
        storage.set(hang=".jpg")
        times = [time.monotonic() for _ in itertools.islice(batches, sized(60, 2))]
        pause = max(after - before for before, after in itertools.pairwise(times))
        yield f"One replica's storage hangs: the job waits {pause:.1f} s", pause <= 10
    storage.set()


def distant(serve: Serve, seconds: float) -> Iterator[Figure]:
    feeder = serve(program=slowed_program(1))
    near = rate([feeder.address], 1, seconds / 2, transport="grpc")
    with far_link(feeder.address, _ROUND_TRIP) as address:
        far = rate([address], 8, seconds / 2, transport="grpc")
    trip = f"{far * _ROUND_TRIP / _BATCH_SIZE:.1f} batches a trip"
    yield (
        f"A round trip of {_ROUND_TRIP} s: {far / near:.0%} of the rate on loopback, {trip}",
        far >= 0.85 * near,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    seconds, failures = sized(40, 0.2), 0
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scenes.write_detection(folder / "voc", sized(64, 4))
        (folder / "small.yaml").write_text(json.dumps(_RECIPE))

        def serve(*more: object, **keywords: Any) -> FeederProcess:
            arguments = (
                folder / "voc",
                "--recipe",
                folder / "small.yaml",
                "--workers",
                1,
                "--queue-memory",
                "8M",
            )
            return stack.enter_context(FeederProcess(*arguments, *more, **keywords))

        mixes = sized([(1, 4), (2, 2), (1, 2, 4, 4)], [(1, 4)])
        parts = [
            *(unequal(serve, mix, seconds) for mix in mixes),
            hung(serve, folder),
            distant(serve, seconds),
        ]
        for line, is_good in itertools.chain.from_iterable(parts):
            print(line if is_good else f"{line}: not enough", flush=True)
            failures += not is_good
    require(not failures, "a figure is too low")


if __name__ == "__main__":
    main()
