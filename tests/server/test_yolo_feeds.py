"""The preset yolo, with every step switched on, through a feeder and the commands."""

import cv2
import numpy as np
import pytest

from tests.augment.steps.yolo_helpers import SWITCHED_ON
from tests.client import painted
from tests.feeders import augfeed, epochs, take, write_yaml
from tests.harness import FeederProcess
from tests.server.monitoring.helpers import get
from tests.server.test_any_recipe import write_boxes

JOB = {"batch_size": 4, "masks": True, "keypoints": True}


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    root, steps = tmp_path_factory.mktemp("yolo"), {}
    for path, value in SWITCHED_ON.items():
        step, field = path.split(".")
        steps.setdefault(step, {})[field] = value
    painted.write(root / "coco")
    recipe = write_yaml(root / "yolo.yaml", {"preset": "yolo", "size": 96, "train": {"steps": steps}})
    return root / "coco", "--recipe", recipe


@pytest.fixture(scope="module")
def yolo(arguments):
    with FeederProcess(*arguments, "--workers", 4, "--queue-memory", "64M") as process:
        yield process


def test_workers_cache_and_transport_change_no_byte(yolo, arguments, serve):
    plain = serve(*arguments, "--workers", 1, "--cache", 0, "--queue-memory", "1M")
    expected = epochs(yolo.address, transport="shm", **JOB)
    assert len(set(expected)) == 2 * painted.IMAGES
    assert epochs(plain.address, transport="grpc", **JOB) == expected


def test_a_gpu_gives_the_cpus_labels_and_nearly_its_pixels(yolo, arguments, serve, connect, cuda):
    own = serve(*arguments, "--device", cuda, "--cpu-decoding", "--queue-memory", "64M")
    found, expected = (take(connect("yolo", each.address, dtype="uint8", **JOB), 6) for each in (own, yolo))
    for ours, cpus in zip(found, expected, strict=True):
        assert (ours.pop("images") != cpus.pop("images")).mean() < 0.005
        np.testing.assert_equal(dict(ours), dict(cpus))


def test_check_preview_and_the_status_page_take_it(yolo, arguments, tmp_path):
    state = "--state-dir", tmp_path / "state"
    checked = augfeed("check", *arguments, *state)
    assert (checked.returncode, "0 errors" in checked.stdout) == (0, True)
    assert augfeed("preview", *arguments, *state, "-o", tmp_path / "sheet.png").returncode == 0
    status, jpeg = get(yolo.metrics_url, "/samples.jpg?feed=yolo", Authorization=f"Bearer {yolo.token}")
    assert status == 200
    for content in (jpeg, (tmp_path / "sheet.png").read_bytes()):
        assert cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR).std() > 20


def test_a_job_may_switch_everything_on_for_large_and_crowded_pictures(serve, connect, tmp_path):
    write_boxes(tmp_path / "crowded", [(48, 64)], 250)  # 500 boxes
    own = serve(tmp_path / "crowded", "--recipe", "yolo", "--queue-memory", "256M")
    [batch] = connect("yolo", own.address, override={"size": 1280, **SWITCHED_ON}, batch_size=1)
    assert batch["images"].shape == (1, 3, 1280, 1280)
