"""`preview` and the status page draw masks and keypoints where the shapes are."""

import base64
import json
from functools import partial

import cv2
import numpy as np
import pytest

from augfeed_server.commands.preview import preview_rows
from augfeed_server.datasets import Source
from augfeed_server.drawing.labels import class_colour
from augfeed_server.drawing.samples import with_labels
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from tests.feeders import write_yaml
from tests.harness import eventually
from tests.server.monitoring.helpers import get

TINT = np.array(class_colour(1)) // 2  # of a black image


@pytest.fixture
def coco(tmp_path):
    return write_shapes(tmp_path)


def write_shapes(folder):
    """A black image of 200 x 100 with a triangle as a polygon, and a bar as run lengths."""
    cv2.imwrite(str(folder / "a.png"), np.zeros((100, 200, 3), np.uint8))
    triangle = {
        "bbox": [10, 10, 80, 80],
        "segmentation": [[10, 10, 90, 90, 10, 90]],
        "keypoints": [70, 30, 2, 0, 0, 0],
    }
    runs = {"size": [100, 200], "counts": [120 * 100, 30 * 100, 50 * 100]}
    bar = {"bbox": [120, 0, 70, 100], "segmentation": runs, "keypoints": [0, 0, 0, 170, 50, 2]}
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": 200, "height": 100}],
        "categories": [{"id": 1, "name": "shape", "keypoints": ["left_end", "right_end"]}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": 1, **each} for n, each in enumerate([triangle, bar])
        ],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder, write_yaml(folder / "mirror.yaml", {"train": {"steps": [{"flip": {"p": 1}}]}})


def assert_drawn(image, *, mirrored):
    def is_near(x, y, colour):
        return np.abs(image[y, 199 - x if mirrored else x] - np.array(colour, int)).max() < 45

    assert is_near(30, 70, TINT)
    assert is_near(135, 50, TINT)
    assert is_near(75, 50, (0, 0, 0))
    assert is_near(170, 80, (0, 0, 0))
    # A flip makes the left one the right one.
    assert is_near(70, 30, class_colour(int(mirrored)))
    assert is_near(170, 50, class_colour(int(not mirrored)))


def picture_at(url):
    return cv2.imdecode(np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8), cv2.IMREAD_COLOR)


def test_in_a_preview(coco, tmp_path_factory):
    opener = FeedOpener(tmp_path_factory.mktemp("state"), DecodedCache(0))
    feed = with_labels(opener.configure(FeedConfig("coco", str(coco[1]), [Source(coco[0])])))
    (_, (source,)), (_, (served,)) = preview_rows(feed, 0, 1)
    assert_drawn(source.image, mirrored=False)
    assert_drawn(served.image, mirrored=True)


def test_on_the_status_page(coco, serve):
    feeder = serve(coco[0], "--recipe", coco[1], "--name", "coco")
    ask = partial(get, feeder.metrics_url, "/samples.json?feed=coco", Authorization=f"Bearer {feeder.token}")
    text = eventually(lambda: (answer := ask())[0] == 200 and answer[1])  # a later one may be drawn anew
    sample = json.loads(text)["samples"][0]
    for part in ("source", "served"):
        assert_drawn(picture_at(sample[part][0]["url"]), mirrored=part == "served")
