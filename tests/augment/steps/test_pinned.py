"""What a seed gives under the detection step presets, byte for byte and on every CPU."""

import hashlib

import numpy as np
import pytest

from augfeed_augment.program import Points
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import load_recipe
from augfeed_augment.recipes.schedules import for_epochs
from tests.augment.steps.helpers import Server, bits_of, polygon_masks, positions, recipe_of
from tests.augment.steps.yolo_helpers import SWITCHED_ON, yolo
from tests.server.test_pinned import noise, picture

SIZES = [(375, 500), (500, 333), (120, 97), (300, 300), (700, 1100)]
# The steps that no preset has.
OTHERS = [
    *({kind: {}} for kind in ("quarter_turn", "vertical_flip", "eraser", "hue", "noise", "affine", "resize")),
    {"gamma": {"low": 0.5, "high": 2}},
    {"jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}},
    {"mixup": {"low": 0.2, "high": 0.8, "partner": [{"quarter_turn": {}}]}},
    {"resize": {"size": [70, 90]}},
]
# The recipe's digest; labels and draws; images.
PINNED = {
    "rtdetr-train": ("b9334fd4cc7aca25", "5594410c6d0dc3f7", "a8ac11542957770a"),
    "rtdetr-test": ("0b0add875342aad4", "b3a70fc2c6c9e973", "7ecef1359b928a0c"),
    "detr-train": ("7b660b97a7c12756", "9604a422a64c7637", "3e8f8f50866905aa"),
    "detr-test": ("6fb6b6eacd8c34f6", "b689a21b0ca3206a", "f4383083a0f08f12"),
    "lsj-train": ("060df482e91fe16f", "688c3b6ac1528f71", "c5001a3c203f4fe6"),
    "lsj-test": ("457179859205f8ed", "b689a21b0ca3206a", "f4383083a0f08f12"),
    "yolox-train": ("dcde6afade540391", "150e55d768f706ce", "53f3f30c54b2087e"),
    "yolox-test": ("7b0312de7a6d82f8", "db3e896c54f3655d", "b1dcca6f4cbfc1a6"),
    "ssdlite-train": ("a53fc21a146ffcbb", "bdca0f2efdc16353", "538fc635af9adbf2"),
    "ssdlite-test": ("9ae607bfa3a113b9", "eb774899b10c5cb2", "e855cc5df6a639b8"),
    "yolo-train": ("24ada204cd6c8fda", "501804998cf7e2f7", "5119eefbc7f13adb"),
    "yolo-test": ("8fc50b7af20baa68", "6b6941f1b20bcf3b", "99fe29d1d9e15cd3"),
    "switched_on-train": ("df93fecc81b73689", "4342e40706270efa", "a4fb7b748605cd7f"),
    "others-train": ("44d8676a92423c06", "ba094b89d93440a1", "ca8a116e0ca1ddc6"),
}


def server_of(recipe, training):
    shapes = noise("shapes", 3 * len(SIZES), 7, 2) / 255
    corners = np.hstack([shapes.min(axis=1), shapes.max(axis=1)]).reshape(-1, 3, 4)
    boxes = [each * np.tile(size[::-1], 2) for each, size in zip(corners, SIZES, strict=True)]
    points = np.dstack([shapes[:, :3], np.ones((len(shapes), 3))]).astype(np.float32)
    kinds = {
        "masks": lambda: polygon_masks([[shape] for shape in shapes]),
        "keypoints": lambda: Points(points, np.array([0, 2, 1])),
    }
    images = [picture(str(size), *size) for size in SIZES]
    return Server(recipe, images, boxes, training=training, kinds=kinds, **kinds)


def digest(arrays):
    return hashlib.sha256(b"".join(f"{a.dtype}{a.shape}".encode() + a.tobytes() for a in arrays)).hexdigest()[
        :16
    ]


@pytest.mark.parametrize("name", PINNED)
def test_a_seed_gives_the_pinned_samples(name):
    preset, phase = name.split("-")
    recipes = {"others": recipe_of(*OTHERS, size=200), "switched_on": yolo(size=200, **SWITCHED_ON)}
    recipe = recipes[preset] if preset in recipes else load_recipe(preset, phase)
    recipe = for_epochs(recipe, 72 if preset == "rtdetr" else 300)  # as long as the originals' runs
    plan, pictures = server_of(recipe, phase == "train").serve(
        positions(20 if phase == "train" else 5, seed=7, step_size=2)
    )
    later = {"span_counts", "box_index"}  # these were added after the samples were pinned
    labels = [each[key] for each in (plan.labels, plan.draws) for key in sorted(each.keys() - later)]
    found = (
        requirements_of(recipe).digest[:16],
        digest([*labels, *bits_of(plan)]),
        digest(pictures),
    )
    assert found == PINNED[name]
