"""Semantic labels and depth in `check`, in `preview`, on the status page and in a Loader."""

import base64
import json

import cv2
import numpy as np
import pytest

from augfeed import Loader
from augfeed_server.drawing.labels import class_colour
from tests.feeders import augfeed
from tests.harness import FeederProcess, eventually
from tests.server.monitoring.helpers import get
from tests.server.plane_sets import GREY, LABELS, METRES, write_plane_sets

DEPTH = ("--option", "task=depth", "--option", "depth_scale=500")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_plane_sets(tmp_path_factory.mktemp("planes")).parent


@pytest.fixture(scope="module")
def planes_feeder(root):
    with FeederProcess("--config", root / "feeds.yaml", "--workers", 1, "--queue-memory", "64M") as process:
        yield process


def first_sample(feeder, name):
    def ask():
        status, text = get(
            feeder.metrics_url, f"/samples.json?feed={name}", Authorization=f"Bearer {feeder.token}"
        )
        return status == 200 and json.loads(text)["samples"][0]

    return eventually(ask)


def pixels_of(tile):
    return cv2.imdecode(
        np.frombuffer(base64.b64decode(tile["url"].partition(",")[2]), np.uint8), cv2.IMREAD_COLOR
    )


def test_check_counts_each_class_and_gives_the_range_of_depth(root):
    report = json.loads(augfeed("check", root / "set", "--json").stdout)
    assert report["pixels"] == {"sky": 0, "<b>road": 2 * 72 * 48, "car": 2 * 72 * 144}
    assert (report["ignored_pixels"], report["boxes"]) == (2 * 24 * 192, 0)
    assert report["account"]["label_files"] == {"found": 3, "served": 2, "other_splits": 1, "dropped": {}}
    done = augfeed("check", root / "set", *DEPTH, "--recipe", root / "mirror.yaml")
    assert done.returncode == 0
    assert "Depth: 1 to 4 m, known at 75.0% of the pixels" in done.stdout


def test_the_status_page_tints_and_names_each_class(planes_feeder):
    sample = first_sample(planes_feeder, "semantic")
    for part, (road, car) in {"source": (24, 168), "served": (168, 24)}.items():
        (tile,) = sample[part]
        for label, x in ((1, road), (2, car)):
            tint = 0.45 * GREY + 0.55 * np.array(class_colour(label))
            assert np.abs(pixels_of(tile)[60, x] - tint).max() < 10
        places = {tag["name"]: tag["x"] * 192 for tag in tile["tags"]}
        assert places.keys() == {"<b>road", "car"}
        assert abs(places["<b>road"] - road) < 24 < abs(places["car"] - road)


def test_the_status_page_colours_depth(planes_feeder):
    sample = first_sample(planes_feeder, "depth")
    for part, (near, far) in {"source": (24, 168), "served": (168, 24)}.items():
        _, tile = sample[part]
        assert tile["caption"] == "Depth, 0 to 4.0 m"
        colours = pixels_of(tile)
        assert (colours[60, near].argmax() < 2, colours[60, far].argmax()) == (True, 2)  # red is far
        assert colours[:16].max() < 10


@pytest.mark.parametrize("options", [(), DEPTH], ids=["semantic", "depth"])
def test_preview(root, tmp_path, options):
    done = augfeed(
        "preview", root / "set", *options, "--recipe", root / "mirror.yaml", "-o", tmp_path / "a.png"
    )
    assert done.returncode == 0, done.stderr
    sheet = cv2.imread(str(tmp_path / "a.png")).astype(int)
    assert (np.ptp(sheet, axis=2) > 50).mean() > 0.15  # the pictures are grey, so colours are labels


@pytest.mark.parametrize(("name", "expected"), [("semantic", LABELS), ("depth", METRES[None])])
def test_a_job_validates_on_the_other_split(planes_feeder, name, expected):
    with Loader(planes_feeder.address, feed=name, batch_size=1) as train, train.validation() as valid:
        assert (train.samples, valid.samples) == (2, 1)
        assert valid.classes == train.classes == ["sky", "<b>road", "car"] * (name == "semantic")
        assert np.array_equal(next(iter(valid))[name][0], expected[..., ::-1])
