"""The datasets, each made on first use and kept in the work folder."""

import argparse
import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from augfeed_server.demo import scenes
from benchmarks import index
from benchmarks.short import sized
from benchmarks.steps.data import COPIES, LABELS, write_copies
from benchmarks.workload import ENTRIES, PAIRS, PHOTOS, Workload, detection_workload, stereo_workload
from tests.harness.cache import CACHE, made_once

_LARGE_PHOTOS, _LARGE_SIZE = sized((8, (4000, 3000)), (1, (1200, 900)))
_GRAIN = 3  # levels of noise, with which a large photo takes a few MB, as a camera's does
_VERTICES = 32  # about as many as one of COCO's polygons has
_DISTINCT_PAIRS = 1024
_MOST_LINKS = 30_000  # to one file; ext4 allows 65,000


@dataclass(frozen=True)
class Data:
    work: Path
    voc: tuple[Path, Path] | None
    stereo: Path | None
    coco: tuple[Path, Path] | None = None

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add = partial(parser.add_argument, type=lambda text: Path(text).resolve())
        add("--voc", nargs=2, metavar=("IMAGES", "LABELS"), help="default: generated")
        add("--coco", nargs=2, metavar=("INSTANCES.json", "IMAGES"), help="default: the photos of --voc")
        add("--stereo", metavar="FOLDER", help="of SceneFlow; default: generated")
        add("--work", default=CACHE / "engine", metavar="FOLDER", help="keeps data and indexes")

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        voc, coco = (paths and tuple(paths) for paths in (arguments.voc, arguments.coco))
        return cls(arguments.work.resolve(), voc, arguments.stereo, coco)

    def arguments(self) -> list[object]:
        """For another command to take the same data."""
        given = {"--voc": self.voc, "--coco": self.coco, "--stereo": self.stereo and [self.stereo]}
        return [
            "--work",
            self.work,
            *(each for flag, paths in given.items() if paths for each in (flag, *paths)),
        ]

    @property
    def title(self) -> str:
        given = {"VOC photos": self.voc, "COCO photos": self.coco, "SceneFlow pairs": self.stereo}
        real = [name for name, paths in given.items() if paths]
        return ", ".join(real if all(given.values()) else [*real, "generated scenes"])

    def photos(self) -> Path:
        return self._made("photos", self.voc, lambda to: detection_workload(to, self.voc)) / "entries.txt"

    def pairs(self) -> Path:
        return self._made("pairs", self.stereo, lambda to: stereo_workload(to, self.stereo)) / "entries.txt"

    def instances(self) -> Path:
        """COCO's layout, with polygons."""

        def make(folder: Path) -> None:
            write_copies(folder / "coco", *(self.coco or _ellipses(self.photos(), folder / "ellipses.json")))

        return self._made("instances", self.coco or self.voc, make) / "coco" / LABELS

    def distinct(self, count: int) -> Path:
        """No two entries name the same file, so no read can stand for another."""
        photos = self.photos().parent

        def make(folder: Path) -> None:
            for number in range(count):
                for suffix in ("jpg", "xml"):
                    (folder / f"{number}.{suffix}").hardlink_to(photos / f"{number % PHOTOS}.{suffix}")
            (folder / "entries.txt").write_text("".join(f"{n}.jpg {n}.xml\n" for n in range(count)))

        return self._made(f"distinct{count}", self.voc, make) / "entries.txt"

    def distinct_instances(self, *, of_voc: bool = False) -> Path:
        """COCO's layout with boxes alone, and with a file of its own for each entry."""
        instances = replace(self, coco=None).instances() if of_voc else self.instances()

        def make(folder: Path) -> None:
            coco, laps = json.loads(instances.read_text()), range(0, ENTRIES, COPIES)
            for number in range(ENTRIES):
                (folder / f"{number}.jpg").hardlink_to(instances.with_name(f"{number % COPIES}.jpg"))
            images = enumerate(coco["images"] * len(laps))
            objects = enumerate(itertools.product(laps, coco["annotations"]), 1)
            coco["images"] = [image | {"id": n, "file_name": f"{n}.jpg"} for n, image in images]
            coco["annotations"] = [
                each | {"id": n, "image_id": lap + each["image_id"], "segmentation": []}
                for n, (lap, each) in objects
            ]
            (folder / LABELS).write_text(json.dumps(coco))

        return self._made("distinct-instances", instances, make) / LABELS

    def distinct_pairs(self) -> Path:
        listing = self.pairs()
        pairs = [
            [listing.with_name(name) for name in line.split()] for line in listing.read_text().splitlines()
        ]
        return self._made("distinct-pairs", self.stereo, partial(_link_pairs, pairs)) / "entries.txt"

    def distinct_flow(self) -> Path:
        """Generated: FlyingChairs' files are not compressed, so what they show costs nothing."""

        def make(folder: Path) -> None:
            scenes.write_flow(folder / "scene", 1)
            pairs = [
                [
                    shutil.copy(file, folder / f"scene/{n}{file.name}")
                    for file in sorted(folder.glob("scene/data/*"))
                ]
                for n in range(PAIRS)
            ]
            _link_pairs([[*views, flow] for flow, *views in pairs], folder)

        return self._made("distinct-flow", None, make) / "entries.txt"

    def large_photos(self) -> Path:
        """1,024 files of 12 megapixels."""
        photos = self.photos().parent

        def make(folder: Path) -> None:
            rng = np.random.default_rng(0)
            for number in range(_LARGE_PHOTOS):
                image = cv2.resize(cv2.imread(str(photos / f"{number}.jpg")), _LARGE_SIZE)
                grain = _GRAIN * rng.standard_normal((*image.shape[:2], 1), np.float32)
                cv2.imwrite(str(folder / f"{number}.jpg"), np.clip(image + grain, 0, 255).astype(np.uint8))
            for number in range(_LARGE_PHOTOS, PHOTOS):
                (folder / f"{number}.jpg").hardlink_to(folder / f"{number % _LARGE_PHOTOS}.jpg")
            (folder / "boxes.txt").write_text(
                sized("1 500 400 2500 2000\n2 2000 1200 3600 2800\n", "1 5 5 99 99\n")
            )
            (folder / "entries.txt").write_text("".join(f"{n}.jpg boxes.txt\n" for n in range(PHOTOS)))

        return self._made("large", self.voc, make) / "entries.txt"

    def many(self, count: int) -> Path:
        """COCO's layout, with two boxes an image."""
        photo = self.photos().with_name("0.jpg")

        def make(folder: Path) -> None:
            (images := folder / "train2017").mkdir()
            first = images / f"{0:012d}.jpg"
            cv2.imwrite(str(first), cv2.resize(cv2.imread(str(photo)), (index.WIDTH, index.HEIGHT)))
            for number in range(1, count):
                file = images / f"{number:012d}.jpg"
                if number % _MOST_LINKS:
                    file.hardlink_to(first)
                else:
                    first = shutil.copyfile(first, file)
            index.write_annotations(folder / "annotations/instances_train2017.json", count, 2 * count, 0)

        return self._made(f"many{count}", self.voc, make)

    def figures(self) -> Path:
        """A folder for what was last measured on this data."""
        return self._made("figures", (self.voc, self.stereo), lambda _: None)

    def _made(self, name: str, origin: object, make: Callable[[Path], object]) -> Path:
        digest = hashlib.sha1(repr(origin).encode()).hexdigest()[:8]
        return made_once(self.work / f"{name}-{digest}{sized('', '-short')}", make)


