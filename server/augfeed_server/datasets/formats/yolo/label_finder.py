"""Finds the label file of each image of a YOLO set."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.locate.finding import FileQuery, Finder
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Request

from .config import NAME_FILES


class LabelFinder:
    """In the usual folders, or else anywhere under --labels or the dataset."""

    def __init__(self, request: Request, images: Sequence[Path]) -> None:
        self._request, self._disk = request, request.disk
        self._images = images
        self._owners: dict[Path, Path] = {}
        self.any_found = False
        self._usual = cache(self._usual_folders)
        self._names = cache(self._names_by_stem)
        self._finder = None
        has_own_folder = request.labels and request.disk.is_folder(request.labels)
        if has_own_folder or not any(map(self._in_usual_folders, images)):
            root = request.labels if request.labels and has_own_folder else request.root
            self._finder = Finder(request, root, lambda: map(self._query, self._all_images()), (".txt",))

    def _query(self, image: Path) -> FileQuery:
        return FileQuery.for_partner(image, self._request.root)

    def _all_images(self) -> set[Path]:
        """Those of the other splits too."""
        folders = map(self._disk.folder, {image.parent for image in self._images})
        beside = (folder.path / name for folder in folders for name in folder.with_suffix(*IMAGE_SUFFIXES))
        return {*self._images, *beside, *self._disk.files(self._request.root, *IMAGE_SUFFIXES)}

    def _usual_folders(self, folder: Path) -> dict[Path, Path]:
        """Any one "images" in the path may stand for "labels", or the labels lie beside the images.

        With each comes the top of the tree of labels that it is part of.
        """
        parts = folder.parts
        places = [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        tops = {
            Path(*parts[:at], word, *parts[at + 1 :]): Path(*parts[:at], word)
            for at in places
            for word in ("labels", "Labels")
        }
        tops |= {folder / "labels": folder / "labels", folder: self._request.root}
        existing = {place.resolve(): place for place in tops if self._disk.is_folder(place)}
        return {place: tops[place] for place in existing.values()}

    def _names_by_stem(self, folder: Path) -> dict[str, str]:
        """a.txt is the label of a.jpg, and so are a.TXT and a.jpg.txt."""
        names = self._disk.folder(folder).with_suffix(".txt")
        doubled = {stem(stem(name)): name for name in names if stem(name).lower().endswith(IMAGE_SUFFIXES)}
        return doubled | {stem(name): name for name in names if name not in NAME_FILES}

    def _in_usual_folders(self, image: Path) -> list[Path]:
        wanted = stem(image.name)
        return [
            place / name for place in self._usual(image.parent) if (name := self._names(place).get(wanted))
        ]

    def of(self, image: Path) -> Path | None:
        if not self._finder:
            fitting = self._in_usual_folders(image)
        elif f"{stem(image.name)}.txt" in NAME_FILES:
            fitting = []
        else:
            self.any_found |= bool(self._finder.with_stem(stem(image.name))[1:])  # a tie is its own fault
            fitting = list(filter(None, [self._finder.find(self._query(image))]))
        self.any_found |= bool(fitting)
        for label in fitting:
            if (owner := self._owners.setdefault(label, image)) != image:
                raise Fault(label, f"2 files fit, so remove or rename all but one: {owner}, {image}")
        if len(fitting) > 1:
            raise Fault(image, f"two label files fit, so choose with --labels: {fitting[0]} and {fitting[1]}")
        return fitting[0] if fitting else None
