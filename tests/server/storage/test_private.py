"""Other users of the machine can read neither the state folder nor, unwarned, a URL's secret."""

import os
import stat

import pytest

from augfeed_server.storage.private import make_private
from augfeed_server.storage.urls import holds_secret
from tests.feeders import augfeed, epochs, feed, write_yaml
from tests.harness import eventually
from tests.server.datasets.conversions import write_parquet
from tests.server.datasets.helpers import write
from tests.server.datasets.test_shards import NAMES, row
from tests.server.storage.helpers import pack

# As the release leaves them.
STORED = (
    f"index/{'0a' * 16}.npz",
    f"means/{'1b' * 8}/{'2c' * 8}.npz",
    f"truth/{'3d' * 8}.npz",
    f"repacked/{'4e' * 8}/{'5f' * 8}-images.tar",
    "repacked/lock",
    f"cache/6a/{'7b' * 15}",
)


@pytest.fixture(autouse=True)
def _open_umask(stack):
    stack.callback(os.umask, os.umask(0))


def open_to_others(folder):
    paths = (folder, *folder.rglob("*"))
    return {str(path.relative_to(folder)) for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077}


def test_all_that_a_feeder_stores_is_private(serve, data, tmp_path, web):
    pack(tmp_path / "a.zip", data / "voc")
    table = write_parquet(tmp_path / "table/train.parquet", [row(seed=0), row(seed=1)], NAMES)
    feeds = {
        "remote": feed(data / "ssd.yaml", f"{web.url}/a.zip"),
        "table": feed(data / "ssd.yaml", table),
        "stereo": feed(data / "stereo.yaml", data / "stereo"),
    }
    config, state = write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), tmp_path / "new/state"
    own = serve("--config", config, "--state-dir", state, "--disk-cache", "64M", "--queue-memory", "32M")
    epochs(own.address, 1, feed="remote")
    for pattern in ("index/*.npz", "truth/*.npz", "repacked/*/*.tar", "cache/*/*"):
        eventually(lambda pattern=pattern: [*state.glob(pattern)])
    assert own.stop() == 0
    assert open_to_others(state) == set()


def test_a_feeder_closes_what_the_release_stored(serve_ssd, tmp_path):
    for name in STORED:
        write(tmp_path / "augfeed" / name, "old")
    serve_ssd(env={"XDG_CACHE_HOME": str(tmp_path)})
    assert open_to_others(tmp_path / "augfeed") == set()
    assert {(tmp_path / "augfeed" / name).read_text() for name in STORED} == {"old"}


def test_other_things_in_a_given_folder_keep_their_modes(tmp_path):
    for name in (*STORED, "notes.txt", "cache/weights/model.pt"):
        write(tmp_path / "given" / name, "old")
    (tmp_path / "given/index" / ("8c" * 16)).symlink_to(tmp_path / "given/notes.txt")
    make_private(tmp_path / "given")
    theirs = {".", "notes.txt", "cache", "cache/weights", "cache/weights/model.pt", f"index/{'8c' * 16}"}
    assert open_to_others(tmp_path / "given") == theirs


def test_a_secret_on_the_command_line_is_warned_of(web, tmp_path):
    url, options = f"{web.url}/absent.zip?sig=hunter2", ("--state-dir", tmp_path)
    serving = ("serve", "--recipe", "ssd300", "--listen", "127.0.0.1:0", "--metrics", "off", *options)
    said = augfeed(*serving, url).stderr
    assert "warning: every user" in said
    assert "AUGFEED_DATASET" in said
    assert "hunter2" not in said
    assert "warning: every user" not in augfeed(*serving, env=os.environ | {"AUGFEED_DATASET": url}).stderr


def test_which_urls_hold_a_secret():
    assert all(map(holds_secret, ("https://me:pw@host/a.zip", "--labels=HTTP://host/a.json?sig=1")))
    assert not any(map(holds_secret, ("https://host/a@2x.zip", "s3://bucket/a", "/data/what?.zip", "a@b")))
