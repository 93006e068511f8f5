"""Mixes, a job's own choices and reloads on a GPU feeder, beside a CPU feeder with the same config."""

import numpy as np
import pytest

from augfeed import Loader
from augfeed_server.demo import scenes
from tests.feeders import augfeed, digests, feed, take, write_yaml
from tests.harness import FeederProcess, endless

STEPS = {"size": 48, "train": {"batch_size": 4, "steps": [{"flip": {}}, {"mosaic": {}}, {"resize": {}}]}}
IMAGES = ("images", "first", "second")


@pytest.fixture(scope="module")
def feeds(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("gpu-choices")
    scenes.write_flow(root / "flow", 3, size=(140, 200), seed=5)
    raft = write_yaml(root / "raft.yaml", {"preset": "raft-sintel", "size": [151, 99]})
    dense, other = {"path": str(data / "flow")}, {"path": str(root / "flow"), "repeat": 2}
    sparse = other | {"options": {"sparse": "true"}, "override": {"scale.high": 0}}
    unturned = other | {"override": {"first.rotate": None}}
    return {
        "ssd": feed(data / "ssd.yaml", data / "voc"),
        "reloaded": feed(data / "ssd.yaml", data / "voc"),  # one test changes it for good
        "raft": {"recipe": str(raft), "datasets": [dense, sparse]},
        "flownet": {"recipe": str(data / "flow.yaml"), "datasets": [dense, unturned]},
    }


@pytest.fixture(scope="module")
def config(feeds, tmp_path_factory):
    return write_yaml(tmp_path_factory.mktemp("config") / "feeds.yaml", {"feeds": feeds})


@pytest.fixture(scope="module")
def feeders(config):
    with (
        FeederProcess("--config", config, "--device", "cuda", "--cpu-decoding") as on_gpu,
        FeederProcess("--config", config) as on_cpu,
    ):
        yield on_gpu, on_cpu


def on_host(batch):
    return {name: array.get() for name, array in batch.items()}


def compared(feeders, **options):
    """The first batches of a trainer on the GPU, which must be the CPU's but for rounding."""
    on_gpu, on_cpu = feeders
    with (
        Loader(on_gpu.address, transport="cuda", timeout=120, **options) as one,
        Loader(on_cpu.address, timeout=120, **options) as other,
    ):
        batches = [*map(on_host, take(one, 3))]
        for ours, cpus in zip(batches, take(other, 3), strict=True):
            assert ours.keys() == cpus.keys()
            for name, array in ours.items():
                if name in IMAGES:
                    assert np.abs(array - cpus[name]).mean() < 1e-3 * np.abs(cpus[name]).mean()
                else:
                    assert array.tobytes() == cpus[name].tobytes(), name
    return batches


@pytest.mark.parametrize("name", ["raft", "flownet"])
def test_a_mix_has_each_datasets_own_recipe(cuda, feeders, name):
    assert any(len(set(batch["datasets"])) == 2 for batch in compared(feeders, feed=name))


@pytest.mark.parametrize(
    ("choices", "size"),
    [
        ({"override": {"transform_param.resize_param.width": 41}, "subset": "50%:"}, (48, 41)),
        ({"recipe": STEPS}, (48, 48)),
    ],
    ids=["override", "recipe"],
)
def test_a_job_makes_its_own_choices(cuda, feeders, choices, size):
    assert compared(feeders, feed="ssd", batch_size=5, **choices)[0]["images"].shape == (5, 3, *size)


def test_a_reload_serves_its_feeds_and_leaves_a_running_job_its_own(cuda, feeders, feeds, config, data):
    options = {"feed": "reloaded", "batch_size": 5}
    with Loader(feeders[0].address, transport="grpc", **options) as loader:
        expected = digests(take(loader, 16))
    with Loader(feeders[0].address, transport="cuda", **options) as running:
        stream = map(on_host, endless(running))
        batches = [next(stream)]
        steps = feed(write_yaml(config.with_name("steps.yaml"), STEPS), data / "voc")
        write_yaml(config, {"feeds": feeds | {"reloaded": steps, "old": feeds["reloaded"]}})
        for feeder in feeders:
            assert augfeed("reload", feeder.address).stdout.endswith("added old; changed reloaded\n")
        assert compared(feeders, **options)[0]["images"].shape == (5, 3, 48, 48)
        batches += [next(stream) for _ in range(15)]
    assert digests(batches) == expected
