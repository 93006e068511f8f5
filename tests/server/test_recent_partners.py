"""With recent partners a mosaic costs one decode, and no byte depends on how the feeder got there."""

import contextlib
import itertools
import shutil
import time

import cv2
import numpy as np
import pytest

from augfeed import Loader, local
from tests.docs.snippets import ROOT
from tests.feeders import augfeed, digests, feed, take, write_yaml
from tests.harness import FeederProcess, eventually

SAMPLES, WINDOW = 3072, 127
READ_AHEAD = 1000  # more files than a job that leaves has had read in vain
HEIGHT, WIDTH = 48, 64
MOSAIC = {"mosaic": {"partners": "recent"}}
MIXUP = {"mixup": {"partners": "recent", "p": 0.3}}
# As in real use, the half of this that is lent holds some 600 sources, a small part of the dataset.
UNCACHED = ("--cache", 0, "--queue-memory", "11M")
LENT = "augfeed_recent_bytes"


def recipe(*steps):
    return {"size": 56, "train": {"batch_size": 16, "steps": [*steps, {"resize": {}}]}}


def has_box(index):
    return index % 3 == 0


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("recent"), np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / "data" / folder).mkdir(parents=True)
    for index in range(SAMPLES):
        picture = cv2.resize(random.integers(0, 256, (3, 4, 3), np.uint8), (WIDTH, HEIGHT))
        cv2.imwrite(str(root / f"data/images/{index:04}.jpg"), picture)
        (root / f"data/labels/{index:04}.txt").write_text("0 0.5 0.5 0.6 0.6\n" * has_box(index))
    write_yaml(root / "recipe.yaml", recipe(MOSAIC, MIXUP))
    return root


@pytest.fixture
def serve_recent(serve, root):
    return lambda *more: serve(root / "data", "--recipe", root / "recipe.yaml", *more)


@pytest.fixture(scope="module")
def cached(root):
    with FeederProcess(root / "data", "--recipe", root / "recipe.yaml", "--workers", 2) as process:
        yield process


@pytest.fixture(scope="module")
def expected(cached):
    """The first epoch's samples."""
    with Loader(cached.address) as loader:
        return digests(loader)


def epoch_of_ranks(address, world=1, further_epochs=0, **options):
    """The first epoch's samples, from ranks that take each step together."""
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(Loader(address, rank=rank, world_size=world, timeout=60, **options))
            for rank in range(world)
        ]
        found = digests(batch for step in zip(*ranks, strict=True) for batch in step)
        for _ in range(further_epochs):
            list(zip(*ranks, strict=True))
        return found


def counts(*feeders):
    """The files read, the files decoded and the samples rendered, once the jobs have left."""
    for each in feeders:
        eventually(lambda each=each: not each.metric("augfeed_jobs") and not each.metric(LENT))
    return sum(
        np.array(
            [each.metric("augfeed_stage_seconds_count", stage=stage) for stage in ("read", "decode")]
            + [each.metric("augfeed_samples_rendered_total")]
        )
        for each in feeders
    )


def assert_one_decode_each(feeders, expected, world, **options):
    before = counts(*feeders)
    assert epoch_of_ranks([each.address for each in feeders], world, **options) == expected
    _, decoded, rendered = counts(*feeders) - before
    assert SAMPLES <= decoded < 1.15 * rendered


@pytest.mark.parametrize("workers", [1, 8])
def test_a_sample_costs_about_one_decode(serve_recent, expected, workers):
    own = serve_recent(*UNCACHED, "--workers", workers)
    assert_one_decode_each([own], expected, 1)
    read, decoded, _ = counts(own)
    assert read < decoded + READ_AHEAD
    assert_one_decode_each([own], expected, 4, transport="shm" if workers == 1 else "grpc")


