"""Images and truth whose values are not plain bytes, and files that say late or oddly what they are."""

import shutil
import struct

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.server.datasets.helpers import (
    CAT,
    decoding_error,
    encoded,
    noise,
    png,
    ramp,
    sample_of,
    saved,
    says,
    write,
    write_pair,
    write_voc,
)


def pixels_of(dataset, index=0):
    return sample_of(dataset, index).images[0]


def scaled(white, image=None):
    return np.rint((noise() if image is None else image) * (white / 255)).astype(np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_fewer_bits_within_sixteen(root, load, caplog, suffix, bits):
    """The dark image stays darker than the other."""
    for name, image in (("a", noise()), ("b", noise() // 8)):
        write_voc(root, CAT, name=name, image=cv2.imencode(suffix, scaled(2**bits - 1, image))[1].tobytes())
    dataset = load()
    assert_array_equal([pixels_of(dataset, 0), pixels_of(dataset, 1)], [noise(), noise() // 8])
    assert (f"scaled as {bits}-bit" in caplog.text) == (bits < 16)


def test_fourteen_bits_need_the_option(root, load, caplog):
    write_voc(root, CAT, image=png(scaled(2**14 - 1)[..., ::-1]))
    assert pixels_of(load()).max() == 63
    assert says(caplog.text, "a.jpg", "dark", "image_bits")
    assert_array_equal(pixels_of(load(image_bits=14)), noise())
    assert load(image_bits=14).fingerprint != load().fingerprint


@pytest.mark.parametrize("white", [100, 1023, 4095, 65535])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_ppms_maxval(root, load, white, as_text):
    values = scaled(white)[..., ::-1]
    binary = values.astype(">u2" if white > 255 else "u1").tobytes()
    body = f"{' '.join(map(str, values.ravel()))}\n".encode() if as_text else binary
    write_voc(root, CAT, image=b"P%d\n# a note\n80 40\n%d\n" % (3 if as_text else 6, white) + body)
    assert_allclose(pixels_of(load()), values[..., ::-1] * (255 / white), atol=1)


def test_an_image_of_floats(root, load, caplog):
    write_voc(root, CAT, image=saved(Image.fromarray(np.float32(noise()[..., 0] / 255)), "TIFF"))
    assert_array_equal(pixels_of(load())[..., 1], noise()[..., 0])
    assert "from 0 to 1" in caplog.text


@pytest.mark.parametrize("compression", ["tiff_lzw", "lzma", "zstd", None])
def test_tiffs_and_gifs_that_opencv_may_lack(root, load, compression):
    grey = Image.fromarray(noise()[..., 0])
    write_voc(
        root, CAT, image=saved(grey, "TIFF", compression=compression) if compression else saved(grey, "GIF")
    )
    assert_array_equal(pixels_of(load()), np.dstack([grey] * 3))


def test_a_tiff_that_nothing_decodes_is_not_called_damaged(root, load):
    plain, other = (struct.pack("<HHIH", 259, 3, 1, compression) for compression in (1, 50001))
    write_voc(root, CAT, image=encoded(noise(), "TIFF").replace(plain, other))
    message = decoding_error(load())
    assert says(message, "a.jpg", "TIFF", "compression webp")
    assert "damaged" not in message


def test_a_damaged_tiff_is_not_served_black(root, load):
    picture = noise()
    picture[:4] = 0
    whole = saved(Image.fromarray(picture[..., ::-1]), "TIFF", compression="tiff_adobe_deflate")
    write_voc(root, CAT, image=whole[:10] + bytes(3000) + whole[3010:])
    write_voc(root, CAT, image=whole, name="b")
    dataset = load()
    assert says(decoding_error(dataset), "a.jpg", "TIFF")
    assert_array_equal(pixels_of(dataset, 1), picture)


def with_late_exif(kind):
    data = encoded(noise(), kind, orientation=6)
    if kind == "PNG":
        start = data.index(b"eXIf") - 4
        stop, later = start + 12 + int.from_bytes(data[start : start + 4]), len(data) - 12
    else:
        start = data.index(b"\xff\xe1")
        stop, later = start + 2 + int.from_bytes(data[start + 2 : start + 4]), data.index(b"\xff\xda")
    return data[:start] + data[stop:later] + data[start:stop] + data[later:]


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_exif_that_comes_late(root, load, kind):
    write_voc(root, image=with_late_exif(kind), size=None)
    write_voc(root, image=encoded(noise(), kind), size=None, name="b")
    dataset = load()
    assert_array_equal(pixels_of(dataset, 0), np.rot90(pixels_of(dataset, 1), -1))


def test_disparity_in_a_tiff(root, load):
    assert_array_equal(
        sample_of(load(write_pair(root, saved(Image.fromarray(ramp()), "TIFF")))).truth, [ramp()]
    )
    pairs = write_pair(root, saved(Image.fromarray(np.int32(ramp() * 32)), "TIFF"))
    assert says(decoding_error(load(pairs)), "int32", "disparity_scale")
    assert_array_equal(sample_of(load(pairs, disparity_scale=32)).truth, [ramp()])


def test_a_png_of_whole_pixels_is_said(root, load, caplog):
    sample_of(load(write_pair(root, png(ramp().astype(np.uint16)))))
    assert "disparity_scale=1" in caplog.text


def test_the_scale_of_flow_tells_datasets_apart(root, load):
    pairs = write_pair(root, png(np.full((40, 80, 3), 2**15 + 128, np.uint16)))
    kitti, dsec = load(pairs), load(pairs, flow_scale=128)
    assert (sample_of(kitti).truth.max(), sample_of(dsec).truth.max()) == (2, 1)
    assert kitti.fingerprint != dsec.fingerprint
    assert kitti.cache_key(0) != dsec.cache_key(0)


def test_truth_of_a_format_that_is_not_read(root, refusal):
    pairs = write_pair(root, b"")
    write(root / "truth.pfm", b"v/1\1\2\0")
    assert says(refusal(pairs), "truth.pfm", "OpenEXR")


def write_splits(root, **peaks):
    """An image for each split, which is 800 but for one bright row."""
    for split, peak in peaks.items():
        values = np.full((40, 80), 800, np.uint16)
        values[-1] = peak
        write_voc(root, CAT, name=split, image=png(values))
        write(root / f"ImageSets/Main/{split}.txt", split)


def test_other_splits_take_the_bits_of_training(root, load):
    write_splits(root, train=4000, val=1000)
    assert [pixels_of(load(training=training))[0, 0, 0] for training in (True, False)] == [50, 50]


def test_parts_that_include_takes_agree_on_the_bits(root, load, tmp_path):
    write_splits(root, train=4000, val=1000)
    shutil.rmtree(root / "ImageSets")
    parts = [load(include=write(tmp_path / f"{name}.list", name)) for name in ("train", "val")]
    assert [pixels_of(part)[0, 0, 0] for part in parts] == [50, 50]


@pytest.mark.parametrize(("train", "val"), [(1000, 4000), (60000, 1000)])
def test_a_split_that_would_be_white_or_black_is_refused(root, load, refusal, train, val):
    write_splits(root, train=train, val=val)
    assert says(refusal(training=False), "val.jpg", f"{val:,}", f"{train:,}", "image_bits")
    assert pixels_of(load(training=False, image_bits=12))[0, 0, 0] == 50
