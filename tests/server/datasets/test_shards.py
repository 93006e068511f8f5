"""Parquet files and WebDataset's tar files."""

import shutil

import pytest
from typer.testing import CliRunner

from augfeed_server.cli import app
from augfeed_server.datasets.formats.tables import parquet
from tests.server.datasets.conversions import write_parquet, write_tar
from tests.server.datasets.helpers import (
    CAT,
    DOG,
    boxes_of,
    encoded,
    noise,
    sample_of,
    says,
    write,
    write_voc,
)

NAMES = ["dog", "bird", "cat"]


def row(box=CAT, seed=0, **more):
    area = (box[3] - box[1]) * (box[4] - box[2])
    objects = {"bbox": [box[1:]], "category": [NAMES.index(box[0])], "area": [area]}
    return {"image": {"bytes": encoded(noise(seed)), "path": None}, "objects": objects} | more


def sample(key, box=CAT, seed=0):
    corners = dict(zip(("label", "xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return {f"{key}.png": encoded(noise(seed)), f"{key}.json": [corners]}


def repacked(tmp_path):
    return list((tmp_path / "state/repacked").glob("*/*.tar"))


def test_parquet_is_repacked_once_and_only_the_split_that_is_served(root, load, tmp_path):
    write_parquet(root / "data/train-00000-of-00001-5a3f.parquet", [row()], NAMES)
    test = write_parquet(root / "data/test-00000-of-00001.parquet", [row(DOG, 1, image_id=15)], NAMES)
    dataset = load(training=False)
    assert (boxes_of(dataset), dataset.classes[1:], list(dataset.source_ids)) == ([DOG], NAMES, ["15"])
    assert (sample_of(dataset).images[0] == noise(1)).all()
    (copy,) = repacked(tmp_path)
    written = copy.stat().st_mtime_ns
    assert (
        load(test).fingerprint
        == load(root / "data/*.parquet", split="test").fingerprint
        == dataset.fingerprint
    )
    assert (repacked(tmp_path), copy.stat().st_mtime_ns) == ([copy], written)
    copy.unlink()
    assert (sample_of(load(training=False)).images[0] == noise(1)).all()
    write_parquet(test, [row(DOG, 2)], NAMES)
    assert (sample_of(load(training=False)).images[0] == noise(2)).all()
    assert len(repacked(tmp_path)) == 1


def test_parquet_that_names_its_images(root, load):
    write(root / "train/a.png", encoded(noise()))
    write_parquet(
        root / "train/metadata.parquet", [{"file_name": "a.png", "objects": row()["objects"]}], NAMES
    )
    assert (boxes_of(load()), list(load().names)) == ([CAT], ["a"])


def test_what_parquet_does_not_serve_is_said(root, load, caplog):
    mask = {"bytes": encoded(noise(3)), "path": "mask.png"}
    write_parquet(root / "train-00001-of-00003.parquet", [{"mask": mask} | row()], NAMES)
    assert (sample_of(load(root / "*.parquet")).images[0] == noise()).all()
    assert says(caplog.text, "column 'mask' left unused", "1 of 3")


def test_wrong_parquet(root, refusal, monkeypatch):
    file = write_parquet(root / "a.parquet", [row(), row(image=None)], NAMES)
    assert says(refusal(), "a.parquet", "row 1", "no image")
    write_parquet(file, [row()], NAMES[:2])
    assert says(refusal(), "row 0", "'2' is not among")
    write_parquet(root / "b.parquet", [row()], NAMES)
    assert says(refusal(), "b.parquet", "classes differ")
    write(file, file.read_bytes()[:-20])
    assert says(refusal(), "a.parquet", "not a readable Parquet")
    write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n")
    assert "git lfs pull" in refusal()
    monkeypatch.setattr(parquet, "find_spec", lambda name: None)
    assert "augfeed[parquet]" in refusal()


def test_parquet_of_several_configurations_or_without_boxes(root, refusal):
    write_parquet(root / "full/train-00000-of-00001.parquet", [{"image": row()["image"], "label": 1}])
    assert "Parquet without boxes" in refusal()
    write_parquet(root / "mini/train-00000-of-00001.parquet", [row()])
    assert says(refusal(), "give one", "full", "mini")


@pytest.mark.parametrize("given", ["", "*.tar", "train-{00..01}.tar"])
def test_shards_whose_keys_repeat(root, load, given):
    write_tar(root / "train-00.tar", sample("0"))
    write_tar(root / "train-01.tar", sample("0", DOG, 1))
    write_tar(root / "val-00.tar", sample("1"))
    dataset = load(root / given)
    assert [boxes_of(dataset, at) for at in range(len(set(dataset.names)))] == [[CAT], [DOG]]
    assert (sample_of(dataset, 1).images[0] == noise(1)).all()


def test_a_shard_and_its_unpacked_files_are_alike(root, load, caplog, tmp_path):
    others = {"a.mask.png": encoded(noise(5)), "a.cls": b"3", "lost.json": sample("x")["x.json"]}
    named = {"b.image.png": encoded(noise(1)), "b.json": []}
    shard = write_tar(root / "shard.tar", sample("a") | others | named | sample("c.rf.1") | sample("c.rf.2"))
    dataset = load(shard)
    assert list(dataset.names) == ["a", "b", "c.rf.1", "c.rf.2"]
    assert [(sample_of(dataset, at).images[0] == noise(at)).all() for at in (0, 1)] == [True, True]
    assert says(caplog.text, "'.png' files", "'.cls' files", "unused-label-file", "lost.json")
    shutil.unpack_archive(shard, tmp_path / "unpacked", filter="data")
    assert load(tmp_path / "unpacked").fingerprint == dataset.fingerprint


def test_classes_beside_the_shards_and_a_wrong_record(root, load, refusal):
    write(root / "classes.txt", "\n".join(NAMES))
    write_tar(root / "0.tar", sample("a", (2, *CAT[1:])) | sample("b") | {"b.json": b"{"})
    assert says(refusal(first_class=0), "0.tar/b.json", "not valid JSON")
    assert boxes_of(load(first_class=0, faulty_samples="skip")) == [CAT]


def test_broken_shards_beside_another_dataset_do_not_stop_it(root, load):
    write_voc(root, CAT)
    write(root / "download.tar", write_tar(root / "download.tar", sample("a")).read_bytes()[:700])
    write(root / "scores.parquet", b"PAR1")
    assert boxes_of(load()) == [CAT]


def test_a_copy_is_announced_and_check_shares_it(root, load, tmp_path, caplog):
    caplog.set_level("INFO")
    write_parquet(root / "train.parquet", [row()], NAMES)
    load()
    assert says(caplog.text, "copying", "train.parquet", tmp_path / "state/repacked", "--disk-cache")
    repacked(tmp_path)[0].unlink()
    assert (
        CliRunner().invoke(app, ["check", str(root), "--state-dir", str(tmp_path / "state")]).exit_code == 0
    )
    assert len(repacked(tmp_path)) == 1


def test_parquet_with_a_row_for_each_box(root, load):
    write(root / "a.png", encoded(noise()))
    keys = ("file_name", "label", "xmin", "ymin", "xmax", "ymax")
    write_parquet(
        root / "boxes.parquet", [dict(zip(keys, ("a.png", *box), strict=True)) for box in (CAT, DOG)]
    )
    assert (load().names, boxes_of(load())) == (["a"], [CAT, DOG])


def test_the_only_column_of_bytes_is_the_image_beside_an_id(root, load):
    own = {"image_id": 3, "pixel_values": row()["image"], "objects": row()["objects"]}
    write_parquet(root / "train.parquet", [own], NAMES)
    assert (sample_of(load()).images[0] == noise()).all()


def test_the_class_minus_one_costs_the_others_no_names(root, load, refusal):
    unknown = row(objects=row()["objects"] | {"category": [-1]})
    write_parquet(root / "train.parquet", [row(), unknown], NAMES)
    assert says(refusal(), "row 1", "'-1' is not among")
    dataset = load(unknown_classes="skip")
    assert (dataset.classes[1:], boxes_of(dataset), boxes_of(dataset, 1)) == (NAMES, [CAT], [])