def test_launches_keep_their_partners_when_the_job_leaves(serve_recent):
    own, extra = serve_recent(*UNCACHED, "--workers", 2), []
    for seed in range(7):
        before = counts(own)
        with Loader(own.address, seed=seed) as loader:
            take(loader, 30)
        _, decoded, rendered = counts(own) - before
        extra.append(decoded - rendered)
    # Only the partners from before the first position, unless files happened to arrive out of order.
    assert np.median(extra) <= WINDOW


def await_idle(feeder):
    """As under a slow trainer, the queue is then full."""
    rendered = None
    while rendered != (rendered := feeder.metric("augfeed_samples_rendered_total")):
        time.sleep(0.05)


def test_ranks_may_drift_apart_and_leave_the_queue_full(serve_recent, expected):
    own, world, size = serve_recent(*UNCACHED, "--workers", 4), 8, 32
    lags, steps = [0, 3, 1, 0, 2, 3, 1, 2], SAMPLES // (world * size)
    with contextlib.ExitStack() as stack:
        ranks = [
            iter(stack.enter_context(Loader(own.address, rank=rank, world_size=world, batch_size=size)))
            for rank in range(world)
        ]
        found = {}
        for now in range(steps + max(lags)):
            for rank, lag in enumerate(lags):
                if 0 <= now - lag < steps:
                    found[now - lag, rank] = digests([next(ranks[rank])])
            await_idle(own)
    assert [each for key in sorted(found) for each in found[key]] == expected
    _, decoded, rendered = counts(own)
    assert decoded < 1.15 * rendered
    # One step of these ranks is nearly all that stays decoded.
    assert_one_decode_each([own], expected, 8, batch_size=64)


