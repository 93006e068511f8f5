"""Other settings than the defaults give samples that are distributed as those of their own dataset."""

import random

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from benchmarks.yolo.loaders import trainer_for
from benchmarks.yolo.shapes import write_shapes
from tests.augment.steps.yolo_helpers import MOST_GAP, quantities

PICTURES, EPOCHS, BATCH = 400, 7, 100


@pytest.fixture(scope="module")
def trainers(tmp_path_factory):
    """One for boxes, and one that detects from polygons. Objects low in a picture lose their labels."""
    made = {}
    for labels in ("detect", "segment"):
        data = write_shapes(tmp_path_factory.mktemp(labels), labels, PICTURES, 1, size=(96, 64))
        for file in data.parent.glob("labels/train/*.txt"):
            rows = file.read_text().splitlines(keepends=True)
            file.write_text("".join(row for row in rows if float(row.split()[2]) < 0.65))
        made[labels] = trainer_for(data, "detect", cache=True, feeder={}, imgsz=96)
    yield made
    for trainer in made.values():
        trainer.close_feeder()


def measured(batches):
    counts, boxes, means = [], [], []
    for batch in batches:
        counts += torch.bincount(batch["batch_idx"].long(), minlength=BATCH).tolist()
        boxes += batch["bboxes"].tolist()
        means += batch["img"][..., ::4, ::4].float().mean((2, 3)).tolist()
    # Rounding keeps a value that many samples have, such as a clipped box's, the same on both sides.
    return quantities(counts, np.round(boxes, 4), means)


def ours(trainer):
    loader = trainer.get_dataloader(trainer.data["train"], BATCH, -1, "train")
    for epoch in range(EPOCHS):
        trainer.epoch = epoch
        yield from loader
    loader.close()


def theirs(trainer):
    random.seed(0)
    np.random.seed(0)
    dataset = trainer.build_dataset(trainer.data["train"], "train", BATCH)
    for start in range(0, EPOCHS * PICTURES, BATCH):
        yield dataset.collate_fn([dataset[at % PICTURES] for at in range(start, start + BATCH)])


def large_gaps(first, second):
    gaps = {name: ks_2samp(first[name], second[name], method="asymp").statistic for name in first}
    return {name: gap for name, gap in gaps.items() if gap > MOST_GAP}


@pytest.mark.parametrize(
    ("labels", "setting", "beside"),
    [
        ("detect", {"degrees": 45.0}, {}),
        ("detect", {"shear": 25.0}, {}),
        ("detect", {"scale": 0.9}, {"translate": 0.275}),
        ("detect", {"mixup": 0.4}, {}),
        ("detect", {"flipud": 0.7}, {"mosaic": 0.0}),
        ("segment", {"scale": (0.8, 2.0)}, {"degrees": 30.0, "shear": 10.0}),
        ("detect", {"perspective": 0.01}, {"scale": 0.0}),
        ("detect", {"cutmix": 1.0}, {}),
        ("detect", {"hsv_h": 0.3, "hsv_s": 1.0, "hsv_v": 0.8}, {}),
        ("segment", {"copy_paste": 0.6}, {}),
        ("segment", {"copy_paste": 0.6, "copy_paste_mode": "mixup"}, {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "-".join(each),
)
def test_a_setting_changes_the_samples_as_it_does_theirs(trainers, monkeypatch, labels, setting, beside):
    trainer = trainers[labels]

    def under(arguments, side):
        for name, value in arguments.items():
            monkeypatch.setattr(trainer.args, name, value)
        return measured(side(trainer))

    without, expected = under(beside, ours), under(setting, theirs)
    assert large_gaps(under(setting, ours), expected) == {}
    assert large_gaps(without, expected), "these quantities would not show that the setting is ignored"
