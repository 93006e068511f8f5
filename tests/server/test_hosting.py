"""What a feeder lets go of, in this process so that it can be seen."""

import gc
import os
import shutil
import time
import weakref

import pytest

from augfeed_augment.gpu import Gpu
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.commands.hosting import Hosting
from augfeed_server.datasets import Source
from augfeed_server.feeds import means, registry
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import Device
from augfeed_server.sources.errors import PendingError
from augfeed_server.sources.fetch import Fetcher
from augfeed_server.sources.gpu_cache import GpuCache
from augfeed_server.system.errors import SetupError
from tests.feeders import SMALL_CROP, write_yaml
from tests.harness import eventually


@pytest.fixture
def host(tmp_path, monkeypatch, stack):
    monkeypatch.setattr(registry, "_DERIVED_SECONDS", 0)
    monkeypatch.setattr(registry, "_REPLACED_SECONDS", 0)

    def host(cache, device):
        opener = FeedOpener(tmp_path, cache, devices=[device])
        hosting = Hosting(opener, 1 << 30, most_derived=4, job_recipes=True)
        stack.enter_context(hosting.tidying())
        return hosting, cache, opener.metrics

    return host


@pytest.fixture
def hosted(host):
    return host(cache := DecodedCache(1 << 30), Device(cache))


def test_a_derived_feed_goes_with_its_last_job(hosted, data):
    hosting, *_ = hosted
    hosting.reload(lambda: [FeedConfig("ssd", "ssd300", [Source(data / "voc")])])
    with hosting.registry.using("ssd", pb.Choices(subset=":5"), "") as (first, _):
        with hosting.registry.using(
            "ssd", pb.Choices(subset="0:5", override='{"batch_size": 3}'), ""
        ) as found:
            assert found[0] is first
            assert (found[1].batch_size, first.description.batch_size) == (3, 32)
        assert first in hosting.registry.feeds()
    alive = weakref.ref(first)
    del first, found
    eventually(lambda: gc.collect() >= 0 and alive() is None)


def test_the_cache_gives_up_only_what_no_feed_has_any_more(hosted, data):
    hosting, cache, metrics = hosted
    voc, stereo = [Source(data / "voc")], [Source(data / "stereo")]
    hosting.reload(lambda: [FeedConfig("old", "ssd300", voc)])
    render_block(hosting.registry.feeds()[0], BlockKey(0, False, 2))
    photos = cache.size
    hosting.reload(lambda: [FeedConfig("old", "ssd300", voc), FeedConfig("pairs", "dispnet", stereo, "test")])
    assert cache.size > photos
    with hosting.registry.using("pairs", pb.Choices(), ""):
        hosting.reload(lambda: [FeedConfig("new", "ssd512", voc)])
        eventually(lambda: b'feed="old"' not in metrics.text())
        assert cache.size > photos
    eventually(lambda: cache.size == photos)
    assert b'feed="pairs"' not in metrics.text()


def test_the_cache_gives_up_what_only_a_jobs_own_recipe_read(hosted, data):
    hosting, cache, _ = hosted
    hosting.reload(lambda: [FeedConfig("pairs", str(data / "stereo.yaml"), [Source(data / "stereo")])])
    plain = cache.size
    mirrored = pb.Choices(override='{"first.mirror": {"rand_type": "bernoulli", "prob": 0.5}}')
    # The lock waits for a tidying that began before this feed was there, and would drop what it reads.
    with hosting.registry.using("pairs", mirrored, "") as (feed, _), hosting._changing:
        assert "right_disparity" in feed.program.needs
        render_block(feed, BlockKey(0, False, 0))
        assert cache.size > plain
    eventually(lambda: cache.size == plain)


def test_a_reload_that_fails_leaves_no_metrics(hosted, data):
    hosting, _, metrics = hosted
    feeds = [FeedConfig(name, "ssd300", [Source(data / name)]) for name in ("voc", "missing")]
    with pytest.raises(SetupError, match="feed missing"):
        hosting.reload(lambda: feeds)
    eventually(lambda: b'feed="voc"' not in metrics.text())


