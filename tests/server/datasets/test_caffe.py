"""Caffe's lists and LMDBs, against what the original converter and layers gave."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_protos.v1.records_pb2 import AnnotatedDatum, Datum
from tests import reference
from tests.server.datasets.helpers import (
    CAT,
    boxes_of,
    decoding_error,
    encoded,
    noise,
    sample_of,
    says,
    voc_xml,
    write,
    write_image,
    write_lmdb,
)

EXPECTED = reference.figures("ssd/lmdb/expected")
SSD_LMDB = Path(reference.__file__).parent / "ssd/lmdb"
RECORD_CASES = [case for case in reference.figures("dispnet/pixels")["cases"] if case["kind"] == "record"]


@pytest.fixture
def label_map(tmp_path):
    return write(tmp_path / "names.prototxt", EXPECTED["label_map"])


def objects_of(dataset, index):
    """Rows of label, instance, corners and difficult, in Caffe's order."""
    boxes, rows = dataset.boxes, slice(*dataset.boxes.offsets[index : index + 2])
    table = np.column_stack([boxes.labels, boxes.instances, boxes.corners, boxes.difficult])[rows]
    return table[np.argsort(boxes.groups[rows], kind="stable")].astype(np.float32)


def as_rows(objects):
    return np.float32(objects).reshape(-1, 7)


def test_the_converters_records(load, label_map):
    dataset, pixels = load(SSD_LMDB, labels=label_map), reference.arrays("ssd")
    assert dataset.classes == ["background", "disc", "tile", "eighteen", "forty-four", "wave"]
    assert dataset.names == [record["key"] for record in EXPECTED["records"]]
    for index, record in enumerate(EXPECTED["records"]):
        assert_array_equal(objects_of(dataset, index), as_rows(record["objects"]))
        assert_array_equal(sample_of(dataset, index).images[0], pixels[record["decoded"]])


@pytest.mark.parametrize("blobs", EXPECTED["label_blobs"], ids=lambda blobs: f"batch {blobs['batch_size']}")
def test_the_layers_label_blobs(load, blobs):
    dataset, size = load(SSD_LMDB), blobs["batch_size"]
    for number, blob in enumerate(blobs["batches"]):
        rows = [[at, *row] for at in range(size) for row in objects_of(dataset, (number * size + at) % 4)]
        assert_array_equal(np.float32(rows or [[-1] * 8]), np.float32(blob))


def list_of(root, text, suffix, size):
    write_image(root / "img/0.jpg", size=size)
    write(root / f"labels/0.{suffix}", text)
    return write(root / "lists/trainval.txt", f"img/0.jpg labels/0.{suffix}\n")


@pytest.mark.parametrize("record", EXPECTED["records"], ids=lambda record: record["key"])
def test_a_list_gives_what_its_lmdb_would(root, load, label_map, record):
    listed = list_of(root, record["source_xml"], "xml", (record["height"], record["width"]))
    assert_array_equal(objects_of(load(listed, label_map=label_map), 0), as_rows(record["objects"]))


# Q13 reads a fractional corner as 0, which is a defect.
@pytest.mark.parametrize("case", [case for case in EXPECTED["converter_cases"] if case.get("quirk") != "Q13"])
def test_the_converters_label_files(root, load, label_map, case):
    listed = list_of(root, case["text"], case["label_type"], (case["image_height"], case["image_width"]))
    names = None if case["label_type"] == "txt" else label_map
    expected = as_rows(case["objects"])
    expected[:, 2:6] = expected[:, 2:6].clip(0, 1)  # Caffe clips later, when it crops
    found = objects_of(load(listed, label_map=names, boxes_refer_to="declared"), 0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-7)


def test_a_label_map_translates_ids_for_a_fixed_class_list(root, load, label_map):
    listed = list_of(root, '{"annotation": [{"category_id": 18, "bbox": [8, 4, 40, 20]}]}', "json", (40, 80))
    assert boxes_of(load(listed, label_map=label_map, classes=["eighteen"])) == [("eighteen", *CAT[1:])]


