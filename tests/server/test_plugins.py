"""Plug-ins in a real feeder."""

import hashlib
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from augfeed import FeedError, Loader, MismatchError, SampleError
from augfeed_augment.plugins import registry
from augfeed_augment.plugins.registry import load_path
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import recipe_from_job
from tests.docs.snippets import ROOT, blocks
from tests.feeders import SAMPLES, augfeed, digests, epochs, feed, take, write_yaml
from tests.harness import FeederProcess, eventually
from tests.harness.probes import patched_program

OWN_STEPS = ROOT / "tests/augment/steps/own_steps.py"
FAULTS = list(load_path(OWN_STEPS).FAULTS)
BLANK = """
from augfeed_augment.plugins import pixel_step

@pixel_step
def blank(sample, rng):
    sample.image[:] = LEVEL
    return sample
"""


def recipe(*plugins):
    return {"size": 48, "train": {"steps": [{"resize": {}}, *({"plugin": each} for each in plugins)]}}


def failing(use, fault, epoch=0):
    return recipe({"use": use, "options": {"fault": FAULTS.index(fault), "epoch": epoch}})


@pytest.fixture(scope="module")
def arguments(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    own = recipe(
        {"use": "window", "p": 0.5}, {"use": "speckle"}, {"use": "cut_left", "p": 0.5, "max_size": 48}
    )
    feeds = {
        "own": feed(write_yaml(folder / "own.yaml", own), data / "voc"),
        "plain": feed(write_yaml(folder / "plain.yaml", recipe()), data / "voc"),
    }
    return "--config", write_yaml(folder / "feeds.yaml", {"feeds": feeds}), "--plugin", OWN_STEPS


@pytest.fixture(scope="module")
def plugged(arguments):
    with FeederProcess(*arguments, "--workers", 1) as process:
        yield process


def test_the_same_bytes_for_any_workers_cache_and_transport(plugged, serve, arguments):
    other = serve(*arguments, "--workers", 3, "--cache", 0)
    expected = epochs(plugged.address, feed="own", batch_size=1)
    assert len(set(expected)) == 2 * SAMPLES
    assert epochs(other.address, feed="own", batch_size=1, transport="grpc") == expected


@pytest.mark.parametrize("refused", ["launch", "watchdog"])
def test_a_feeder_at_its_limit_of_threads_serves_the_same_bytes(plugged, serve, arguments, refused):
    patch = f"""
import threading
start = threading.Thread.start
def limited(thread):
    if thread.name == "{refused}":
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = limited
"""
    own = serve(*arguments, "--cache", 0, program=patched_program(patch))
    assert epochs(own.address, feed="own", batch_size=1) == epochs(plugged.address, feed="own", batch_size=1)
    assert "Traceback" not in own.log


def test_sizes_that_a_pixel_step_changed_are_padded(plugged, connect):
    (batch,) = take(connect("own", plugged.address, batch_size=16), 1)
    assert set(batch["out_sizes"][:, 1].tolist()) == {48, 35, 22}
    assert (batch["pixel_mask"].sum(axis=(1, 2)) == batch["out_sizes"].prod(axis=1)).all()
    assert (batch["boxes"][:, 2] * 48 <= batch["out_sizes"][batch["box_image"], 1] + 1e-4).all()


def test_explain_tells_that_a_pixel_step_ran(plugged, connect):
    loader = connect("own", plugged.address, batch_size=1)
    assert "  speckle: ran on the rendered pixels\n" in loader.explain(next(iter(loader)), 0)


def test_a_gpu_feed_runs_them_too(plugged, serve, arguments, connect, cuda):
    own = serve(*arguments, "--device", cuda, "--cpu-decoding", "--workers", 2)
    options = {"batch_size": 12, "dtype": "uint8", "override": {"speckle.p": 0}}
    (ours,) = take(connect("own", own.address, transport="cuda", **options), 1)
    ours = {name: array.get() for name, array in ours.items()}
    assert digests([ours]) == digests(take(connect("own", own.address, transport="grpc", **options), 1))
    (cpus,) = take(connect("own", plugged.address, **options), 1)
    assert np.abs(ours.pop("images").astype(int) - cpus.pop("images")).max() <= 1
    np.testing.assert_equal(ours, dict(cpus))


@pytest.mark.parametrize(
    ("use", "fault", "reason"),
    [
        ("bad_pixels", "raises", "raised ZeroDivisionError"),
        ("bad_pixels", "class", "returned 500 in labels, which is none of the job's classes"),
        ("bad_pixels", "negative", "returned -1 in labels"),
        ("bad_pixels", "fraction", "returned 1.5 in labels"),
        ("bad_pixels", "source", "returned 500 in box_source"),
        ("bad_plan", "larger", "returned a picture of 999x999"),
        ("hasty_pixels", "hangs", "did not return within 0.5 s"),
    ],
)
def test_a_job_gets_all_before_the_fault_and_then_the_steps_name(plugged, connect, use, fault, reason):
    loader = connect("plain", plugged.address, recipe=failing(use, fault, epoch=1), batch_size=5)
    assert sum(len(batch["ids"]) for batch in loader) == SAMPLES
    with pytest.raises(SampleError, match=rf"step {use} {reason}.* \(sample '0000\d\d"):
        next(iter(loader))
    assert len(epochs(plugged.address, 1, feed="own", batch_size=1)) == SAMPLES
    assert "Traceback" not in plugged.log


def test_a_step_cannot_give_the_background_to_a_job_that_has_none(plugged, connect):
    loader = connect("plain", plugged.address, recipe=failing("bad_pixels", "background"), background=False)
    with pytest.raises(SampleError, match="step bad_pixels returned 0 in labels"):
        take(loader, 1)


def test_processes_end_when_their_jobs_have_left(plugged):
    options = {"feed": "own", "batch_size": 1, "seed": 77}  # blocks kept from other tests need no process
    with Loader(plugged.address, **options) as loader:
        first = digests(take(loader, 3))
        assert len(plugged.pids()) > 1
    eventually(lambda: len(plugged.pids()) == 1)
    assert epochs(plugged.address, 1, **options)[:3] == first


def test_a_client_can_only_name_steps(plugged, connect):
    with pytest.raises(FeedError, match="give the feeder that step's file with --plugin"):
        connect("plain", plugged.address, recipe=recipe({"use": str(OWN_STEPS), "name": "mine"}))


@pytest.mark.parametrize(("use", "end"), [("patient_pixels", "kill"), ("patient_plan", "stop")])
def test_a_hang_stalls_no_other_feed_and_no_process_outlives_the_feeder(serve, arguments, tmp_path, use, end):
    def hang():
        with pytest.raises(FeedError), Loader(own.address, feed="plain", **options) as loader:
            take(loader, 1)

    # One worker, and a queue that the hanging job's look-ahead would fill.
    limits = "--workers", 1, "--cache", 0, "--queue-memory", "100K"
    own = serve(*arguments, *limits, env={"HANGING": str(tmp_path)})
    options = {"recipe": failing(use, "hangs"), "timeout": 3, "batch_size": 64}
    with ThreadPoolExecutor(1) as beside:
        hanging = beside.submit(hang)
        (noted,) = eventually(lambda: list(tmp_path.iterdir()))
        for name in ("plain", "own"):
            assert len(epochs(own.address, 1, feed=name, batch_size=1)) == SAMPLES
        processes = [Path("/proc", str(pid), "cwd") for pid in {*own.pids(), *map(int, noted.name.split())}]
        assert len(processes) >= 4
        assert all(each.exists() for each in processes)
        assert getattr(own, end)() in (None, 0)
        eventually(lambda: not any(each.exists() for each in processes))
        hanging.result()


def install(site, version, level):
    (info := site / "blanks-1.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: blanks\nVersion: {version}\n")
    (info / "entry_points.txt").write_text("[augfeed.steps]\nblank = blanks:blank\n")
    (site / "blanks.py").write_text(BLANK.replace("LEVEL", str(level)))


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_an_installed_step_is_served_until_its_package_changes(serve, data, connect, tmp_path):
    install(site := tmp_path / "site", 1, 7)
    file = write_yaml(tmp_path / "blank.yaml", recipe({"use": "blank"}))
    path = {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    own = serve(data / "voc", "--recipe", file, "--workers", 1, env=path)
    with Loader(own.address, dtype="uint8") as loader:
        assert np.unique(take(loader, 1)[0]["images"]).tolist() == [7]
    install(site, 2, 7)
    for pid in own.pids()[1:]:
        os.kill(pid, 9)
        eventually(lambda pid=pid: has_ended(pid))  # or the next job might lose its samples with it
    with pytest.raises(SampleError, match="step blank has changed since the feeder started"):
        take(connect("blank", own.address, seed=1), 1)


def test_the_fingerprint_covers_source_and_version_but_no_path(tmp_path, monkeypatch):
    def digest(file=None):
        monkeypatch.setattr(registry, "_files", {})
        registry._installed.cache_clear()
        if file:
            load_path(file)
        return requirements_of(recipe_from_job(recipe({"use": "blank"}), "train")).digest

    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for version, level in [(1, 7), (2, 7), (2, 8)]:
        install(tmp_path, version, level)
        found.append(digest())
    for name, level in [("a.py", "7"), ("a.py", "8"), ("b.py", "8")]:
        (tmp_path / name).write_text(BLANK.replace("LEVEL", level))
        found.append(digest(tmp_path / name))
    assert len(set(found[:5])) == 5
    assert found[5] == found[4]


def test_the_fingerprint_covers_imported_modules_of_no_installed_package(tmp_path, monkeypatch):
    def identity():
        monkeypatch.setattr(registry, "_files", {})
        monkeypatch.setattr(registry, "modules_of", {})
        load_path(tmp_path / "own.py")
        return registry.find_step("blank").identity

    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own.py").write_text(source := "import json, numpy" + BLANK)
    assert identity() == f"{hashlib.sha256(source.encode()).hexdigest()} "  # as stored states have it
    (tmp_path / "own.py").write_text(BLANK + "def later():\n    from own_levels.deep import grey\n")
    (tmp_path / "own_levels/deep").mkdir(parents=True)
    (tmp_path / "own_levels/deep/grey.py").write_text("from ..base import LEVEL")
    found = set()
    for name in ("own_levels/__init__.py", "own_levels/base.py"):
        for level in (7, 8):
            (tmp_path / name).write_text(f"LEVEL = {level}")
            importlib.invalidate_caches()
            found.add(identity())
    (tmp_path / "own_levels/unused.py").touch()
    assert len(found) == 4
    assert identity() in found


def test_an_edit_of_an_imported_module_reaches_only_the_next_feeder(serve, data, tmp_path):
    (tmp_path / "own.py").write_text("from own_level import LEVEL" + BLANK)
    (tmp_path / "own_level.py").write_text("LEVEL = 7")
    file = write_yaml(tmp_path / "blank.yaml", recipe({"use": "blank"}))
    own = serve(data / "voc", "--recipe", file, "--plugin", tmp_path / "own.py", "--workers", 1)
    (tmp_path / "own_level.py").write_text("LEVEL = 100")
    with Loader(own.address, dtype="uint8") as loader:
        assert np.unique(take(loader, 1)[0]["images"]).tolist() == [7]
        state = loader.state_dict()
    own.stop()
    own.start()
    with Loader(own.address, dtype="uint8") as loader:
        with pytest.raises(MismatchError):
            loader.load_state_dict(state)
        assert np.unique(take(loader, 1)[0]["images"]).tolist() == [100]


def test_the_commands_take_a_file_with_a_reader_and_a_step(tmp_path):
    (reader,) = (code for code in blocks(ROOT / "docs/datasets.md", "python") if "READER" in code)
    (file := tmp_path / "mine.py").write_text(reader + blocks(ROOT / "docs/plugins.md", "python")[1])
    (folder := tmp_path / "data").mkdir()
    cv2.imwrite(str(folder / "a.png"), np.zeros((40, 60, 3), np.uint8))
    (folder / "boxes.csv").write_text("a.png,cat,8,4,48,24\n")
    steps = write_yaml(tmp_path / "steps.yaml", recipe({"use": "zoom_to_box"}))
    drawing = "--recipe", steps, "-o", tmp_path / "sheet.png", "--state-dir", tmp_path / "state"
    assert "CSV, 1 sample" in augfeed("check", folder, "--plugin", file).stdout
    assert "wrote" in augfeed("preview", folder, *drawing, "--plugin", file).stdout
    assert "use: zoom_to_box" in augfeed("recipe", steps, "--plugin", file).stdout
    for wrong, message in [
        (tmp_path / "none.py", "cannot be read"),
        (ROOT / "tests/docs/snippets.py", "no step"),
    ]:
        done = augfeed("recipe", steps, "--plugin", wrong)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert message in done.stderr
