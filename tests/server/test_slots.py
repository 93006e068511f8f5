"""No plan is rendered past its slot, whatever its program promised."""

import numpy as np
import pytest

from augfeed_augment.program import TensorSpec
from augfeed_server.feeds.blocks import Layout, MisfitError

LAYOUT = Layout([TensorSpec("images", "image", np.dtype(np.uint8), (3, 48, 64))], 1, 48 * 64)


@pytest.mark.parametrize(("height", "width"), [(78, 104), (48, 65), (0, 64), (-1, -1), (65536, 65536)])
def test_a_picture_that_does_not_fit_gets_no_address(height, width):
    buffers, rows = np.array([1000, 20_000]), np.zeros(2, np.int64)
    assert LAYOUT.addresses(buffers, rows, np.int32([[48, 64], [1, 1]])).tolist() == [[1000], [20_000]]
    with pytest.raises(MisfitError, match=f"{width}x{height}"):
        LAYOUT.addresses(buffers, rows, np.int32([[48, 64], [height, width]]))
