"""Grey pictures with semantic labels and with depth, whose left quarter differs from the rest."""

import numpy as np

from tests.feeders import feed, write_yaml
from tests.server.datasets.helpers import png, write

GREY, SIZE = 100, (96, 192)
MEAN, STD = 0.5, 0.25
_PHASE = {"steps": [{"flip": {"p": 1}}], "output": {"mean": [MEAN], "std": [STD]}}
LABELS, METRES = np.full(SIZE, 2, np.uint8), np.full(SIZE, 4, np.float32)
LABELS[:, :48], METRES[:, :48] = 1, 1
LABELS[:24], METRES[:24] = 255, 0


def write_plane_sets(root):
    """Returns a feeds file with the feeds "semantic" and "depth", which flip every sample."""
    for at, split in enumerate(["train", "train", "val"]):
        picture = np.full((*SIZE, 3), GREY, np.uint8)
        picture[0, 0] = at
        write(root / f"set/images/{split}/{at}.png", png(picture))
        write(root / f"set/masks/{split}/{at}.png", png(LABELS))
        write(root / f"set/depth/{split}/{at}.png", png((METRES * 500).astype(np.uint16)))
    write(root / "set/classes.txt", "sky\n<b>road\ncar\n")
    write_yaml(root / "mirror.yaml", {"train": _PHASE, "test": _PHASE})
    depth = {
        "recipe": "mirror.yaml",
        "datasets": [{"path": "set", "options": {"task": "depth", "depth_scale": 500}}],
    }
    return write_yaml(
        root / "feeds.yaml", {"feeds": {"semantic": feed("mirror.yaml", "set"), "depth": depth}}
    )
