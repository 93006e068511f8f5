"""Tells masks, thumbnails and the like from photos: by their folder's name, or by their pixels."""

import io
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.reader import Code, Request

MASK_FOLDER = re.compile(
    r"(.*[-_ ]masks|masks?|trimaps?|seg(s|_?masks?|_?maps?|mentation.*)?|semantic.*|instances?|panoptic.*"
    r"|labels?|annotations?|gt(fine)?|ground[-_ ]?truths?|depths?(_?maps?)?|mattes?|alpha)[-_\d]*",
    re.IGNORECASE,
)
_COPIES = re.compile(r"thumb(nail)?s?|previews?|vis(uali[sz]\w+)?|overlays?", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_.](masks?|seg(mentation)?|labels?|gt|trimap|matte)$", re.IGNORECASE)
MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff")
_MASK_COLOURS = 32


@lru_cache(1024)
def holds_no_photos(folder: str) -> bool:
    """By its name: masks, depth maps, thumbnails and the like."""
    return bool(MASK_FOLDER.fullmatch(folder) or _COPIES.fullmatch(folder))


def photo_stem(name: str) -> str:
    """That of the photo which a mask or a copy of this name would belong to."""
    return _MASK_ENDING.sub("", stem(name))


def masks_among(files: Sequence[Path], root: Path, request: Request) -> list[Path]:
    """With thumbnails and the like. Names alone do not tell: a folder "masks" may hold photos of faces."""

    def is_doubtful(file: Path) -> bool:
        folders = file.parts[len(root.parts) : -1]
        return any(map(holds_no_photos, folders)) or bool(_MASK_ENDING.search(stem(file.name)))

    doubtful = dict.fromkeys(filter(is_doubtful, files))
    stems = {stem(file.name): file.suffix for file in files if file not in doubtful} if doubtful else {}
    looks: dict[Path, tuple[bool, bool]] = {}  # of the first file of each folder

    def is_mask(file: Path) -> bool:
        has_photo = photo_stem(file.name) in stems
        is_copy = any(map(_COPIES.fullmatch, file.parts[len(root.parts) : -1]))
        if has_photo and (is_copy or stems[photo_stem(file.name)] != file.suffix):
            return True
        if file.parent not in looks:
            looks[file.parent] = has_few_colours(request, file), _is_grey(request, file)
        is_flat, is_grey = looks[file.parent]
        return (is_flat and file.name.lower().endswith(MASK_SUFFIXES)) or (has_photo and is_grey)

    return list(filter(is_mask, doubtful)) if stems else []


def without_masks(files: Sequence[Path], root: Path, request: Request) -> list[Path]:
    masks = masks_among(files, root, request)
    request.drop(masks, "masks or copies of the images left out", Code.OTHER_IMAGE)
    left_out = set(masks)
    return [file for file in files if file not in left_out]


def has_few_colours(request: Request, file: Path) -> bool:
    def test(image: Image.Image) -> bool:
        return not image.mode.startswith(("I", "F")) and image.getcolors(_MASK_COLOURS) is not None

    return _holds_for(file, test, request)


def _is_grey(request: Request, file: Path) -> bool:
    """As a depth map is, or a mask that was saved as a JPEG."""
    return _holds_for(file, lambda image: np.ptp(np.asarray(image.convert("RGB")), axis=2).max() < 8, request)


def _holds_for(file: Path, test: Callable[[Image.Image], bool], request: Request) -> bool:
    try:
        with Image.open(io.BytesIO(request.disk.read(file, limits.SAMPLE_FILE_BYTES))) as image:
            return bool(test(image))
    except Exception:  # Pillow's parsers raise many kinds; the file is judged when it is indexed
        return False