def test_a_rank_that_stops_holds_up_no_other(serve_recent, expected):
    own = serve_recent(*UNCACHED, "--workers", 2)
    with Loader(own.address, rank=0, world_size=2) as stopped:
        take(stopped, 1)
        with Loader(own.address, rank=1, world_size=2) as other:
            found = digests(take(other, 40))
        assert found == [each for at, each in enumerate(expected[:1280]) if at // 16 % 2]


def test_replicas_get_runs_that_are_long_enough(serve_recent, expected, every_replica_heard):
    replicas = [serve_recent(*UNCACHED, "--workers", 2) for _ in range(2)]
    addresses = [each.address for each in replicas]
    # A run of 1,024 starts with some 90 decodes, even if the job leaves early in it. An epoch has only three.
    assert epoch_of_ranks(addresses, 1, further_epochs=3, transport="grpc") == expected
    assert epoch_of_ranks(addresses, 4, further_epochs=3) == expected
    _, decoded, rendered = counts(*replicas)
    assert all(counts(each)[2] > rendered / 5 for each in replicas)
    assert decoded < 1.15 * rendered


def test_a_full_cache_leaves_the_rest_to_the_window(serve_recent, expected, cached):
    own = serve_recent("--cache", "3M", "--queue-memory", "11M", "--workers", 3)
    with Loader(own.address) as loader:
        assert digests(loader) == expected
        assert 2 * WINDOW * HEIGHT * WIDTH * 3 < own.metric(LENT) <= 11e6 / 2 * 1.05
    _, decoded, rendered = counts(own)
    assert decoded < 1.15 * rendered
    with Loader(cached.address) as loader:
        take(loader, 8)
        assert not cached.metric(LENT)


def test_a_dataset_that_is_smaller_than_the_window(serve_recent, cached):
    own = serve_recent(*UNCACHED, "--workers", 3)
    for subset in ("3:4", "3:11", "3:103"):
        before, found = counts(own), []
        for feeder in (cached, own):
            with Loader(feeder.address, subset=subset) as loader:
                found.append([digests(loader) for _ in range(6)])
        assert found[0] == found[1]
        _, decoded, rendered = counts(own) - before
        assert decoded < 1.15 * rendered + loader.samples  # the epoch that the job left had only begun


def test_what_does_not_fit_is_decoded_again(serve_recent, expected):
    own = serve_recent("--cache", 0, "--queue-memory", "600K", "--workers", 3)
    with Loader(own.address) as loader:
        assert digests(take(loader, 20)) == expected[:320]
        assert 0 < own.metric(LENT) < WINDOW * HEIGHT * WIDTH * 3
    _, decoded, rendered = counts(own)
    assert decoded > 1.5 * rendered


def test_jobs_that_come_and_go_resume_and_share_get_the_same_bytes(serve_recent, expected, cached, stack):
    own = serve_recent(*UNCACHED, "--workers", 3)
    uniform = {"override": {"mosaic.partners": "uniform", "mixup.partners": "uniform"}}
    with Loader(cached.address, **uniform) as loader:
        uniforms = digests(take(loader, 90))
    # Its blocks fill the whole queue, and must make way.
    other = iter(stack.enter_context(Loader(own.address, **uniform)))
    assert digests(itertools.islice(other, 75)) == uniforms[:1200]
    assert not own.metric(LENT)
    with Loader(own.address) as first, Loader(own.address, batch_size=5) as second:
        batches = iter(first)
        assert digests(itertools.islice(batches, 20)) == expected[:320]
        second.load_state_dict(second.state_dict() | {"position": 320})
        assert digests(take(second, 64)) == digests(itertools.islice(batches, 20)) == expected[320:640]
        assert own.metric(LENT)
        assert digests(itertools.islice(other, 15)) == uniforms[1200:]
    eventually(lambda: not own.metric(LENT))


def test_a_second_seed_takes_room_for_its_sources_from_its_own_feeds_blocks(serve_recent, cached):
    own = serve_recent("--cache", 0, "--queue-memory", "20M", "--workers", 2)
    with Loader(cached.address, subset="3:11", seed=1) as loader:
        wanted = digests(take(loader, 20))
    with Loader(own.address, subset="3:11") as first:
        take(first, 300)  # which fills all the slots
        lent = own.metric(LENT)
        with Loader(own.address, subset="3:11", seed=1, timeout=20) as second:
            assert digests(take(second, 20)) == wanted
            assert own.metric(LENT) > 1.5 * lent


@pytest.mark.parametrize(("devices", "decoding"), [("cuda", []), ("cuda:0,cuda:1", ["--cpu-decoding"])])
def test_gpus_keep_the_window_too(serve_recent, cuda_on_cpu, devices, decoding):
    plain, own = (
        serve_recent("--device", "cuda", *decoding),
        serve_recent(*UNCACHED, "--device", devices, *decoding),
    )
    before = counts(own)
    with Loader(plain.address) as one, Loader(own.address) as other:
        assert digests(take(one, 170)) == digests(take(other, 170))
    _, decoded, rendered = counts(own) - before
    assert decoded < 1.15 * rendered


def drawn(loader, samples):
    """For each sample: its source, three for the mosaic and one for the mixup. Hidden ones are -1."""
    return np.concatenate([each["plans"]["sources"] for each in take(loader, samples // loader.batch_size)])


@pytest.mark.parametrize(
    ("options", "samples"),
    [
        ({}, SAMPLES),
        ({"shuffle": False, "subset": "100:420"}, 320),
        ({"subset": "100:420", "balance": 1}, None),
        ({"subset": "3:11"}, 8),
        ({"subset": "3:4"}, 1),
    ],
)
def test_partners_come_from_the_positions_before_going_round_at_the_start(cached, options, samples):
    with Loader(cached.address, with_plans=True, **options) as loader:
        assert loader.samples == samples if samples else loader.samples > 320
        for _ in range(2):
            sources = np.concatenate([batch["plans"]["sources"] for batch in loader])
            order = sources[:, 0]
            before = order[(np.arange(len(order))[:, None] - np.arange(1, WINDOW + 1)) % len(order)]
            partners = sources[:, 1:]
            assert ((partners[:, :, None] == before[:, None]).any(axis=2) | (partners < 0)).all()
            assert (partners[:, :3] >= 0).any()
            assert has_box(partners[partners[:, 3] >= 0, 3]).all()


def test_each_distance_and_each_source_is_as_likely_as_any_other(cached):
    count, epochs = 160, 24
    override = {"mixup.p": 1}
    with Loader(cached.address, with_plans=True, subset=f":{count}", override=override) as loader:
        sources = drawn(loader, count * epochs).reshape(epochs, count, 5)
    places = np.take_along_axis(sources[..., 0].argsort(), sources[..., 1:4].reshape(epochs, -1), axis=1)
    distances = (np.arange(count)[:, None] - places.reshape(epochs, count, 3)) % count
    is_shown = sources[..., 1:4] >= 0
    assert_even(distances[is_shown], np.arange(1, WINDOW + 1))
    assert_even(sources[..., 1:4][is_shown], np.arange(count))
    assert_even(sources[..., 4].ravel(), np.arange(0, count, 3))


def assert_even(values, possible):
    """Pearson's statistic lies within four deviations of its mean."""
    assert set(values.tolist()) == set(possible.tolist())
    mean, freedom = len(values) / len(possible), len(possible) - 1
    assert ((np.bincount(values)[possible] - mean) ** 2 / mean).sum() < freedom + 4 * (2 * freedom) ** 0.5


def test_a_mixup_finds_boxes_where_the_window_has_none(cached):
    with Loader(cached.address) as loader:
        names = [
            name for index, name in enumerate(loader.sample_names[:480]) if not has_box(index) or not index
        ]
    with Loader(cached.address, with_plans=True, subset=names, override={"mixup.p": 1}) as loader:
        assert set(drawn(loader, 320)[:, 4].tolist()) == {0}


def test_a_damaged_source_is_replaced_alike_with_and_without_a_cache(root, serve, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
        for file in sorted((root / "data" / folder).iterdir())[:320]:
            shutil.copy(file, tmp_path / folder)
    damaged = tmp_path / "images/0200.jpg"
    damaged.write_bytes(damaged.read_bytes()[:700])
    found = []
    for memory in ((), UNCACHED):
        own = serve(tmp_path, "--recipe", root / "recipe.yaml", "--workers", 3, *memory)
        with Loader(own.address, shuffle=False) as loader:
            found.append(batches := list(loader))
        replaced = np.concatenate([batch["replaced"] for batch in batches]).nonzero()[0]
        assert len(replaced) > 1
        assert set(((replaced - 200) % 320).tolist()) <= set(range(WINDOW + 1))
    assert digests(found[0]) == digests(found[1])


def test_a_mix_with_plug_ins_and_a_recipe_for_each_dataset(root, serve, tmp_path):
    plugins = [{"plugin": {"use": "window", "p": 0.5}}, {"resize": {"name": "again"}}]
    mixed = feed(write_yaml(tmp_path / "recipe.yaml", recipe(MOSAIC, *plugins)), root / "data", root / "data")
    mixed["datasets"][0] |= {"repeat": 0.5}
    mixed["datasets"][1] |= {"repeat": 0.01, "override": {"mosaic.partners": "uniform"}}
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": {"mixed": mixed}})
    found = []
    for memory in ((), UNCACHED):
        own = serve("--config", config, "--plugin", ROOT / "tests/augment/steps/own_steps.py", *memory)
        with Loader(own.address) as loader:
            found.append(digests(take(loader, 110)))
    assert found[0] == found[1]
    _, decoded, rendered = counts(own)
    assert decoded < 1.3 * rendered  # which has the uniform partners, and those of two epochs' starts


def test_a_private_feeder_and_a_preview(root, expected, tmp_path):
    with local(
        root / "data", recipe=str(root / "recipe.yaml"), device="cpu", cache=0, queue_memory="11M"
    ) as loader:
        assert digests(take(loader, 4)) == expected[:64]
    done = augfeed(
        "preview", root / "data", "--recipe", root / "recipe.yaml", "--output", tmp_path / "sheet.png"
    )
    assert done.returncode == 0, done.stderr
    assert cv2.imread(str(tmp_path / "sheet.png")).std() > 10