def test_the_files_of_a_feed_that_has_gone_are_not_tried_for_ever(hosted, data, tmp_path):
    hosting, *_ = hosted
    voc = shutil.copytree(data / "voc", tmp_path / "voc")
    hosting.reload(lambda: [FeedConfig("old", "ssd300", [Source(voc)])])
    shutil.rmtree(voc)
    fetcher = hosting.registry.feeds()[0].loader.fetcher
    assert "cannot read" in str(fetcher.fetch_now([30])[30])
    alive = weakref.ref(fetcher)
    del fetcher
    hosting.reload(lambda: [FeedConfig("new", "ssd300", [Source(data / "voc")])])
    eventually(lambda: time.sleep(0.5) or (gc.collect() >= 0 and alive() is None))


def test_a_feed_that_comes_back_outlives_the_job_that_kept_it(hosted, data):
    hosting, *_ = hosted
    old, new = (FeedConfig("ssd", recipe, [Source(data / "voc")]) for recipe in ("ssd300", "ssd512"))
    hosting.reload(lambda: [old])
    (first,) = hosting.registry.feeds()
    with hosting.registry.using("ssd", pb.Choices(subset=":5"), ""):
        hosting.reload(lambda: [new])
        eventually(lambda: first not in hosting.registry.feeds())
        hosting.reload(lambda: [old])
    eventually(lambda: hosting.registry.feeds() == [first], seconds=20)


def test_a_job_keeps_its_replaced_feed_though_an_override_makes_the_same_of_the_new_one(hosted, data):
    hosting, *_ = hosted
    old, new = (FeedConfig("ssd", recipe, [Source(data / "voc")]) for recipe in ("ssd300", "ssd512"))
    hosting.reload(lambda: [old])
    with hosting.registry.using("ssd", pb.Choices(), "") as (running, described):
        hosting.reload(lambda: [new])
        with hosting.registry.using("ssd", pb.Choices(recipe="ssd300"), "") as (_, derived):
            assert derived.fingerprint == described.fingerprint
            with hosting.registry.using("ssd", pb.Choices(), described.fingerprint) as (found, _):
                assert found is running


def test_a_reload_finds_the_same_samples_in_an_archive_that_was_written_again(hosted, data, tmp_path):
    hosting, *_ = hosted
    archive = shutil.make_archive(str(tmp_path / "voc"), "tar", data / "voc")
    configs = [FeedConfig("ssd", "ssd300", [Source(archive)])]
    hosting.reload(lambda: configs)
    assert not hosting.reload(lambda: configs).changed
    os.utime(archive, (0, 0))
    assert hosting.reload(lambda: configs).changed == ["ssd"]
    assert render_block(hosting.registry.configured["ssd"].feed, BlockKey(0, False, 2))["ids"][0] == 16


def test_a_mean_is_estimated_for_a_job_only_within_limits_and_without_waiting(
    hosted, data, tmp_path, monkeypatch
):
    hosting, *_ = hosted
    first = SMALL_CROP["pair"]["first"] | {"mean": None, "recompute_mean": 1000, "mean_per_pixel": False}
    recipe = write_yaml(tmp_path / "mean.yaml", {"preset": "flownet", "train": {"pair": {"first": first}}})
    monkeypatch.setattr(DecodedCache, "offer", lambda *_: None)
    monkeypatch.setattr(means, "_SAMPLES", 8)
    hosting.reload(lambda: [FeedConfig("flow", str(recipe), [Source(data / "flow")])])
    monkeypatch.setattr(Fetcher, "fetch_now", lambda _, ids: dict.fromkeys(ids, PendingError("it hangs")))
    for override, error, message in [  # in other units, the feed's own mean is of no use
        ('{"image_scale": 1, "batch_size": 60000}', SetupError, "make the output smaller"),
        ('{"image_scale": 1, "batch_size": 2}', PendingError, "it hangs"),
    ]:
        with pytest.raises(error, match=message):
            hosting.registry.using("flow", pb.Choices(override=override), "").__enter__()


def test_a_gpus_cache_frees_the_memory_of_a_feed_that_is_gone(host, data, cuda):
    gpu = Gpu()
    hosting, *_ = host(DecodedCache(0), Device(GpuCache(gpu, 64 << 20), gpu=gpu))
    hosting.reload(lambda: [FeedConfig("ssd", str(data / "ssd.yaml"), [Source(data / "voc")])])
    assert gpu.allocated("cache")
    hosting.reload(list)
    eventually(lambda: gc.collect() >= 0 and gpu.allocated("cache") == 0)
