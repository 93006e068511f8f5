"""Datasets inside zip and tar files, and patterns of those."""

import io
import json
import os
import random
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from augfeed_server.datasets import DatasetError, DecodeError, limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.demo import scenes
from tests.server.datasets.helpers import CAT, coco_content, noise, sample_of, write, write_image, write_voc
from tests.server.datasets.test_cases import CASES
from tests.server.storage.helpers import contents, files_in, pack, write_set

KINDS = pytest.mark.parametrize("kind", ["zip", "tar"])


@pytest.mark.parametrize("top", ["", "./", "VOCdevkit/"])
@pytest.mark.parametrize(("kind", "method"), [("zip", 0), ("zip", 8), ("tar", 0)])
def test_an_archive_is_its_folder_also_after_a_restart(root, load, tmp_path, kind, method, top):
    archive = pack(tmp_path / f"data.{kind}", write_set(root), top, method=method)
    assert contents(load(archive)) == contents(load(root))
    indexes = {file: file.stat().st_mtime_ns for file in files_in(tmp_path / "state")}
    assert contents(load(archive)) == contents(load(root))
    assert indexes == {file: file.stat().st_mtime_ns for file in files_in(tmp_path / "state")}
    assert np.array_equal(sample_of(load(archive)).images[0], sample_of(load(root)).images[0])


def test_every_case_gives_the_same_from_inside_an_archive(load, tmp_path):
    def outcome(folder, path, flags):
        pairs = zip(flags[::2], flags[1::2], strict=False)
        given = dict(value.split("=") if flag == "--option" else (flag[2:], value) for flag, value in pairs)
        given |= {name: folder / given[name] for name in ("labels", "include") if name in given}
        try:
            return contents(load(folder / path, **given))
        except DatasetError as error:
            return str(error).replace(str(folder), "")

    for number, case in enumerate(CASES):
        command, path, *flags = json.loads((case / "expected.json").read_text())["args"]
        if command == "check" and not any(case.rglob("*.tar")):  # an archive within one is not read
            archive = pack(tmp_path / f"{number}.{('zip', 'tar')[number % 2]}", case)
            assert outcome(archive, path, flags) == outcome(case, path, flags), case.name


@pytest.mark.parametrize("write_pairs", [scenes.write_stereo, scenes.write_flow])
def test_pairs(root, load, tmp_path, write_pairs):
    write_pairs(root, 2, size=(48, 64))
    assert contents(load(pack(tmp_path / "pairs.zip", root, "set/"))) == contents(load(root))


def test_an_lmdb_is_copied_out_once(load, tmp_path):
    folder = Path(__file__).parents[2] / "reference/ssd/lmdb"
    archive = pack(tmp_path / "db.tar", folder)
    assert contents(load(archive)) == contents(load(folder))
    os.utime(archive, (1, 1))
    assert contents(load(archive)) == contents(load(folder))
    assert len(list((tmp_path / "state/repacked").rglob("*-copy"))) == 1


def test_coco_as_it_is_downloaded(root, load, refusal, tmp_path):
    content = coco_content()
    for image in content["images"]:
        write_image(root / "train2017" / image["file_name"])
    write(root / "annotations/instances_train2017.json", json.dumps(content))
    images = pack(tmp_path / "coco/train2017.zip", root / "train2017", "train2017/")
    labels = pack(tmp_path / "coco/annotations_trainval2017.zip", root / "annotations", "annotations/")
    wanted = contents(load(root))
    assert contents(load(tmp_path / "coco/*.zip")) == wanted
    for given in (labels, labels / "annotations/instances_train2017.json", root / "annotations"):
        assert contents(load(images, labels=given)) == wanted
    assert contents(load(root / "train2017", labels=labels)) == wanted
    assert "'*.zip'" in refusal(tmp_path / "coco")


def test_some_files_on_disk_and_some_in_an_archive(root, load, tmp_path):
    for name in ("left", "right"):
        write_image(root / f"{name}.png", seed=len(name))
    write(tmp_path / "truth/d.pfm", b"Pf\n80 40\n-1\n" + np.ones((40, 80), "<f4").tobytes())
    listing = write(root / "list.txt", "left.png right.png d.pfm")
    mixed = load(listing, labels=pack(tmp_path / "truth.zip", tmp_path / "truth"))
    assert contents(mixed) == contents(load(listing, labels=tmp_path / "truth"))
    (root / "right.png").unlink()
    with pytest.raises(FileNotFoundError, match="right"):
        mixed.read(0)


