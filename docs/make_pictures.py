"""Remakes the pictures of the manual's recipes with their own programs.

python docs/make_pictures.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pair_pictures
import ssd_pictures
import step_pictures
from PIL import Image, ImageDraw, ImageFont

from augfeed_server.datasets import Source, open_dataset
from augfeed_server.demo import scenes

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "pictures"
WIDTH, GAP, CAPTION_HEIGHT = 900, 6, 22
PAPER, INK = (58, 62, 70), (240, 240, 240)


def generated(write, task, folder, count):
    write(folder / task, count)
    return open_dataset([Source(folder / task)], tasks={task}, training=True, state_dir=folder / "state")


def row_picture(row):
    """Lays (caption, BGR image) tiles side by side, at one scale, so that their sizes can be compared."""
    scale = (WIDTH - GAP * (len(row) + 1)) / sum(pixels.shape[1] for _, pixels in row)
    height = round(scale * max(len(pixels) for _, pixels in row))
    picture, left = Image.new("RGB", (WIDTH, CAPTION_HEIGHT + height + GAP), PAPER), GAP
    for caption, pixels in row:
        tile = Image.fromarray(np.ascontiguousarray(pixels[..., ::-1]))
        size = round(scale * tile.width), round(scale * tile.height)
        method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
        picture.paste(tile.resize(size, method), (left, CAPTION_HEIGHT))
        ImageDraw.Draw(picture).text((left, 3), caption, INK, ImageFont.load_default(13))
        left += size[0] + GAP
    return np.asarray(picture)


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pictures = [
            *ssd_pictures.pictures(generated(scenes.write_detection, "detection", folder, 8)),
            *step_pictures.pictures(folder / "detection"),
            *pair_pictures.pictures(
                generated(scenes.write_stereo, "stereo", folder, 1),
                generated(scenes.write_flow, "flow", folder, 1),
            ),
        ]
    for name, rows in pictures:
        sheet = Image.fromarray(np.vstack([row_picture(row) for row in rows]))
        sheet.save(FOLDER / f"{name}.jpg", quality=82, optimize=True)


if __name__ == "__main__":
    main()
