"""Whatever happens to a dataset, what is served and what is reported add up to what was written."""

import shutil
import tarfile
from collections import Counter

import numpy as np
import pytest

from augfeed_server.datasets import DatasetError
from augfeed_server.datasets.codes import Code
from tests.server.datasets import conversions
from tests.server.datasets.conversions import EVERY_FORMAT, Picture
from tests.server.datasets.helpers import encoded, noise

LENIENT = {"faulty_samples": "skip", "accept": ",".join(map(str, Code))}
# These have no names for their images: an image and its label file only share a stem.
BY_STEM = (conversions.yolo, conversions.webdataset)
WITH_LABEL_FILES = (*BY_STEM, conversions.voc, conversions.kitti_object, conversions.caffe_list)
BOX_FORMATS = {
    **dict.fromkeys(
        [conversions.kaggle_csv, conversions.jsonl, conversions.parquet, conversions.coco], "xywh"
    ),
    **dict.fromkeys([conversions.retinanet_csv, conversions.webdataset], "xyxy"),
}
HARMS = ("nothing", "delete images", "rename images", "delete labels", "rename labels", "rescale")


def random_pictures(random):
    for at in range(random.integers(9, 16)):
        height, width = random.integers(40, 90, 2).tolist()
        boxes = set()
        for _ in range(random.integers(1, 5)):
            (x0, x1), (y0, y1) = (
                sorted(random.choice(side + 1, 2, False).tolist()) for side in (width, height)
            )
            boxes.add((str(random.choice(["cat", "dog", "emu"])), x0, y0, x1, y1))
        yield Picture(f"{at:06}", encoded(noise(at, (height, width)), "JPEG"), height, width, sorted(boxes))


def rescaled(picture, factor):
    return picture._replace(
        boxes=[(name, *(factor * c for c in corners)) for name, *corners in picture.boxes]
    )


def harm_files(root, names, *, images, rename):
    for shard in root.glob("*.tar"):
        with tarfile.open(shard) as archive:
            archive.extractall(unpacked := root.parent / "unpacked", filter="data")
        harm_files(unpacked, names, images=images, rename=rename)
        conversions.write_tar(shard, {file.name: file.read_bytes() for file in sorted(unpacked.iterdir())})
        shutil.rmtree(unpacked)
    for file in [*root.rglob("*.*")]:
        if file.stem in names and (file.suffix == ".jpg") == images:
            file.rename(file.with_stem(f"x{file.stem}")) if rename else file.unlink()


def written(convert, root, harm, random):
    """The path to open, and how many images and objects the files then hold or name."""
    pictures = list(random_pictures(random))
    chosen = [
        pictures[at] for at in random.permutation(len(pictures))[: random.integers(1, len(pictures) - 1)]
    ]
    if harm == "rescale":
        factor = float(random.choice([1.3, 1.5, 4]))
        pictures = [rescaled(picture, factor) if picture in chosen else picture for picture in pictures]
    path = convert(root, pictures) or root
    images, objects = len(pictures), sum(len(picture.boxes) for picture in pictures)
    if " " in harm:
        action, what = harm.split()
        harm_files(
            root, {picture.name for picture in chosen}, images=what == "images", rename=action == "rename"
        )
        if harm == "delete labels":
            objects -= sum(len(picture.boxes) for picture in chosen)
        # An image that a label names is counted though it is gone, and its renamed file is another.
        if convert in BY_STEM:
            images -= len(chosen) * (harm == "delete images")
        elif harm == "rename images" or (harm == "rename labels" and convert is not conversions.caffe_list):
            images += len(chosen)
    return path, images, objects


def applies(convert, harm):
    if "labels" in harm:
        return convert in WITH_LABEL_FILES
    if (convert, harm) == (conversions.open_images_csv, "rescale"):
        return False  # fractions among pixels leave no sample to serve
    return "images" not in harm or convert not in (conversions.parquet, conversions.lmdb)


@pytest.mark.parametrize(
    ("convert", "harm"),
    [(convert, harm) for convert in EVERY_FORMAT for harm in HARMS if applies(convert, harm)],
    ids=lambda value: getattr(value, "__name__", value),
)
@pytest.mark.parametrize("seed", range(3))
def test_served_and_reported_add_up_to_what_was_written(convert, harm, seed, root, load):
    path, images, objects = written(convert, root, harm, np.random.default_rng(seed))
    options = {"box_format": BOX_FORMATS[convert]} if convert in BOX_FORMATS else {}
    dataset = load(path, **options, **LENIENT)
    (index,) = dataset.indexes
    for unit, served, whole in (
        ("image", len(dataset.names), images),
        ("object", len(dataset.boxes.labels), objects),
    ):
        balance = index.books[unit]
        assert (balance["served"], balance["other_splits"], balance["found"]) == (served, 0, whole), unit
        assert served + sum(balance["dropped"].values()) == whole
        listed = Counter[str]()
        for problem in index.problems:
            listed[str(problem.code)] += problem.amount
        assert set(balance["dropped"]) <= set(listed)
    assert not {Code.OTHER, Code.UNEXPLAINED} & {problem.code for problem in index.problems}
    if harm == "nothing":
        assert load(path, **options).fingerprint == dataset.fingerprint
    elif 2 * len(dataset.boxes.labels) < objects and 2 * len(dataset.names) < images:
        with pytest.raises(DatasetError):
            load(path, **options)
