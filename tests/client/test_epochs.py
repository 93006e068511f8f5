"""Epochs, ranks and saved states."""

import copy
import gc
import json
import subprocess
import sys

import numpy as np
import pytest

from augfeed import FeedError, Loader, MismatchError, OptionError
from tests.feeders import SAMPLES, digests, epochs, ids, take
from tests.harness import eventually


@pytest.fixture(scope="module")
def expected(feeder):
    """The digests of four epochs, as one job alone gets them."""
    return np.reshape(epochs(feeder.address, 4, feed="ssd", batch_size=1), (4, SAMPLES)).tolist()


def test_each_epoch_is_a_fresh_permutation_with_a_short_last_batch(connect):
    loader = connect(batch_size=10)
    one, two = list(loader), list(loader)
    assert [len(batch["ids"]) for batch in one] == [10, 10, 10, 7]
    assert len(loader) == 4
    assert sorted(ids(one)) == sorted(ids(two)) == list(range(SAMPLES))
    assert ids(one) != ids(two)
    assert ids(connect(shuffle=False)) == list(range(SAMPLES))


def test_drop_last(connect, expected):
    loader = connect(batch_size=10, drop_last=True)
    assert len(loader) == 3
    assert [digests(loader), digests(loader)] == [expected[0][:30], expected[1][:30]]


def test_a_loop_after_a_break_is_the_next_epoch(connect, expected):
    loader = connect(batch_size=10)
    for _ in loader:
        assert loader.epoch == 0
        break
    assert loader.epoch == 1
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (0, 10)
    assert digests(loader) == expected[1]


def test_set_epoch(connect, expected):
    loader = connect(batch_size=10)
    for epoch in (3, 3, 0, 1):
        loader.set_epoch(epoch)
        assert loader.epoch == epoch
        assert digests(loader) == expected[epoch]


def test_an_older_loop_does_not_take_a_newer_ones_batches(connect, expected):
    loader = connect(batch_size=10)
    older, newer = iter(loader), iter(loader)
    next(older)
    batches = [next(newer)]
    with pytest.raises(OptionError, match="stale"):
        next(older)
    assert digests([*batches, *newer]) == expected[1]


@pytest.mark.parametrize(("world", "size"), [(2, 5), (3, 4), (5, 16)])
def test_ranks_get_equal_full_steps_that_cover_the_epoch_once(connect, expected, world, size):
    loaders = [connect(batch_size=size, rank=rank, world_size=world) for rank in range(world)]
    for epoch in range(2):
        batches = [batch for step in zip(*loaders, strict=True) for batch in step]
        assert {len(batch["ids"]) for batch in batches} == {size}
        assert len(batches) == len(loaders[0]) * world
        filler = np.concatenate([batch["filler"] for batch in batches])
        assert filler.tolist() == [row >= SAMPLES for row in range(len(filler))]
        assert digests(batches)[:SAMPLES] == expected[epoch]