@pytest.mark.parametrize(
    "pattern", ["s/t-{08..10}.tar", "s/t-{08,09,10}.tar/set", "s/*.tar", "*/t-*.tar/set"]
)
def test_shards_are_merged(root, load, tmp_path, pattern):
    files = files_in(write_set(root))
    for number in range(3):
        pack(tmp_path / f"s/t-{number + 8:02}.tar", root, "set/", files[number::3])
    write(tmp_path / "s/._t-08.tar", "left by macOS")
    assert contents(load(tmp_path / pattern)) == contents(load(root))


def test_a_new_shard_is_noticed_and_a_missing_or_repeated_one_refused(root, load, refusal, tmp_path):
    write_set(root, 2)
    for number in range(2):
        pack(tmp_path / f"s/{number}.tar", root, files=list(root.glob(f"*/00{number}.*")))
        assert len(load(tmp_path / "s/*.tar").names) == number + 1
    assert refusal(tmp_path / "s/{0..2}.tar") == f"{tmp_path}/s/2.tar: no such file or folder"
    assert "no such file" in refusal(tmp_path / "s/*.zip")
    assert "from 1 to 100,000 files" in refusal(tmp_path / "s/{0..999}{0..999}.tar")
    shutil.copy(tmp_path / "s/1.tar", tmp_path / "s/2.tar")
    assert "2.tar and in an earlier archive" in refusal(tmp_path / "s/*.tar")


@pytest.mark.parametrize("name", ["set.zip", "a{1..2}*", "x.tar/y"])
def test_a_real_folder_may_have_any_name(load, tmp_path, name):
    assert len(load(write_set(tmp_path / name, 2)).names) == 2


def test_an_archive_within_a_dataset_stays_a_file(root):
    archive, disk = pack(root / "labels.zip", write_set(root, 1)), Disk()
    assert disk.enter(root) == root
    assert disk.is_file(archive)
    assert disk.read(archive) == archive.read_bytes()
    assert len(disk.files(root, ".xml")) == 1


def test_names_as_windows_and_macos_write_them(root, load, tmp_path):
    write_voc(root, CAT, name="café")
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as target:
        for file in files_in(root):
            target.write(file, f"set\\{file.parent.name}\\cafXX{file.suffix}")
        target.writestr("__MACOSX/set/._JPEGImages", "x")
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert contents(load(archive)) == contents(load(root))


def test_links_in_a_tar(root, load, tmp_path, caplog):
    write_set(root, 3)
    for name, link in (("001", os.link), ("002", os.symlink)):
        (image := root / f"JPEGImages/{name}.jpg").unlink()
        link(image.with_stem("000") if link is os.link else "000.jpg", image)
    (root / "outside").symlink_to(tmp_path / "elsewhere")
    archive = pack(tmp_path / "a.tar", root, files=[*files_in(root), root / "outside"])
    assert contents(load(archive)) == contents(load(root))
    assert "lead to none of its files, such as outside" in caplog.text


@KINDS
def test_member_names_never_become_paths(root, load, tmp_path, kind):
    write_set(root, 1)
    archive = pack(tmp_path / f"in/a.{kind}", root, "../../")
    with zipfile.ZipFile(archive, "a") if kind == "zip" else tarfile.open(archive, "a") as target:
        name = f"{tmp_path}/absolute"
        target.writestr(name, "") if kind == "zip" else target.addfile(tarfile.TarInfo(name))
    before = files_in(tmp_path)
    assert contents(load(archive)) == contents(load(root))
    assert {file.parent.name for file in files_in(tmp_path) if file not in before} == {"index"}


@KINDS
def test_a_truncated_archive(root, refusal, tmp_path, kind):
    data = pack(archive := tmp_path / f"a.{kind}", write_set(root)).read_bytes()
    last = len(data.rstrip(b"\0")) if kind == "tar" else len(data) - 1
    for length in (0, 100, last, *range(512, last, 512)):  # also just between two members
        archive.write_bytes(data[:length])
        assert refusal(archive) == f"{archive}: the archive is truncated or damaged, or is no {kind}"


