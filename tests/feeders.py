"""Fixtures and helpers for tests that talk to real feeders."""

import contextlib
import itertools
import re
import subprocess

import pytest
import yaml

from augfeed import Loader
from augfeed_server.demo import scenes
from tests.harness import AUGFEED, FeederProcess, endless, sample_digests

SAMPLES = 37  # no batch size or block size divides it
PAIRS = 6
GRACE = "augfeed.replicas.discovery._GRACE_SECONDS"
SMALL_SSD = {
    "preset": "ssd300",
    "train": {"detection": {"transform_param": {"resize_param": {"height": 48, "width": 64}}}},
}
SMALL_CROP = {"batch_size": 4, "pair": {"first": {"crop_width": 128, "crop_height": 64}}}


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def feed(recipe, *paths, **more):
    return {"recipe": str(recipe), "datasets": [{"path": str(path)} for path in paths], **more}


def take(loader, batches):
    return list(itertools.islice(endless(loader), batches))


def digests(batches):
    return [digest for batch in batches for digest in sample_digests(batch)]


def ids(batches):
    return [index for batch in batches for index in batch["ids"].tolist()]


def epochs(address, count=2, **options):
    """The digest of each sample of the first epochs."""
    with Loader(address, **{"timeout": 60, **options}) as loader:
        return digests(take(loader, count * len(loader)))


def augfeed(*arguments, **keywords):
    """Its stderr is without the lines of progress, which come only if the machine is slow."""
    done = subprocess.run(
        [*AUGFEED, *map(str, arguments)], capture_output=True, text=True, timeout=300, **keywords
    )
    done.stderr = re.sub(r"(?m)^[\d:]+ indexing \S+: (working|[\d,]+ of [\d,]+ .*)\n", "", done.stderr)
    return done


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Generated datasets, small recipes, and feeds.yaml with a feed of each task."""
    root = tmp_path_factory.mktemp("data")
    scenes.write_detection(root / "voc", SAMPLES)
    scenes.write_stereo(root / "stereo", PAIRS, size=(100, 180))
    scenes.write_flow(root / "flow", PAIRS, size=(120, 180))
    write_yaml(root / "ssd.yaml", SMALL_SSD)
    write_yaml(root / "stereo.yaml", {"preset": "dispnet", "train": SMALL_CROP})
    write_yaml(root / "flow.yaml", {"preset": "flownet", "train": SMALL_CROP})
    feeds = {
        "ssd": feed("ssd.yaml", "voc"),
        "ssd300": feed("ssd300", "voc"),
        "ssd-test": feed("ssd300", "voc", phase="test"),
        "stereo": feed("stereo.yaml", "stereo"),
        "stereo-test": feed("dispnet", "stereo", phase="test"),
        "flow": feed("flow.yaml", "flow"),
    }
    write_yaml(root / "feeds.yaml", {"feeds": feeds})
    return root


@pytest.fixture(scope="session")
def feeder(data):
    """Shared by the tests that do not disturb it."""
    with FeederProcess("--config", data / "feeds.yaml", "--workers", 4) as process:
        yield process


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Starts a feeder for this test alone."""
    return lambda *arguments, **keywords: stack.enter_context(FeederProcess(*arguments, **keywords))


@pytest.fixture
def serve_ssd(serve, data):
    """Starts a feeder whose one feed is the shared feeder's "ssd"."""
    return lambda *more, **keywords: serve(
        data / "voc", "--recipe", data / "ssd.yaml", "--queue-memory", "16M", *more, **keywords
    )


@pytest.fixture
def connect(stack, feeder):
    """Opens a Loader for this test, by default on the shared feeder."""

    def connect(feed="ssd", address=None, **options):
        return stack.enter_context(Loader(address or feeder.address, feed=feed, **{"timeout": 60, **options}))

    return connect


@pytest.fixture
def every_replica_heard(monkeypatch):
    """Otherwise a job does without one that answers a second after another."""
    monkeypatch.setattr(GRACE, 60)


@pytest.fixture(autouse=True)
def _no_ambient_ranks(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
