import io

import cv2
import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets.decode.headers import FormatError, probe_stream
from augfeed_server.datasets.decode.images import Wanted, decode_image, decode_plain_jpegs


def jpeg(mode="RGB", size=(120, 80), **options):
    Image.new(mode, size).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def is_plain(file):
    try:
        return probe_stream(io.BytesIO(file), len(file)).header.plain_jpeg
    except FormatError:
        return False


@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0"])
def test_what_every_hardware_decoder_takes_is_plain(kind):
    assert is_plain(jpeg(subsampling=kind))


def test_no_other_file_is():
    others = [jpeg(progressive=True), jpeg("L"), jpeg("CMYK"), jpeg(keep_rgb=True), jpeg(size=(120, 20))]
    cut = [jpeg()[:length] + end for length in range(0, 600, 7) for end in (b"", b"\xff\xd9")]
    assert not any(map(is_plain, [*others, *cut, b"\x89PNG"]))


def noisy_jpeg(rng, kind):
    small = rng.integers(0, 256, (9, 9, 3), np.uint8)
    pixels = cv2.resize(small, rng.integers(64, 130, 2).tolist()) // 2
    pixels += rng.integers(0, 60, pixels.shape, np.uint8)
    options = {"quality": int(rng.integers(30, 100)), "restart_marker_blocks": int(rng.integers(0, 3))}
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", subsampling=kind, **options)
    return file.getvalue(), pixels.shape[:2]


@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0"])
def test_the_quick_decoder_gives_opencvs_pixels_and_accepts_no_file_that_it_refuses(kind):
    rng, sound = np.random.default_rng(0), 0
    for _ in range(40):
        data, size = noisy_jpeg(rng, kind)
        at = int(rng.integers(700, len(data) - 10))
        padded, overwritten = data[:-2] + bytes(9) + data[-2:], data[:at] + rng.bytes(3) + data[at + 3 :]
        cut = [data[:end] + mark for end in (at, -2, -3, -6) for mark in (b"", b"\xff\xd9")]
        # After a mere warning, a fault in a table must still count as one.
        warned = (
            data[:20] + bytes(3) + data[20:].replace(b"\xff\xc4\x00\x1f\x00\x00", b"\xff\xc4\x00\x1f\x00\x09")
        )
        for file in (data, padded, overwritten, warned, data + b"trailer", *cut):
            (quick,) = decode_plain_jpegs([np.frombuffer(file, np.uint8)])
            if quick is not None:
                assert np.array_equal(quick, decode_image(file, Wanted(size, size, 1, 16, print)))
                sound += file in (data, padded)
    assert sound > 70


def test_a_file_that_is_cut_short_leaves_the_others_in_their_places():
    rng = np.random.default_rng(1)
    (first, first_size), (last, last_size) = noisy_jpeg(rng, "4:2:0"), noisy_jpeg(rng, "4:4:4")
    images = decode_plain_jpegs([np.frombuffer(file, np.uint8) for file in (first, last[:900], last)])
    assert [None if image is None else image.shape[:2] for image in images] == [first_size, None, last_size]