@KINDS
def test_damage_anywhere_gives_a_line_or_the_right_bytes(root, load, tmp_path, kind):
    data = pack(archive := tmp_path / f"a.{kind}", write_set(root, 2)).read_bytes()
    wanted, rng, refused = contents(load(root))[-1], random.Random(0), 0
    for _ in range(40):
        at = rng.choice([rng.randrange(len(data)), len(data) - rng.randrange(1, 300), rng.randrange(60)])
        archive.write_bytes(data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :])
        try:
            files = [sample for sample in contents(load(archive))[-1] if sample]
        except (DatasetError, OSError):
            refused += 1
        else:
            assert kind == "tar" or all(sample in wanted for sample in files)  # a tar has no checksums
    assert refused > 5


def test_archives_that_cannot_be_read_in_place(root, refusal, tmp_path):
    packed = pack(tmp_path / "my set.tar.gz", write_set(root, 1))
    assert refusal(packed / "inner").endswith("unpack it with: tar -xf 'my set.tar.gz'")
    assert refusal(packed.rename(tmp_path / "a.tar")).endswith("tar -xf a.tar")
    assert "unpack the archive" in refusal(pack(tmp_path / "b.zip", root, method=zipfile.ZIP_BZIP2))
    outer = pack(tmp_path / "outer.zip", tmp_path, files=[tmp_path / "b.zip"])
    assert "unpack the outer one" in refusal(outer / "b.zip")
    assert refusal(outer / "nothing") == f"{outer}/nothing: no such file or folder"


def with_stated_length(archive, name, length):
    data = bytearray(archive.read_bytes())
    struct.pack_into("<I", data, data.rindex(name.encode()) - 22, length)
    return write(archive, bytes(data))


def test_members_that_unpack_past_a_limit(root, load, refusal, tmp_path):
    label = write_voc(write_set(root, 2), CAT)
    archive = with_stated_length(pack(tmp_path / "a.zip", root), "JPEGImages/a.jpg", 2 << 30)
    with pytest.raises(DecodeError, match="over the limit of 1,024 MiB"):
        sample_of(load(archive), 2)
    write(label, label.read_bytes() + b" " * limits.LABEL_FILE_BYTES)
    assert "over the limit of 16 MiB" in refusal(pack(archive, root))
    assert "unpacks past its stated 300 bytes" in refusal(
        with_stated_length(archive, "Annotations/a.xml", 300)
    )


@KINDS
def test_an_archive_that_changes_is_not_read(root, load, tmp_path, kind):
    dataset = load(archive := pack(tmp_path / f"a.{kind}", write_set(root)))
    os.utime(pack(archive, write_set(root, 7)), (1, 1))
    with pytest.raises(OSError, match=f"a.{kind}: has changed since"):
        dataset.read(1)
    assert contents(load(archive)) == contents(load(root))


@pytest.mark.parametrize(("kind", "method"), [("zip", 0), ("zip", 8), ("tar", 0)])
def test_any_part_of_a_member(root, tmp_path, kind, method):
    data = write(root / "a", noise(size=(200, 200)).tobytes() + bytes(50_000)).read_bytes()
    archive = pack(tmp_path / f"a.{kind}", root, method=method)
    for positions in ([0, 100_000, 5], [len(data) - 10, 0, len(data) + 1]):
        with Disk().open(archive / "a") as stream:
            for at in positions:
                stream.seek(at)
                assert stream.read(40_000) == data[at : at + 40_000]
            assert stream.seek(0, io.SEEK_END) == len(data)


def test_tars_that_were_joined_lose_no_samples(root, refusal, tmp_path):
    tar = pack(tmp_path / "a.tar", write_set(root, 1))
    tar.write_bytes(tar.read_bytes() * 2)
    assert "joined by cat" in refusal(tar)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_an_archive_without_its_suffix(root, refusal, tmp_path, name):
    download = pack(tmp_path / name, write_set(root, 1)).rename(tmp_path / "download")
    assert "ends in .zip or .tar" in refusal(download)
