"""Damaged bytes end in a result or in our own error, with little memory."""

import random
import struct
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from augfeed_protos.v1.records_pb2 import AnnotatedDatum, Datum
from augfeed_server.datasets import DatasetError, DecodeError
from augfeed_server.datasets.decode.headers import FileHeader, probe_file
from augfeed_server.datasets.disk import Disk
from tests import reference
from tests.server.datasets.helpers import encoded, flo, noise, pfm, sample_of, write, write_image, write_lmdb

MOST_BYTES = 4 << 20
SIZE = (5, 7)
EXTREMES = [
    *(struct.pack("<i", number) for number in (0, -1, 11_000, 2**31 - 1, -(2**31))),
    *(b"999999999", b"11000", b"-", b"\n", b"#", b"\xff" * 9 + b"\1", b"\xff\xff\xff\xff\7"),
]


def damaged(data, count):
    """Half of the changes fall in the first bytes, where the sizes are."""
    rng = random.Random(0)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, rng.choice([20, len(copy)]))
            piece = rng.choice([rng.randbytes(1), rng.randbytes(4), rng.choice(EXTREMES), b""])
            copy[at : at + rng.choice([len(piece), len(piece), len(piece), 0, 1, len(copy)])] = piece
        yield bytes(copy)


@pytest.fixture(autouse=True)
def _little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MOST_BYTES


def assert_decodes_or_refuses(dataset, stored_forms):
    outcomes = Counter()
    for stored in stored_forms:
        try:
            sample = dataset.decode(0, stored)
        except DecodeError:
            outcomes["refused"] += 1
            continue
        outcomes["decoded"] += 1
        assert all(image.shape == (*dataset.sizes[0], 3) for image in sample.images)
        assert sample.truth is None or (sample.truth.shape[1:] == SIZE and not np.isinf(sample.truth).any())
    assert min(outcomes["refused"], outcomes["decoded"]) > 20


@pytest.mark.parametrize(
    "truth",
    [pfm(np.ones(SIZE)), pfm(np.ones((*SIZE, 3)), "1"), flo(np.ones((2, *SIZE)))],
    ids=["disparity PFM", "flow PFM", "flo"],
)
def test_truth_files(root, load, truth):
    write_image(root / "a.png", size=SIZE)
    write(root / "truth.pfm", truth)
    dataset = load(write(root / "pairs.txt", "a.png a.png truth.pfm"))
    first, second, _, *rest = dataset.read(0)
    assert_decodes_or_refuses(dataset, ([first, second, data, *rest] for data in damaged(truth, 1500)))


def records():
    pairs = reference.arrays("dispnet")
    boxes = [{"group_label": 1, "annotation": [{"bbox": {"xmax": 0.5, "ymax": 0.5}}]}]
    datums = {
        "raw": Datum(channels=3, height=5, width=7, data=noise(size=SIZE).tobytes()),
        "encoded": Datum(encoded=True, data=encoded(noise(size=SIZE), "JPEG")),
    }
    return {
        "stereo": pairs["datum_stereo"].tobytes(),
        "flow": pairs["datum_flow"].tobytes(),
        "floats": Datum(channels=8, height=5, width=7, float_data=[2] * 280).SerializeToString(),
    } | {
        name: AnnotatedDatum(datum=datum, annotation_group=boxes).SerializeToString()
        for name, datum in datums.items()
    }


RECORDS = records()


@pytest.mark.parametrize("kind", RECORDS)
def test_records_that_change_after_indexing(root, load, kind):
    options = {"disparity_sign": "negative"} if kind == "stereo" else {}
    dataset = load(write_lmdb(root, [RECORDS[kind]]), **options)
    assert_decodes_or_refuses(dataset, ([data] for data in damaged(RECORDS[kind], 1000)))


@pytest.mark.parametrize("kind", RECORDS)
def test_records_that_are_indexed(root, load, kind):
    refused = 0
    for number, data in enumerate(damaged(RECORDS[kind], 30)):
        try:
            sample_of(load(write_lmdb(root / str(number), [data]), format="lmdb"))
        except (DatasetError, DecodeError):
            refused += 1
    assert refused > 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_image_headers(root, kind):
    probes = (
        probe_file(Disk(), write(root / "a", data))
        for data in damaged(encoded(noise(size=SIZE), kind, 6), 300)
    )
    assert {type(probe).__name__ for probe in probes} == {FileHeader.__name__, "Fault"}
