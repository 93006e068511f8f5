"""The files that every contender reads: lists of 4,096 entries over copies of the given samples."""

import itertools
import shutil
from dataclasses import dataclass
from pathlib import Path

from augfeed_server.datasets import Dataset, Source, Task, open_dataset
from augfeed_server.demo import scenes
from benchmarks.short import sized

ENTRIES = sized(4096, 32)
# Copies, so that the decoded pixels are far more than a CPU's caches hold, as a real dataset's are.
PHOTOS, PAIRS = sized((1024, 32), (16, 2))


@dataclass(frozen=True)
class Workload:
    listing: Path
    task: Task
    recipe: str
    distinct: int  # entry i is the same file as entry i % distinct
    title: str

    @property
    def state_dir(self) -> Path:
        return self.listing.parent / "state"

    def open(self) -> Dataset:
        return _open(self.listing, self.task, self.state_dir)

    def first_files(self) -> list[Path]:
        return [self.listing.parent / line.split()[0] for line in self.listing.read_text().splitlines()]


def detection_workload(folder: Path, voc: tuple[Path, Path] | None) -> Workload:
    """`voc` is a folder of JPEGs and one of their XML files."""
    folder.mkdir(exist_ok=True)
    if voc is None:
        scenes.write_detection(folder / "scenes", sized(100, 4))
    images, labels = voc or (folder / "scenes/JPEGImages", folder / "scenes/Annotations")
    photos = [path for path in sorted(images.glob("*.jpg")) if (labels / f"{path.stem}.xml").exists()][
        :PHOTOS
    ]
    if not photos:
        raise SystemExit(f"error: {images} has no .jpg file with an .xml file of its name in {labels}")
    for number, photo in zip(range(PHOTOS), itertools.cycle(photos)):
        shutil.copyfile(photo, folder / f"{number}.jpg")
        shutil.copyfile(labels / f"{photo.stem}.xml", folder / f"{number}.xml")
    listing = _write_list(folder, "{0}.jpg {0}.xml", PHOTOS)
    title = f"{len(photos)} {'VOC photos' if voc else 'generated scenes'}"
    return Workload(listing, "detection", "ssd300", PHOTOS, title)


def stereo_workload(folder: Path, stereo: Path | None) -> Workload:
    """`stereo` is a SceneFlow folder."""
    folder.mkdir(exist_ok=True)
    if stereo is None:
        scenes.write_stereo(folder / "scenes", sized(4, 1))
    dataset = _open(stereo or folder / "scenes", "stereo", folder / "state")
    count, names = min(len(dataset.names), PAIRS), ("{0}-left.png", "{0}-right.png", "{0}.pfm")
    for number in range(PAIRS):
        for name, content in zip(names, dataset.read(number % count), strict=False):
            (folder / name.format(number)).write_bytes(content)
    height, width = dataset.sizes[0]
    title = f"{count} {'SceneFlow' if stereo else 'generated'} pair{'s' * (count > 1)} of {width}x{height}"
    return Workload(_write_list(folder, " ".join(names), PAIRS), "stereo", "dispnet", PAIRS, title)


def _write_list(folder: Path, line: str, distinct: int) -> Path:
    listing = folder / "entries.txt"
    listing.write_text("".join(line.format(entry % distinct) + "\n" for entry in range(ENTRIES)))
    return listing


def _open(path: Path, task: Task, state_dir: Path) -> Dataset:
    return open_dataset([Source(path)], tasks={task}, training=True, state_dir=state_dir)
