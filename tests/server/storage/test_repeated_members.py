"""A name that comes twice in an archive: listings show the last member, and readers can ask for all."""

import io
import tarfile
import warnings
import zipfile

import pytest

from augfeed_server.datasets.disk import Disk
from augfeed_server.storage.unpacking import unpack

MEMBERS = [
    ("set/a.jpg", b"first"),
    ("set/b.jpg", b"only"),
    ("./set/a.jpg", b"second"),
    ("set/._a.jpg", b"hidden"),
    ("set/._a.jpg", b"hidden again"),
    ("set/a.jpg", b"third"),
]


def write_tar(path, members):
    """A member is a file's bytes, or a link's type and target."""
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            entry = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (entry.type, entry.linkname), data = data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def write_zip(path, members):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w") as archive:
        for name, data in members:
            archive.writestr(name, data)


def contents(disk, folder):
    return {name: [disk.read(path) for path in paths] for name, paths in disk.repeats(folder).items()}


@pytest.mark.parametrize(("name", "write"), [("a.tar", write_tar), ("a.zip", write_zip)])
def test_every_member_of_a_name_can_be_read_and_only_the_last_is_listed(tmp_path, name, write):
    write(archive := tmp_path / name, MEMBERS)
    disk = Disk(tmp_path / "state")
    assert contents(disk, archive) == {"set/a.jpg": [b"first", b"second", b"third"]}
    inner = disk.enter(archive)
    assert contents(disk, inner) == {"a.jpg": [b"first", b"second", b"third"]}
    assert [disk.read(path) for path in disk.files(inner, ".jpg")] == [b"third", b"only"]
    for path in disk.repeats(inner)["a.jpg"]:
        assert disk.is_file(path)
        assert path.name == "a.jpg"
        span = disk.tree.span(str(path))
        assert unpack(span, memoryview(archive.read_bytes()[span.start : span.end])) == disk.read(path)


def test_a_pattern_has_the_repeats_of_its_archives_and_a_folder_has_none(tmp_path):
    write_tar(tmp_path / "0.tar", MEMBERS)
    write_tar(tmp_path / "1.tar", [("set/c.jpg", b"other")])
    disk = Disk(tmp_path / "state")
    assert contents(disk, disk.enter(tmp_path / "*.tar")) == {"a.jpg": [b"first", b"second", b"third"]}
    assert disk.repeats(tmp_path / "1.tar") == disk.repeats(tmp_path) == {}


def test_links_give_what_unpacking_would(tmp_path):
    members = [
        ("a.jpg", b"first"),
        ("a.jpg", (tarfile.LNKTYPE, "a.jpg")),
        ("hard.jpg", (tarfile.LNKTYPE, "a.jpg")),
        ("soft.jpg", (tarfile.SYMTYPE, "a.jpg")),
        ("a.jpg", b"second"),
    ]
    write_tar(archive := tmp_path / "a.tar", members)
    disk = Disk(tmp_path / "state")
    assert contents(disk, archive) == {"a.jpg": [b"first", b"second"]}
    assert [disk.read(archive / name) for name in ("hard.jpg", "soft.jpg")] == [b"first", b"second"]