def _ellipses(photos: Path, labels: Path) -> tuple[Path, Path]:
    """COCO's labels for the photos, in which each object is the ellipse that fills its box."""
    dataset = Workload(photos, "detection", "ssd300", PHOTOS, "").open()
    angles, images, objects = np.linspace(0, 2 * np.pi, _VERTICES, endpoint=False), [], []
    ring = (1 + np.column_stack([np.cos(angles), np.sin(angles)])) / 2
    for number, (height, width) in enumerate(dataset.sizes[:PHOTOS].tolist()):
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
        for corners in dataset.boxes.corners[slice(*dataset.boxes.offsets[number : number + 2])]:
            low, high = corners.reshape(2, 2) * (width, height)
            outline = (low + ring * (high - low)).ravel().tolist()
            box = [*low.tolist(), *(high - low).tolist()]
            objects.append({"image_id": number, "category_id": 1, "bbox": box, "segmentation": [outline]})
    classes = [{"id": 1, "name": "object"}]
    labels.write_text(json.dumps({"images": images, "annotations": objects, "categories": classes}))
    return labels, photos.parent


def _link_pairs(pairs: Sequence[Sequence[Path]], folder: Path) -> None:
    lines = []
    for number, files in zip(range(_DISTINCT_PAIRS), itertools.cycle(pairs)):
        names = [f"{number}-{file.name}" for file in files]
        for name, file in zip(names, files, strict=True):
            (folder / name).hardlink_to(file)
        lines.append(" ".join(names) + "\n")
    (folder / "entries.txt").write_text("".join(lines))
