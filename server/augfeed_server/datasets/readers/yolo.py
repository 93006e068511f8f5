"""YOLO, in Ultralytics' layout and in Darknet's."""

from pathlib import Path

from ..classes import ClassList
from ..disk import IMAGE_SUFFIXES, stem
from ..problems import Fault
from ..reader import Annotated, Entry, Faulty, Listing, Reader, Request, attempt
from .finding import Finder, forward_slashes, sample_name
from .lists import first_fields, is_image
from .splits import in_chosen_split, pick_split, split_details
from .yolo_config import NAME_FILES, Config, find_config, read_config
from .yolo_rows import looks_like_rows, read_rows


def recognises(request: Request) -> bool:
    fields = first_fields(request)
    if fields:
        return len(fields) == 1 and is_image(fields[0])
    if find_config(request):
        return True
    return any(
        looks_like_rows(request.disk.head(folder.path / name))
        for folder in request.nearby_labels
        if "ImageSets" not in folder.path.parts
        for name in folder.with_suffix(".txt")[:20]
    )


def read(request: Request) -> Listing:
    config = read_config(request)
    root = request.root
    split, images = _images(request, config)
    names = config.names or (request.classes.names if request.classes else None)
    found = [image for image in images if isinstance(image, Path)]
    labels = _Labels(request, found)
    entries: list[Entry] = [image for image in images if isinstance(image, Faulty)]
    for image in found:
        name = sample_name(image, root).removeprefix("images/")
        entries.append(attempt(name, _entry, name, image, labels, names, config, request))
    if found and not labels.any_found:
        places = request.labels or "a labels folder, or beside it"
        raise Fault(found[0], f"neither this nor any other image has a label file in {places}")
    if names is None:
        used = (int(box[0]) for entry in entries if isinstance(entry, Annotated) for box in entry.boxes)
        names = [str(number) for number in range(max(used, default=-1) + 1)]
        request.note(root, "classes named by their numbers, as no YAML, .names or classes.txt names them")
    classes = ClassList.distinct(names, map(str, range(len(names))))
    return Listing("detection", entries, split_details(split), classes, fractions=True)


def _entry(
    name: str, image: Path, labels: "_Labels", names: list[str] | None, config: Config, request: Request
) -> Annotated:
    file = labels.of(image)
    if file is None:
        return Annotated(name, image, [], image, stem(image.name), repairs=["no label file, so no boxes"])
    boxes, repairs = read_rows(request, file, names, has_keypoints=config.has_keypoints)
    return Annotated(name, image, boxes, file, stem(image.name), repairs=repairs)


def _images(request: Request, config: Config) -> tuple[str, list[Path | Faulty]]:
    """From the list that was given, the configuration's split, or the folders."""
    disk = request.disk
    finder = Finder(disk, request.root)
    if first_fields(request):
        return "", _listed(request.path, finder, request)
    if not config.splits:
        split, files = in_chosen_split(request, finder.files, request.root)
        return split, list(files)
    split = pick_split(request, config.splits)
    images: list[Path | Faulty] = []
    for written in config.splits[split]:
        place = config.locate(written, request)
        images += (
            _listed(place, finder, request) if disk.is_file(place) else disk.files(place, *IMAGE_SUFFIXES)
        )
    return split, list(dict.fromkeys(images))


def _listed(file: Path, finder: Finder, request: Request) -> list[Path | Faulty]:
    images: list[Path | Faulty] = []
    for number, line in request.disk.lines(file):
        listed = forward_slashes(line).strip('"')
        try:
            image = request.disk.first_file([file.parent / listed, request.root / listed])
            image = image or finder.by_path(listed, file.parent, file)
            if image is None:
                raise Fault(file, f"line {number}: no image {listed[:200]} under {finder.root}")
            images.append(image)
        except Fault as fault:
            images.append(Faulty(stem(listed.rpartition("/")[2]), fault))
    if not images:
        raise Fault(file, "lists no samples")
    return images


class _Labels:
    """Finds an image's label file."""

    def __init__(self, request: Request, images: list[Path]) -> None:
        self._disk = request.disk
        self.any_found = False
        self._owners: dict[Path, Path] = {}
        self._finder = None
        if request.labels and request.disk.is_folder(request.labels):
            self._finder = Finder(request.disk, request.labels, (".txt",))
        self._folders = {folder: self._usual_folders(folder) for folder in {image.parent for image in images}}

    def _usual_folders(self, folder: Path) -> list[Path]:
        """Any one "images" in the path may stand for "labels", or the labels lie beside the images."""
        parts = folder.parts
        places = [at for at, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        swapped = [
            Path(*parts[:at], word, *parts[at + 1 :]) for at in places for word in ("labels", "Labels")
        ]
        existing = filter(self._disk.is_folder, [*swapped, folder / "labels", folder])
        return list({place.resolve(): place for place in existing}.values())

    def of(self, image: Path) -> Path | None:
        name = f"{stem(image.name)}.txt"
        if name in NAME_FILES:
            return None
        if self._finder:
            fitting = list(filter(None, [self._finder.by_stem(stem(image.name), image.parent, image)]))
        else:
            fitting = list(
                filter(self._disk.is_file, (place / name for place in self._folders[image.parent]))
            )
        self.any_found |= bool(fitting)
        if len(fitting) > 1:
            raise Fault(image, f"two label files fit, so choose with --labels: {fitting[0]} and {fitting[1]}")
        if fitting:
            self._refuse_twin(image, fitting[0])
        return fitting[0] if fitting else None

    def _refuse_twin(self, image: Path, label: Path) -> None:
        owner = self._owners.setdefault(label, image)
        if owner != image:
            raise Fault(label, f"2 files fit, so remove or rename all but one: {owner}, {image}")


READER = Reader("yolo", "YOLO", ("detection",), recognises, read)
