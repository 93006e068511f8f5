"""Rehearses the benchmarks that need a GPU, so that they run when one is at hand. They need torch."""

import importlib.util
import os
import subprocess
import sys

from benchmarks import on_gpu
from benchmarks.engine.data import Data
from benchmarks.marks.table import FAILED, Mark


def rehearse(name, folder, *more):
    """The rows of each of the step's tables."""
    step = on_gpu.step(name, Data(folder / "data", None, None), folder, 600)
    command = [*map(str, step.command), *more]
    done = subprocess.run(command, env=os.environ | step.env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    page = (folder / f"{name}.md").read_text()
    assert "its figures mean nothing" in page
    assert bool(done.returncode) == (FAILED in page)
    return [line[2:-2].split(" | ") for line in page.splitlines() if line.startswith("| ")]


def test_a_model_trains_from_each_source(cuda_on_cpu, tmp_path):
    sources = "constant", "dataloader", "cpu-feeder", "gpu-feeder"
    rows = rehearse("training", tmp_path, "--only", *sources)
    assert [title for title, rate, *_ in rows[2:6] if rate != FAILED] == [
        "A constant batch",
        "DataLoader",
        "A CPU feeder",
        "A GPU feeder",
    ]


def test_one_command_gathers_the_marks(cuda_on_cpu, tmp_path):
    options = [
        "--only",
        "ssd300-jpeg",
        "cached",
        "--work",
        tmp_path / "data",
        "--out",
        tmp_path,
        "--minutes",
        "15",
    ]
    done = subprocess.run([sys.executable, "-m", "benchmarks.on_gpu", *options])
    marks = on_gpu.marks_in((tmp_path / "summary.md").read_text())
    # A contender that cannot run costs only its own rows.
    lacks_dali = not importlib.util.find_spec("nvidia.dali")
    assert [row[4] == FAILED for row in marks] == [False, lacks_dali, lacks_dali, False, False, False, False]
    assert done.returncode == lacks_dali


def test_a_figure_is_judged_by_its_marks(cuda_on_cpu):
    rate, limit = Mark(0.8, 0.95), Mark(0.5, is_limit=True)
    assert [rate.row("", each)[4] for each in (0.79, 0.8, 0.95, None)] == [
        "missed",
        "met",
        "goal met",
        FAILED,
    ]
    assert [limit.row("", each)[4] for each in (0.5, 0.51)] == ["met", "missed"]
