"""Epochs that repeat some samples, and datasets with recipes of their own."""

import re
from collections import Counter

import numpy as np
import pytest

from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.demo import scenes
from augfeed_server.feeds.config import read_config
from augfeed_server.feeds.mixes import Mix, balancing_repeats
from augfeed_server.feeds.opening import FeedOpener
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.system.errors import SetupError
from tests.feeders import PAIRS, SAMPLES, digests, ids, take, write_yaml
from tests.harness import FeederProcess, eventually

OTHERS = 10
STEPS = {"size": 48, "train": {"batch_size": 4, "steps": [{"flip": {}}, {"mosaic": {}}, {"resize": {}}]}}


@pytest.fixture(scope="module")
def mixed(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("mixes")
    scenes.write_detection(root / "other", OTHERS, seed=5)
    scenes.write_flow(root / "flow", 3, size=(140, 200), seed=5)
    steps = write_yaml(root / "steps.yaml", STEPS)

    def two(recipe, first, second, **more):
        return {"recipe": str(recipe), "datasets": [{"path": str(first)}, {"path": str(second), **more}]}

    photos, pairs = (data / "voc", root / "other"), (data / "flow", root / "flow")
    feeds = {"repeated": two(data / "ssd.yaml", *photos, repeat=2.5)}
    for name, recipe, paths, override in [
        (
            "ssd",
            data / "ssd.yaml",
            photos,
            {"transform_param.mirror": False, "annotated_data_param.batch_sampler": []},
        ),
        ("steps", steps, photos, {"mosaic.p": 0, "flip": {"p": 1}}),
        ("flow", data / "flow.yaml", pairs, {"first.rotate": None, "first.zoom": None}),
    ]:
        feeds |= {name: two(recipe, *paths), f"{name}-own": two(recipe, *paths, override=override)}
    with FeederProcess("--config", write_yaml(root / "feeds.yaml", {"feeds": feeds})) as process:
        yield process


def test_an_epoch_holds_each_dataset_as_often_as_it_should_and_a_sample_is_decoded_once(mixed, connect):
    loader, seen = connect("repeated", mixed.address, batch_size=7), Counter()
    assert loader.samples == SAMPLES + 25
    for _ in range(8):
        batches = list(loader)
        counts = Counter(ids(batches))
        assert {counts[index] for index in range(SAMPLES)} == {1}
        assert sorted(counts[SAMPLES + index] for index in range(OTHERS)) == [2] * 5 + [3] * 5
        assert all((batch["datasets"] == (batch["ids"] >= SAMPLES)).all() for batch in batches)
        seen += counts
    assert min(seen[SAMPLES + index] for index in range(OTHERS)) > 8 * 2
    assert len(loader.datasets) == 2
    assert mixed.metric("augfeed_stage_seconds_count", stage="decode") <= SAMPLES + OTHERS + PAIRS + 3


def test_a_mix_resumes_exactly_and_is_shared(mixed, connect):
    first = connect("repeated", mixed.address, batch_size=8, seed=3, trainer="first")
    take(first, 11)
    # Until the rest of this epoch is rendered. After that, only the look-ahead of `first` can be missing.
    eventually(lambda: mixed.metric("augfeed_samples_served_total", trainer="first") == SAMPLES + 25 + 3 * 8)
    eventually(lambda: mixed.metric("augfeed_queue_depth_batches", trainer="first") == 6)
    state, expected = first.state_dict(), digests(take(first, 20))
    rendered = mixed.metric("augfeed_samples_rendered_total", feed="repeated")
    second = connect("repeated", mixed.address, batch_size=8, seed=3)
    second.load_state_dict(state)
    rest = digests(second)  # of the second epoch, which `first` left
    assert digests(take(second, 8)) == expected[: SAMPLES + 25]
    assert len(rest) == SAMPLES + 25 - 3 * 8
    assert (
        mixed.metric("augfeed_samples_rendered_total", feed="repeated") - rendered < len(rest) + SAMPLES + 25
    )


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("ssd", {"transform_param.mirror": False, "annotated_data_param.batch_sampler": []}),
        ("steps", {"mosaic.p": 0, "flip.p": 1}),
    ],
)
def test_a_dataset_is_served_as_if_its_override_were_the_recipe(mixed, connect, name, override):
    batches = list(connect(f"{name}-own", mixed.address))
    plain, changed = (digests(connect(name, mixed.address, override=each)) for each in (None, override))
    is_other = np.concatenate([batch["datasets"] for batch in batches]).tolist()
    assert digests(batches) == [own[other] for *own, other in zip(plain, changed, is_other, strict=True)]
    assert digests(batches) not in (plain, changed)


def test_a_recipe_that_pools_its_blocks_takes_an_override_too(mixed, connect):
    batches = take(connect("flow-own", mixed.address), 12)
    plain = take(connect("flow", mixed.address), 12)
    for batch, other in zip(batches, plain, strict=True):
        is_first = batch["datasets"] == 0
        np.testing.assert_array_equal(batch["flow"][is_first], other["flow"][is_first])
        assert (batch["to_source"][~is_first][:, [0, 1], [1, 0]] == 0).all()  # nothing is turned
    assert any(batch["to_source"][batch["datasets"] == 1, 0, 1].any() for batch in plain)


def test_balance_repeats_an_image_by_its_rarest_class():
    # Class 1 is in all 100 images, class 2 in four, and class 3 in one of those, twice.
    labels = [[1, 2, 3, 3], [1, 2], [2, 1], [1, 2], *[[1]] * 96]
    offsets, flat = np.cumsum([0, *map(len, labels)]), np.concatenate(labels)
    boxes = Boxes(offsets, np.zeros((len(flat), 4)), flat, flat, flat, flat)
    repeats = balancing_repeats(boxes, np.ones(100, bool), 0.25)
    np.testing.assert_allclose(repeats, [5, 2.5, 2.5, 2.5, *[1] * 96])
    mix = Mix(repeats, [0, 100])
    counts = np.array(
        [np.bincount(mix.ids(0, epoch, np.arange(mix.samples)), minlength=100) for epoch in range(400)]
    )
    np.testing.assert_allclose(counts.mean(axis=0), repeats, atol=0.1)
    assert counts.min() >= 1


@pytest.mark.parametrize(
    ("dataset", "more", "message"),
    [
        ({"repeat": 0}, {}, r"feeds.a.datasets\[1\].repeat is 0"),
        ({"repeat": "nan"}, {}, "repeat is"),
        ({}, {"balance": 2}, "feeds.a.balance is 2"),
        ({"override": {"mirorr": 1}}, {}, r"feed a: datasets\[1\]: override: unknown field 'mirorr'"),
        ({"override": {"transform_param.resize_param.width": 8}}, {}, "feed a: .*cannot share a batch"),
    ],
)
def test_a_wrong_mix_is_refused(data, tmp_path, dataset, more, message):
    path = {"path": str(data / "voc")}
    config = {"feeds": {"a": {"recipe": "ssd300", "datasets": [path, path | dataset], **more}}}
    with pytest.raises(SetupError) as refusal:
        FeedOpener(tmp_path, DecodedCache(0)).open_all(
            read_config(write_yaml(tmp_path / "a.yaml", config)), ()
        )
    assert re.search(message, str(refusal.value))