def test_a_category_id_is_not_taken_for_a_digits_display_name(root, load):
    listed = list_of(root, '{"annotation": [{"category_id": 1, "bbox": [8, 4, 40, 20]}]}', "json", (40, 80))
    items = (f'item {{ name: "{digit + 1}" label: {digit + 1} display_name: "{digit}" }}' for digit in (0, 1))
    label_map = write(root / "digits.prototxt", "\n".join(items))
    assert boxes_of(load(listed, label_map=label_map)) == [("0", *CAT[1:])]


def test_a_list_with_a_missing_label_file(root, refusal):
    listed = list_of(root, voc_xml(CAT), "xml", (40, 80))
    write(listed, "img/0.jpg labels/0.xml\nimg/0.jpg labels/1.xml\n")
    assert says(refusal(listed), "trainval.txt", "line 2", "labels/1.xml", f"under {root}")


def annotated(datum, *corners, label=1):
    annotations = [
        {"instance_id": 10 + number, "bbox": dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))}
        for number, box in enumerate(corners)
    ]
    groups = [{"group_label": label, "annotation": annotations}]
    return AnnotatedDatum(datum=datum, type="BBOX", annotation_group=groups).SerializeToString()


def raw(pixels):
    return Datum(channels=pixels.shape[2], height=40, width=80, data=pixels.transpose(2, 0, 1).tobytes())


def test_raw_records_are_planar_bgr_or_grey(root, load):
    dataset = load(write_lmdb(root, [annotated(raw(noise())), annotated(raw(noise()[..., :1]))]))
    assert_array_equal(sample_of(dataset, 0).images[0], noise())
    assert_array_equal(sample_of(dataset, 1).images[0], noise()[..., [0, 0, 0]])


def test_records_get_the_same_repairs_as_files(root, load):
    dataset = load(write_lmdb(root, [annotated(raw(noise()), (0.5, 0.5, 0.5, 1), (-0.25, 0, 0.5, 1.25))]))
    assert objects_of(dataset, 0).tolist() == [[1, 11, 0, 0, 0.5, 1, 0]]


def test_a_records_exif_is_ignored_as_in_caffe(root, load):
    datum = Datum(height=40, width=80, encoded=True, data=encoded(noise(), orientation=3))
    assert_array_equal(sample_of(load(write_lmdb(root, [annotated(datum)]))).images[0], noise())


def test_a_label_that_the_map_lacks(root, refusal, label_map):
    write_lmdb(root, [annotated(raw(noise()), (0, 0, 1, 1), label=9)])
    assert says(refusal(label_map=label_map), "00000000_0.jpg", "label 9", "disc, tile")


def test_one_bad_record_names_its_key(root, load):
    dataset = load(write_lmdb(root, [annotated(raw(noise())), b"\x0a\xff\xff"]))
    assert says(decoding_error(dataset, 1), "00000001_1.jpg", "AnnotatedDatum")


