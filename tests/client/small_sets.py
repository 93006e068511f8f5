"""Small datasets whose bytes depend on no encoder, so that stored fingerprints hold."""

import struct

import numpy as np

NAMES = ("cat", "dog", "bird")


def write_bitmap(path, seed, last=0):
    """48x32 of noise. `last` changes only the file's last byte."""
    pixels = (np.arange(48 * 32 * 3) * (2 * seed + 1) // 7 + seed).astype(np.uint8)
    pixels[-1] = last
    header = struct.pack("<2sI4xI3I2H24x", b"BM", 54 + pixels.size, 54, 40, 48, 32, 1, 24)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + pixels.tobytes())


def write_yolo(root, classes=NAMES, **splits):
    """Each split is a list of names. Its picture n has one box, of class n modulo the number of classes."""
    for offset, (split, names) in enumerate(splits.items()):
        (root / split / "labels").mkdir(parents=True)
        for number, name in enumerate(names):
            write_bitmap(root / split / "images" / f"{name}.bmp", 100 * offset + number)
            (root / split / "labels" / f"{name}.txt").write_text(f"{number % len(classes)} 0.5 0.5 0.5 0.5\n")
    lines = [f"{'val' if split == 'valid' else split}: {split}/images" for split in splits]
    (root / "data.yaml").write_text("\n".join([*lines, f"names: [{', '.join(classes)}]\n"]))
    return root


def numbered(prefix, count):
    return [f"{prefix}{number:02}" for number in range(count)]


def roboflow_copies(photos):
    return [f"shot{photo}_jpg.rf.{photo:016x}{copy:016x}" for photo in range(photos) for copy in range(3)]