def test_ranks_come_from_the_environment_but_a_test_feed_demands_them(connect, expected, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert digests(take(connect(batch_size=4), 2)) == expected[0][4:8] + expected[0][12:16]
    for given in ({}, {"rank": 0}, {"world_size": 2}):
        with pytest.raises(OptionError, match="give both rank and world_size"):
            connect("ssd-test", **given)
    assert ids(connect("ssd-test", rank=0, world_size=1)) == list(range(SAMPLES))


def test_a_state_resumes_under_another_batch_size_and_world_size(connect, expected):
    second_rank = connect(batch_size=3, rank=1, world_size=2)
    take(second_rank, len(second_rank) + 2)
    state = json.loads(json.dumps(second_rank.state_dict()))
    loaders = [connect(batch_size=2, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        loader.set_epoch(1)
    for epoch, start in ((1, 12), (2, 0)):
        batches = [batch for step in zip(*loaders, strict=True) for batch in step]
        assert digests(batches)[: SAMPLES - start] == expected[epoch][start:]


def test_a_state_after_the_last_batch_names_the_next_epoch(connect, expected):
    loader, resumed = connect(batch_size=10), connect()
    for _ in loader:
        state = loader.state_dict()
    assert (state["epoch"], state["position"]) == (1, 0)
    resumed.load_state_dict(state)
    assert digests(resumed) == expected[1]


def test_set_epoch_never_drops_a_restored_state_in_silence(connect, expected, caplog):
    loader = connect(batch_size=10)
    state = loader.state_dict() | {"epoch": 1, "position": 5}
    loader.load_state_dict(state)
    loader.set_epoch(1)
    with pytest.raises(OptionError, match=r"sample 5 of epoch 1.*range\(loader.epoch"):
        loader.set_epoch(0)
    assert digests(loader) == expected[1][5:]
    loader.set_epoch(0)  # the state has been used
    assert digests(loader) == expected[0]
    assert "left out" not in caplog.text

    loader.load_state_dict(state)
    loader.set_epoch(2)
    assert "left out" in caplog.text
    assert digests(loader) == expected[2]


def test_resuming_where_drop_last_leaves_no_step(connect, expected):
    loader = connect(batch_size=10, drop_last=True)
    loader.load_state_dict(loader.state_dict() | {"position": 30})
    assert [digests(loader), digests(loader)] == [[], expected[1][:30]]


def test_version_1_of_the_state_is_these_fields(connect, expected):
    loader = connect()
    fingerprint = loader.state_dict()["fingerprint"]
    loader.load_state_dict(
        {"version": 1, "fingerprint": fingerprint, "seed": 0, "shuffle": True, "epoch": 2, "position": 5}
    )
    assert digests(loader) == expected[2][5:]


def test_a_state_for_other_samples_is_refused_with_the_difference(connect):
    state = connect().state_dict()
    with pytest.raises(MismatchError, match="seed is 0 in the state and 1 here"):
        connect(seed=1).load_state_dict(state)
    with pytest.raises(MismatchError, match=rf"{state['fingerprint']}.*a change in the recipe\)"):
        connect("ssd300").load_state_dict(state)
    with pytest.raises(MismatchError, match="the data and the recipe"):
        connect("flow").load_state_dict(state)
    loader = connect()
    for damaged in (
        {},
        None,
        {"version": 1},
        state | {"version": 2},
        state | {"position": SAMPLES},
        state | {"epoch": "1"},
    ):
        with pytest.raises(OptionError, match="state"):
            loader.load_state_dict(damaged)


def test_a_closed_loader_says_so(connect):
    loader = connect()
    loader.close()
    with pytest.raises(FeedError, match="closed"):
        list(loader)


def test_a_forgotten_loader_leaves_the_feeder(feeder):
    Loader(feeder.address, feed="ssd", trainer="forgotten")
    gc.collect()
    eventually(lambda: feeder.metric("augfeed_queue_capacity_batches", trainer="forgotten") == 0)


def test_a_loader_cannot_be_copied(connect):
    with pytest.raises(FeedError, match="state_dict"):
        copy.deepcopy(connect())


FORKING = """
import os, sys
from augfeed import FeedError, Loader

def in_child(work):
    sys.stdout.flush()
    if not (pid := os.fork()):
        try:
            print(work())
        except FeedError as error:
            print(error)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0

def fresh():
    with Loader(sys.argv[1], feed="ssd", timeout=20) as loader:
        return len(list(loader))

in_child(fresh)
loader = Loader(sys.argv[1], feed="ssd")
in_child(lambda: list(loader))
in_child(fresh)
in_child(lambda: "unrelated work")
print(len(list(loader)), len(list(loader)))
loader.close()
in_child(fresh)
assert not {"cv2", "numba", "torch", "augfeed_server"} & set(sys.modules)
"""


def test_a_fork_works_or_explains_itself(feeder):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, feeder.address], capture_output=True, text=True, timeout=90
    )
    before, inherited, opened, unrelated, parent, after = done.stdout.splitlines()
    assert (before, unrelated, parent, done.returncode) == ("2", "unrelated work", "2 2", 0)
    assert all("'spawn'" in line for line in (inherited, opened, after))


FORKING_WHILE_RECEIVING = """
import os, sys
from augfeed import Loader

for _ in Loader(sys.argv[1], feed="ssd", batch_size=1, transport="grpc"):
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
"""


def test_a_fork_does_not_run_grpcs_handlers_which_can_hang(feeder, monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
    command = [sys.executable, "-c", FORKING_WHILE_RECEIVING, feeder.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True)
    assert "fork() handlers" not in done.stderr  # which they say whenever they find gRPC busy
