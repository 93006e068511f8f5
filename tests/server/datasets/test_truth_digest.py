"""The digest of a dataset's truth, and what of it is stored."""

import gc

import numpy as np
import pytest

from augfeed_server.datasets.truth import digest as digests
from augfeed_server.datasets.truth.digest import truth_of
from tests.harness import eventually
from tests.server.datasets.helpers import CAT, write_voc
from tests.server.test_changing_truth import PAIRS, rewrite, write_archive, write_pairs


@pytest.fixture
def digest(load, tmp_path, caplog):
    """As a new feeder makes it. Also gives how many samples it had to read."""
    caplog.set_level("INFO")

    def digest(path):
        gc.collect()
        caplog.clear()
        (truth := truth_of(load(path))).keep_in(tmp_path / "state", None)
        made = eventually(lambda: truth.digest(read=True))
        return made, sum(int(each.args[0]) for each in caplog.records if "reading the truth" in each.msg)

    return digest


def test_only_the_truth_counts_wherever_it_lies(digest, tmp_path):
    paths = [write_archive(tmp_path / suffix, suffix=suffix) for suffix in ("tar", "zip")]
    paths += [write_pairs(tmp_path / "a"), write_pairs(tmp_path / "b", bright=9)]
    assert len({digest(path) for path in paths}) == 1


def test_only_what_has_changed_is_read_again(digest, tmp_path):
    path, file = write_pairs(tmp_path / "set"), tmp_path / "set/7.flo"
    first, whole = digest(path), file.read_bytes()
    assert (first[1], digest(path)) == (PAIRS, (first[0], 0))
    seen = {first[0]}
    for at in (2048, len(whole) // 2, len(whole) - 4):
        rewrite(file, whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        made, read = digest(path)
        assert (made in seen, read) == (False, 1)
        seen.add(made)
    rewrite(file, whole)
    assert digest(path) == (first[0], 1)


def test_a_damaged_store_or_one_of_another_version_is_made_again(digest, tmp_path):
    first = digest(path := write_pairs(tmp_path / "set"))
    (stored,) = (tmp_path / "state/truth").iterdir()
    with np.load(stored) as arrays:
        other = dict(arrays) | {"version": 0}
    np.savez(stored, **other)
    assert digest(path) == first
    stored.write_bytes(stored.read_bytes()[:300])
    assert digest(path) == first


def test_no_digest_is_made_of_files_that_changed_after_indexing(load, tmp_path):
    truth = truth_of(load(write_pairs(tmp_path / "set")))
    write_pairs(tmp_path / "set", 9)
    with pytest.raises(OSError, match=r"0\.flo has changed"):
        eventually(lambda: truth.digest(read=True))


def test_the_reads_of_jobs_add_up_to_the_digest(load, digest, tmp_path, monkeypatch, caplog):
    expected, _ = digest(write_pairs(tmp_path / "a"))
    caplog.clear()
    monkeypatch.setattr(digests, "_SMALL_BYTES", 0)
    truth = truth_of(dataset := load(write_archive(tmp_path / "b")))
    for sample, stored in enumerate(dataset.read_many(np.arange(PAIRS))):
        assert truth.digest(read=False) == ""
        assert truth.checked(dataset, sample, stored) is stored
    assert eventually(lambda: truth.digest(read=False)) == expected
    assert "reading the truth" not in caplog.text


def test_detection_has_none(root, load):
    write_voc(root, CAT)
    assert truth_of(load()) is None
