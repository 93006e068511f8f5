"""Files that are rewritten, swapped or hard to decode while they are served."""

import contextlib
import gc
import shutil
import threading

import cv2
import numpy as np
import pytest

from augfeed import SampleError
from augfeed_server.datasets import Source
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources import decode
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.errors import PendingError, UnavailableError
from tests.feeders import digests, feed, ids, write_yaml
from tests.harness import FeederProcess, eventually

NAME = "JPEGImages/000021.jpg"


@pytest.fixture(scope="module")
def served(data, tmp_path_factory):
    root, names = tmp_path_factory.mktemp("changing"), ("rewritten", "swapped")
    for name in names:
        shutil.copytree(data / "voc", root / name)
    feeds = {name: feed(data / "ssd.yaml", name) for name in names}
    with FeederProcess("--config", write_yaml(root / "feeds.yaml", {"feeds": feeds}), "--cache", 0) as feeder:
        feeder.root = root
        yield feeder


def test_a_file_that_is_half_written_for_a_moment_changes_no_batch(served, connect):
    file = served.root / "rewritten" / NAME
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    loader = connect("rewritten", served.address, batch_size=4, shuffle=False)
    eventually(lambda: served.metric("augfeed_samples_rendered_total", feed="rewritten") >= 23)
    threading.Timer(0.5, file.write_bytes, [whole]).start()
    assert digests(loader) == digests(connect(shuffle=False))
    assert served.metric("augfeed_sample_errors_total", feed="rewritten") == 0


def test_a_swapped_photo_ends_the_job_until_the_old_one_is_back(served, connect):
    file = served.root / "swapped" / NAME
    whole = file.read_bytes()
    cv2.imwrite(str(file), cv2.imread(str(file))[::-1])
    loader, batches = connect("swapped", served.address, batch_size=4, shuffle=False), []
    with pytest.raises(SampleError, match=r"000021\.jpg has changed"):
        batches.extend(loader)
    assert ids(batches) == list(range(20))
    assert f"warning: feed swapped: {file} has changed" in served.log
    file.write_bytes(whole)
    assert digests(batches + list(loader)) == digests(connect(shuffle=False))


@pytest.fixture
def open_feed(data, tmp_path, monkeypatch):
    """Opens a feed on a copy of a dataset, in which a change counts at once."""
    monkeypatch.setattr(decode, "_SETTLE_SECONDS", 0)
    for name in ("voc", "stereo"):
        shutil.copytree(data / name, tmp_path / name)

    def open_feed(recipe="ssd", dataset="voc"):
        config = FeedConfig("feed", str(data / f"{recipe}.yaml"), [Source(tmp_path / dataset)])
        return FeedOpener(tmp_path / "state", DecodedCache(0)).open(config)

    return open_feed


def third_block(opened):
    return render_block(opened, BlockKey(0, False, 2))


@pytest.mark.parametrize("when", ["before indexing", "before the first read", "after it"])
def test_a_damaged_file_is_served_again_once_it_is_whole(open_feed, tmp_path, when):
    file, expected = tmp_path / "voc" / NAME, third_block(opened := open_feed())
    whole = file.read_bytes()
    opened = opened if when == "after it" else open_feed()
    file.write_bytes(whole[:3000])
    opened = open_feed() if when == "before indexing" else opened
    assert third_block(opened)["replaced"].nonzero()[0].tolist() == [4]
    file.write_bytes(whole)
    np.testing.assert_equal(third_block(opened), expected)


@pytest.mark.parametrize("resize", [lambda image: image[1:], lambda image: image.transpose(1, 0, 2)])
def test_a_whole_picture_of_another_size_is_not_replaced_either(open_feed, tmp_path, resize):
    opened, file = open_feed(), str(tmp_path / "voc" / NAME)
    cv2.imwrite(file, resize(cv2.imread(file)))
    with pytest.raises(UnavailableError, match=r"000021\.jpg has changed"):
        third_block(opened)


def test_a_change_that_the_index_cannot_see_is_told_by_the_first_read(open_feed, tmp_path):
    file = tmp_path / "voc" / NAME
    file.write_bytes(bitmap := cv2.imencode(".bmp", cv2.imread(str(file)))[1].tobytes())
    third_block(opened := open_feed())
    file.write_bytes(bitmap[:-9000] + bytes(9000))
    with pytest.raises(UnavailableError, match=r"000021\.jpg has changed"):
        third_block(opened)


def test_swapped_truth_is_named(open_feed, tmp_path):
    render_block(opened := open_feed("stereo", "stereo"), BlockKey(0, False, 0))
    first, second, *_ = sorted((tmp_path / "stereo").rglob("left/*.pfm"))
    shutil.copy(second, first)
    with pytest.raises(UnavailableError, match=f"{first} has changed"):
        render_block(opened, BlockKey(0, False, 0))


def test_a_failed_allocation_never_makes_a_photo_damaged(open_feed, tmp_path, caplog):
    resource = pytest.importorskip("resource")
    file = tmp_path / "voc" / NAME
    (tmp_path / "voc/Annotations/000021.xml").write_text("<annotation></annotation>")
    cv2.imwrite(str(file), np.full((7000, 7000, 3), 90, np.uint8))
    render_block(opened := open_feed(), BlockKey(0, False, 0))
    gc.collect()  # or garbage might make room later
    limits, hoard = resource.getrlimit(resource.RLIMIT_AS), []
    with open("/proc/self/statm") as status:  # noqa: PTH123
        mapped = int(status.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20), limits[1]))
    try:
        with contextlib.suppress(MemoryError):  # the heap may have room that earlier tests left
            while True:
                hoard.append(np.empty((7000, 7000, 3), np.uint8))
        with pytest.raises(PendingError, match=r"no memory to decode .*000021"):
            third_block(opened)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert not third_block(opened)["replaced"].any()
    assert "damaged" not in caplog.text
