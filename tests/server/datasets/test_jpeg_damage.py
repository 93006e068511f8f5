"""JPEGs that are damaged inside, and sound ones that look so."""

import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets import Source
from augfeed_server.datasets.decode.headers import FormatError
from augfeed_server.datasets.decode.jpeg_damage import check_jpeg
from augfeed_server.datasets.inspection import Inspection
from augfeed_server.datasets.opening import Purpose
from tests.server.datasets.helpers import CAT, noise, saved, says, write_voc

FORMS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]


def photo(seed, **form):
    return saved(Image.fromarray(noise(seed, (60, 80))).resize((400, 300)), "JPEG", quality=90, **form)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("form", "instead"),
    [*((form, bytes(4096)) for form in FORMS), (FORMS[0], b""), (FORMS[3], b"")],
    ids=range(6),
)
def test_a_lost_block(form, seed, instead):
    data = photo(seed, **form)
    middle = len(data) // 2
    with pytest.raises(FormatError, match="damaged inside"):
        check_jpeg(data[:middle] + instead + data[middle + 4096 :])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "padding", [b"", b"abc", bytes(5000), b"\xff\xff", bytes(500) + b"abc" * 9], ids=range(5)
)
def test_extraneous_bytes_are_harmless(form, padding):
    data = photo(0, **form)
    for marker in (data.index(b"\xff\xda"), len(data) - 2, len(data)):
        assert check_jpeg(data[:marker] + padding + data[marker:]) is None


def test_check_lists_it_as_an_error(root):
    data = photo(0)
    write_voc(root, CAT, image=data, size=None)
    write_voc(root, CAT, image=data[:9000] + bytes(4096) + data[13096:], size=None, name="b")
    inspection = Inspection(Source(root), Purpose(("detection",), training=True))
    inspection.decode_all(1, lambda: None)
    (problem,) = inspection.problems
    assert problem.is_error
    assert says(str(problem), "b.jpg", "damaged inside")


def test_a_flat_picture_may_be_coded_as_zeros():
    picture = np.zeros((1000, 1000, 3), np.uint8)
    picture[:50], picture[-50:] = noise(size=(50, 1000)), noise(size=(50, 1000))
    data = saved(Image.fromarray(picture), "JPEG", progressive=True)
    assert bytes(1000) in data
    assert check_jpeg(data) is None
