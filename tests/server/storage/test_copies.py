"""Copies of Parquet files and LMDBs count towards --disk-cache."""

import contextlib

import pytest

from augfeed_server.datasets import Source
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.system.errors import SetupError
from tests.server.datasets.conversions import write_parquet
from tests.server.datasets.test_shards import NAMES, row
from tests.server.storage.helpers import contents, files_in, pack, write_set
from tests.server.test_changing_truth import write_database

BLOCK = 4096


@pytest.fixture
def open_feeds(tmp_path, stack):
    """As a new feeder would, or as the last one does on a reload if it has `known` feeds."""
    openers, caches = [], stack.enter_context(contextlib.ExitStack())

    def open_feeds(capacity, *paths, known=(), recipe="ssd300"):
        if not known:
            caches.close()
            cache = DiskCache(tmp_path / "state/cache", capacity) if capacity else None
            if cache:
                caches.callback(cache.close)
            openers.append(FeedOpener(tmp_path / "state", DecodedCache(0), disk_cache=cache))
        configs = [FeedConfig(f"f{at}", str(recipe), [Source(path)], "test") for at, path in enumerate(paths)]
        return openers[-1].open_all(configs, known)

    return open_feeds


@pytest.fixture
def tables(tmp_path):
    rows = [row(seed=seed) for seed in range(20)]
    return [write_parquet(tmp_path / name / "train.parquet", rows, NAMES) for name in "ab"]


def sizes(tmp_path, folder):
    return [size for file in files_in(tmp_path / "state" / folder) if (size := file.stat().st_size)]


def test_copies_that_do_not_fit_are_refused_but_need_no_flag(open_feeds, tables, tmp_path):
    with pytest.raises(SetupError, match=r"feed f0: .*repacked, which need at least .*--disk-cache allows"):
        open_feeds(BLOCK, tables[0])
    assert not sizes(tmp_path, "repacked")
    open_feeds(0, *tables)
    one, other = sizes(tmp_path, "repacked")
    with pytest.raises(SetupError, match=r"feed f1: .*--disk-cache allows"):
        open_feeds(one + other - 1, *tables)
    assert len(open_feeds(one + other, *tables)) == 2


def test_the_copy_of_an_lmdb_counts(open_feeds, tmp_path):
    archive = pack(tmp_path / "a.tar", write_database(tmp_path / "db"))
    with pytest.raises(SetupError, match="--disk-cache allows"):
        open_feeds(BLOCK, archive, recipe="raft-chairs")
    open_feeds(0, archive, recipe="raft-chairs")
    with pytest.raises(SetupError, match="--disk-cache allows"):
        open_feeds(BLOCK, archive, recipe="raft-chairs")


@pytest.mark.parametrize("reloads", [False, True])
def test_fetched_files_give_way_to_a_copy(open_feeds, tables, tmp_path, root, web, reloads):
    pack(tmp_path / "a.zip", write_set(root, 12))
    open_feeds(0, tables[0])
    (copy,) = sizes(tmp_path, "repacked")
    next((tmp_path / "state/repacked").glob("*/*.tar")).unlink()
    capacity, url = copy + 5 * BLOCK, f"{web.url}/a.zip"
    (remote,) = open_feeds(capacity, url)
    expected = contents(remote.data.dataset)
    assert len(sizes(tmp_path, "cache")) == 12
    remote, _ = open_feeds(capacity, url, tables[0], known=[remote] * reloads)
    assert contents(remote.data.dataset) == expected
    assert (len(sizes(tmp_path, "cache")), sizes(tmp_path, "repacked")) == (5, [copy])


def test_a_copy_that_no_feed_needs_is_deleted_only_for_room(open_feeds, tables, tmp_path):
    open_feeds(0, *tables)
    size, _ = sizes(tmp_path, "repacked")
    open_feeds(2 * size, tables[0])
    assert len(sizes(tmp_path, "repacked")) == 2
    (opened,) = open_feeds(size, tables[0])
    assert len(sizes(tmp_path, "repacked")) == 1
    assert all(file for (file,) in contents(opened.data.dataset)[-1])


def test_another_feeders_copy_is_never_deleted(open_feeds, tables, tmp_path, serve, data):
    serve(
        tables[1], "--recipe", data / "ssd.yaml", "--queue-memory", "16M", "--state-dir", tmp_path / "state"
    )
    open_feeds(*sizes(tmp_path, "repacked"), tables[0])
    assert len(sizes(tmp_path, "repacked")) == 2
