"""Tells masks, thumbnails and the like from photos: by their folder's name, or by their pixels."""

import io
import re
from functools import lru_cache
from pathlib import Path

from PIL import Image

from augfeed_server.datasets import limits
from augfeed_server.datasets.reader import Request

MASK_FOLDER = re.compile(
    r"(.*[-_ ]masks|masks?|trimaps?|seg(s|_?masks?|_?maps?|mentation.*)?|semantic.*|instances?|panoptic.*"
    r"|labels?|annotations?|gt(fine)?|ground[-_ ]?truths?|depths?(_?maps?)?|mattes?|alpha)[-_\d]*",
    re.IGNORECASE,
)
_COPIES = re.compile(r"thumb(nail)?s?|previews?|vis(uali[sz]\w+)?|overlays?", re.IGNORECASE)
_MASK_COLOURS = 32


@lru_cache(1024)
def holds_no_photos(folder: str) -> bool:
    """By its name: masks, depth maps, thumbnails and the like."""
    return bool(MASK_FOLDER.fullmatch(folder) or _COPIES.fullmatch(folder))


def has_few_colours(request: Request, file: Path) -> bool:
    try:
        with Image.open(io.BytesIO(request.disk.read(file, limits.SAMPLE_FILE_BYTES))) as image:
            return not image.mode.startswith(("I", "F")) and image.getcolors(_MASK_COLOURS) is not None
    except Exception:  # Pillow's parsers raise many kinds; the file is judged when it is indexed
        return False
