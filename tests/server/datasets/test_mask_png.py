"""Masks' PNGs, held against Pillow under every filter and depth."""

import io

import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets.decode.mask_png import decode_mask_png
from tests.server.datasets.test_png import chunk, png


def file_of(rows, width, bits, kind):
    return png(
        rows.tobytes(),
        width,
        bits,
        kind,
        height=len(rows),
        before=chunk(b"PLTE", bytes(3 << bits)) * (kind == 3),
    )


@pytest.mark.parametrize(("bits", "kind"), [(8, 0), (1, 0), (8, 3), (4, 3), (2, 3), (1, 3)])
def test_any_filtered_rows_give_pillows_values(bits, kind):
    random = np.random.default_rng(bits + kind)
    for width in (1, 31, 32, 65, 333, 1027):
        for changing in (0.005, 0.05, 1):
            shape = 40, 1 + -(-width * bits // 8)
            rows = random.integers(0, 256, shape, np.uint8) * (random.random(shape) < changing)
            rows[:, 0] = random.integers(0, 5, 40)
            data = file_of(rows, width, bits, kind)
            expected = np.asarray(Image.open(io.BytesIO(data))).astype(np.uint8)
            assert np.array_equal(decode_mask_png(data, (40, width), indices=True), expected)


def test_a_damaged_file_is_left_to_another_decoder():
    rows = np.zeros((4, 9), np.uint8)
    assert decode_mask_png(file_of(rows, 8, 8, 0)[:-20], (4, 8), indices=True) is None
    assert decode_mask_png(file_of(rows[:, :8], 8, 8, 0), (4, 8), indices=True) is None
    assert decode_mask_png(file_of(rows + 5, 8, 8, 0), (4, 8), indices=True) is None
