import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
TRAINING, VALIDATION = 19, 5  # no batch size divides them


def python(*arguments, cwd=ROOT):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def annotated_boxes(folder):
    """The corners in each VOC file, by its stem."""
    return {
        path.stem: [
            [float(box.findtext(corner)) for corner in ("xmin", "ymin", "xmax", "ymax")]
            for box in ElementTree.parse(path).iter("bndbox")
        ]
        for path in (folder / "Annotations").iterdir()
    }
