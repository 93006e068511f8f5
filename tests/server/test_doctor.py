"""`augfeed doctor`, and the script that runs it with all else that needs a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import Launch
from augfeed_server.commands.feeder import Settings, run_feeder
from augfeed_server.doctor.feeders import write_feeds
from augfeed_server.feeds.config import read_config
from benchmarks.on_gpu import Step, run_all
from tests.feeders import augfeed
from tests.harness import AUGFEED, eventually


def findings(**variables):
    done = augfeed("doctor", "--json", env=os.environ | variables)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    assert all(each["advice"] for each in report["findings"] if each["status"] != "ok")
    return report["ok"], {each["check"]: each for each in report["findings"]}


def test_a_broken_cupy_fails_with_advice_and_the_cpu_is_still_tried(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('no libcuda.so.1')")
    (tmp_path / "cupy_cuda12x-14.dist-info").mkdir()
    (tmp_path / "cupy_cuda12x-14.dist-info/METADATA").write_text("Name: cupy-cuda12x\nVersion: 14\n")
    # Settings of the user's own feeder must not reach the doctor's.
    variables = {"AUGFEED_RECIPE": "ssd512", "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = augfeed("doctor", env=os.environ | variables)
    assert (done.returncode, done.stderr) == (1, "")
    assert (
        "failed  GPUs: CuPy is installed but does not load (no libcuda.so.1)\n        See that" in done.stdout
    )
    assert "cupy-cuda12x 14" in done.stdout
    assert "ok      cpu rate: " in done.stdout


def test_a_killed_doctor_leaves_no_feeder(tmp_path):
    with subprocess.Popen([*AUGFEED, "doctor"], env=os.environ | {"TMPDIR": str(tmp_path)}) as doctor:
        eventually(lambda: any(tmp_path.glob("*/cpu")), seconds=120)
        children = Path(f"/proc/{doctor.pid}/task/{doctor.pid}/children").read_text().split()
        doctor.kill()
    assert children
    eventually(lambda: not any(Path("/proc", pid, "cwd").exists() for pid in children))


def test_a_sound_gpu_passes_every_check(cuda):
    works, found = findings()
    assert works
    checks = ["cuda:0", "cuda:0 kernels", "cuda:0 CUDA IPC", "cuda:0 rate", "cpu rate"]
    if os.environ.get("CUDA_ON_CPU") == "1" or "finds no" not in found["cuda:0 JPEG decoder"]["detail"]:
        checks.append("cuda:0 JPEG decoder")
    assert {found[check]["status"] for check in checks} == {"ok"}
    assert found["cuda:0 rate"]["detail"].endswith("over cuda")


def test_its_feeds_launch_every_kernel(cuda, tmp_path, monkeypatch):
    gpu, launched, run = open_gpu(cuda), set(), Launch.run

    def noting(launch, kernel, jobs, *arguments, **keywords):
        launched.update([kernel] * len(jobs))
        run(launch, kernel, jobs, *arguments, **keywords)

    monkeypatch.setattr(Launch, "run", noting)
    settings = Settings("127.0.0.1:0", "off", cuda, queue_memory=128 << 20, state_dir=tmp_path / "state")
    with run_feeder(read_config(write_feeds(tmp_path, for_gpus=True)), settings):
        assert launched == gpu.kernels.keys()  # by the start-up comparison alone


def test_wrong_kernels_fail(cuda_on_cpu):
    works, found = findings(CUDA_ON_CPU_SKIP_KERNELS="1")
    assert not works
    assert [check for check in found if found[check]["status"] == "failed"] == [
        "cuda:0 kernels",
        "cuda:1 kernels",
    ]
    assert "--device cpu" in found["cuda:0 kernels"]["advice"]


def test_a_wrong_jpeg_engine_fails_and_a_missing_one_does_not(cuda_on_cpu):
    works, found = findings(CUDA_ON_CPU_WRONG_PICTURES="1", CUDA_ON_CPU_NO_ENGINE="1")
    assert not works
    assert [check for check in found if found[check]["status"] == "failed"] == ["cuda:0 JPEG decoder"]
    assert "--cpu-decoding" in found["cuda:0 JPEG decoder"]["advice"]
    assert found["cuda:1 JPEG decoder"]["status"] == "absent"


def test_a_step_that_fails_or_hangs_does_not_stop_the_rest(tmp_path):
    steps = [
        Step("fails", 1000, ["sh", "-c", "echo why; exit 3"]),
        Step("hangs", 7, ["sh", "-c", "sleep 600 & echo $!; wait"]),
        Step("absent", 1, ["no-such-program"]),
        Step("passes", 599, ["true"]),
    ]
    assert not run_all(steps, tmp_path)
    outcomes = [line.split(" | ")[1] for line in (tmp_path / "summary.md").read_text().splitlines()[2:]]
    skipped = "skipped: no-such-program is not on the PATH"
    assert outcomes == ["failed with the status 3", "failed: out of time", skipped, "passed"]
    assert (tmp_path / "fails.log").read_text() == "why\n"
    child = Path("/proc", (tmp_path / "hangs.log").read_text().strip(), "cwd")
    eventually(lambda: not child.exists())
