"""Under the option yaml, files are found as Ultralytics finds them, and nothing is guessed."""

from functools import partial
from pathlib import Path

from augfeed_server.datasets.decode.headers import probe_file
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.problems import Fault, counted, quoted
from augfeed_server.datasets.reader import Faulty, Request

from .config import Config

_UNREAD = (".avif", ".dng", ".heic", ".heif", ".jp2")
SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp", *_UNREAD)


def given_images(split: str, config: Config, request: Request) -> list[Path | Faulty]:
    """Sorted by their paths, and each as often as it is listed."""
    images: list[Path | Faulty] = []
    for place in (config.locate(written, request) for written in config.splits[split]):
        is_list = request.disk.is_file(place)
        images += _listed(place, config, request) if is_list else request.disk.files(place, *SUFFIXES)
    found = [image for image in images if isinstance(image, Path)]
    if unread := [image for image in found if image.name.lower().endswith(_UNREAD)]:
        advice = f"save {counted(len(unread), 'such file')} as JPEG or PNG"
        raise Fault(unread[0], f"augfeed does not decode this format: {advice}")
    if not request.skimming:
        images = list(request.disk.reads.map("image headers", partial(_if_image, request), images))
    return sorted(images, key=lambda image: "" if isinstance(image, Faulty) else str(image))


def _if_image(request: Request, image: Path | Faulty) -> Path | Faulty:
    """Ultralytics leaves out a file that is no image. As a sample, it could end the run in mid-epoch."""
    if isinstance(image, Faulty):
        return image
    probe = probe_file(request.disk, image)
    if isinstance(probe, Fault) and request.disk.dependable:  # a storage fault says nothing about the file
        return Faulty(str(image), probe.with_traceback(None), files=[image])
    return image


def _listed(file: Path, config: Config, request: Request) -> list[Path | Faulty]:
    """A path that starts with ./ is in the list's folder, and another relative one in the YAML's `path`."""

    def image_of(line: tuple[int, str]) -> Path | Faulty:
        number, written = line[0], forward_slashes(line[1])
        image = (file.parent if line[1].startswith("./") else request.root / config.base) / written
        if request.disk.is_file(image):
            return image
        return Faulty(stem(image.name), Fault(file, f"line {number}: no file {quoted(str(image))}"))

    lines = [line for line in request.disk.lines(file) if line[1].lower().endswith(SUFFIXES)]
    if not lines:
        raise Fault(file, "lists no samples")
    return list(request.disk.reads.map("listed images", image_of, lines))


def given_labels(images: list[Path], request: Request) -> list[tuple[Path, Path | Fault | None]]:
    """`labels` takes the place of a path's last `images`. Without one, a label lies beside its image."""
    wanted = [Path("/labels/".join(f"{stem(str(image))}.txt".rsplit("/images/", 1))) for image in images]
    names = {folder: set(request.disk.folder(folder).files) for folder in {file.parent for file in wanted}}
    labels = [file if file.name in names[file.parent] else None for file in wanted]
    if images and not any(labels):
        raise Fault(images[0], f"neither this nor any other image has a label file, such as {wanted[0]}")
    return list(zip(images, labels, strict=True))