@pytest.mark.parametrize("case", RECORD_CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("described", [True, False])
def test_the_custom_data_layers_records(root, load, case, described):
    arrays = reference.arrays("dispnet")
    planes = arrays[case["output"]]
    stereo = len(planes) == 7
    layout = DataParameter(slice_point=case["slice_point"], encoding=case["encoding"])
    # This record has both signs. Only a prototxt, or the option, says that it was written negated.
    keywords = {"data_param": layout} if described else {"disparity_sign": "negative"}
    dataset = load(write_lmdb(root, [arrays[case["input"]].tobytes()]), **keywords)
    sample = sample_of(dataset)
    assert dataset.task == ("stereo" if stereo else "flow")
    assert_array_equal(np.dstack(sample.images).transpose(2, 0, 1), planes[:6])
    assert np.isnan(planes[6:8]).any()
    assert_array_equal(
        sample.truth, -planes[6:] if stereo else np.where(np.isnan(planes[6:8]).any(0), np.nan, planes[6:8])
    )


@pytest.fixture
def twelve(root):
    """Stereo records of one pixel, whose disparity is their number."""
    payloads = (bytes(6) + np.array(-32 * number, "<i2").tobytes() for number in range(12))
    write_lmdb(
        root, [Datum(channels=7, height=1, width=1, data=data).SerializeToString() for data in payloads]
    )


@pytest.mark.usefixtures("twelve")
@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"range_start": 9}, [9, 10, 11]),
        ({"range_start": 1, "range_end": 3}, [1, 2, 3]),
        ({"preselection_label": 2}, [2, 5, 8, 11]),
        ({"preselection_label": 2, "range_start": 1, "range_end": 2}, [5, 8]),
        (
            {"range_end": 3, "rand_permute": True, "rand_permute_order": "FIRST_RANGE_THEN_PERMUTE"},
            [0, 1, 2, 3],
        ),
        # What std::random_shuffle puts first after srand(77), with libstdc++ and glibc.
        ({"range_end": 5, "rand_permute": True, "rand_permute_seed": 77}, [0, 1, 3, 4, 6, 8]),
        ({"range_end": 1, "rand_permute": True, "rand_permute_seed": 77, "block_size": 5}, [1, 3]),
    ],
)
def test_preselection_and_ranges(tmp_path, load, fields, kept):
    param = DataParameter(**fields)
    if "preselection_label" in fields:
        param.preselection_file = str(write(tmp_path / "split.list", "1\r\n1\r\n2\r\n" * 4))
    dataset = load(data_param=param)
    assert [sample_of(dataset, index).truth.item() for index in range(len(dataset.names))] == kept


@pytest.mark.usefixtures("twelve")
def test_settings_that_do_not_fit_the_records(tmp_path, refusal):
    short = str(write(tmp_path / "split.list", "1\n2\n"))
    assert "2 labels for 12" in refusal(
        data_param=DataParameter(preselection_file=short, preselection_label=1)
    )
    assert says(refusal(data_param=DataParameter(range_start=12)), "range_start 12", "12 records")
    assert says(refusal(data_param=DataParameter(slice_point=[3, 9])), "slice_point [3, 9]", "7 channels")
    assert says(refusal(data_param=DataParameter(slice_point=[3, 6])), "expected 7 bytes", "found 8")


def test_nothing_is_written_beside_an_lmdb(root, load):
    shutil.copy(SSD_LMDB / "data.mdb", root)
    sample_of(load())
    assert [file.name for file in root.iterdir()] == ["data.mdb"]
    assert (root / "data.mdb").read_bytes() == (SSD_LMDB / "data.mdb").read_bytes()


def test_a_read_only_mount(root):
    shutil.copy(SSD_LMDB / "data.mdb", root)
    script = 'mount --bind -o ro "$0" "$0" && ! touch "$0/x" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, root]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("a read-only mount needs unshare and user namespaces")
    printed = subprocess.check_output(
        [*mounted, sys.executable, "-m", "augfeed_server", "check", root], text=True
    )
    assert says(printed, "LMDB, 4 samples", "0 errors")


def test_leveldb_says_how_to_convert(root, refusal):
    for name in ("CURRENT", "MANIFEST-000002", "000005.ldb"):
        write(root / name, "")
    assert says(refusal(), "LevelDB", "--backend=lmdb")


@pytest.mark.parametrize("length", [0, 100, 12_288])
def test_a_truncated_lmdb(root, refusal, length):
    write(root / "data.mdb", (SSD_LMDB / "data.mdb").read_bytes()[:length])
    assert says(refusal(), "data.mdb", "LMDB")


def test_a_classification_lmdb(root, refusal):
    assert "neither boxes nor a pair" in refusal(write_lmdb(root, [raw(noise()).SerializeToString()]))
