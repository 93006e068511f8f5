import io

import numpy as np
import pytest
from PIL import Image

from tests.server.datasets.helpers import (
    HEIGHT,
    WIDTH,
    png,
    sample_of,
    saved,
    write,
    write_image,
)

STEPS = ("detection", "semantic", "depth")  # what a step recipe can use
RED, GREEN, BLACK = (200, 0, 0), (0, 150, 10), (0, 0, 0)


@pytest.fixture(name="load")
def load_for_steps(load):
    return lambda *paths, tasks=STEPS, **keywords: load(*paths, tasks=tasks, **keywords)


def bands(*values, turn=0):
    """Upright bands of these values or colours. `turn` moves them, so that each sample's mask is its own."""
    columns = np.roll(np.arange(WIDTH) * len(values) // WIDTH, turn)
    return np.array(values, np.uint8)[np.tile(columns, (HEIGHT, 1))]


def paletted(indices, colours, **keywords):
    image = Image.fromarray(indices)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return saved(image, "PNG", **keywords)


def array_file(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def write_set(root, *masks, suffix=".png"):
    for at, mask in enumerate(masks):
        write_image(root / f"images/{at}.jpg", at)
        write(root / f"masks/{at}{suffix}", mask if isinstance(mask, bytes) else png(mask))


def labels_of(dataset, index=0):
    (plane,) = sample_of(dataset, index).labels["semantic"]
    assert plane.dtype == np.uint8
    return plane.tolist()


def books_of(dataset):
    books = dataset.indexes[0].books
    return [
        (own["served"], own["other_splits"], own["dropped"]) for own in (books["image"], books["label file"])
    ]


def codes_of(dataset):
    return {str(problem.code) for problem in dataset.problems}
