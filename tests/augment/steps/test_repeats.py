"""Repeated edges around a picture that was shrunk a long way."""

import numpy as np
import pytest

from tests.augment.steps.helpers import Server, difference, photo, positions, recipe_of


@pytest.mark.parametrize(
    "before", [[], [{"flip": {}}, {"quarter_turn": {"p": 0.7}}]], ids=["plain", "turned"]
)
@pytest.mark.parametrize("size", [[1, 1], [5, 3], [1, 40]])
def test_they_surround_the_shrunk_picture_and_never_change_outwards(gpu, size, before):
    images, shrink = [photo(96, 128)], [*before, {"resize": {"size": size}}]
    pad = {"pad": {"multiple": 64, "centred_x": True, "centred_y": True}}
    smalls = Server(recipe_of(*shrink), images).serve(positions(6))[1]
    pictures = Server(recipe_of(*shrink, pad), images).serve(positions(6), gpu)[1]
    (left, top), (width, height) = (64 - np.array(size)) // 2, size
    for small, picture in zip(smalls, pictures, strict=True):
        assert difference(picture[top : top + height, left : left + width], small).max() <= 1
        ring = picture[top - 1 : top + height + 1, left - 1 : left + width + 1]
        gaps = (top - 1, 63 - top - height), (left - 1, 63 - left - width), (0, 0)
        assert np.array_equal(picture, np.pad(ring, gaps, "edge"))


def test_a_photo_that_is_one_pixel_of_a_million_is_not_filtered_for_each():
    """That would take 10**13 taps, which is hours."""
    image = np.full((3000, 4000, 3), (10, 120, 250), np.uint8)
    own = Server(recipe_of({"resize": {"size": 1}}, {"pad": {"multiple": 1024}}), [image])
    assert (own.serve(positions(1))[1][0] == image[0, 0]).all()
