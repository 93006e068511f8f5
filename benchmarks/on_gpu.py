"""Measures every mark on a GPU, with no network. With --all, it then runs all else that needs a GPU.

python -m benchmarks.on_gpu [--all | --only STEP...] [--voc IMAGES LABELS] [--coco INSTANCES.json IMAGES] ...
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from augfeed_server.system.resources import usable_cpus
from benchmarks import report
from benchmarks.engine.data import Data
from benchmarks.marks.table import HEADER
from benchmarks.training.trainers import MODELS
from tests.harness.cache import CACHE, ROOT

_STOP_SECONDS = 5
_PARTS = "ssd300-jpeg", "rtdetr-jpeg", "cached", "pairs", "workers", "same-bytes"  # of benchmarks.marks
_TRAININGS = {
    "training": ["--cores", 4, "--only", "constant", "cpu-feeder", "gpu-feeder"],
    **{f"{model}-{cores}": ["--model", model, "--cores", cores] for model in MODELS for cores in (4, 16)},
}
# What is most wanted comes first. The doctor also compiles most kernels.
MARKS = "doctor", "training", *_PARTS[:-1]
STEPS = *MARKS, "tests", "torch-tests", "same-bytes", *list(_TRAININGS)[1:], "sanitizer"


class Step(NamedTuple):
    name: str
    seconds: float  # at most
    command: Sequence[object]
    env: Mapping[str, str] = {}


def step(name: str, data: Data, out: Path, seconds: float) -> Step:
    """The tests are found by their fixture, so new kernels need no line."""
    python, rehearsing = (sys.executable, "-m"), bool(os.environ.get("CUDA_ON_CPU"))
    options = [*data.arguments(), "--out", out / f"{name}.md"]
    options += ["--device", "cpu", "--short", "--rounds", 1, "--seconds", 0.2] if rehearsing else []
    tests = [*python, "pytest", "--gpu", "-q", "-p", "no:cacheprovider"]
    if name in _TRAININGS:
        options += [*_TRAININGS[name], *(["--batch-size", 2] if rehearsing else [])]
        command = [*python, "benchmarks.training", *options]
    elif name in _PARTS:
        command = [*python, "benchmarks.marks", "--only", name, *options]
    else:
        sanitizer = ["compute-sanitizer", "--error-exitcode", 1, "--report-api-errors", "no"]
        commands = {
            "doctor": [*python, "augfeed_server", "doctor"],
            "tests": [*tests, "--numprocesses", min(8, usable_cpus())],
            "torch-tests": [
                *tests,
                "tests/torch_adapter/test_devices.py",
                "tests/torch_adapter/test_staging.py",
            ],
            "sanitizer": [*sanitizer, *tests, "tests/augment"],
        }
        return Step(name, seconds, commands[name])
    # On cuda-on-cpu, real kernels would take hours to warm a benchmark up.
    free = {"CUDA_ON_CPU_FREE_KERNELS": "1", "CUDA_ON_CPU_FREE_DECODING": "1"}
    return Step(name, seconds, command, free if rehearsing and name != "same-bytes" else {})


def run(step: Step, log: Path) -> str:
    """How it ended."""
    command = list(map(str, step.command))
    if not shutil.which(command[0]):
        return f"skipped: {command[0]} is not on the PATH"
    env = {**os.environ, **step.env, "PYTHONUNBUFFERED": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=ROOT, env=env, process_group=0)
    try:
        return "passed" if (status := process.wait(step.seconds)) == 0 else f"failed with the status {status}"
    except subprocess.TimeoutExpired:
        return "failed: out of time"
    finally:
        # Its feeders too, or they would slow down the next step.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_all(steps: Sequence[Step], out: Path) -> bool:
    """Whether none failed. The summary is written after each, in case the machine goes away."""
    rows, marks = [], []
    for step in steps:
        (tables := out / f"{step.name}.md").unlink(missing_ok=True)
        started = time.monotonic()
        outcome = run(step, out / f"{step.name}.log")
        rows.append((step.name, outcome, f"{time.monotonic() - started:.0f} s"))
        text = tables.read_text() if tables.exists() else ""
        print(f"## {', '.join(rows[-1])}\n\n{text}", end="", flush=True)
        marks += marks_in(text)
        summary = [
            report.table(("Step", "Outcome", "Time"), rows),
            *[report.table(HEADER, marks)] * bool(marks),
        ]
        (out / "summary.md").write_text("\n\n".join(summary) + "\n")
    return not any(outcome.startswith("failed") for _, outcome, _ in rows)


def marks_in(text: str) -> list[list[str]]:
    tables = (block for block in text.split("\n\n") if block.startswith(report.table(HEADER, [])))
    return [line[2:-2].split(" | ") for table in tables for line in table.splitlines()[2:]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.on_gpu", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", nargs="+", choices=STEPS, default=MARKS, metavar="STEP", help=f"of {', '.join(STEPS)}")
    add("--all", dest="only", action="store_const", const=STEPS, help="not only the marks")
    Data.add_arguments(parser)
    add("--out", type=Path, default=CACHE / "on-gpu", help="for the logs and the tables")
    add("--minutes", type=float, default=5, help="after which a step is stopped")
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 600:
        parser.error("--minutes must be above 0, and at most 600")
    (out := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    steps = [step(name, Data.of(arguments), out, 60 * arguments.minutes) for name in arguments.only]
    passed = run_all(steps, out)
    print(f"## Summary\n\n{(out / 'summary.md').read_text()}\nEach step's log and tables are in {out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
