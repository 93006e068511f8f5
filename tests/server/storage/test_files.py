import ctypes
import os

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from augfeed_server.storage.contents import no_contents, read_singly
from augfeed_server.storage.files import Files
from augfeed_server.storage.store import Extents
from augfeed_server.storage.texts import Texts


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
