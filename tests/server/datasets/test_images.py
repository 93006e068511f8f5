import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    boxes_of,
    decoding_error,
    encoded,
    noise,
    png,
    sample_of,
    saved,
    says,
    write,
    write_voc,
    write_yolo,
)


def pixels_of(dataset):
    return sample_of(dataset).images[0]


def displayed(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))[..., ::-1]


@pytest.mark.parametrize("declared", [(40, 80), (80, 40)])
def test_a_quarter_turn_follows_the_declared_size(root, load, caplog, declared):
    image = encoded(noise(), "JPEG", orientation=6)
    write_voc(root, ("cat", 1, 2, 30, 39), image=image, size=declared)
    dataset = load()
    stored = np.rot90(displayed(image))
    np.testing.assert_array_equal(pixels_of(dataset), stored if declared == (40, 80) else displayed(image))
    assert boxes_of(dataset) == [("cat", 1, 2, 30, 39)]
    assert says(caplog.text, "EXIF turn", "a.jpg")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turn_that_sizes_cannot_settle_is_as_displayed(root, load, caplog, kind, orientation):
    write_yolo(root, CAT_ROW)
    image = write(root / "images/train/a.jpg", encoded(noise(), kind, orientation)).read_bytes()
    np.testing.assert_array_equal(pixels_of(load()), displayed(image))
    assert says(caplog.text, "EXIF turn applied", "a.jpg")
    np.testing.assert_array_equal(
        pixels_of(load(exif="stored")), np.asarray(Image.open(io.BytesIO(image)))[..., ::-1]
    )


def palette_image():
    image = Image.new("P", (80, 40), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("image", "bgr", "slack"),
    [
        pytest.param(saved(Image.new("L", (80, 40), 77), "JPEG"), (77, 77, 77), 0, id="grey"),
        pytest.param(
            saved(Image.new("RGBA", (80, 40), (200, 100, 50, 9)), "PNG"), (50, 100, 200), 0, id="RGBA"
        ),
        pytest.param(saved(palette_image(), "PNG"), (50, 100, 200), 0, id="palette"),
        # Both the JPEG and the conversion from ink round.
        pytest.param(
            saved(Image.new("CMYK", (80, 40), (55, 155, 205, 0)), "JPEG"), (50, 100, 200), 2, id="CMYK"
        ),
        pytest.param(
            png(np.full((40, 80, 3), (200, 100, 50), np.uint16) * 257), (50, 100, 200), 0, id="16-bit"
        ),
        pytest.param(png(np.full((40, 80), 77 * 257, np.uint16)), (77, 77, 77), 0, id="16-bit grey"),
    ],
)
def test_every_colour_mode_gives_three_bytes(root, load, image, bgr, slack):
    write_voc(root, CAT, image=image)
    pixels = pixels_of(load())
    assert (pixels.shape, pixels.dtype) == ((40, 80, 3), np.uint8)
    assert np.abs(pixels - np.array(bgr)).max() <= slack


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "BMP", "PPM", "TIFF"])
def test_content_counts_and_not_the_suffix(root, load, kind):
    write_voc(root, CAT, image=encoded(noise(), kind))
    np.testing.assert_array_equal(pixels_of(load()), noise())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "PPM"])
@pytest.mark.parametrize("share", [0, 0.003, 0.5, 0.95])
def test_a_truncated_image_is_an_error(root, load, kind, share):
    whole = encoded(noise(), kind)
    write_voc(root, CAT, image=whole[: int(len(whole) * share)])
    write_voc(root, CAT, name="b")
    assert says(decoding_error(load()), "a.jpg", "truncated" if share else "empty")


def test_a_truncated_jpeg_with_an_end_marker_is_not_served_half_grey(root, load):
    whole = encoded(noise(), "JPEG")
    write_voc(root, CAT, image=whole[: len(whole) // 2] + b"\xff\xd9")
    assert says(decoding_error(load()), "a.jpg", "truncated")


def test_a_picture_that_really_ends_in_grey_is_served(root, load):
    picture = noise()
    picture[16:] = 128
    write_voc(root, CAT, image=encoded(picture, "JPEG"))
    assert (pixels_of(load())[24:] == 128).all()


def test_an_image_replaced_while_serving(root, load):
    write_voc(root, CAT)
    dataset = load()
    write(root / "JPEGImages/a.jpg", encoded(noise(size=(9, 7))))
    assert says(decoding_error(dataset), "a.jpg", "7x9", "80x40")


def test_a_dataset_without_one_readable_image(root, refusal):
    write_voc(root, CAT, image=b"version https://git-lfs")
    assert says(refusal(), "no sample can be used", "a.jpg", "found b'version ")


def test_a_jpeg_with_a_long_header(root, load):
    image = saved(Image.fromarray(noise()), "JPEG", icc_profile=bytes(100_000))
    write_voc(root, CAT, image=image, size=None)
    assert pixels_of(load()).shape == (40, 80, 3)
