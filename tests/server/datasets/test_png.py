"""Our own decoder of plain PNGs, against OpenCV's."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets.decode.headers import PNG_MAGIC, FormatError
from augfeed_server.datasets.decode.images import decode_deep, decode_with_flags
from augfeed_server.datasets.decode.png import decode_plain_png

FLAGS = {False: cv2.IMREAD_UNCHANGED, True: cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH}


def chunk(kind, content=b""):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def random_rows(height, length, seed=0, values=range(256)):
    """Any bytes are a picture. The rows take the five filters in turn, from the seed's on."""
    rows = np.random.default_rng(seed).choice(np.uint8(values), (height, 1 + length))
    rows[:, 0] = (np.arange(height) + seed) % 5
    return rows


def png(rows, width, bits=8, kind=2, *, height=None, before=b""):
    stream, header = zlib.compress(rows), struct.pack(">IIBB3x", width, height or len(rows), bits, kind)
    parts = [chunk(b"IDAT", part) for part in (stream[:3], b"", stream[3:])]
    return b"".join([PNG_MAGIC, chunk(b"IHDR", header), before, *parts, chunk(b"IEND")])


def opencvs(data, colour):
    return cv2.imdecode(np.frombuffer(data, np.uint8), FLAGS[colour])


@pytest.mark.parametrize("colour", FLAGS)
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("kind", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_every_filter_and_layout_gives_opencvs_pixels(kind, channels, bits, colour):
    gamma = chunk(b"gAMA", struct.pack(">I", 30_000))
    for seed, (height, width) in enumerate([(1, 1), (7, 1), (1, 9), (60, 45), (31, 2), (60, 45)]):
        # With few values, Paeth's filter often meets a tie.
        rows = random_rows(
            height, width * channels * bits // 8, seed, [0, 1, 255] if seed == 5 else range(256)
        )
        data = png(rows, width, bits, kind, before=gamma)
        ours = decode_plain_png(data, colour=colour)
        np.testing.assert_array_equal(ours, opencvs(data, colour), strict=True)
        assert ours.flags.c_contiguous


@pytest.mark.parametrize(
    ("mode", "options"), [("P", {}), ("1", {}), ("LA", {}), ("RGB", {"transparency": (1, 2, 3)})]
)
def test_other_pngs_are_left_to_opencv(mode, options):
    Image.fromarray(random_rows(9, 11)).convert(mode).save(file := io.BytesIO(), "PNG", **options)
    data = file.getvalue()
    assert decode_plain_png(data, colour=False) is None
    np.testing.assert_array_equal(decode_with_flags(data, FLAGS[False]), opencvs(data, False), strict=True)


def test_damage_is_refused():
    rows = random_rows(6, 12)
    whole, unknown_filter = png(rows, 4), np.where(rows == 4, np.uint8(5), rows)
    flipped = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(8, len(whole))]
    cut = [whole[:end] for end in range(len(whole))]
    wrong = [
        png(unknown_filter, 4),
        png(rows, 4, height=7),
        png(rows, 8),
        png(rows, 2**31 - 1, height=2**31 - 1),
    ]
    assert [data for data in flipped + cut + wrong if decode_plain_png(data, colour=True) is not None] == []
    for data in wrong:
        with pytest.raises(FormatError, match="truncated or damaged"):
            decode_deep(data)
