"""Whatever one job sends, the feeder and its other jobs go on. RECIPE_SEEDS=2000 tries more recipes."""

import json
import os

import cv2
import numpy as np
import pytest

from augfeed import Loader, OptionError
from augfeed_server.demo import scenes
from tests.feeders import SMALL_SSD, feed, take, write_yaml
from tests.harness import FeederProcess, endless
from tests.server.random_recipes import job

SEEDS = int(os.environ.get("RECIPE_SEEDS", "120"))
SIZES = [(1, 1), (1, 40), (33, 2), (48, 64), (17, 31), (5, 3)]
PAIR_SIZES = [(48, 64), (9, 41), (33, 7)]


def write_boxes(root, sizes, copies=1):
    """Each picture has boxes that fill it, and thin ones. A picture of 3x5 has none."""
    (root / "images").mkdir(parents=True)
    images, annotations = [], []
    for number, (height, width) in enumerate(sizes):
        pixels = np.random.default_rng(number).integers(256, size=(height, width, 3), dtype=np.uint8)
        cv2.imwrite(str(root / f"images/{number}.png"), pixels)
        images.append({"id": number, "file_name": f"{number}.png", "height": height, "width": width})
        for across in (width, 1) * copies if (height, width) != (5, 3) else ():
            shape = {
                "bbox": [0, 0, across, height],
                "segmentation": [[0, 0, across, 0, across, height, 0, height]],
            }
            annotations.append({"id": len(annotations), "image_id": number, "category_id": 1, **shape})
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    (root / "annotations.json").write_text(json.dumps(content))


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    write_boxes(root / "boxes", SIZES)
    write_boxes(root / "crowded", [(48, 64)], 2500)
    for number, size in enumerate(PAIR_SIZES):
        scenes.write_flow(root / f"flow{number}", 1, size=size)
        scenes.write_stereo(root / f"stereo{number}", 1, size=size)
    write_yaml(root / "ssd.yaml", SMALL_SSD)
    feeds = {
        "boxes": feed("ssd.yaml", "boxes"),
        "crowded": feed("ssd.yaml", "crowded"),
        "flow": feed("raft-sintel", *sorted(root.glob("flow*"))),
        "sintel": feed("raft-sintel", "flow0"),
        "stereo": feed("raft-stereo", *sorted(root.glob("stereo*"))),
    }
    config = write_yaml(root / "feeds.yaml", {"feeds": feeds})
    with FeederProcess("--config", config, "--workers", 2, "--queue-memory", "96M") as process:
        yield process


def check(batch, loader):
    for name, array in batch.items():
        assert np.isfinite(array).all(), name
    if "labels" in batch:
        assert ((batch["labels"] > 0) & (batch["labels"] < len(loader.classes))).all()


@pytest.mark.parametrize("family", range(6), ids=["ssd", "dispnet", "steps", "pairs", "presets", "raft"])
def test_a_recipe_is_refused_at_once_or_served_and_a_plain_job_goes_on(odd, connect, family):
    plain, seeds, served = endless(connect("boxes", odd.address, batch_size=4)), range(family, SEEDS, 6), 0
    for seed in seeds:
        name, options = job(seed)
        print(seed, name, options)
        try:
            loader = Loader(
                odd.address, feed=name, batch_size=1, seed=seed, dtype="float16", timeout=60, **options
            )
        except OptionError:
            continue
        with loader:
            for batch in take(loader, 8):
                check(batch, loader)
            assert len(next(plain)["ids"])
        served += 1
    assert served > len(seeds) // 3
    assert "Traceback" not in odd.log


def test_a_scale_that_is_switched_off_still_enlarges_within_its_slot(odd, connect):
    override = {"size": [96, 64], "scale.p": 0, "pair_crop": None}
    (batch,) = take(connect("sintel", odd.address, override=override, batch_size=1), 1)
    assert batch["first"].shape == (1, 3, 78, 104)  # 64x48, until both sides are 8 past the size


HOPELESS_CROP = {"iou_crop": {"thresholds": [1] * 64, "trials": 1000}}
HOPELESS_SAMPLER = {"sample_constraint": {"min_jaccard_overlap": 1}, "max_sample": 1, "max_trials": 10_000}


@pytest.mark.parametrize(
    ("phase", "remedy"),
    [
        ({"steps": [HOPELESS_CROP]}, "fewer thresholds or trials, as a picture has up to 5000 boxes"),
        ({"size": 2048, "steps": [{"resize": {}}, *[{"distort": {}}] * 60]}, "make the output smaller"),
        ({"size": 8, "steps": [*[{"eraser": {"max_count": 32}}] * 60, {"resize": {}}]}, "fewer steps of the"),
        ({"detection": {"annotated_data_param": {"batch_sampler": [HOPELESS_SAMPLER] * 64}}}, "max_trials"),
    ],
)
def test_a_recipe_that_would_keep_workers_for_long_is_refused_with_a_remedy(odd, connect, phase, remedy):
    with pytest.raises(OptionError, match=f"hold up other jobs: .*{remedy}"):
        connect("crowded", odd.address, recipe={"train": {"batch_size": 1, **phase}})


@pytest.mark.parametrize("preset", ["ssd300", "ssd512", "ssdlite", "detr", "lsj", "rtdetr", "yolo", "yolox"])
def test_every_preset_may_be_sent_for_thousands_of_boxes(odd, connect, preset):
    assert len(connect("crowded", odd.address, recipe=preset, batch_size=1)) == 1
