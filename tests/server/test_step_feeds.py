"""What holds for SSD's feeds holds for those of step recipes."""

import shutil

import numpy as np
import pytest

from augfeed import SampleError
from tests.client import painted
from tests.feeders import SAMPLES, digests, epochs, feed, take, write_yaml
from tests.harness import FeederProcess, eventually

SMALL = {
    "yolox": {"preset": "yolox", "size": 96, "train": {"steps": {"multi_scale": {"every": 1}}}},
    "rtdetr": {"preset": "rtdetr", "size": 96},
    "fixed": {"preset": "yolox", "size": 96, "train": {"steps": {"multi_scale": None}}},
}
EXTRAS = {"masks": True, "keypoints": True}


@pytest.fixture(scope="module")
def config(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("steps")
    feeds = {
        name: feed(write_yaml(root / f"{name}.yaml", recipe), data / "voc") for name, recipe in SMALL.items()
    }
    painted.write(root / "coco")
    feeds["masks"] = feed(root / "yolox.yaml", root / "coco")
    return write_yaml(root / "feeds.yaml", {"feeds": feeds})


@pytest.fixture(scope="module")
def steps(config):
    with FeederProcess("--config", config, "--workers", 4) as process:
        yield process


def test_workers_cache_queue_and_transport_change_no_byte(steps, config, serve):
    plain = serve("--config", config, "--workers", 1, "--cache", 0, "--queue-memory", "1M")
    for name, samples, extras in (
        ("yolox", SAMPLES, {}),
        ("rtdetr", SAMPLES, {}),
        ("masks", painted.IMAGES, EXTRAS),
    ):
        job = {"feed": name, "batch_size": 5, **extras}
        expected = epochs(steps.address, transport="shm", **job)
        assert len(set(expected)) == 2 * samples
        assert epochs(plain.address, transport="grpc", connections=3, **job) == expected


def test_ranks_have_one_size_in_each_step_and_together_the_batches_of_one_job(steps, connect):
    whole = take(connect("rtdetr", steps.address, batch_size=6), 6)
    ranks = [
        list(connect("rtdetr", steps.address, batch_size=2, rank=rank, world_size=3)) for rank in range(3)
    ]
    assert len({batch["images"].shape for batch in whole}) > 1
    for number, parts in enumerate(zip(*ranks, strict=True)):
        assert len({part["images"].shape for part in parts}) == 1  # in the last step too, with its filler
        if number < len(whole):
            assert digests(parts) == digests([whole[number]])


def test_a_job_resumes_exactly_from_the_blocks_of_another(steps, connect):
    first = connect("yolox", steps.address, batch_size=4, seed=9, trainer="first")
    batches = iter(first)
    next(batches), next(batches), next(batches)
    state, rest = first.state_dict(), digests(batches)
    take(first, 10)
    # The depth counts from the last batch that the feeder has heard of.
    eventually(lambda: steps.metric("augfeed_samples_served_total", trainer="first") == 2 * SAMPLES)
    eventually(lambda: steps.metric("augfeed_queue_depth_batches", trainer="first") == 6)
    rendered = steps.metric("augfeed_samples_rendered_total", feed="yolox")
    second = connect("yolox", steps.address, batch_size=4, seed=9)
    second.load_state_dict(state)
    assert digests(second) == rest
    assert steps.metric("augfeed_samples_rendered_total", feed="yolox") - rendered < len(rest)


def test_masks_and_keypoints_resume_exactly_on_other_ranks(steps, connect):
    whole = connect("masks", steps.address, batch_size=4, **EXTRAS)
    batches = iter(whole)
    next(batches)
    ranks = [connect("masks", steps.address, batch_size=2, rank=n, world_size=2, **EXTRAS) for n in (0, 1)]
    for rank in ranks:
        rank.load_state_dict(whole.state_dict())
    assert digests(next(iter(rank)) for rank in ranks) == digests([next(batches)])


def test_partners_stay_inside_a_subset(steps, connect):
    batches = take(connect("fixed", steps.address, subset="5:9", batch_size=4), 8)
    assert set(np.concatenate([batch["box_source"] for batch in batches]).tolist()) == {5, 6, 7, 8}


def test_a_bad_partner_is_handled_like_any_bad_sample(steps, config, serve, connect, data, tmp_path):
    voc, recipe = shutil.copytree(data / "voc", tmp_path / "voc"), config.with_name("fixed.yaml")
    (file := voc / "JPEGImages/000021.jpg").write_bytes(file.read_bytes()[:2000])
    feeds = {"fixed": feed(recipe, voc), "strict": feed(recipe, voc, on_error="fail")}
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    options = {"batch_size": 1, "shuffle": False, "with_plans": True}
    clean, damaged = (list(connect("fixed", each.address, **options)) for each in (steps, own))
    needs_it = [20 in batch["plans"]["sources"] for batch in clean]
    assert 1 < sum(needs_it) < SAMPLES
    assert [batch["replaced"].item() for batch in damaged] == needs_it
    assert [one != other for one, other in zip(digests(clean), digests(damaged), strict=True)] == needs_it
    assert not any(20 in batch["box_source"] for batch in damaged)
    got = []
    with pytest.raises(SampleError, match=r"000021\.jpg"):
        got.extend(connect("strict", own.address, **options))
    assert digests(got) == digests(clean)[: needs_it.index(True)]
