import ctypes
import os
import sys
import threading
import time

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from augfeed_server.storage.contents import no_contents, read_singly
from augfeed_server.storage.files import Files, reading_clock
from augfeed_server.storage.store import Extents
from augfeed_server.storage.texts import Texts
from tests.harness import eventually


def extents(paths, lengths):
    return Extents(Texts.of(map(str, paths)), np.arange(len(paths)), np.array(lengths))


@given(st.lists(st.text(st.characters(exclude_categories=()))))
def test_texts_are_the_strings_that_they_were_made_of(strings):
    texts = Texts.of(strings)
    assert list(texts) == texts[:] == strings
    assert [texts[at] for at in range(-len(strings), 0)] == strings


def test_files_of_any_length_and_name_are_read_whole(tmp_path):
    data = [np.random.default_rng(0).bytes(length) for length in (0, 1, 7, 8, 9, 4096, 100_001)]
    paths = [tmp_path / os.fsdecode(b"\xff" * (at % 2) + b"%d" % at) for at in range(len(data))]
    for path, content in zip(paths, data, strict=True):
        path.write_bytes(content)
    singly = read_singly(Files().read_one, extents(paths, [0] * 7), range(7), no_contents(7))
    for indexed in ([*map(len, data)], [8] * 7):  # as they were, and grown or shrunk since
        buffers, addresses, digests, errors = Files().read(extents(paths, indexed))
        assert [*map(ctypes.string_at, addresses.tolist(), map(len, data))] == data
        assert ([*map(bytes, buffers)], errors) == (data, {})
        assert digests.tolist() == singly.digests.tolist()


def test_the_reading_clock_counts_a_wait_for_storage(tmp_path):
    os.mkfifo(pipe := tmp_path / "slow")

    def write_slowly():
        with pipe.open("wb") as stream:  # returns once the read has begun
            time.sleep(0.05)
            stream.write(b"abc")

    threading.Thread(target=write_slowly, daemon=True).start()
    started = reading_clock()
    assert bytes(Files().read(extents([pipe], [3])).buffers[0]) == b"abc"
    assert reading_clock() - started >= 0.05


def test_the_reading_clock_leaves_out_a_wait_for_the_gil(tmp_path):
    (tmp_path / "a").write_bytes(bytes(1 << 20))
    files, interval, done = extents([tmp_path / "a"], [1 << 20]), sys.getswitchinterval(), threading.Event()
    Files().read(files)  # compiles it

    def hold_the_gil():
        while not done.is_set():
            pass

    def is_mostly_left_out():
        wall, own = time.monotonic(), reading_clock()
        Files().read(files)
        return reading_clock() - own < 0.05 < 0.1 < time.monotonic() - wall

    sys.setswitchinterval(0.1)
    try:
        threading.Thread(target=hold_the_gil, daemon=True).start()
        eventually(is_mostly_left_out)
    finally:
        done.set()
        sys.setswitchinterval(interval)


def test_one_failure_leaves_the_other_files(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    buffers, _, _, errors = Files().read(
        extents([tmp_path / "gone", "", tmp_path, tmp_path / "a"], [3, 0, 3, 3])
    )
    assert {at: type(error) for at, error in errors.items()} == {0: FileNotFoundError, 2: IsADirectoryError}
    assert (bytes(buffers[1]), bytes(buffers[3])) == (b"", b"abc")


def test_any_change_of_a_byte_or_of_the_order_changes_the_digest(tmp_path):
    blank = bytes(64)
    contents = [blank, blank[1:], *(blank[:at] + b"\1" + blank[at + 1 :] for at in range(64))]
    for at, content in enumerate(contents):
        (tmp_path / str(at)).write_bytes(content)
    wanted = extents([tmp_path / str(at) for at in range(len(contents))], [*map(len, contents)])
    assert len(set(Files().read(wanted).digests.tolist())) == len(contents)
