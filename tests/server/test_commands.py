"""The `augfeed` command, as a user meets it."""

import os
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import yaml

from augfeed_server.commands.preview import preview_rows
from augfeed_server.datasets import Source
from augfeed_server.demo.scenes import SHAPES
from augfeed_server.drawing.sheet import contact_sheet
from augfeed_server.drawing.tiles import batch_tiles
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.system.resources import parse_size, usable_cpus, usable_memory
from tests.feeders import PAIRS, SMALL_CROP, augfeed, epochs, take, write_yaml
from tests.harness.probes import patched_program


@pytest.fixture(autouse=True)
def _own_state_and_ports(monkeypatch, tmp_path):
    for name, value in {
        "STATE_DIR": str(tmp_path / "state"),
        "LISTEN": "127.0.0.1:0",
        "METRICS": "off",
    }.items():
        monkeypatch.setenv(f"AUGFEED_{name}", value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing --recipe ssd300", "missing: no such file or folder"),
        ("{empty} --recipe ssd300", "empty"),
        ("voc --recipe ssd301", "ssd301: no such recipe.*ssd300"),
        ("voc", "give --config, or --recipe"),
        ("voc --recipe dispnet", "detection data.*needs stereo"),
        ("stereo --recipe dispnet", r"crop of 768x384 is larger than .*\(180x100\)"),
        ("voc --recipe ssd300 --listen {address}", "cannot listen on .*already in use"),
        ("voc --recipe ssd300 --metrics {address}", "cannot serve metrics on .*already in use"),
        ("voc --recipe ssd300 --device cuda:99", "cuda"),
        ("voc --recipe ssd300 --cache lots", "--cache: 'lots' is not a size"),
        ("voc --recipe ssd300 --queue-memory 1M", "give it at least 2"),
        ("voc --config feeds.yaml", "give none beside it"),
    ],
)
def test_a_mistake_is_one_clear_line(data, feeder, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    done = augfeed(
        "serve", *arguments.format(empty=tmp_path / "empty", address=feeder.address).split(), cwd=data
    )
    assert done.returncode == 1
    assert re.fullmatch(f"error: .*{message}.*\n", done.stderr)


def test_mirroring_a_stereo_pair_needs_every_right_disparity(serve, data, tmp_path):
    mirrored = {**SMALL_CROP["pair"]["first"], "mirror": {"rand_type": "bernoulli", "prob": 0.5}}
    recipe = write_yaml(
        tmp_path / "mirror.yaml", {"preset": "dispnet", "train": {"pair": {"first": mirrored}}}
    )
    stereo = shutil.copytree(data / "stereo", tmp_path / "stereo")
    assert len(epochs(serve(stereo, "--recipe", recipe).address, 1, batch_size=2)) == PAIRS
    next(stereo.rglob("right/*.pfm")).unlink()
    done = augfeed("serve", stereo, "--recipe", recipe)
    assert done.returncode == 1
    assert re.fullmatch("error: .*needs the right view's disparity.*remove `mirror`\n", done.stderr)


def test_every_option_can_come_from_a_variable(serve, feeder, data):
    own = serve(
        env={
            "AUGFEED_DATASET": str(data / "voc"),
            "AUGFEED_RECIPE": str(data / "ssd.yaml"),
            "AUGFEED_NAME": "named",
            "AUGFEED_DEVICE": "cpu",
        }
    )
    assert epochs(own.address, feed="named") == epochs(feeder.address, feed="ssd")
    assert "feed named: VOC, 37 samples, 5 classes" in own.log


def test_without_cupy_auto_takes_the_cpu_and_cuda_is_an_error(serve_ssd, data, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    without = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert re.search(r"device cpu \(.*CuPy is not installed", serve_ssd("--device", "auto", env=without).log)
    done = augfeed("serve", data / "voc", "--recipe", "ssd300", "--device", "cuda", env=os.environ | without)
    assert re.fullmatch("error: .*CuPy is not installed.*\n", done.stderr)


def test_a_printed_recipe_is_the_same_recipe(serve, feeder, data, tmp_path):
    printed = augfeed("recipe", data / "ssd.yaml").stdout
    assert yaml.safe_load(printed)["train"]["detection"]["transform_param"]["mean_value"] == [104, 117, 123]
    (tmp_path / "printed.yaml").write_text(printed)
    own = serve(data / "voc", "--recipe", tmp_path / "printed.yaml")
    assert epochs(own.address) == epochs(feeder.address, feed="ssd")


@pytest.mark.parametrize(("name", "dataset"), [("ssd", "voc"), ("stereo", "stereo"), ("flow", "flow")])
def test_preview_shows_what_a_loader_gets(connect, data, tmp_path, name, dataset):
    recipe, sheet = data / f"{name}.yaml", tmp_path / "sheet.png"
    assert (
        augfeed(
            "preview", data / dataset, "--recipe", recipe, "--seed", 5, "--count", 9, "-o", sheet
        ).returncode
        == 0
    )
    feed = FeedOpener(tmp_path, DecodedCache(0)).open(FeedConfig(name, str(recipe), [Source(data / dataset)]))
    rows = preview_rows(feed, 5, 9)
    np.testing.assert_array_equal(cv2.imread(str(sheet)), contact_sheet(rows))
    loader = connect(name, seed=5, batch_size=1)
    scale = {"subtracted": loader.mean[:, None, None], "white": 255 if name == "ssd" else 1}
    served = [tile for batch in take(loader, 9) for tile in batch_tiles(batch, 0, feed.description, **scale)]
    np.testing.assert_array_equal(
        [tile.image for _, tiles in rows[1::2] for tile in tiles], [tile.image for tile in served]
    )


def test_preview_adds_back_all_that_a_recipe_subtracts(data, tmp_path):
    changes = {"pair": {"subtract": [90, 100, 110] * 2}}
    recipe = write_yaml(tmp_path / "recipe.yaml", {"preset": "dispnet", "test": changes})
    config = FeedConfig("stereo", str(recipe), [Source(data / "stereo")], "test")
    (_, sources), (_, served) = preview_rows(FeedOpener(tmp_path, DecodedCache(0)).open(config), 0, 1)
    for source, view in zip(sources[:2], served[:2], strict=True):
        np.testing.assert_array_equal(view.image[:100, :180], source.image)


@pytest.mark.parametrize(("name", "message"), [("sheet.gif", "must end in"), ("gone/sheet.png", "no folder")])
@pytest.mark.parametrize("command", [["demo"], ["preview", "no-dataset", "--recipe", "ssd300"]])
def test_a_picture_that_cannot_be_written_is_refused_first(tmp_path, command, name, message):
    done = augfeed(*command, "-o", name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_check_gives_classes_without_a_box_one_line(data, tmp_path):
    names = [*SHAPES, *(f"unused{number}" for number in range(70))]
    labels = tmp_path / "labelmap.prototxt"
    labels.write_text("".join(f'item {{name: "{name}" label: {n}}}\n' for n, name in enumerate(names, 1)))
    report = augfeed("check", data / "voc", "--labels", labels).stdout
    assert re.findall(r"^ +\d+  (\w+)$", report, re.MULTILINE) == list(SHAPES)
    assert re.search(r"^Classes without a box: unused0, .* and 62 more$", report, re.MULTILINE)


def test_the_demo_runs_four_jobs_and_draws(tmp_path):
    done = augfeed("demo", "--seconds", 1, cwd=tmp_path)
    assert done.returncode == 0
    assert len(re.findall(r"(?:detector-[ab]|yolox|stereo-net) .* of \d", done.stdout)) == 4
    assert cv2.imread(str(tmp_path / "augfeed-demo.png")).std() > 20


def test_the_demo_ends_with_the_cause_when_a_worker_fails(tmp_path):
    program = patched_program("""
from augfeed_server.commands import demo
from augfeed_server.engine.queue import PrefetchQueue
demo._TIMEOUT_SECONDS = 5
PrefetchQueue.finish = lambda *_: 1 / 0
""")
    done = subprocess.run([*program, "demo"], capture_output=True, text=True, timeout=200, cwd=tmp_path)
    assert done.returncode == 1
    assert "error: a worker has failed, so the feeder stops: ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/box",
            {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000", "pod/box/memory.max": "1048576"},
        ),
        (
            "3:cpu,cpuacct:/\n2:memory:/",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1048576",
            },
        ),
    ],
)
def test_defaults_follow_the_containers_limits(tmp_path, membership, files):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{name}": text for name, text in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (1, 1 << 20)


def test_sizes():
    assert [*map(parse_size, ("0", "512M", "2GiB", "1.5 gb"))] == [0, 512 << 20, 2 << 30, 3 << 29]


def test_the_cache_may_be_a_share_of_memory(serve_ssd):
    feeder = serve_ssd("--cache", "3%", "--metrics", "127.0.0.1:0")
    assert feeder.metric("augfeed_cache_capacity_bytes") == usable_memory() * 3 // 100
