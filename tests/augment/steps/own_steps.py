"""The plug-in that the tests load."""

import os
import random
import re
import subprocess
from pathlib import Path

import numpy as np

from augfeed_augment.plugins import pixel_step, plan_step


@pixel_step
def same(sample, rng):
    return sample


@pixel_step
def speckle(sample, rng, levels=20):
    noise = rng.integers(0, levels, sample.image.shape) + np.random.randint(9) + random.randrange(9)
    sample.image ^= noise.astype(np.uint8)
    return sample


@pixel_step
def only_first_channel(sample, rng):
    sample.image[..., 1:] = 0
    return sample


@pixel_step
def cut_left(sample, rng, columns=13):
    sample.image = sample.image[:, columns:]
    sample.boxes[:, ::2] -= columns
    if sample.masks is not None:
        sample.masks = sample.masks[..., columns:]
    if sample.keypoints is not None:
        sample.keypoints[..., 0] -= columns
    return sample


@pixel_step
def cut_turned(sample, rng, columns=54):
    sample.image = sample.image[:, columns:]
    sample.boxes[:, ::2] -= columns
    sample.box_labels["oriented_boxes"][..., 0] -= columns
    return sample


@pixel_step
def reorder(sample, rng, nudge=0.0):
    sample.keep(rng.permutation(len(sample.boxes))[1:])
    sample.boxes[-1:, 2] -= nudge
    return sample


@plan_step
def window(picture, rng, x=13, mirror=0, grow=1.0):
    picture.crop(x, 0, picture.width - x, picture.height).resize(picture.width * grow, picture.height * grow)
    return picture.flip() if mirror else picture


@plan_step
def odd_classes(picture, rng):
    return picture.keep(picture.labels % 2 == 1)


def _hang(_):
    if "HANGING" in os.environ:
        child = subprocess.Popen(["sleep", "600"])
        Path(os.environ["HANGING"], f"{os.getpid()} {child.pid}").touch()
        child.wait()
    re.match("(a+)+$", "a" * 64 + "b")  # holds the GIL


FAULTS = {
    "raises": lambda _: 1 / 0,
    "nothing": lambda _: None,
    "hangs": _hang,
    "crashes": lambda _: os.kill(os.getpid(), 9),
    "exits": lambda _: os._exit(3),
    "floats": lambda sample: setattr(sample, "image", sample.image / 255) or sample,
    "planes": lambda sample: setattr(sample, "image", sample.image.transpose(2, 0, 1)) or sample,
    "smaller": lambda sample: setattr(sample, "image", sample.image[1:]) or sample,
    "boxes": lambda sample: setattr(sample, "boxes", sample.boxes[1:]) or sample,
    "nan": lambda sample: setattr(sample, "boxes", sample.boxes * np.nan) or sample,
    "larger": lambda picture: picture.resize(999, 999),
    "empty": lambda picture: picture.crop(0, 0, 0, 5),
    "class": lambda sample: setattr(sample, "labels", sample.labels * 0 + 500) or sample,
    "negative": lambda sample: setattr(sample, "labels", sample.labels * 0 - 1) or sample,
    "background": lambda sample: setattr(sample, "labels", sample.labels * 0) or sample,
    "fraction": lambda sample: setattr(sample, "labels", sample.labels * 0 + 1.5) or sample,
    "source": lambda sample: setattr(sample, "box_source", sample.box_source * 0 + 500) or sample,
}


def _fail(given, rng, fault=0, epoch=0):
    return list(FAULTS.values())[fault](given) if given.epoch == epoch else given


bad_pixels, bad_plan = pixel_step(_fail), plan_step(_fail)
hasty_pixels, hasty_plan = pixel_step(_fail, timeout=0.5), plan_step(_fail, timeout=0.5)
patient_pixels, patient_plan = pixel_step(_fail, timeout=600), plan_step(_fail, timeout=600)


@pixel_step(choices={"channel": ["red", "blue"]})
def flood(sample, rng, channel="red", level="255"):
    sample.image[..., ["red", "green", "blue"].index(channel)] = len(level)
    return sample
